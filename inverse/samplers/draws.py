"""Stored draws, their diagnostics, and the loop that collects enough of them."""

import functools
import math
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from forward import progress
from forward.arrays import Array
from inverse.problem.budget import Stalled
from inverse.problem.points import Points
from inverse.problem.targets import Target
from inverse.samplers.convergence import MOST_DIVERGING, diverging_share
from inverse.samplers.kernel import GROUPS, Stats

MAX_RHAT = 1.01
_MANY_DRAWS, _PATIENCE = 20_000, 2.5
# ESS says little of the sd of a skewed posterior, and these draws take a fraction of a second.
_FEWEST_CHEAP_DRAWS = 4096
MIN_ESS_PER_CHAIN = 6
"""Below this, chains that never move could pass on the strength of their number."""

type Steps = Callable[[int], Iterator[tuple[Points, Stats]]]


class Unmixed(Stalled):
    """The chains do not explore their target."""


@dataclass(frozen=True, eq=False)
class Draws:
    """Draws of a target, group after group.

    A group holds the first halves of its chains end to end, and then their second halves. So split
    R-hat compares the groups, and also early draws with late ones, while neighbouring draws have
    the autocorrelation of the chains.
    """

    target: Target
    points: Points
    stats: Stats = field(default_factory=dict)
    weighted_ess: float = math.inf

    @classmethod
    def from_steps(cls, target: Target, steps: Sequence[tuple[Points, Stats]]) -> "Draws":
        """The draws from the state of all chains after each step."""
        points, stats = zip(*steps, strict=True)
        joined = {name: _in_groups(*(each[name] for each in stats)) for name in stats[0]}
        return cls(target, Points.combine(_in_groups, *points), joined)

    @functools.cached_property
    def ess(self) -> float:
        """The smallest bulk or tail effective sample size of any unknown, as ArviZ reports it."""
        from arviz_base import rcParams
        from arviz_stats.base import array_stats

        values = by_group(self.points.values)
        if (np.ptp(values, axis=1) == 0).any():
            return 0.0  # ArviZ counts every draw of a constant
        bulk = _by_unknown(array_stats.ess, values, method="bulk")
        outside = (1 - rcParams["stats.ci_prob"]) / 2
        tail = _by_unknown(array_stats.ess, values, method="tail", prob=outside)
        return float(min(np.nan_to_num([bulk, tail]).min(), self.weighted_ess))

    @functools.cached_property
    def rhat(self) -> float:
        """The largest rank-normalised split R-hat of any unknown."""
        from arviz_stats.base import array_stats

        rhats = _by_unknown(array_stats.rhat, by_group(self.points.values))
        return float(np.nan_to_num(rhats, nan=np.inf, posinf=np.inf).max())

    @functools.cached_property
    def spread_ess(self) -> float:
        """How many independent normal draws would give the coordinates' sds as precisely.

        Heavy tails lower it, and so does one chain that is caught in a tail.
        """
        from arviz_stats.base import array_stats

        errors = _by_unknown(array_stats.mcse, by_group(self.points.z), method="sd")
        with np.errstate(divide="ignore", invalid="ignore"):
            return float(np.nan_to_num((self.points.z.std(axis=0) / errors) ** 2 / 2).min())

    @property
    def reached(self) -> float:
        """The ESS that sampling aims at. Where draws are cheap, the sds must have a third of it."""
        return min(self.ess, 3 * self.spread_ess) if self.target.cheap else self.ess

    def suffice(self, ess: float) -> bool:
        """Whether these draws meet the stopping rule."""
        return self.ess >= ess and self.rhat <= MAX_RHAT


def _by_unknown(diagnostic: Callable[..., Array], values: Array, **options: object) -> Array:
    """On all cores where there are many draws, or this would take longer than a GPU's sampling."""

    @np.errstate(divide="ignore", invalid="ignore")
    def of(part: Array) -> Array:
        return diagnostic(part, 0, 1, **options)

    if values[..., 0].size < _MANY_DRAWS:
        return of(values)
    # ArviZ changes the warning filters, and threads would restore them in the wrong order.
    with warnings.catch_warnings(), ThreadPoolExecutor(os.cpu_count()) as threads:
        return np.array(list(threads.map(of, np.moveaxis(values, 2, 0))))


def _in_groups(*steps: Array) -> Array:
    rest = steps[0].shape[1:]
    chains = np.stack(steps, axis=1).reshape(GROUPS, len(steps[0]) // GROUPS, len(steps), *rest)
    halves = np.array_split(chains, 2, axis=2)
    joined = [half.reshape(GROUPS, half.shape[1] * half.shape[2], *rest) for half in halves]
    return np.concatenate(joined, axis=1).reshape(len(steps) * len(steps[0]), *rest)


def by_group(array: Array) -> Array:
    """An array with one row per draw, as (chain, draw, ...)."""
    return array.reshape(GROUPS, len(array) // GROUPS, *array.shape[1:])


def collect(
    target: Target,
    advance: Steps,
    *,
    chains: int,
    ess: float,
    expected_time: float,
    keep: Callable[[Draws], None],
    impatient: bool = False,
) -> Draws:
    """Step until the stopping rule is met, or until trajectories are seen to diverge.

    Args:
        expected_time: the autocorrelation time in steps, as far as it is known.
        keep: shown the draws so far, so that a run that stops early loses nothing.
        impatient: also stop if the chains mix several times slower than was expected.
    """
    ess = max(ess, MIN_ESS_PER_CHAIN * chains)
    goal = max(math.ceil(1.1 * expected_time * ess / chains), 8)
    if target.cheap:
        goal = max(goal, _FEWEST_CHEAP_DRAWS // chains)
    # R-hat needs some hundreds of effective draws, however few are asked for.
    most = 30 * max(goal, math.ceil(expected_time * 1000 / chains))
    steps: list[tuple[Points, Stats]] = []
    patience = _PATIENCE * goal if impatient else math.inf
    with progress.bar("sampling", goal) as bar:
        while True:
            try:
                for step in advance(goal - len(steps)):
                    steps.append(step)
                    bar.update()
            finally:
                if len(steps) >= 4:
                    keep(draws := Draws.from_steps(target, steps))
            reached = draws.reached
            diverges = diverging_share(draws.stats) > MOST_DIVERGING
            slow = goal * ess > patience * reached
            if diverges or slow or (draws.suffice(ess) and (reached >= ess or goal >= most)):
                return draws
            if goal >= most:
                raise Unmixed(
                    f"after {len(steps):,} steps of {chains} chains, ESS is {draws.ess:,.0f} and "
                    f"R-hat {draws.rhat:.3f}. {SLOW_MIXING}"
                )
            growth = np.clip(1.05 * ess / max(reached, 1), 1.15, 3)
            bar.total = goal = min(math.ceil(goal * growth), most)


SLOW_MIXING = (
    "The chains mix too slowly: try the other sampler, narrow the prior of parameters that the "
    "data cannot tell apart, keep an inferred noise away from zero, or check that the model is "
    "smooth."
)
