"""A sharp regression near the posterior, and a broad one that speaks wherever that has no say."""

from dataclasses import dataclass

import numpy as np

from forward.arrays import Array
from forward.engine import Tensor, tf
from surrogates.emulator.experts import Ensemble, Expert, Process, Runs
from surrogates.kernels import farthest_first

MOST_FOR_A_PROCESS = 800
_MOST_MODES, _MOST_ERROR_RANK = 256, 16
# From this many runs on, the search for a kernel starts at the last one.
_SETTLED = 250
_LEAST_MODE = 3e-4
# The broad process must never outvote the sharp one at the posterior.
_BROAD_FLOOR = 1.0


@dataclass(frozen=True, eq=False)
class Committee:
    """Two experts, weighted by their precisions, for the coefficients of the outputs' POD."""

    sharp: Expert
    broad: Process
    centre: Array
    modes: Array
    error_shape: Array
    """A factor (outputs, rank) of the error covariance, with a squared norm of one."""

    @classmethod
    def fit(cls, runs: Runs, rng: np.random.Generator, previous: "Committee | None") -> "Committee":
        """With a Gaussian process while runs are few, and networks once they do better."""
        count, size = runs.inputs.shape
        centre = runs.values[runs.nearest(size + 2)].mean(axis=0)
        weighted = (runs.values - centre) / (1 + runs.excess[:, None])
        _, sizes, modes = np.linalg.svd(weighted / np.sqrt(count), full_matrices=False)
        modes = modes[: np.clip((sizes > _LEAST_MODE).sum(), 1, _MOST_MODES)]
        runs = runs._replace(values=(runs.values - centre) @ modes.T)

        candidates: list[Expert] = []
        if previous is None or isinstance(previous.sharp, Process):
            kept = runs.take(((runs.excess + 1) * rng.random(count)).argsort()[:MOST_FOR_A_PROCESS])
            settled = previous and count > _SETTLED
            candidates.append(Process.fit(kept, previous.sharp.kernel if settled else None))  # type: ignore[union-attr]
        if count > MOST_FOR_A_PROCESS:
            candidates.append(Ensemble.fit(runs.take(runs.nearest(count * 9 // 10)), rng))
        sharp = min(candidates, key=lambda each: np.median((each.errors**2).sum(axis=1)))
        spread = runs.take(farthest_first(runs.inputs, min(24 + 12 * size, 300)))
        broad = Process.fit(spread._replace(excess=0 * spread.excess))
        return cls(sharp, broad, centre, modes, _shape(sharp.errors, modes))

    def __call__(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Tensor code: the values (n, outputs), and the expected length of their error (n,)."""
        sharp, broad = self.sharp(inputs), self.broad(inputs)
        fallback = broad.variance + np.float64(_BROAD_FLOOR)
        total = sharp.reach * fallback + sharp.variance
        share = (sharp.reach * fallback / total)[:, None]
        coefficients = broad.mean + share * (sharp.mean - broad.mean)
        variance = sharp.variance * fallback / total
        return self.centre + tf.matmul(coefficients, self.modes), tf.sqrt(variance)


def _shape(errors: Array, modes: Array) -> Array:
    """Half in the held-out errors' directions, and half spread evenly over the leading ones.

    A narrower shape would make ignorance cheap, and the posterior would leak into it.
    """
    directions = errors / (np.linalg.norm(errors, axis=1, keepdims=True) + 1e-300)
    squares, shapes = np.linalg.eigh(directions.T @ directions / len(errors))
    # One rank for every round, so that the likelihood is compiled once.
    rank = min(_MOST_ERROR_RANK, modes.shape[1])
    sizes = np.sqrt(abs(squares[::-1]) + 1 / rank)
    factor = np.eye(rank, len(sizes)) * sizes @ shapes.T[::-1] @ modes
    return factor.T / np.linalg.norm(factor)
