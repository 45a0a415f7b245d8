"""The loop for black boxes: fit, sample, solve where the emulator is least certain, and repeat."""

import math
from collections import Counter

import numpy as np

from forward import progress
from forward.arrays import Array
from inverse.checks.audit import Audit
from inverse.checks.costs import CORRECTABLE
from inverse.problem.solver import SolverTarget
from inverse.problem.targets import EmulatorTarget, Target, TensorTarget
from inverse.workflow.learning.acquisition import acquire
from inverse.workflow.learning.fitting import Fit, Frame
from inverse.workflow.learning.learner import implied_spread
from inverse.workflow.search.modes import Modes
from inverse.workflow.search.multistart import search
from inverse.workflow.study import Study
from surrogates.emulator.process import MOST_RUNS

_FEWEST_PER_ROUND, _GROWTH = 6, 0.3
# For the search, and again for training.
_MOST_CHEAPER_RUNS = 800
# Training has stalled if an audit finds more than this share of the last one's error.
_STALLED = 0.7


class Emulation:
    """The `Learner` of an emulator.

    Args:
        cheaper: a model that the emulator follows, so that the solver teaches only the difference.
    """

    def __init__(
        self, study: Study, cheaper: SolverTarget | None = None, name: str = "Emulator"
    ) -> None:
        self._study, self._solver, self._cheaper, self.name = study, study.solver, cheaper, name
        self._frame = Frame.of(study.solver, cheaper)
        self._modes = search(cheaper, _MOST_CHEAPER_RUNS, study.rng) if cheaper else study.search()
        self._fit: Fit | None = None
        # Each model's runs that were chosen for learning, as the search's were not.
        self._acquired: Counter[SolverTarget] = Counter()
        # All are sds of w. The roughness is the part that no training removes.
        self.spread = self._roughness = self._audited_spread = math.inf
        self._understated, self._stalled = 1.0, False

    @property
    def retraining_solves(self) -> float:
        return math.inf if self._stalled else self._round_size(self._solver)

    def modes(self, target: Target) -> Modes:
        return self._study.modes or self._modes

    def ready(self) -> TensorTarget:
        study = self._study
        study.budget.enter("training")
        if self._cheaper and not self._acquired[self._solver]:
            fit = self._train(self._cheaper)
            # Draws of the prior show how the models differ where the cheaper one sees no mass.
            count = study.problem.prior.dimension + 3
            far = study.problem.unknowns.draw_coordinates(count, study.rng)
            self._solve(self._solver, np.vstack([self._next(fit, self._cheaper, 2 * count), far]))
        return self._train(self._solver).target

    def learn(self, audit: Audit) -> bool:
        measured, costs = audit.shift.spread, self._study.costs
        self._acquired[self._solver] += len(audit.solved)
        self._stalled, self._audited_spread = measured > _STALLED * self._audited_spread, measured
        self._understated *= float(np.clip(measured / max(self.spread, 1e-9), 1, 2))
        if len(audit.underrated):
            self._study.add_modes(audit.underrated)
        if (acquired := self._acquired[self._solver]) > MOST_RUNS:
            return False
        # Another audit costs less than a correction, unless the error is the solver's own noise.
        cheaper = costs.worth_auditing(self._roughness) and acquired <= costs.correction(measured)
        return cheaper or not audit.correctable

    def _train(self, level: SolverTarget) -> Fit:
        """Rounds of solves of one model, while they pay."""
        cheaper, rng = self._cheaper if level is self._solver else None, self._study.rng
        while True:
            self._fit = fit = self._fitted()
            tested = fit.posterior[level.likely_to_work(fit.posterior.z)] or fit.posterior
            smooth = self._understated * implied_spread(fit.target, tested, tested.error, rng)
            self._roughness = implied_spread(fit.target, tested, fit.emulator.roughness, rng)
            self.spread = math.hypot(smooth, self._roughness)
            kind = "solves" if level is self._solver else "cheaper runs"
            size = f"{self.spread:.2g}" if self.spread < 1 else "more than 1"
            progress.say(
                f"With {level.solved:,} {kind}, the log-likelihood is uncertain by {size}."
            )
            count = self._round_size(level)
            if not self._pays(level, count, smooth) or not len(z := self._next(fit, level, count)):
                return fit
            if cheaper and self._acquired[cheaper] < _MOST_CHEAPER_RUNS:
                self._solve(cheaper, self._next(fit, cheaper, count))
            self._solve(level, z)

    def _fitted(self) -> Fit:
        if self._cheaper and self._solver.solved:
            self._cheaper.outputs_at(self._solver.history(())[0])
        emulator = self._frame.emulator(self._fit)
        target = EmulatorTarget(self._study.problem, emulator)
        return Fit(emulator, target, self._study.explore(target, self.modes(target)))

    def _round_size(self, level: SolverTarget) -> int:
        size = level.problem.prior.dimension
        usual = max(_FEWEST_PER_ROUND, size, _GROWTH * self._acquired[level])
        return int(min(usual, self._study.spare_solves) if level is self._solver else usual)

    def _pays(self, level: SolverTarget, count: int, smooth: float) -> bool:
        acquired, size, costs = (
            self._acquired[level],
            level.problem.prior.dimension,
            self._study.costs,
        )
        if level is not self._solver:
            return acquired + count <= _MOST_CHEAPER_RUNS and smooth > costs.tolerance / 4
        if count < 1 or acquired + count > MOST_RUNS:
            return False
        # The search's runs lie along a few paths, and say little of the error between them.
        if not acquired and not self._study.inherited:
            return True
        # The error falls about as the inverse of the runs among 20 unknowns, and faster among few.
        left = (1 + count / (acquired + size)) ** -(1 + 4 / size)
        after = math.hypot(left * smooth, self._roughness)
        return smooth > CORRECTABLE / 2 or costs.pays(count, self.spread, after)

    def _next(self, fit: Fit, level: SolverTarget, count: int) -> Array:
        return acquire(fit, level, count, self._study.rng, -1 if level is self._solver else 0)

    def _solve(self, level: SolverTarget, z: Array) -> None:
        if len(z):
            level.evaluate(z)
            self._acquired[level] += len(z)
