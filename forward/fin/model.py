"""The thermal fin as a model."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from forward.affine import AffineModel
from forward.fin.geometry import REGIONS, triangulate
from forward.model import require_resolution
from forward.names import distinct
from forward.sensors import interpolation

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
        require_resolution(resolution, _MAX_RESOLUTION)
        if not 0 < biot < math.inf:
            raise ValueError(f"biot is {biot}; it must be positive, or no heat can leave the fin.")
        sensors = sensors or {}
        self._settings: dict[str, object] = {"resolution": int(resolution), "biot": float(biot)}
        outputs = distinct([*REGIONS, "mean", "root", *sensors], "output")

        from scipy import sparse

        from forward.fin.assembly import assemble

        system, self.points, self.triangles = assemble(*triangulate(resolution), biot)
        at_sensors = interpolation(self.points, self.triangles, sensors)
        self._settings["a sensor"] = [tuple(map(float, place)) for place in sensors.values()]
        readout = sparse.vstack([system.readout, at_sensors], format="csr")
        super().__init__(
            dataclasses.replace(system, readout=readout),
            parameters=("k1", "k2", "k3", "k4", "k5"),
            outputs=outputs,
            field="temperature",
        )

    def identity(self) -> dict[str, object]:
        # Not the matrices, whose last digits may change with DOLFINx's version.
        return {"the model": type(self), **self._settings}

    def layout(self) -> dict[str, Any]:
        return super().layout() | {"points": self.points, "cells": self.triangles}
