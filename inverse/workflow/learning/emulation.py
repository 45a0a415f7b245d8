"""The loop for black boxes: fit, sample, solve, and repeat.

While the emulator is poor, it solves where it is least certain. Once its posterior has settled, it
solves random draws of that, which both test and teach it, until the audit passes.
"""

import math
from collections import Counter

import numpy as np

from forward import progress
from inverse.checks import probes
from inverse.checks.audit import Audit
from inverse.checks.costs import CORRECTABLE
from inverse.checks.shift import UNSEEN
from inverse.problem.solver import SolverTarget
from inverse.problem.targets import EmulatorTarget, Target, TensorTarget
from inverse.samplers.mixture import Mixture
from inverse.workflow.learning.acquisition import acquire, at_the_boundary
from inverse.workflow.learning.fitting import Fit, Frame
from inverse.workflow.learning.learner import implied_spread
from inverse.workflow.search.modes import Modes
from inverse.workflow.search.multistart import search
from inverse.workflow.study import Study
from surrogates.emulator.process import most_runs

_FEWEST_PER_ROUND, _GROWTH = 6, 0.3
# For the search, and again for training.
_MOST_CHEAPER_RUNS = 800
# Below this sd of w, a posterior changes so little that its draws can test the next ones.
_SETTLED = 0.6
# Beside each round's draws, this share is chosen for its variance, and as many probe for cliffs.
_CHOSEN = 0.07


class Emulation:
    """The `Learner` of an emulator.

    Args:
        cheaper: a model that the emulator follows, so that the solver teaches only the difference.
    """

    retraining_solves = 0.0

    def __init__(
        self, study: Study, cheaper: SolverTarget | None = None, name: str = "Emulator"
    ) -> None:
        self._study, self._solver, self._cheaper, self.name = study, study.solver, cheaper, name
        self._frame = Frame.of(study.solver, cheaper)
        self._modes = search(cheaper, _MOST_CHEAPER_RUNS, study.rng) if cheaper else study.search()
        self._fit: Fit | None = None
        # Each model's runs that were chosen for learning, as the search's were not.
        self._acquired: Counter[SolverTarget] = Counter()
        self._size = study.problem.prior.dimension
        # All are sds of w. The roughness is the part that no training removes.
        self.spread = self._smooth = self._roughness = math.inf
        self._failed: Audit | None = None

    def modes(self, target: Target) -> Modes:
        return self._study.modes or self._modes

    def ready(self) -> TensorTarget:
        study = self._study
        if self._cheaper and not self._acquired[self._solver]:
            study.budget.enter("training")
            self._start_from(self._cheaper)
        while True:
            study.budget.enter("training")
            fit, before = self._refitted(self._solver), study.budget.full_solves
            if study.budget.left and self._has_room:
                self._round(fit)
            if study.budget.full_solves == before:
                return fit.target
            self._acquired[self._solver] += study.budget.full_solves - before
            if self._cheaper and self._acquired[self._cheaper] < _MOST_CHEAPER_RUNS:
                self._teach_cheaper(fit, self._cheaper)

    def learn(self, audit: Audit) -> bool:
        self._failed = audit
        if len(audit.underrated):
            self._study.add_modes(audit.underrated)
        return self._has_room and not self._would_correct(audit)

    @property
    def _has_room(self) -> bool:
        return self._acquired[self._solver] < most_runs(self._size)

    def _start_from(self, cheaper: SolverTarget) -> None:
        study, count = self._study, self._size + 3
        while True:
            fit = self._refitted(cheaper)
            good = self._smooth < study.costs.tolerance / 4
            full = self._acquired[cheaper] + self._round_size(cheaper) > _MOST_CHEAPER_RUNS
            if good or full or not self._teach_cheaper(fit, cheaper):
                break
        # Draws of the prior show how the models differ where the cheaper one sees no mass.
        far = study.problem.unknowns.draw_coordinates(count, study.rng)
        z = np.vstack([far, acquire(fit, cheaper, 2 * count, study.rng, 0)])
        self._solver.evaluate(z := z[: max(int(min(len(z), study.budget.left / 2)), 1)])
        self._acquired[self._solver] += len(z)

    def _teach_cheaper(self, fit: Fit, cheaper: SolverTarget) -> int:
        if len(z := acquire(fit, cheaper, self._round_size(cheaper), self._study.rng, 0)):
            cheaper.evaluate(z)
            self._acquired[cheaper] += len(z)
        return len(z)

    def _refitted(self, level: SolverTarget) -> Fit:
        study, rng = self._study, self._study.rng
        if self._cheaper and self._solver.solved:
            self._cheaper.outputs_at(self._solver.history(())[0])
        emulator = self._frame.emulator(self._fit)
        target = EmulatorTarget(study.problem, emulator, self._frame.feasible(self._fit))
        draws = study.explore(target, self.modes(target), 4 * self._round_size(level))
        self._fit = Fit(emulator, target, draws)
        tested = draws[level.likely_to_work(draws.z)] or draws
        self._smooth = implied_spread(target, tested, tested.error, rng)
        self._roughness = implied_spread(target, tested, emulator.roughness, rng)
        self.spread = math.hypot(self._smooth, self._roughness)
        kind = "solves" if level is self._solver else "cheaper runs"
        size = f"{self.spread:.2g}" if self.spread < 1 else "more than 1"
        progress.say(f"With {level.solved:,} {kind}, the log-likelihood is uncertain by {size}.")
        return self._fit

    def _round(self, fit: Fit) -> None:
        """Solve what is of most use now, or nothing if the emulator will do."""
        study, costs, count = self._study, self._study.costs, self._round_size(self._solver)
        failed, self._failed = self._failed, None
        chosen = study.budget.in_batches(count, max(study.spare_solves, 0))
        poor = self._smooth > _SETTLED or (costs.exact and (failed or self._pays(count)))
        if poor and chosen and len(z := acquire(fit, self._solver, chosen, study.rng, -1)):
            self._solver.evaluate(z)
            return
        if costs.exact:
            return
        worth = study.auditor.worth(fit.target, fit.posterior)
        if worth > UNSEEN / costs.tolerance and not failed:
            failed = study.auditor.look(fit.target, fit.posterior, study.weighty_modes)
            progress.say(str(failed))
            if failed.passed or self._would_correct(failed):
                return
            if len(failed.underrated):
                study.add_modes(failed.underrated)
        missing = costs.audit(0) - worth
        if not worth and self._smooth > costs.tolerance / 2:
            missing /= 2  # since these may yet move the posterior
        count = math.ceil(max(min(count, 2 * failed.more_solves) if failed else 0, missing, 3))
        self._test(fit, count, rough=bool(failed) and self._roughness > costs.tolerance)

    def _test(self, fit: Fit, count: int, rough: bool) -> None:
        study, rng, (_, target, draws) = self._study, self._study.rng, fit
        few = math.ceil(_CHOSEN * count)
        cliffs = probes.at_cliffs(target, Mixture.fit(draws.z, rng), draws, rng)[:few]
        beside = np.vstack([
            at_the_boundary(fit, max(count, _FEWEST_PER_ROUND), rng),
            acquire(fit, self._solver, few, rng, -1),
            cliffs[self._solver.likely_to_work(cliffs)],
        ])  # fmt: skip
        if rough and study.budget.left > 4 * count:
            beside = np.vstack([study.auditor.pairs(draws), beside])
        # The last solves of a budget all go to the test.
        beside = beside[: int(min(len(beside), max(study.budget.left - study.costs.audit(0), 0)))]
        count = study.budget.in_batches(count + len(beside)) - len(beside)
        study.budget.enter("audit")
        study.auditor.test(target, draws, count, beside)

    def _round_size(self, level: SolverTarget) -> int:
        return int(max(_FEWEST_PER_ROUND, self._size, _GROWTH * self._acquired[level]))

    def _would_correct(self, audit: Audit) -> bool:
        """Whether that is the cheaper way to a verdict, and within the budget."""
        cost = self._study.costs.correction(audit.shift.spread)
        # Lest a first, poor emulator decide it, training gets a fair part of that.
        tried = self._acquired[self._solver] > cost / 4
        return tried and self._study.can_correct(audit) and cost < audit.more_solves

    def _pays(self, count: int) -> bool:
        """Whether a round would save more solves in the correction than it takes."""
        acquired = self._acquired[self._solver]
        # The search's runs lie along a few paths, and say little of the error between them.
        if not acquired and not self._study.inherited:
            return True
        # The error falls about as the inverse of the runs among 20 unknowns, and faster among few.
        left = (1 + count / (acquired + self._size)) ** -(1 + 4 / self._size)
        after = math.hypot(left * self._smooth, self._roughness)
        return self._roughness < CORRECTABLE and self._study.costs.pays(count, self.spread, after)
