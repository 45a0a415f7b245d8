"""The audit: full solves at random draws decide whether a surrogate's posterior stands.

No solve tests a surrogate that has learnt from it. An emulator learns from all, and is tested by
what it predicts for each without that one.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from forward.arrays import Array
from forward.snapshots.container import Snapshots
from inverse.checks import roughness
from inverse.checks.costs import CORRECTABLE
from inverse.checks.shift import UNSEEN, Quantities, Shift, Weights
from inverse.checks.trials import Trial, pooled
from inverse.problem.best_noise import with_best_noise
from inverse.problem.points import Points
from inverse.problem.solver import SolverTarget
from inverse.problem.targets import EmulatorTarget, Target

_RISK = 0.05
_FEWEST_DRAWS, _FEWEST_EFFECTIVE, _FEWEST_ADDED = 6, 4, 4
# A w that is scaled by this shifts every moment in proportion.
_SLIGHT = 0.01
# One set of pairs may underrate the noise by chance.
_MOST_SETS_OF_PAIRS = 4
_MOST_POOLED, _MOST_WITNESSES = 8192, 4096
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
    worth: float
    """The number of draws that its solves count for."""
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
    def more_solves(self) -> int:
        """About what a pass would take, if the bound falls a little faster than their root."""
        ratio = min(self.bound, 2 * CORRECTABLE) / self.tolerance
        return max(math.ceil(max(self.worth, _FEWEST_DRAWS) * (ratio**1.4 - 1)), 0)

    @property
    def correctable(self) -> bool:
        """Whether reweighting the surrogate's draws can reach the full posterior."""
        return self.shift.spread <= CORRECTABLE and not self.hidden

    def __str__(self) -> str:
        if len(self.underrated):
            return "Audit failed: the solver has posterior mass where the surrogate has little."
        if math.isinf(self.bound):
            return "Audit failed: the error is too large, or too little tested, to bound."
        return (
            f"Audit {'passed' if self.passed else 'failed'}: {self.worth:.0f} solves bound the "
            f"shift of each mean and sd by {self.bound:.2g} (tolerance {self.tolerance:g})."
        )


def _risks() -> Iterator[float]:
    """One for each look at a bound. They add up to 5%, so that looking again buys no pass."""
    return (_RISK / (look * (look + 1)) for look in itertools.count(1))


def log_weights(claimed: Points, solved: Points) -> Array:
    """w: the full log-likelihood minus the surrogate's. A constant in it cancels."""
    return solved.log_likelihood - claimed.log_likelihood


class Auditor:
    """Holds the surrogates of one run against its solver."""

    def __init__(self, solver: SolverTarget, tolerance: float, rng: np.random.Generator) -> None:
        self._solver, self._tolerance, self._rng = solver, tolerance, rng
        self._trials: list[Trial] = []
        self._runs: Snapshots | None = None
        self._pairs: list[Array] = []
        self._found_noise = False
        self._risks, self._risk = _risks(), math.nan

    def __call__(
        self, target: Target, posterior: Points, modes: Points, draws: tuple[float, float]
    ) -> Audit:
        """Solve some of the posterior's draws, and more while that promises a pass.

        Args:
            modes: the solver's, each of which is known to have mass.
            draws: how many to begin with, and the most that are worth solving.
        """
        budget, (count, most) = self._solver.budget, draws
        count = math.ceil(count - self.worth(target, posterior))
        while True:
            if count > 0 and budget.left:
                self.test(target, posterior, budget.in_batches(max(count, _FEWEST_ADDED)))
            audit = self.look(target, posterior, modes)
            # The margin falls as the root of the draws. A shift that is established does not.
            ratio = min(audit.bound, 1e3) / self._tolerance
            count = math.ceil(max(audit.worth, 1) * max(1.1 * ratio**2 - 1, 0.25))
            hopeful = audit.shift.lowest < self._tolerance / 2 and audit.worth + count <= most
            if audit.passed or not hopeful or not budget.left:
                return audit

    def test(
        self, target: Target, posterior: Points, count: int, beside: Array | None = None
    ) -> None:
        """Solve this many of the draws, and any other coordinates in the same round."""
        pool = _pool(posterior)
        quantities = Quantities.of(_reported(pool, target.predicted))
        rows = quantities.choose(count, self._rng)
        z = pool.z[rows] if beside is None else np.vstack([pool.z[rows], beside])
        distinct, repeats = np.unique(z, axis=0, return_inverse=True)
        solved, self._runs = self._solver.evaluate_for(target.surrogate, distinct)
        self._solver.require_no_failure_where(lambda z: target.evaluate(z).log_density(), pool.z)
        moments = pool.z.mean(axis=0), pool.z.std(axis=0)
        self._trials.append(
            Trial(target, solved[repeats[:count]], quantities.weights(rows), moments)
        )
        self._risk = math.nan

    def pairs(self, posterior: Points) -> Array:
        """Coordinates to solve that tell the solver's own noise from an emulator's error."""
        if self._found_noise or len(self._pairs) >= _MOST_SETS_OF_PAIRS:
            return posterior.z[:0]
        self._pairs.append(roughness.pairs_among(posterior, len(self._solver.observed), self._rng))
        return np.vstack([*self._pairs[-1]])

    def worth(self, target: Target, posterior: Points) -> float:
        """Of the solves so far, as draws of this posterior."""
        found = self._pooled(target, _pool(posterior))
        return found[1].worth if found else 0.0

    def look(self, target: Target, posterior: Points, modes: Points) -> Audit:
        """What the solves so far say of this posterior. It costs no solve."""
        solver, pool = self._solver, _pool(posterior)
        found = self._pooled(target, pool)
        if found is None or found[1].worth < _FEWEST_DRAWS:
            unknown = Shift(0, math.inf, math.inf, 0)
            return Audit(
                unknown, self._tolerance, 0, pool[:0], modes[:0], [], None, pool.z[:0], False
            )
        if math.isnan(self._risk):
            self._risk = next(self._risks)
        solved, weights = found
        claimed, reported = target.held_out(solved.z), _reported(pool, target.predicted)
        predicted = solver.columns([target.outputs[at] for at in target.predicted])
        said, true = _reported(claimed, target.predicted), _reported(solved, predicted)
        quantities = Quantities.of(reported)
        w = log_weights(claimed, solved)
        shift = quantities.shift(weights, w, said, true, self._risk)
        worked = np.isfinite(solved.outputs[:, solver.observed]).all(axis=1)
        # Where a few solves take all the weight, they say nothing of their own standard error.
        bound = shift.bound if shift.effective > _FEWEST_EFFECTIVE else math.inf
        if isinstance(target, EmulatorTarget):
            if worked.all() and self._errs_by_noise(target, claimed, solved, weights):
                report = functools.partial(_reported, predicted=target.predicted)
                averaged = roughness.averaged_bound(target, pool, report, self._risk, self._rng)
                # eʷ would take the noise for a wider posterior. Its odd part averages to nothing.
                odd = roughness.odd_part(target, claimed, solved.outputs[:, solver.observed])
                slight = quantities.shift(weights, _SLIGHT * odd, said, said, self._risk)
                bound = min(bound, max(averaged, slight.lowest / _SLIGHT, UNSEEN / weights.worth))
            # Its held-out predictions state no error, but the draws have allowed for one.
            plain = target.with_outputs(pool.z, pool.outputs)
            bound += abs(quantities.changes(log_weights(pool, plain), reported, reported)).max()
        others = with_best_noise(solver, solver.known()[-_MOST_WITNESSES:], within=pool)
        return Audit(
            shift._replace(bound=float(bound)),
            self._tolerance,
            weights.worth,
            claimed[worked],
            solved[worked],
            target.observed,
            self._runs,
            *_underrated(target, pool, others, modes, shift),
        )

    def _pooled(self, target: Target, pool: Points) -> tuple[Points, Weights] | None:
        """Only an emulator can say what it would predict without a solve that it has learnt."""
        trials = [
            each
            for each in self._trials
            if each.target.surrogate is target.surrogate or isinstance(target, EmulatorTarget)
        ]
        return pooled(trials, target, pool)

    def _errs_by_noise(
        self, target: EmulatorTarget, claimed: Points, solved: Points, weights: Weights
    ) -> bool:
        if not self._pairs:
            return False
        solver, problem = self._solver, self._solver.problem
        pairs = target.evaluate(np.vstack([*np.concatenate(self._pairs, axis=1)]))

        def errors(said: Points, outputs: Array) -> Array:
            own = said.outputs[:, target.observed]
            return (outputs[:, solver.observed] - own) / problem.noise_sd(said.values, own)

        outputs = solver.outputs_at(pairs.values[:, : problem.prior.dimension], solve=False)
        shares = np.sqrt(weights.values / weights.values.mean())[:, None]
        elsewhere = shares * errors(claimed, solved.outputs)
        self._found_noise = roughness.is_noise(errors(pairs, outputs), elsewhere)
        return self._found_noise


def _pool(posterior: Points) -> Points:
    return posterior[:: len(posterior) // _MOST_POOLED + 1]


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
