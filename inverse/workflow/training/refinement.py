"""Improving a surrogate that exists: by its own refinement, or by removing its bias."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from forward import progress
from inverse.checks.audit import LIMIT, Audit
from inverse.problem.points import spread_out
from inverse.problem.solver import SolverTarget
from inverse.problem.targets import Target, TensorTarget
from inverse.samplers.tempering import Ladder
from inverse.workflow.training.trainer import EASILY_CORRECTED, stated_weights
from surrogates.protocol import Refinable, Surrogate
from surrogates.recalibrated import Recalibrated

_MAX_SHARPENINGS = 5


@dataclass
class Refinement:
    """The `Trainer` of a given surrogate, or of a reduced basis."""

    surrogate: Surrogate
    solver: SolverTarget
    exact: bool
    explore: Callable[[Target], Ladder]
    rng: np.random.Generator
    _last_spread: float = math.inf

    def ready(self) -> TensorTarget:
        """Train at posterior draws while the surrogate itself expects to fail an audit."""
        problem = self.solver.problem
        target = TensorTarget(problem, self.surrogate, growing=True)
        last, few = math.inf, problem.prior.dimension + 1
        # Draws that are corrected anyway need only be efficient.
        goal = EASILY_CORRECTED / 2 if self.exact else LIMIT / 2
        for _ in range(_MAX_SHARPENINGS):
            if not isinstance(self.surrogate, Refinable) or getattr(self.surrogate, "fixed", False):
                break
            points = self.explore(target).posterior
            if not goal < (now := stated_weights(target, points, self.rng).std()) < last:
                break
            count = 3 * few if now > 4 * goal else few
            progress.say(f"Refining the surrogate at {count} draws of its posterior.")
            chosen = points.z[spread_out(points.z, count, self.rng)]
            runs = self.solver.evaluate_for(self.surrogate, chosen)[1]
            if (refined := self.surrogate.refined(runs)) is self.surrogate:
                break
            self.surrogate, target, last = (
                refined,
                TensorTarget(problem, refined, growing=True),
                now,
            )
        return target

    def learn(self, report: Audit) -> bool:
        paying, self._last_spread = report.spread < self._last_spread / 2, report.spread
        before = self.surrogate
        if isinstance(before, Refinable) and (paying or report.hidden):
            self.surrogate = before.refined(report.lessons)
        if self.surrogate is not before:
            progress.say(f"Refined the surrogate with {len(report.lessons)} of those solves.")
        elif paying and report.spread > (EASILY_CORRECTED if report.correctable else LIMIT):
            progress.say("Removing the surrogate's bias.")
            true = report.solved.outputs[:, self.solver.columns(before.outputs)]
            parameters = self.solver.problem.parameters(report.solved.values)
            self.surrogate = Recalibrated(before, parameters, true - report.claimed.outputs)
        return self.surrogate is not before
