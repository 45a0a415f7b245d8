"""Which starts of an optimiser belong to the same mode."""

from dataclasses import dataclass

import numpy as np

from forward.arrays import Array
from inverse.problem.points import Points
from inverse.workflow.search.landscape import Landscape, Solving, is_predicted
from inverse.workflow.search.quadratic import Quadratic

# A start heads for a known optimum if Newton's step, with the Jacobian there, covers half of the
# way (Deuflhard's natural monotonicity test), and ends within this many of the prior's sds.
# Between two modes, it covers none of the way.
_CONTRACTION, _NEAR = 0.5, 0.15
# A way is tested at these shares of its length. At its middle, evenly spaced modes have a third.
_BETWEEN = 0.4, 0.72
# On a ridge, the second test needs a small part of the first one's correction. On a way that only
# leads back, it needs nearly as much.
_CORRECTIONS, _BEND_LEFT = 2, 0.3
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

    def count(self, start: int | None) -> None:
        """Note that a start has led here, unless it has no label."""
        if start is not None:
            self.starts.append(start)


class Basins(list[Basin]):
    """Of one target."""

    def __init__(self, landscape: Landscape) -> None:
        self._landscape, self._target, self._size = landscape, landscape.target, landscape.size

    def add(self, end: Quadratic, start: int | None, basin: Basin | None, converged: bool) -> None:
        """Note where a start stopped, in a known basin or a new one."""
        # Another start may have got there since this one last asked.
        if (basin := basin or self.leading_from(end.point)) is None:
            self.append(basin := Basin(end, converged, [], []))
        basin.count(start)
        basin.ends.append(end)
        if end.log_density > basin.top.log_density and not is_predicted(end.point):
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
        """The nearest basin, if no valley parts it from this point.

        The way there is a parabola. One solve finds its bend, and another tests it. Without that
        test, a bend that only leads back to the known mode would link any point to it.
        """
        if not self.is_high(point):
            return None
        basin, end = self._nearest(point)[0]
        line = (point.z - end.point.z) * (np.arange(point.z.shape[1]) < self._size)
        if not line.any():
            return basin
        bend, longest = np.zeros_like(line), np.linalg.norm(line) / 2
        for share in _BETWEEN:
            # On one hill, the log-density is about concave.
            lowest = end.log_density + share * (point.log_density()[0] - end.log_density) - _SHALLOW
            z = end.point.z + share * line + share * (1 - share) * bend
            if (high := (yield from self._above(lowest, z, point, end, line[0], longest))) is None:
                return None
            bend = (high - end.point.z - share * line) / (share * (1 - share))
            longest = _BEND_LEFT * np.linalg.norm(high - z) + np.linalg.norm(line) / 100
        return basin

    def _above(
        self, lowest: float, z: Array, point: Points, end: Quadratic, line: Array, longest: float
    ) -> Solving[Array | None]:
        """A point of this density or more, found by short steps from z across the line."""
        start = z
        for _ in range(_CORRECTIONS + 1):
            between = yield from self._landscape.estimate(z, point)
            if between.log_density()[0] > lowest:
                return z
            if (chord := Quadratic.at(self._target, between, end.jacobian)) is None:
                break
            z = z + (step := chord.step_across(line))
            promising = chord.gain(step) > 0.9 * (lowest - chord.log_density)
            if not promising or np.linalg.norm(z - start) > longest:
                break
        return None

    def _nearest(self, point: Points) -> list[tuple[Basin, Quadratic]]:
        pairs = [(basin, end) for basin in self for end in basin.ends]
        if not pairs:
            return []
        offsets = np.vstack([end.point.z for _, end in pairs]) - point.z
        return [pairs[at] for at in np.argsort((offsets[:, : self._size] ** 2).sum(axis=1))[:2]]
