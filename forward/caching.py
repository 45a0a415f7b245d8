"""Objects that are sent to other processes without their caches."""

import functools
from typing import Any


class TravelsLight:
    """Leaves its cached properties behind: compiled programs and PETSc objects cannot be sent."""

    def __getstate__(self) -> dict[str, Any]:
        return {
            key: value
            for key, value in vars(self).items()
            if not isinstance(getattr(type(self), key, None), functools.cached_property)
        }
