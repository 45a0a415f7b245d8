"""What the steps of one run share: the solver, the modes found on it, and the best draws so far."""

import contextlib
import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from forward.arrays import Array
from inverse.checks.audit import Audit, Auditor
from inverse.checks.costs import Costs
from inverse.problem.budget import Stalled
from inverse.problem.points import Points, spread_out
from inverse.problem.solver import SolverTarget
from inverse.problem.targets import EmulatorTarget, Target
from inverse.samplers.draws import Draws
from inverse.samplers.kernel import GROUPS, Sampler
from inverse.samplers.tempering import Population, around, temper
from inverse.workflow.search.modes import Modes
from inverse.workflow.search.multistart import search

type Start = Literal["auto", "tempering", "laplace"]

# With more unknowns, tempering takes dozens of stages of dozens of moves, and finds no mode that
# the search has not. Where each move is a solve and adjoints offer a shorter way, fewer will do.
_MOST_TEMPERED, _MOST_TEMPERED_WITH_ADJOINTS = 16, 8
_PARTICLES, _MOST_PARTICLES, _PARTICLES_ON_A_SOLVER = 512, 2048, 128
# Solves per unknown, and for two more. Dozens of fringes in two unknowns take 750.
_MOST_SEARCHED = 1000
# What a search leaves of a budget: at the least, and beside the audit's solves if it can.
_FOR_A_BOUND, _TO_TRAIN = 10, 9


class Unsearched(Stalled):
    """The search for modes ended before its stopping rule was met."""


@dataclass
class Study:
    """One call of `sample`.

    Attributes:
        modes: the solver's, once it has been searched.
        draws: the best so far, which is all that a run without a verdict has to show.
        may_correct: false while a later surrogate of the plan is the cheaper way to a verdict.
        probed_in_haste: whether a surrogate that stands for the search got fewer tests than usual.
        inherited: how many solves a store held from other runs.
    """

    solver: SolverTarget
    costs: Costs
    start: Start
    rng: np.random.Generator
    modes: Modes | None = None
    draws: Draws | None = None
    may_correct: bool = True
    probed_in_haste: bool = False

    def __post_init__(self) -> None:
        self.problem, self.budget = self.solver.problem, self.solver.budget
        self.inherited = self.solver.solved
        self.auditor = Auditor(self.solver, self.costs.tolerance, self.rng)
        if self.budget.left < self.costs.correction(0):
            self.costs = replace(self.costs, exact=False)  # the audit's bound is the best to be had
        self._for_the_audit = min(self.costs.audit(0) + _TO_TRAIN, self.budget.limit / 3)

    @property
    def spare_solves(self) -> float:
        """Those that may be spent with enough left for a verdict."""
        if self.costs.exact:
            return self.budget.left - self._for_the_audit - self.costs.correction(0)
        # A surrogate that is still poor by then needs many solves for any bound.
        return self.budget.left - self.budget.limit / 3 if self.budget.left < math.inf else math.inf

    @property
    def solves_for_modes(self) -> float:
        """Those that may be spent on showing that no mode is missed, with some left for a bound."""
        return self.budget.left - min(_FOR_A_BOUND, self.budget.left / 3)

    @property
    def is_hasty(self) -> bool:
        """Whether the budget has left more risk of a missed mode than `audited` allows."""
        return bool(self.modes.hasty) if self.modes else self.probed_in_haste

    @property
    def weighty_modes(self) -> Points:
        """The solver's, if it has been searched."""
        return self.modes.weighty if self.modes else self.solver.no_points()

    def can_correct(self, audit: Audit) -> bool:
        """Whether a correction could end in the verdict `exact` with the solves that are left."""
        affordable = self.costs.correction(audit.shift.spread) <= self.budget.left
        return self.may_correct and audit.correctable and affordable and not self.is_hasty

    def keep(self, draws: Draws) -> None:
        self.draws = draws

    def require_exact(self) -> None:
        """From now on, only an exact correction gives a verdict."""
        self.costs = replace(self.costs, exact=True)

    def search(self) -> Modes:
        """The solver's modes. Without them there is no verdict, so they come first in a budget."""
        if self.modes is None:
            self.budget.enter("search")
            most = min(self._most_searched, self.solves_for_modes)
            try:
                self.modes = search(
                    self.solver, most, self.rng, self.budget.left - self._for_the_audit
                )
            except Stalled as reason:
                raise Unsearched(f"{reason} {self._remedy}") from None
        return self.modes

    def require_searched(self, modes: Modes | None, *, strictly: bool = True) -> None:
        """No verdict can stand while a mode may have been missed."""
        if modes and (lacking := modes.unfinished or modes.hasty * strictly):
            raise Unsearched(f"the search for modes is unfinished: {lacking} {self._remedy}")

    @property
    def _remedy(self) -> str:
        if self.budget.limit < 2 * self._most_searched:
            usual = self.costs.usual(self.problem.prior.dimension)
            hint = f" (an easy problem of this size takes {usual:,})" * (self.budget.limit < usual)
            return f"Raise max_solves above {self.budget.limit:,}{hint}, or narrow the prior."
        return "Narrow the prior to where the readings can be fitted."

    def modes_of(self, target: Target) -> Modes:
        """A cheap target's own, for which a longer search is affordable."""
        return search(target, min(4 * self._most_searched, target.budget.left / 2), self.rng)

    def add_modes(self, z: Array) -> None:
        """Take in places where the solver has shown mass that the surrogate's draws lacked."""
        if self.modes is not None:
            starts = z[spread_out(z, 3, self.rng)]
            with contextlib.suppress(Stalled):  # the emulator learns from those places anyway
                found = Modes.near(starts, self.solver, self.spare_solves / 2)
                self.modes = self.modes.joined(found)

    def explore(self, target: Target, modes: Modes | None, fewest: int = 0) -> Points:
        """Rough draws of a cheap target, for choosing where to solve."""
        near = modes is not None and self.starts_at_modes()
        if modes and near:
            modes = Modes.near(modes.points.z, target)
        size = max(_PARTICLES, min(16 * self.problem.unknowns.dimension, _MOST_PARTICLES), fewest)
        population = temper(
            target, self.rng, 1, size, modes.mixture if modes else None, from_modes=near
        )
        points = target.evaluate(population.particles.z)
        self.keep(Draws(target, points))
        return points

    def population(self, target: Target, sampler: Sampler, modes: Modes) -> Population:
        """Where the chains start."""
        if self.starts_at_modes():
            if target.cheap:
                modes = Modes.near(modes.points.z, target)
            count = sum(map(len, sampler.kernel(target).turns))
            return around(modes.mixture, target, count, self.rng)
        size = _PARTICLES if target.cheap else _PARTICLES_ON_A_SOLVER
        if isinstance(target, EmulatorTarget):
            size //= 2  # its modes are known, and its rounds have been tempered already
        return temper(target, self.rng, GROUPS, size, modes.mixture)

    def starts_at_modes(self) -> bool:
        """Whether tempering from the prior would fail or cost too much."""
        if self.start != "auto":
            return self.start == "laplace"
        dear = self.solver.differentiable
        most = _MOST_TEMPERED_WITH_ADJOINTS if dear else _MOST_TEMPERED
        return self.problem.prior.dimension > most

    @property
    def _most_searched(self) -> int:
        return _MOST_SEARCHED * (self.problem.prior.dimension + 2)
