"""The adaptive loop for models that give Jacobians: train, sample, and solve at the draws."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from forward import progress
from forward.arrays import Array
from inverse.checks.audit import LIMIT, Audit
from inverse.problem.points import Points, output_spread
from inverse.problem.solver import SolverTarget
from inverse.problem.targets import Target, TensorTarget
from inverse.workflow.modes.peaks import Peaks
from inverse.workflow.training.trainer import EASILY_CORRECTED, spare_solves
from surrogates.emulator.sloped import SlopedNetwork, SlopedRuns
from surrogates.inputs import Inputs

_FIRST_RUNS, _TEST_RUNS = 64, 32
_FIRST_STEPS, _STEPS_PER_RUN = 1000, 6
# Doubling the runs is taken to leave this share of the error.
_LEFT_BY_DOUBLING = 0.5
_STALLED = 0.7
_SAFE_SHARE = 0.3


@dataclass
class SlopeTraining:
    """The `Trainer` of a `SlopedNetwork`. Each round's first solves test it before they train it.

    Args:
        draw: independent draws of a target's posterior.
    """

    solver: SolverTarget
    peaks: Peaks
    exact: bool
    ess: float
    draw: Callable[[Target, int], Points]
    rng: np.random.Generator
    _doubts: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        problem = self.solver.problem
        count = min(max(_FIRST_RUNS, problem.prior.dimension), max(self.solver.budget.left / 3, 8))
        near = self.solver.with_jacobians(self.peaks.mixture.draw(int(count), self.rng))[0]
        near = near[np.isfinite(near.outputs).all(axis=1)]
        if len(near) < count / 2:
            raise self.solver.failed[-1][1].error("So did most solves near the posterior's peak.")
        self._units, inputs = self._units_at(near), Inputs.fit(problem.prior.draw(1024, seed=0))
        outputs, runs = self.solver.outputs, self._runs(len(near))
        self._network = SlopedNetwork.framed_by(runs, outputs, inputs, self._units, self.rng)

    def ready(self) -> TensorTarget:
        while True:
            runs = self._runs(self._network.room)
            steps = max(_FIRST_STEPS, _STEPS_PER_RUN * (trained := len(runs.outputs)))
            self._network = self._network.trained(runs, self._units, steps, self.rng)
            drawn = self.draw(self._target(), max(trained, _TEST_RUNS))
            self._doubts.append(doubt := self._tested(drawn[:_TEST_RUNS]))
            size = f"{doubt:.2g}" if doubt < 100 else "more than 100"
            progress.say(f"With {trained:,} Jacobians, the log-likelihood is off by {size}.")
            spare = spare_solves(self.solver.budget, self.ess, self.exact)
            count = int(min(trained, self._network.room - trained, spare))
            if count <= _TEST_RUNS or not self._pays(count):
                return self._target()
            self.solver.with_jacobians(drawn.z[_TEST_RUNS:count])

    def learn(self, report: Audit) -> bool:
        worthwhile = report.hidden or report.spread > 2 * max(self._doubts[-1], EASILY_CORRECTED)
        if worthwhile:
            self.solver.with_jacobians(np.vstack([report.claimed.z, report.outlying]))
        return worthwhile

    def _target(self) -> TensorTarget:
        return TensorTarget(self.solver.problem, self._network)

    def _runs(self, most: int) -> SlopedRuns:
        """The latest, which lie nearest to the posterior."""
        values, outputs, jacobians = map(np.stack, zip(*self.solver.sloped[-most:], strict=True))
        return SlopedRuns(self.solver.problem.parameters(values), outputs, jacobians)

    def _tested(self, drawn: Points) -> float:
        """The sd of w at fresh draws, after which the network states the errors found there."""
        solved = self.solver.with_jacobians(drawn.z)[0]
        worked = np.isfinite(solved.log_likelihood)
        if worked.sum() < 4:
            return math.inf
        drawn, solved = drawn[worked], solved[worked]
        errors = solved.outputs - drawn.outputs
        self._network = self._network.admitting(errors, self._units)
        w = solved.log_likelihood - self._target().evaluate(drawn.z).log_likelihood
        predicted = np.sqrt((errors**2).mean(axis=0)) / output_spread(solved.outputs)
        worst = 0 if self.exact else np.delete(predicted, self.solver.observed).max(initial=0)
        return float(max(w.std(), min(worst / 2, EASILY_CORRECTED / 2)))

    def _pays(self, count: int) -> bool:
        """Whether another round should cost fewer solves than it saves."""
        now, before = self._doubts[-1], min(self._doubts[:-2], default=math.inf)
        # So few draws seldom meet the tails, where one wrong weight can treble a correction's cost.
        if 2 * LIMIT < now < 2 and count < _SAFE_SHARE * self.ess:
            return True
        if now < LIMIT / 2 or now > _STALLED * before:
            return False
        # An exact correction costs about 1.3 ess · exp(sd²) solves.
        later = _LEFT_BY_DOUBLING * now
        if now > 2 or 1.3 * self.ess * (math.exp(now**2) - math.exp(later**2)) > count:
            return True
        doublings = math.log(LIMIT / 2 / now, _LEFT_BY_DOUBLING)
        return not self.exact and count * 2**doublings < self.ess

    def _units_at(self, near: Points) -> Array:
        """The noise of each observed output, and the posterior spread of each other one."""
        problem, units = self.solver.problem, output_spread(near.outputs)
        values = self.peaks.points.values[:1]
        units[self.solver.observed] = problem.noise_sd(values, problem.readings[None])[0]
        return units
