"""What the greedy loop needs of a reduced model under construction."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, Self

import numpy as np

from forward.arrays import Array, Bounds
from forward.outcomes import Run
from surrogates.protocol import Reduced

type FullSolve = Callable[[Array], Run]
"""One run of the model, from its parameters' values in order."""


class Trial(NamedTuple):
    """A full solve, and the length of the reduced model's output error there."""

    error: float
    values: Array
    state: Array
    residual: float = np.nan


class Reduction(Protocol):
    """A basis, with the offline work that goes with it."""

    @property
    def size(self) -> int:
        """The number of basis vectors."""

    def search(self, box: Array, solve: FullSolve, rng: np.random.Generator) -> Sequence[Trial]:
        """The full solves of one search for the worst point, in a box of logarithms."""

    def extended(self, trial: Trial, most: int) -> Self:
        """With at most this many more vectors; itself if it already spans the state."""

    def online(self, bounds: Bounds, full_solves: int) -> Reduced:
        """The part that is used afterwards."""
