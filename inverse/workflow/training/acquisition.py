"""Where to solve next: where the posterior is plausible and the emulator unsure."""

import math
from collections.abc import Sequence

import numpy as np

from forward.arrays import Array, Indices
from inverse.checks.probes import allowed_by_band
from inverse.problem.points import Points
from inverse.problem.targets import Target
from inverse.samplers.mixture import Mixture
from inverse.samplers.tempering import Ladder
from surrogates.emulator.committee import Committee
from surrogates.emulator.experts import Process
from surrogates.inputs import Inputs

_POOL = 600
_RIM_INFLATION, _RIM_DEPTH = 1.3, 2.0
# Shares of a batch. The rest goes to the posterior and its rim.
_TEMPERED, _EXPLORING = 0.1, 0.25
# A run is surprising if the others mispredict it by this share of its distance from the data.
_SURPRISING = 0.06


class Candidates:
    """Pools of points, for one part of an emulator to choose from."""

    def __init__(
        self, target: Target, ladder: Ladder, count: int, inputs: Inputs, rng: np.random.Generator
    ) -> None:
        self._target, self._inputs, self._rng, posterior = target, inputs, rng, ladder.posterior
        inflation = 1 + (_RIM_INFLATION - 1) * math.sqrt(2 / max(posterior.z.shape[1], 2))
        z = Mixture.fit(posterior.z, rng).draw(max(_POOL, 2 * count), rng, inflation)
        around = target.evaluate(z).bare
        floor = np.quantile(posterior.log_density(), 0.002) - _RIM_DEPTH
        self._plausible = Points.join([posterior.bare, around[around.log_density() > floor]])
        self._tempered = Points.join(ladder.stages[len(ladder.stages) // 2 :])
        everywhere = Points.join(ladder.stages)
        self._elsewhere = everywhere[everywhere.log_density() < floor]
        self._hopeful = allowed_by_band(target, self._elsewhere, posterior)

    def to_refine(self, count: int, part: Committee, failed: Sequence[Array]) -> Array:
        """The coordinates of about this many points, most of them in the posterior."""
        exploring = self.to_explore(math.ceil(_EXPLORING * count), part, failed)
        quotas = int(_TEMPERED * count), count - len(exploring) - int(_TEMPERED * count)
        pools = zip((self._tempered, self._plausible), quotas, strict=True)
        return np.vstack([exploring, self._unsure(list(pools), part, failed)])

    def to_explore(self, most: int, part: Committee, failed: Sequence[Array]) -> Array:
        """Points where a mode may be underrated, if there are any.

        Either the error band reaches the data there, or a run nearby came as a surprise.
        """
        surprising = self._near_surprises(most, part, failed)
        hopeful = self._unsure(
            [(self._hopeful, max(most // 2, most - len(surprising)))], part, failed
        )
        return np.unique(np.vstack([hopeful, surprising[: most - len(hopeful)]]), axis=0)

    def _near_surprises(self, most: int, part: Committee, failed: Sequence[Array]) -> Array:
        """For the most surprising runs, a point each that is nearer to it than to any other run."""
        from scipy.spatial.distance import cdist

        sharp, pool = part.sharp, self._distinct(self._elsewhere, 3 * _POOL)
        if not isinstance(sharp, Process) or not len(pool):
            return pool.z[:0]
        tried = np.vstack([sharp.origin + sharp.anchors, *(self._scaled(z[None]) for z in failed)])
        gaps = cdist(self._scaled(pool.z), tried)
        owner, gap = gaps.argmin(axis=1), gaps.min(axis=1)
        chosen: list[int] = []
        for run in np.argsort(-sharp.surprises):
            if len(chosen) < most and sharp.surprises[run] > _SURPRISING and (owner == run).any():
                cell = np.flatnonzero(owner == run)
                outer = cell[gap[cell] >= np.median(gap[cell])]
                chosen.append(outer[pool.log_density()[outer].argmax()])
        return pool.z[chosen]

    def _unsure(
        self, pools: Sequence[tuple[Points, int]], part: Committee, failed: Sequence[Array]
    ) -> Array:
        """From each pool, its count of the points that have most to teach."""
        pools = [
            (self._distinct(pool, max(_POOL // 2, 2 * n)), min(n, len(pool))) for pool, n in pools
        ]
        if not isinstance(part.sharp, Process) or not any(n for _, n in pools):
            return np.vstack([pool.z[self._doubtful(pool, n)] for pool, n in pools])
        z = np.vstack([*(pool.z for pool, _ in pools), *failed])
        *rows, tried = np.split(np.arange(len(z)), np.cumsum([len(pool) for pool, _ in pools]))
        # Failed runs go first, as if they had worked, so that their neighbours are not tried again.
        turns = [(tried, len(tried)), *zip(rows, (n for _, n in pools), strict=True)]
        return z[_most_informative(part.sharp.covariance(self._scaled(z)), turns)[len(tried) :]]

    def _scaled(self, z: Array) -> Array:
        problem = self._target.problem
        return self._inputs.scaled(problem.parameters(problem.decode(z)[0]), np)

    def _distinct(self, points: Points, most: int) -> Points:
        rows = np.unique(points.z[:, 0], return_index=True)[1]
        return points[self._rng.permutation(rows)[:most]]

    def _doubtful(self, points: Points, count: int) -> Indices:
        """A random choice that leans towards a large stated error."""
        if not count:
            return np.arange(0)
        error = self._target.evaluate(points.z).error
        sizes = np.linalg.norm(error / (error.mean(axis=0) + 1e-300), axis=1)
        return np.argsort(-np.log(sizes + 1e-300) - self._rng.gumbel(size=len(sizes)) / 2)[:count]


def _most_informative(covariance: Array, turns: Sequence[tuple[Indices, int]]) -> list[int]:
    """From each set of rows, those of greatest variance given all that were chosen before."""
    left, chosen = covariance.diagonal().copy(), []
    factor = np.empty((0, len(left)))
    for rows, count in turns:
        for _ in range(min(count, len(rows))):
            chosen.append(best := int(rows[left[rows].argmax()]))
            column = covariance[best] - factor[:, best] @ factor
            factor = np.vstack([factor, column / np.sqrt(max(left[best], 0) + 1e-14)])
            left -= factor[-1] ** 2
            left[best] = -np.inf
    return chosen
