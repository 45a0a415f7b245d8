"""Preconditioned Crank-Nicolson moves, whose acceptance does not fall as a field gains modes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from forward.arrays import Array, Indices
from inverse.problem.points import Points
from inverse.problem.targets import Target
from inverse.samplers.kernel import Stats, require_chains
from inverse.samplers.mixture import Mixture, jump

_TUNING_MOVES = 16
_ACCEPTANCE = 0.3


@dataclass(frozen=True)
class PCN:
    """pCN about a fit to the posterior, which is the prior wherever the data say nothing.

    It needs no gradients, and tunes its own step.

    Args:
        chains: a multiple of four.
    """

    chains: int | None = None

    def __post_init__(self) -> None:
        require_chains(self.chains)

    def kernel(self, target: Target) -> "_Kernel":
        """An untuned kernel for this target."""
        return _Kernel(target, [np.arange(self.chains or target.chains)])


@dataclass(frozen=True, eq=False)
class _Kernel:
    target: Target
    turns: Sequence[Indices]
    reference: Mixture = None  # type: ignore[assignment]
    step: float = 0.5

    def move(self, points: Points, others: Array, rng: np.random.Generator) -> tuple[Points, Stats]:
        step = self.step * np.exp(rng.uniform(-0.5, 0))
        points, accepted = jump(self.target, points, self.reference, rng, step=step)
        return points, {"acceptance_rate": accepted.astype(np.float64)}

    def tuned(
        self, points: Points, mixture: Mixture, rng: np.random.Generator
    ) -> tuple["_Kernel", Points]:
        kernel = replace(self, reference=mixture)
        for move in range(_TUNING_MOVES):
            points, stats = kernel.move(points, points.z[:0], rng)
            excess = stats["acceptance_rate"].mean() - _ACCEPTANCE
            kernel = replace(kernel, step=min(kernel.step * np.exp(3 * excess * 0.9**move), 1))
        return kernel, points
