"""Improving a surrogate that exists: by its own refinement, or by removing its bias."""

import math
from dataclasses import dataclass
from typing import cast

import numpy as np

from forward import progress
from forward.snapshots.container import Snapshots
from inverse.checks.audit import Audit
from inverse.checks.probes import MOST_EVERYWHERE
from inverse.problem.points import spread_out
from inverse.problem.targets import Target, TensorTarget
from inverse.workflow.learning.learner import implied_spread
from inverse.workflow.search.modes import Modes
from inverse.workflow.study import Study
from surrogates.protocol import Refinable, Surrogate
from surrogates.recalibrated import Recalibrated

_MOST_ROUNDS = 5
# A reduced basis's error falls exponentially with its size.
_LEFT_BY_A_ROUND = 0.3


@dataclass
class Refinement:
    """The `Learner` of a given surrogate, or of a reduced basis.

    Args:
        is_global: whether its error is bounded all over the prior, as a reduced basis's is.
    """

    study: Study
    surrogate: Surrogate
    is_global: bool
    spread: float = 0.0
    _audited_spread: float = math.inf

    def __post_init__(self) -> None:
        self.name = type(self.surrogate).__name__
        if not self.is_global:
            self.study.search()

    @property
    def retraining_solves(self) -> float:
        return 0 if self._can_learn else math.inf

    @property
    def _can_learn(self) -> bool:
        return isinstance(self.surrogate, Refinable) and not getattr(self.surrogate, "fixed", False)

    def modes(self, target: Target) -> Modes:
        return self.study.modes or self.study.modes_of(target)

    def ready(self) -> TensorTarget:
        """Train at posterior draws while the surrogate's own error says that this pays."""
        study, rng, last = self.study, self.study.rng, math.inf
        study.budget.enter("training")
        target = TensorTarget(study.problem, self.surrogate, growing=True)
        for _ in range(_MOST_ROUNDS if self._can_learn else 0):
            points = study.explore(target, study.modes)
            self.spread = spread = implied_spread(target, points, points.error, rng)
            count = study.problem.prior.dimension + 1
            spare = study.spare_solves - MOST_EVERYWHERE * self.is_global
            count = int(min(count * (3 if spread > 2 * study.costs.tolerance else 1), spare))
            stalled = last <= spread < 1
            if (
                count < 1
                or stalled
                or not study.costs.pays(count, spread, _LEFT_BY_A_ROUND * spread)
            ):
                break
            progress.say(f"Refining the surrogate at {count} draws of its posterior.")
            chosen = points.z[spread_out(points.z, count, rng)]
            if not self._refine(study.solver.evaluate_for(self.surrogate, chosen)[1]):
                break
            target, last = TensorTarget(study.problem, self.surrogate, growing=True), spread
        return target

    def learn(self, audit: Audit) -> bool:
        solver, spread, before = self.study.solver, audit.shift.spread, self.surrogate
        paying, self._audited_spread = spread < self._audited_spread / 2, spread
        if self._can_learn and (paying or audit.hidden):
            if len(audit.underrated):
                self._refine(solver.evaluate_for(before, audit.underrated[:16])[1])
            self._refine(audit.runs)
        costs = self.study.costs
        saves = costs.correction(spread) - costs.correction(0) > 2 * costs.audit(0)
        affordable = self.study.may_correct and self.study.spare_solves > costs.correction(0)
        if self.surrogate is not before:
            progress.say("Refined the surrogate with those solves.")
        elif affordable and paying and (saves or (audit.hidden and spread > costs.tolerance / 2)):
            progress.say("Removing the surrogate's bias.")
            errors = audit.solved.outputs[:, solver.columns(before.outputs)] - audit.claimed.outputs
            parameters = solver.problem.parameters(audit.solved.values)
            self.surrogate = Recalibrated(before, parameters, np.nan_to_num(errors))
            # Where it was not tested, a surrogate that needed this may be wrong in other ways.
            self.study.require_exact()
        return self.surrogate is not before

    def _refine(self, runs: Snapshots | None) -> bool:
        before = self.surrogate
        if runs is not None:
            self.surrogate = cast(Refinable, before).refined(runs)
        return self.surrogate is not before
