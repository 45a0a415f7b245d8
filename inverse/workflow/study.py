"""What the steps of one run share: the solver, the modes found on it, and the best draws so far."""

import contextlib
import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from forward import progress
from forward.arrays import Array
from inverse.checks.costs import Costs
from inverse.checks.probes import MOST_AT_CLIFFS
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
_PARTICLES, _PARTICLES_ON_A_SOLVER = 512, 128
# Solves per unknown, and for two more. Dozens of fringes in two unknowns take 750.
_MOST_SEARCHED = 1000


class Unsearched(Stalled):
    """The search for modes ended before its stopping rule was met."""


@dataclass
class Study:
    """One call of `sample`.

    Attributes:
        modes: the solver's, once it has been searched.
        draws: the best so far, which is all that a run without a verdict has to show.
        inherited: how many solves a store held from other runs.
    """

    solver: SolverTarget
    costs: Costs
    start: Start
    rng: np.random.Generator
    modes: Modes | None = None
    draws: Draws | None = None

    def __post_init__(self) -> None:
        self.problem, self.budget = self.solver.problem, self.solver.budget
        self.inherited = self.solver.solved
        audit = min(self.costs.audit(0) + MOST_AT_CLIFFS, self.budget.limit / 3)
        self._reserved = audit + self.costs.correction(0) * self.costs.exact

    @property
    def spare_solves(self) -> float:
        """Those that may be spent with enough left for a verdict."""
        return self.budget.left - self._reserved

    def keep(self, draws: Draws) -> None:
        self.draws = draws

    def require_exact(self) -> None:
        """From now on, only an exact correction gives a verdict."""
        self.costs = replace(self.costs, exact=True)

    def search(self) -> Modes:
        """The solver's modes. Without them there is no verdict, so they come first in a budget."""
        if self.modes is None:
            self.budget.enter("search")
            most = min(self._most_searched, self.budget.left)
            try:
                self.modes = search(self.solver, most, self.rng)
            except Stalled as reason:
                raise Unsearched(f"{reason} {self._remedy}") from None
            self._announce()
        return self.modes

    def require_searched(self, modes: Modes | None) -> None:
        """No verdict can stand while a mode may have been missed."""
        if modes and modes.unfinished:
            raise Unsearched(
                f"the search for modes is unfinished: {modes.unfinished} {self._remedy}"
            )

    @property
    def _remedy(self) -> str:
        if self.budget.limit < 2 * self._most_searched:
            return f"Raise max_solves above {self.budget.limit:,}, or narrow the prior."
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

    def explore(self, target: Target, modes: Modes | None) -> Points:
        """Rough draws of a cheap target, for choosing where to solve."""
        near = modes is not None and self.starts_at_modes()
        if modes and near:
            modes = Modes.near(modes.points.z, target)
        size = max(_PARTICLES, 16 * self.problem.unknowns.dimension)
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

    def _announce(self) -> None:
        dispatcher, size = self.solver.runner.dispatcher, self.problem.prior.dimension
        solves = min(size**2 + 2 * size + 6 + self.costs.verdict(0), self.budget.left)
        if dispatcher.pace.count and math.isfinite(solves):
            seconds = solves * dispatcher.pace.mean / dispatcher.workers
            progress.say(
                f"A solve takes {progress.duration(dispatcher.pace.mean)}. Expect roughly "
                f"{solves:,.0f} more through a surrogate: {progress.duration(seconds)}, "
                f"with {dispatcher.workers} at a time."
            )
