"""How far a surrogate has moved each mean and sd, from full solves at a few of its draws.

Let w be the full log-likelihood minus the surrogate's. The mean of a function h under the full
posterior is E[eʷh] / E[eʷ] under the surrogate's. That is estimated by self-normalised importance
sampling, with the delta method's standard error (Owen, 2013, section 9.2). A surrogate errs most in
the tails, where h is largest too, so those draws are solved more often and weighted back.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from forward.arrays import Array, Indices
from inverse.problem.points import effective_size, output_spread

# This share of the solves is spread evenly, so that no draw's weight exceeds its inverse.
_EVEN = 0.4
# An earlier trial's solve with less weight lies outside the present posterior.
_WEIGHTLESS = 0.01
UNSEEN = 2.4
"""Over the number of solves, the shift that an error can cause where no solve has met it.

With 95% confidence, n draws miss no region that holds more than 3 / n of them. Emptying it, or
doubling its mass, moves a mean by that share times E|h|, which is 0.8 sd.
"""


class Shift(NamedTuple):
    """The largest of any mean in posterior sds, or of any sd as a share of itself."""

    lowest: float
    bound: float
    """These two are confidence limits."""
    spread: float
    """The sd of w."""
    offset: float
    """The typical w, which is harmless."""
    effective: float = 0.0
    """The number of solves that count, once they are weighted by eʷ."""


class Weights(NamedTuple):
    """What makes some solves a sample of a posterior."""

    values: Array
    chanced: Array
    """The share of each one's part in an estimate that was left to chance."""
    worth: float
    """As many plain draws would leave as little of the posterior untested."""


@dataclass(frozen=True, eq=False)
class Quantities:
    """What a result reports, standardised over the surrogate's draws. NaN is undefined.

    Attributes:
        chances: of each draw, to be the one that is solved.
    """

    centre: Array
    spread: Array
    defined: Array
    """The share of the draws."""
    chances: Array
    _order: Indices

    @classmethod
    def of(cls, draws: Array) -> "Quantities":
        """From a column for each quantity."""
        known = np.isfinite(draws)
        centre = np.where(known, draws, 0).sum(axis=0) / np.maximum(known.sum(axis=0), 1)
        spread = output_spread(draws)
        standard = np.nan_to_num((draws - centre) / spread)
        extreme = abs(standard).argmax(axis=1)
        farthest = standard[np.arange(len(draws)), extreme]
        leverage = farthest**2 + (farthest**2 - 1) ** 2 / 4
        chances = _EVEN / len(draws) + (1 - _EVEN) * leverage / leverage.sum()
        return cls(centre, spread, known.mean(axis=0), chances, np.lexsort([farthest, extreme]))

    def choose(self, count: int, rng: np.random.Generator) -> Indices:
        """The draws to solve, stratified so that both tails of each quantity get their share."""
        edges = np.cumsum(self.chances[self._order])
        places = (np.arange(count) + rng.random(count)) / count * edges[-1]
        return self._order[np.searchsorted(edges, places)]

    def weights(self, rows: Indices) -> Weights:
        """Of draws that were chosen together."""
        chances = self.chances[rows]
        # A draw that fills several strata is sure of all but the two at its ends.
        chanced = np.minimum(1 / (2 * len(rows) * chances), 1)
        return Weights(1 / (len(self.chances) * chances), chanced, len(rows))

    def changes(self, w: Array, said: Array, true: Array) -> Array:
        """Of each mean, sd and undefined share, where w is known at all draws."""
        return self._terms(np.ones(len(w)), w, said, true).mean(axis=1)

    def shift(self, chosen: Weights, w: Array, said: Array, true: Array, risk: float) -> Shift:
        """From the chosen draws' quantities, by the surrogate and by the solver.

        The bound fails with probability `risk`, for all quantities together.
        """
        from scipy.special import stdtrit

        count, weights = len(w), chosen.values / chosen.values.mean()
        finite = np.isfinite(w) & (weights > _WEIGHTLESS)
        if not (finite.any() and np.isfinite(w.max())):
            return Shift(math.inf, math.inf, math.inf, 0.0)
        terms = self._terms(weights, w, said, true)
        estimates = terms.mean(axis=1)
        squares = chosen.chanced @ (terms - estimates[:, None]) ** 2
        sizes, errors = abs(estimates), np.sqrt(squares / (count * (count - 1)))
        tests = 2 * max(int(np.count_nonzero(errors)), 1)
        margins = -stdtrit(max(chosen.worth - 1, 1), risk / tests) * errors
        means, variances, shares = sizes + np.hypot(margins, UNSEEN / chosen.worth)
        # The variance is the second moment less the square of the mean.
        sds = np.maximum(1 - np.sqrt(np.maximum(1 - 2 * variances - means**2, 0)), variances)
        offset = float(np.median(w[finite]))
        deviations = np.clip(w[finite] - offset, -1e3, 1e3)
        spread = np.sqrt(np.cov(deviations, aweights=weights[finite], ddof=0))
        effective = min(effective_size(w + np.log(weights)), chosen.worth)
        bound = max(means.max(), sds.max(), shares.max())
        return Shift(float((sizes - margins).max()), float(bound), float(spread), offset, effective)

    def effective_spread(self, draws: Array, w: Array) -> float:
        """From w at all draws: the sd of an even w that would give as large a standard error."""
        weighted = w**2 / (len(w) * self.chances) @ self._moments(draws) ** 2
        return float(np.sqrt(max(weighted.max() / len(w), np.mean(w**2))))

    def _terms(self, weights: Array, w: Array, said: Array, true: Array) -> Array:
        """Each draw's part in each shift."""
        logs = w + np.log(weights)
        shares = np.exp(logs - logs.max())[:, None]
        after = np.where(shares > 0, self._moments(true), 0)
        terms: Array = shares / shares.mean() * after - weights[:, None] * self._moments(said)
        return terms

    def _moments(self, values: Array) -> Array:
        """Functions whose means are the shifts of each mean, each sd and each undefined share."""
        known, share = np.isfinite(values), np.maximum(self.defined, 0.05)
        standard = np.clip(np.where(known, values - self.centre, 0) / self.spread, -1e20, 1e20)
        standard *= self.defined > 0
        second = (standard**2 - known * (self.defined > 0)) / 2
        return np.stack([standard / share, second / share, known - self.defined])
