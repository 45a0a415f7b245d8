"""The loop for black boxes: fit, sample, solve where the emulator is least certain, and repeat."""

import math
from dataclasses import dataclass, field

import numpy as np

from forward import progress
from inverse.checks.audit import Audit
from inverse.checks.costs import CORRECTABLE
from inverse.problem.points import Points
from inverse.problem.solver import SolverTarget
from inverse.problem.targets import EmulatorTarget, Target, TensorTarget
from inverse.workflow.learning.acquisition import acquire, likely_to_work
from inverse.workflow.learning.fitting import Frame
from inverse.workflow.learning.learner import implied_spread
from inverse.workflow.search.modes import Modes
from inverse.workflow.search.multistart import search
from inverse.workflow.study import Study
from surrogates.emulator.model import Emulator
from surrogates.emulator.process import MOST_RUNS

_FEWEST_PER_ROUND, _GROWTH = 6, 0.3
_MOST_CHEAPER_RUNS = 800


@dataclass
class Emulation:
    """The `Learner` of an emulator.

    Args:
        cheaper: a model that the emulator follows, so that the solver teaches only the difference.
    """

    study: Study
    cheaper: SolverTarget | None = None
    name: str = "Emulator"
    spread: float = math.inf
    _understated: float = 1.0
    """How many times its stated error the audits have found."""
    _acquired: dict[bool, int] = field(default_factory=lambda: {True: 0, False: 0})
    """The runs that were chosen for learning, of the solver and not."""
    _audited_spread: float = math.inf
    _stalled: bool = False
    _emulator: Emulator | None = None
    _posterior: Points | None = None

    def __post_init__(self) -> None:
        self._frame = Frame.of(self.study.solver, self.cheaper)
        if self.cheaper:
            self._modes = search(self.cheaper, _MOST_CHEAPER_RUNS / 2, self.study.rng)
        else:
            self._modes = self.study.search()

    @property
    def retraining_solves(self) -> float:
        return math.inf if self._stalled else self._round_size(self.study.solver)

    def modes(self, target: Target) -> Modes:
        return self.study.modes or self._modes

    def ready(self) -> TensorTarget:
        study = self.study
        study.budget.enter("training")
        if self.cheaper and not self._acquired[True]:
            target = self._train(self.cheaper)
            # Draws of the prior show how the models differ where the cheaper one sees no mass.
            count = study.problem.prior.dimension + 3
            far = study.problem.unknowns.draw_coordinates(count, study.rng)
            self._solve(study.solver, np.vstack([self._next(target, self.cheaper, 2 * count), far]))
        return self._train(study.solver)

    def learn(self, audit: Audit) -> bool:
        measured, self._acquired[True] = (
            audit.shift.spread,
            self._acquired[True] + len(audit.solved),
        )
        self._stalled, self._audited_spread = measured > 0.7 * self._audited_spread, measured
        if len(audit.underrated):
            self.study.add_modes(audit.underrated)
        self._understated *= float(np.clip(measured / max(self.spread, 1e-9), 1, 2))
        if self._acquired[True] > MOST_RUNS:
            return False
        # Another audit costs less than a correction, unless the error is the solver's own noise.
        costs = self.study.costs
        spent = self._acquired[True] > costs.correction(measured)
        return not audit.correctable or (costs.worth_auditing(self._roughness) and not spent)

    def _train(self, level: SolverTarget) -> TensorTarget:
        """Rounds of solves of one model, while they pay."""
        study, rng = self.study, self.study.rng
        while True:
            if self.cheaper and level is study.solver:
                self.cheaper.outputs_at(level.history(())[0])
            self._emulator = self._frame.emulator(self._posterior, self._emulator)
            target = EmulatorTarget(study.problem, self._emulator)
            self._posterior = posterior = study.explore(target, self.modes(target))
            tested = posterior[likely_to_work(posterior.z, level)] or posterior
            smooth = self._understated * implied_spread(target, tested, tested.error, rng)
            self._roughness = implied_spread(target, tested, self._emulator.roughness, rng)
            self.spread = math.hypot(smooth, self._roughness)
            kind = "solves" if level is study.solver else "cheaper runs"
            size = f"{self.spread:.2g}" if self.spread < 1 else "more than 1"
            progress.say(
                f"With {level.solved:,} {kind}, the log-likelihood is uncertain by {size}."
            )
            count = self._round_size(level)
            if not self._pays(level, count, smooth):
                return target
            if not len(z := self._next(target, level, count)):
                return target
            if self.cheaper and level is study.solver and self.cheaper.solved < _MOST_CHEAPER_RUNS:
                self._solve(self.cheaper, self._next(target, self.cheaper, count))
            self._solve(level, z)

    def _round_size(self, level: SolverTarget) -> int:
        is_solver = level is self.study.solver
        usual = max(
            _FEWEST_PER_ROUND, level.problem.prior.dimension, _GROWTH * self._acquired[is_solver]
        )
        return int(min(usual, self.study.spare_solves) if is_solver else usual)

    def _pays(self, level: SolverTarget, count: int, smooth: float) -> bool:
        is_solver, size = level is self.study.solver, level.problem.prior.dimension
        acquired = self._acquired[is_solver]
        if count < 1 or acquired + count > (MOST_RUNS if is_solver else _MOST_CHEAPER_RUNS / 2):
            return False
        if not is_solver:
            return smooth > self.study.costs.tolerance / 4
        # The search's runs lie along a few paths, and say little of the error between them.
        if not acquired and not self.study.inherited:
            return True
        # The error falls about as the inverse of the runs among 20 unknowns, and faster among few.
        left = (1 + count / (acquired + size)) ** -(1 + 4 / size)
        after = math.hypot(left * smooth, self._roughness)
        return smooth > CORRECTABLE / 2 or self.study.costs.pays(count, self.spread, after)

    def _next(self, target: Target, level: SolverTarget, count: int) -> np.ndarray:
        process = -1 if level is self.study.solver else 0
        return acquire(
            target, self._emulator, self._posterior, level, count, self.study.rng, process
        )  # type: ignore[arg-type]

    def _solve(self, level: SolverTarget, z: np.ndarray) -> None:
        if len(z):
            level.evaluate(z)
            self._acquired[level is self.study.solver] += len(z)
