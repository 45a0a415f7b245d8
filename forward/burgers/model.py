"""Burgers' equation as a model."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from forward.arrays import Batch
from forward.burgers import exact
from forward.model import Solver, require_resolution
from forward.names import distinct
from forward.outcomes import Run
from forward.sensors import Sensor, along_line

_MAX_RESOLUTION = 32
# Pairs that the front passes between, at three times.
_DEFAULT_SENSORS = {
    f"x{x:g}_t{t:g}": (x, t)
    for t, places in ((1.5, (0.58, 0.64)), (3, (0.83, 0.89)), (5, (1.08, 1.14)))
    for x in places
}


class Burgers(Solver):
    """∂u/∂t + u ∂u/∂x = viscosity ∂²u/∂x², for x in [0, 1.5] and t in [1, 5].

    A triangular pulse runs to the right behind a steep front. It starts from `exact`, which also
    gives the slope at the far end. Sweeps keep the field ``u`` at 100 `times` and all `points`.

    Args:
        resolution: 255 cells and 99 time steps per unit of it. The error falls with its square.
        sensors: ``{name: (x, t)}``; by default six around the front.
        inflow: add the parameter ``inflow``, a velocity to which u rises at x = 0.
    """

    exact = staticmethod(exact.solution)

    def __init__(
        self,
        resolution: int = 4,
        sensors: Mapping[str, tuple[float, float]] | None = None,
        inflow: bool = False,
    ) -> None:
        require_resolution(resolution, _MAX_RESOLUTION)
        self.sensors = dict(sensors or _DEFAULT_SENSORS)
        self.outputs = distinct(self.sensors, "sensor")
        self.parameters = ("viscosity", "inflow") if inflow else ("viscosity",)
        self.domain = dict.fromkeys(self.parameters, (0.0, np.inf))
        self.points = np.linspace(0, 1.5, 255 * resolution + 1)
        self.steps, self.resolution = np.linspace(1, 5, 99 * resolution + 1), resolution
        self.times = self.steps[:: self.resolution]
        self._stencils = [
            (
                along_line(f"sensor {name!r}", self.points, x),
                along_line(f"the time of {name!r}", self.steps, t),
            )
            for name, (x, t) in self.sensors.items()
        ]
        self.stepper  # noqa: B018 (a missing DOLFINx is reported now, not at the first solve)

    def solve(self, point: Batch) -> Run:
        history = self.stepper.states(float(point["viscosity"]), float(point.get("inflow", 0)))
        states = np.stack(list(history))
        outputs = [
            in_time @ states[np.ix_(steps, nodes)] @ in_space
            for (nodes, in_space), (steps, in_time) in self._stencils
        ]
        return Run(np.array(outputs), {"u": states[:: self.resolution].copy()})

    def identity(self) -> dict[str, object]:
        places = [tuple(map(float, place)) for place in self.sensors.values()]
        return {"the model": type(self), "resolution": int(self.resolution), "a sensor": places}

    def layout(self) -> dict[str, Any]:
        sensors = {name: Sensor("u", at=x, time=t) for name, (x, t) in self.sensors.items()}
        return {"times": self.times, "points": self.points, "sensors": sensors}

    @functools.cached_property
    def stepper(self) -> Any:
        """The discrete problem."""
        from forward.burgers.stepping import Stepper

        return Stepper(self.points, self.steps)
