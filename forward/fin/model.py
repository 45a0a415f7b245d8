"""The thermal fin as a model."""

import functools
import math
from collections.abc import Mapping
from typing import Any

from forward.affine import AffineModel
from forward.fin.geometry import REGIONS, triangulate
from forward.forms.interface import built_by
from forward.model import require_resolution
from forward.names import distinct

_MAX_RESOLUTION = 128


class ThermalFin(AffineModel):
    """Steady heat conduction in a post with four sub-fins, on linear finite elements.

    A unit flux enters at the root, and every other edge loses `biot` times its temperature.
    The parameters are the conductivities: ``k1`` to ``k4`` of the sub-fins from the bottom up, and
    ``k5`` of the post. The outputs are mean temperatures (``fin1_left`` to ``fin4_right``,
    ``post``, ``mean``, ``root``), then the sensors. Sweeps keep the field ``temperature``, whose
    values stand at `points`, joined by `triangles`.

    Args:
        resolution: squares across a sub-fin's thickness; 16 gives 38,465 unknowns.
        biot: the Biot number.
        sensors: ``{name: (x, y)}``, with x in [-3, 3] and y in [0, 4].
    """

    def __init__(
        self,
        resolution: int = 16,
        biot: float = 0.1,
        sensors: Mapping[str, tuple[float, float]] | None = None,
    ) -> None:
        fin = _fin(resolution, biot, sensors or {}, field=False)
        super().__init__(fin.system, fin.shapes, fin.outputs, fin.field, fin.mesh)
        self.domain = dict.fromkeys(self.parameters, (0.0, math.inf))
        self.points, self.triangles = fin.mesh["points"], fin.mesh["cells"]
        self._settings: dict[str, object] = {"resolution": int(resolution), "biot": float(biot)}
        self._settings["a sensor"] = [tuple(map(float, at)) for at in (sensors or {}).values()]

    @staticmethod
    def with_field(
        resolution: int = 16,
        biot: float = 0.1,
        sensors: Mapping[str, tuple[float, float]] | None = None,
    ) -> Any:
        """The fin with one parameter, ``log_k``: the conductivity's logarithm in each triangle."""
        return built_by(functools.partial(_fin, resolution, biot, dict(sensors or {}), field=True))

    def identity(self) -> dict[str, object]:
        # Not the matrices, whose last digits may change with DOLFINx's version.
        return {"the model": type(self), **self._settings}


def _fin(resolution: int, biot: float, sensors: Mapping[str, Any], *, field: bool) -> Any:
    require_resolution(resolution, _MAX_RESOLUTION)
    if not 0 < biot < math.inf:
        raise ValueError(f"biot is {biot}; it must be positive, or no heat can leave the fin.")
    distinct([*REGIONS, "mean", "root", *sensors], "output")

    from forward.fin.forms import fin_on

    return fin_on(*triangulate(resolution), biot, sensors, field)
