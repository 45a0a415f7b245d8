"""Which starts of an optimiser belong to the same mode."""

from collections.abc import Generator
from dataclasses import dataclass

import numpy as np

from forward.arrays import Array
from inverse.problem.points import Points
from inverse.problem.targets import Target
from inverse.workflow.search.quadratic import Quadratic

type Solving[T] = Generator[Array, Points, T]
"""Work that yields the coordinates which it needs solved, and is sent the points."""

# A start heads for a known optimum if Newton's step, with the Jacobian there, covers half of the
# way (Deuflhard's natural monotonicity test), and ends within this many of the prior's sds.
# Between two modes, it covers none of the way.
_CONTRACTION, _NEAR = 0.5, 0.15
# A path is tested here, and not at its middle, where evenly spaced modes would have a third one.
_BETWEEN = 0.4
_CORRECTIONS = 2
# Chains cross a dip of this many units of log-density, and a rough solver's noise stays below it.
_SHALLOW = 3.0


@dataclass(eq=False)
class Basin:
    """The starts that lead to one optimum.

    Attributes:
        ends: where starts stopped. On a ridge, those lie all along it.
    """

    top: Quadratic
    converged: bool
    starts: list[int]
    ends: list[Quadratic]


class Basins(list[Basin]):
    """Of one target."""

    def __init__(self, target: Target) -> None:
        self._target, self._size = target, target.problem.prior.dimension

    def add(self, end: Quadratic, start: int, basin: Basin | None, converged: bool) -> None:
        """Note where a start stopped, in a known basin or a new one."""
        # Another start may have got there since this one last asked.
        if (basin := basin or self.leading_from(end.point)) is None:
            self.append(basin := Basin(end, converged, [], []))
        basin.starts.append(start)
        basin.ends.append(end)
        if end.log_density > basin.top.log_density:
            basin.top, basin.converged = end, converged

    def is_high(self, point: Points) -> bool:
        """Whether a point is within some six sds of the best optimum's height."""
        best = max((each.top.log_density for each in self), default=np.inf)
        return bool(point.log_density()[0] > best - 20 - 2 * self._size)

    def leading_from(self, point: Points) -> Basin | None:
        """The basin whose optimum Newton's step from this point heads for. It costs no solve."""
        size = self._size
        for basin, end in self._nearest(point):
            # A point that is far above the optimum is on its way to a better one.
            if point.log_density()[0] > basin.top.log_density + _SHALLOW:
                continue
            if (chord := Quadratic.at(self._target, point, end.jacobian)) is None:
                continue
            offset = (point.z - end.point.z)[0, :size]
            miss = offset + chord.step()[:size]
            contracts = np.linalg.norm(miss) < _CONTRACTION * np.linalg.norm(offset)
            if (contracts and abs(miss).max() < _NEAR) or miss @ end.precision[
                :size, :size
            ] @ miss < 1:
                return basin
        return None

    def linked_to(self, point: Points) -> Solving[Basin | None]:
        """The nearest basin, if no valley parts it from this point. The way may be curved."""
        if not self.is_high(point):
            return None
        basin, end = self._nearest(point)[0]
        direction = (point.z - end.point.z)[0] * (np.arange(point.z.shape[1]) < self._size)
        if not direction.any():
            return basin
        # On one hill, the log-density is about concave.
        lowest = end.log_density + _BETWEEN * (point.log_density()[0] - end.log_density) - _SHALLOW
        between = yield end.point.z + _BETWEEN * direction
        for _ in range(_CORRECTIONS):
            if between.log_density()[0] > lowest:
                break
            if (chord := Quadratic.at(self._target, between, end.jacobian)) is None:
                break
            step = chord.step_across(direction)
            near = np.linalg.norm(step) < np.linalg.norm(direction)
            if not near or chord.log_density + chord.gain(step) < lowest + 0.1 * (
                chord.log_density - lowest
            ):
                break
            between = yield between.z + step
        return basin if between.log_density()[0] > lowest else None

    def _nearest(self, point: Points) -> list[tuple[Basin, Quadratic]]:
        pairs = [(basin, end) for basin in self for end in basin.ends]
        if not pairs:
            return []
        offsets = np.vstack([end.point.z for _, end in pairs]) - point.z
        return [pairs[at] for at in np.argsort((offsets[:, : self._size] ** 2).sum(axis=1))[:2]]
