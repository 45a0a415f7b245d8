"""The emulator that a posterior came through, kept in its result."""

import io
from typing import TYPE_CHECKING, Any

import numpy as np

from inverse.results import verdicts
from surrogates import storage
from surrogates.emulator.model import Emulator

if TYPE_CHECKING:
    from xarray import DataTree

_GROUP = "emulator"


def keep_emulator(result: "DataTree", surrogate: object) -> None:
    """If it is an emulator, add a group with the bytes that `surrogates.save` would write."""
    from xarray import Dataset

    if isinstance(surrogate, Emulator):
        storage.write(surrogate, file := io.BytesIO())
        result[_GROUP] = Dataset({"file": ("byte", np.frombuffer(file.getvalue(), np.uint8))})


def emulator_of(result: "DataTree") -> Emulator:
    """The emulator that `sample` trained, from a result or one that was read from its file.

    It serves as ``surrogate=`` for new data, and in `propagate`, `sensitivity` and
    `surrogates.save`. It is accurate near this posterior, and may be far off elsewhere.
    """
    if not hasattr(result, "children"):
        raise TypeError(f"expected a result of sample, and not a {type(result).__name__}.")
    if _GROUP not in result.children:
        raise ValueError(
            "the result holds no emulator. sample keeps one only where its draws came through one, "
            "as for a black box; print(inverse.plan(problem)) shows the method. For a surrogate of "
            "any model, train surrogates.pod_gp on a forward.sweep."
        )
    verdicts.inherited(result)
    return _read(result)


def came_through(source: Any, emulator: Emulator) -> bool:
    """Whether this is a result whose audit was of this emulator."""
    if _GROUP not in getattr(source, "children", ()):
        return False
    audited = source.attrs.get("verdict") in ("audited", "approximate")
    return audited and np.array_equal(_read(source).solves[0], emulator.solves[0])


def _read(result: "DataTree") -> Emulator:
    file = io.BytesIO(np.asarray(result[_GROUP]["file"]).tobytes())
    return storage.read(file, "the result's emulator")
