"""What a sampler is."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import numpy as np

from forward.arrays import Array, Indices
from inverse.points import Points
from inverse.samplers.mixture import Mixture
from inverse.targets import Target

type Stats = dict[str, Array]

REPLICATES = 4
"""Chains are stored in this many groups that never interact, and R-hat compares the groups."""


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
class Sampler(Protocol):
    """The user's choice of kernel, and its settings."""

    def kernel(self, target: Target) -> Kernel:
        """An untuned kernel for this target."""
