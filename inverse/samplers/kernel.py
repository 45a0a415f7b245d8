"""What a sampler is."""

from collections.abc import Iterator, Sequence
from typing import Protocol, runtime_checkable

import numpy as np

from forward.arrays import Array, Indices
from inverse.problem.points import Points
from inverse.problem.targets import Target
from inverse.samplers.mixture import Mixture

type Stats = dict[str, Array]

GROUPS = 4
"""Chains come in this many groups, which are tempered apart, and R-hat compares the groups."""
SCORES = "scores"
"""For warm-up alone: each chain's coordinates and its gradient there, (chains, 2, d)."""


def require_chains(chains: int | None) -> None:
    """Refuse a number that the groups cannot share."""
    if chains is not None and (chains < 1 or chains % GROUPS):
        raise ValueError(f"chains is {chains}; expected a multiple of {GROUPS}.")


class Kernel(Protocol):
    """A Markov move for many chains at once. Tuning makes a new kernel; moving never changes it."""

    @property
    def turns(self) -> Sequence[Indices]:
        """The chains, split into sets that each move while the others stand still."""

    def tuned(
        self, points: Points, mixture: Mixture, rng: np.random.Generator
    ) -> tuple["Kernel", Points]:
        """The kernel adapted to the target, and the chains after the moves that this took."""

    def move(self, points: Points, others: Array, rng: np.random.Generator) -> tuple[Points, Stats]:
        """One reversible move of one turn's chains, given the coordinates of the others."""


@runtime_checkable
class Compiled(Protocol):
    """A kernel that takes many whole steps, jumps included, without returning to the host."""

    def steps(
        self, points: Points, count: int, jumping: bool, rng: np.random.Generator
    ) -> Iterator[tuple[Points, Stats]]:
        """The chains after each."""

    def after(self, points: Points, count: int, jumping: bool, rng: np.random.Generator) -> Points:
        """The chains after the last."""

    def proposing(self, mixture: Mixture) -> Kernel:
        """With jumps from another mixture, and the same tuning."""

    def more_cautious(self) -> Kernel:
        """With shorter steps, for a target on which its trajectories diverge."""


@runtime_checkable
class Sampler(Protocol):
    """The user's choice of kernel, and its settings."""

    def kernel(self, target: Target) -> Kernel:
        """An untuned kernel for this target."""
