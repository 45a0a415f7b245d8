"""Gauss-Newton in a trust region (Nocedal and Wright, 2006, chapter 10), from many starts at once.

Without adjoints, a step first tries the Jacobian that earlier runs imply, which costs no solve.
Finite differences are taken only where that fails, and before a point is called an optimum.
"""

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from forward import progress
from forward.arrays import Array
from inverse.problem.points import Points
from inverse.workflow.search.basins import Basins
from inverse.workflow.search.landscape import Landscape, Solving, is_predicted
from inverse.workflow.search.quadratic import Quadratic

# A smaller gain in log-density is within one sd of the optimum.
_LEAST_GAIN, _LEAST_PRECISE_GAIN = 0.5, 1e-7
# At this share of its deficit per step, a start would not reach the best optimum in its steps.
_LEAST_SHARE, _MOST_STEPS = 0.02, 50
# But an optimum so far outside the prior is approached slowly at first, from every start.
_REMOTE = 5.0
# A guessed Jacobian must give the change in the outputs to within this share.
_GUESS_ERROR = 0.25
# Differences move the outputs by this many noise sds, which a rough solver's error stays below.
_DIFFERENCE = 1.5
# In the prior's sds: the shortest difference, and the longest that still follows a narrow basin.
_SHORTEST, _LONGEST = 1e-6, 0.03


@dataclass
class _Path:
    """The state of one start."""

    here: Points
    radius: float
    local: Quadratic | None = None
    measured: bool = False
    """Whether `local` has the Jacobian at `here` itself."""
    guided: bool = False
    """Whether any of its Jacobians has been measured."""
    failures: int = 0


class Optimiser:
    """Finds the optima of one landscape, and collects them in its `basins`.

    Args:
        precise: converge to many digits, which needs a smooth model.

    Attributes:
        cut_short: the number of labelled starts for which the solves ran out.
    """

    def __init__(self, landscape: Landscape, precise: bool = False) -> None:
        self._landscape, self._target, self._precise = landscape, landscape.target, precise
        self._smooth = precise or self._target.cheap or landscape.has_adjoints
        self.basins, self._best = Basins(landscape), -np.inf
        self._remote, self.cut_short = False, 0

    def run(
        self, starts: Points, labels: Sequence[int | None], most_solves: float = np.inf
    ) -> bool:
        """Optimise from all starts side by side; false if the solves ran out first."""
        budget = self._target.budget
        limit = budget.full_solves + most_solves
        ascents = {self._ascent(starts[at : at + 1], own): own for at, own in enumerate(labels)}
        waiting = {each: z for each in ascents if (z := next(each, None)) is not None}
        with progress.bar("optimising", None, unit="solve") as bar:
            while served := _affordable(waiting, limit - budget.full_solves):
                points = self._landscape.evaluate(np.vstack(list(served.values())))
                bar.update(len(points))
                for ascent, z in served.items():
                    try:
                        waiting[ascent] = ascent.send(points[: len(z)])
                    except StopIteration:
                        del waiting[ascent]
                    points = points[len(z) :]
        for ascent in waiting:
            self.cut_short += ascents[ascent] is not None
            ascent.close()
        return not waiting

    def _ascent(self, start: Points, label: int | None) -> Solving[None]:
        if not np.isfinite(start.log_density()[0]):
            return
        # The first step must not leap out of the start's basin.
        path, converged = _Path(start, radius=0.4 * np.sqrt(self._landscape.size)), False
        basin, tried = None, False
        # A known mode's Jacobian, or a guess, says nothing of where such a start leads.
        if odd := bool(self.basins) and self._landscape.is_odd(start):
            path.failures = self._landscape.size
        with contextlib.suppress(GeneratorExit):  # a start that is cut short still counts
            for _ in range(_MOST_STEPS * (10 if self._precise else 1)):
                if not (self._precise or odd) and (basin := self.basins.leading_from(path.here)):
                    basin.count(label)
                    return
                odd = False
                if converged := not (yield from self._stepped(path)):
                    poor = self.basins and not self.basins.is_high(path.here)
                    if poor or not is_predicted(path.here):
                        break
                    # Only the solver can say that a point is a mode.
                    path = _Path((yield path.here.z), max(path.radius, _LONGEST), guided=True)
                if not (self._precise or tried) and self.basins.is_high(path.here):
                    tried = True
                    basin = yield from self.basins.linked_to(path.here)
                    if basin and path.here.log_density()[0] < basin.top.log_density:
                        basin.count(label)
                        return
            if path.local and not basin:
                basin = self.basins.leading_from(path.here) or (
                    yield from self.basins.linked_to(path.here)
                )
        if path.local:
            self.basins.add(path.local, label, basin, converged)

    def _stepped(self, path: _Path) -> Solving[bool]:
        """Try one step; false if none promises a gain."""
        density = path.here.log_density()[0]
        if density > self._best and not is_predicted(path.here):
            self._best = density
            self._remote = bool(abs(path.here.z[0, : self._landscape.size]).max() > _REMOTE)
        least = max(_LEAST_GAIN, 0 if self._remote else _LEAST_SHARE * (self._best - density))
        least = _LEAST_PRECISE_GAIN if self._precise else least
        if not path.measured:
            yield from self._linearise(path, least)
        if path.local is None:
            return False
        step = path.local.step(path.radius)
        if not (promised := path.local.gain(step)) > least:
            return False
        there = yield from self._landscape.estimate(path.here.z + step, path.here)
        gain, length = there.log_density()[0] - density, float(np.linalg.norm(step))
        # A guess that rests on other starts' runs would draw this start into their basin.
        if not path.guided and not path.local.predicts(self._target, there, _GUESS_ERROR):
            path.radius, path.failures = length, path.failures + 1
            return True
        if gain < promised / 2 and np.isfinite(gain) and not self._landscape.has_adjoints:
            there = yield from self._corrected(path.local, there, step)
            gain = there.log_density()[0] - density
        if gain > promised / 10:
            path.radius, path.failures = length * (2.5 if gain > promised / 2 else 1), 0
        elif path.measured:
            path.radius = length / 3
        else:
            path.radius, path.failures = max(length, path.radius / 2), path.failures + 1
        if gain > 0:
            path.here, path.measured = there, False
        return True

    def _corrected(self, local: Quadratic, there: Points, step: Array) -> Solving[Points]:
        """A step along a curved ridge falls off it, and a short one across leads back."""
        if (beyond := Quadratic.at(self._target, there, local.jacobian)) is None:
            return there
        correction = beyond.step(np.linalg.norm(step) / 4)
        if beyond.log_density + beyond.gain(correction) < local.log_density + local.gain(step) / 2:
            return there
        back = yield from self._landscape.estimate(there.z + correction, there)
        return back if back.log_density()[0] > beyond.log_density else there

    def _linearise(self, path: _Path, least: float) -> Solving[None]:
        landscape, guess = self._landscape, None
        if (known := landscape.guided_jacobian(path.here)) is not None:
            path.local = Quadratic.at(self._target, path.here, known)
            path.measured = path.guided = True
            return
        if landscape.has_adjoints or not self._smooth:
            path.local = guess = Quadratic.at(
                self._target, path.here, landscape.jacobian(path.here)
            )
        path.measured = landscape.has_adjoints
        path.guided |= path.measured
        # Differences cost a solve for each unknown, so among many a guess gets more tries.
        trusted = guess and path.failures <= min(landscape.size // 4, 2)
        if path.measured or (guess and trusted and guess.gain(guess.step(path.radius)) > least):
            return
        if is_predicted(path.here):
            path.here = yield path.here.z
        here, mean = path.here, path.here.outputs[:, self._target.observed]
        steps = np.full(landscape.size, _SHORTEST if self._smooth else _LONGEST / 3)
        if guess:
            sd = self._target.problem.noise_sd(here.values, mean)
            sensitivities = np.linalg.norm(guess.jacobian.T / sd, axis=1) + 1e-300
            steps = np.clip(_DIFFERENCE / sensitivities, _SHORTEST, _LONGEST)
        around = yield here.z + np.eye(landscape.size, here.z.shape[1]) * steps[:, None]
        jacobian = (around.outputs[:, self._target.observed] - mean).T / steps
        path.local = Quadratic.at(self._target, here, np.nan_to_num(jacobian))
        path.measured = path.guided = True


def _affordable[T](waiting: dict[T, Array], solves: float) -> dict[T, Array]:
    """The first requests, as far as these solves go."""
    totals = itertools.accumulate(map(len, waiting.values()))
    return dict(itertools.compress(waiting.items(), (total <= solves for total in totals)))
