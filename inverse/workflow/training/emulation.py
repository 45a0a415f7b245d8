"""The adaptive loop for black boxes: fit, sample, solve where it is unsure, and repeat."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from forward import progress
from forward.arrays import Array
from inverse.checks.audit import LIMIT, Audit, usual_solves
from inverse.problem.points import Points, output_spread
from inverse.problem.solver import SolverTarget
from inverse.problem.targets import InterpretedTarget, Target, TensorTarget
from inverse.samplers.tempering import Ladder
from inverse.workflow.training.acquisition import Candidates
from inverse.workflow.training.fitting import Frame
from inverse.workflow.training.trainer import EASILY_CORRECTED, spare_solves, stated_weights
from surrogates.emulator.committee import MOST_FOR_A_PROCESS, Committee
from surrogates.emulator.model import Emulator
from surrogates.inputs import Inputs

_FEWEST_PER_ROUND = 12
_GROWTH, _GROWTH_WITH_NETWORKS = 0.4, 1.0
_EXPLORATIONS = 4
# Doubling the runs is taken to leave this share of the error.
_LEFT_BY_DOUBLING = 0.6
_STALLED_ROUNDS = 3
_STRAGGLING = _DISCOVERY = 20


@dataclass
class Emulation:
    """The `Trainer` of an emulator.

    Args:
        cheaper: a model that the emulator follows, so that the solver teaches only the difference.
        explore: tempers a target, roughly.
    """

    solver: SolverTarget
    cheaper: SolverTarget | None
    exact: bool
    ess: float
    explore: Callable[[Target], Ladder]
    rng: np.random.Generator
    _goal: float = LIMIT / 3
    _doubts: list[float] = field(default_factory=list)
    _explorations: int = 0
    _emulator: Emulator | None = None
    _posterior: Points | None = None

    def __post_init__(self) -> None:
        problem, known = self.solver.problem, (self.cheaper or self.solver).outputs
        inputs = Inputs.fit(problem.prior.draw(1024, seed=0))
        self._frame = Frame(problem, tuple(n for n in self.solver.outputs if n in known), inputs)
        self._size = problem.prior.dimension

    def ready(self) -> TensorTarget:
        first = self.cheaper or self.solver
        self._start(first)
        if self.cheaper and not self.solver.solved:
            candidates = self._train(self.cheaper)
            # Draws of the prior show how the models differ where the cheaper one sees no mass.
            unknowns, count = self.solver.problem.unknowns, self._size + 3
            near = candidates.to_refine(2 * count, *self._of(self.cheaper))
            self.solver.evaluate(np.vstack([near, unknowns.draw_coordinates(count, self.rng)]))
            self._announce()
            self._doubts, self._explorations = [], 0
        self._train(self.solver)
        return TensorTarget(self.solver.problem, self._fitted)

    def learn(self, report: Audit) -> bool:
        if self._doubts[-1] <= self._goal:
            # It was surer than it should have been, so its word counts for less from now on.
            self._goal = self._doubts[-1] * min(0.7, LIMIT / max(report.bound, LIMIT)) ** 0.5
            worthwhile = self.solver.solved < self.ess / 2
        else:
            worthwhile = False
        self._doubts = []
        return worthwhile or report.hidden or report.spread > 2 * EASILY_CORRECTED

    @property
    def _fitted(self) -> Emulator:
        return self._emulator  # type: ignore[return-value]

    def _start(self, level: SolverTarget) -> None:
        """A space-filling design, or several if many of its runs fail."""
        wanted, unknowns = max(24, 6 * self._size), level.problem.unknowns
        for _ in range(3):
            if level.solved >= wanted * 3 // 4:
                break
            count = min(wanted - level.solved, max(level.budget.left / 3, self._size + 4))
            level.evaluate(unknowns.draw_coordinates(int(count), self.rng))
            if level is self.solver and not self._doubts and level.solved:
                self._announce()
            if level.budget.left < 3 * wanted:
                break
        if level.solved < self._size + 2 and level.runner.failures:
            failures = level.runner.failures
            raise failures[0].error(f"{len(failures)} of the first runs failed; mend the solver.")

    def _announce(self) -> None:
        dispatcher = self.solver.runner.dispatcher
        usual = 12 * self._size**2 + usual_solves() + 1.2 * self.ess * self.exact
        solves = min(usual, self.solver.budget.limit)
        if dispatcher.pace.count:
            seconds = solves * dispatcher.pace.mean / dispatcher.workers
            progress.say(
                f"A solve takes {progress.duration(dispatcher.pace.mean)}. Expect roughly "
                f"{solves:,.0f} of them: {progress.duration(seconds)}, "
                f"with {dispatcher.workers} at a time."
            )

    def _train(self, level: SolverTarget) -> Candidates:
        """Rounds of solves of one model, while they pay."""
        while True:
            self._emulator = self._frame.emulator(
                self._solves(level), self._posterior, self._emulator, self.rng
            )
            target = InterpretedTarget(level.problem, self._emulator)
            ladder = self.explore(target)
            self._posterior = ladder.posterior
            w = stated_weights(target, ladder.posterior, self.rng)
            doubt = max(w.std(), self._prediction_doubt(target, ladder.posterior))
            # Progress on a newly found mode must not be measured against the calm before it.
            discovered = self._doubts and doubt > _DISCOVERY * self._doubts[-1]
            self._doubts = [doubt] if discovered else [*self._doubts, doubt]
            kind = "solves" if level is self.solver else "cheaper runs"
            size = f"{doubt:.2g}" if doubt < 100 else "more than 100"
            progress.say(
                f"With {level.solved:,} {kind}, the log-likelihood is uncertain by {size}."
            )
            count = self._batch(level)
            bulk = np.ptp(np.quantile(w, [0.16, 0.84])) / 2
            if bulk < min(w.std() / _STRAGGLING, EASILY_CORRECTED):
                # A few draws lie where the emulator knows nothing, and a few solves will do.
                count = min(count, max(_FEWEST_PER_ROUND, level.solved // 16))
            candidates = Candidates(target, ladder, count, self._frame.inputs, self.rng)
            if count >= 4 and self._pays(level, count):
                z = candidates.to_refine(count, *self._of(level))
            elif count >= 4 and self._explorations < _EXPLORATIONS:
                self._explorations += 1
                z = candidates.to_explore(min(count, _FEWEST_PER_ROUND), *self._of(level))
            else:
                return candidates
            if not len(z):
                return candidates
            if level is self.solver and self.cheaper and self.cheaper.solved < MOST_FOR_A_PROCESS:
                more = candidates.to_refine(self._batch(self.cheaper), *self._of(self.cheaper))
                self.cheaper.evaluate(more)
            level.evaluate(z)

    def _of(self, level: SolverTarget) -> tuple[Committee, list[Array]]:
        """The part of the emulator that a model teaches, and where that model has lately failed."""
        part = self._fitted.parts[-1 if level is self.solver else 0]
        return part, [z for z, _ in level.failed[-200:]]

    def _solves(self, level: SolverTarget) -> list[tuple[Array, Array]]:
        """The training data of each part of the emulator."""
        outputs = self._frame.outputs
        if level is not self.solver or self.cheaper is None:
            return [level.history(outputs)]
        values, true = self.solver.history(outputs)
        cheap = self.cheaper.outputs_at(values)[:, self.cheaper.columns(outputs)]
        return [self.cheaper.history(outputs), (values, np.hstack([true, cheap]))]

    def _prediction_doubt(self, target: Target, posterior: Points) -> float:
        """Outputs that are only predicted are audited too, against their posterior spread."""
        spread = output_spread(posterior.outputs)
        ratios = np.delete(np.sqrt((posterior.error**2).mean(axis=0)) / spread, target.observed)
        return 0 if self.exact else min(ratios.max(initial=0) / 2, EASILY_CORRECTED / 2)

    def _batch(self, level: SolverTarget) -> int:
        """The next round's solves, with enough of the budget left for a verdict."""
        many = level.solved > MOST_FOR_A_PROCESS
        usual = max(_FEWEST_PER_ROUND, (_GROWTH_WITH_NETWORKS if many else _GROWTH) * level.solved)
        return int(max(min(usual, spare_solves(level.budget, self.ess, self.exact)), 0))

    def _pays(self, level: SolverTarget, count: int) -> bool:
        """Whether another round should cost fewer solves than it saves."""
        now, before = self._doubts[-1], min(self._doubts[:-_STALLED_ROUNDS], default=math.inf)
        if level is not self.solver and level.solved + count > MOST_FOR_A_PROCESS:
            return False
        if level.solved + count > 600 * self._size + self.ess / 2:
            return False
        # An exact correction costs about ess · exp(sd²) solves.
        later = now * _LEFT_BY_DOUBLING ** math.log2(1 + count / level.solved)
        if now > 2 or self.ess * (math.exp(now**2) - math.exp(later**2)) > count:
            return True
        cheap_verdict = not self.exact and level.solved + count < 0.85 * self.ess
        wanted = cheap_verdict or level is not self.solver
        return wanted and self._goal < now < 0.7 * before
