"""The audit: full solves that never trained the surrogate decide whether its posterior stands."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from forward.arrays import Array, Indices
from forward.snapshots.container import Snapshots
from inverse.checks.costs import CORRECTABLE, Costs
from inverse.checks.shift import Quantities, Shift
from inverse.problem.points import Points
from inverse.problem.solver import SolverTarget
from inverse.problem.targets import Target

_RISK = 0.05
FEWEST_DRAWS = 8
_MOST_POOLED = 8192
# The posterior's rim: the density that encloses this share of it.
_ENCLOSED = 0.998
# Where the solver has e times the surrogate's density, its draws are too rare to be tested. At e³
# times, they are too rare to be reweighted.
_UNDERRATED, _HIDDEN = 1.0, 3.0


@dataclass(frozen=True, eq=False)
class Audit:
    """What an audit found."""

    shift: Shift
    tolerance: float
    claimed: Points
    """The draws that were solved, by the surrogate."""
    solved: Points
    """The same through the full model."""
    observed: list[int]
    """The columns of the observed outputs in `claimed`."""
    runs: Snapshots | None
    """The latest of those solves, for a surrogate to learn from."""
    underrated: Array
    """The coordinates of other solves that show mass where the surrogate has little."""
    hidden: bool
    """Whether it has almost none there."""

    @property
    def bound(self) -> float:
        """Of the shift of any mean or sd. None holds where mass is missing."""
        return math.inf if len(self.underrated) else self.shift.bound

    @property
    def passed(self) -> bool:
        """Whether the surrogate's posterior may stand for the full one."""
        return self.bound <= self.tolerance

    @property
    def correctable(self) -> bool:
        """Whether reweighting the surrogate's draws can reach the full posterior."""
        return self.shift.spread <= CORRECTABLE and not self.hidden

    def __str__(self) -> str:
        if len(self.underrated):
            return "Audit failed: the solver has posterior mass where the surrogate has little."
        return (
            f"Audit {'passed' if self.passed else 'failed'}: {len(self.solved)} solves bound the "
            f"shift of each mean and sd by {self.bound:.2g} (tolerance {self.tolerance:g})."
        )


def risks() -> Iterator[float]:
    """One for each look at a bound. They add up to 5%, so that looking again buys no pass."""
    return (_RISK / (look * (look + 1)) for look in itertools.count(1))


def log_weights(claimed: Points, solved: Points) -> Array:
    """w: the full log-likelihood minus the surrogate's. A constant in it cancels."""
    return solved.log_likelihood - claimed.log_likelihood


@dataclass(frozen=True, eq=False)
class Auditor:
    """Holds the surrogates of one run against its solver."""

    solver: SolverTarget
    costs: Costs
    risks: Iterator[float]
    rng: np.random.Generator

    def __call__(
        self,
        target: Target,
        posterior: Points,
        others: Points,
        modes: Points,
        draws: tuple[int, float],
    ) -> Audit:
        """Solve some of the posterior's draws, and more while that promises a pass.

        Args:
            others: solves that are not draws, which may show mass that the draws lack.
            modes: the solver's, each of which is known to have mass.
            draws: how many to begin with, and the most that are worth solving.
        """
        pool = posterior[:: len(posterior) // _MOST_POOLED + 1]
        quantities = Quantities.of(_reported(pool, target.predicted))
        predicted = self.solver.columns([target.outputs[at] for at in target.predicted])
        count, most = draws
        rows, solved = np.arange(0), others[:0]
        while True:
            count = int(max(min(count, self.solver.budget.left), FEWEST_DRAWS))
            new, runs = self._solved(target, pool, chosen := quantities.choose(count, self.rng))
            rows, solved = np.r_[rows, chosen], Points.join([solved, new])
            claimed = pool[rows]
            said, true = _reported(claimed, target.predicted), _reported(solved, predicted)
            w = log_weights(claimed, solved)
            shift = quantities.shift(rows, w, said, true, next(self.risks))
            worked = np.isfinite(solved.outputs[:, self.solver.observed]).all(axis=1)
            audit = Audit(
                shift,
                self.costs.tolerance,
                claimed[worked],
                solved[worked],
                target.observed,
                runs,
                *_underrated(target, pool, others, modes, shift),
            )
            # The margin falls as the root of the draws. A shift that is established does not.
            ratio = min(audit.bound, 1e3) / self.costs.tolerance
            count = math.ceil(len(rows) * max(1.1 * ratio**2 - 1, 0.25))
            hopeful = shift.lowest < self.costs.tolerance / 2 and len(rows) + count <= most
            if audit.passed or not hopeful or self.solver.budget.left < FEWEST_DRAWS:
                return audit

    def _solved(
        self, target: Target, pool: Points, rows: Indices
    ) -> tuple[Points, Snapshots | None]:
        distinct, repeats = np.unique(pool.z[rows], axis=0, return_inverse=True)
        solved, runs = self.solver.evaluate_for(target.surrogate, distinct)
        self.solver.require_no_failure_where(lambda z: target.evaluate(z).log_density(), pool.z)
        return solved[repeats], runs


def _reported(points: Points, predicted: list[int]) -> Array:
    """Each unknown, as it is and in its unbounded coordinate, and each predicted output."""
    return np.hstack([points.z, points.values, points.outputs[:, predicted]])


def _underrated(
    target: Target, posterior: Points, others: Points, modes: Points, shift: Shift
) -> tuple[Array, bool]:
    """Where the solver's density is far above the surrogate's, and whether it is beyond repair."""
    both = Points.join([others, modes])
    rim = np.quantile(posterior.log_density(), 1 - _ENCLOSED)
    said = target.evaluate(both.z).log_density()
    # Scatter that the draws show too is in their bound already.
    true = both.log_density() - shift.offset - 3 * min(shift.spread, CORRECTABLE)
    is_mode = np.arange(len(both)) >= len(others)
    with np.errstate(invalid="ignore"):
        hidden = (true - said > _HIDDEN) & (is_mode | (true - rim > _UNDERRATED))
        underrated = hidden | (~is_mode & (true - np.maximum(said, rim) > _UNDERRATED))
    return both.z[underrated], bool(hidden.any())
