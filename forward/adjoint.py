"""Models that give their own gradients, for one adjoint solve each."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from forward.arrays import Array, Batch
from forward.model import Solver, valid_batch
from forward.outcomes import Run
from forward.running.runner import Runner

GRADIENTS = "gradients"
_ROWS_AT_ONCE = 64


class Linearised(NamedTuple):
    """A run, while its factorisation is at hand."""

    run: Run
    gradients: Callable[[Array], Array]
    """From weights (rows, outputs) to the gradients of ``weights @ y``, (rows, unknowns).

    The unknowns are all the parameters' entries, side by side. Valid until the next run.
    """


class Differentiable(Solver):
    """Subclasses write `linearised`, and state every parameter's shape."""

    @abstractmethod
    def linearised(self, point: Batch) -> Linearised:
        """One full solve."""

    def solve(self, point: Batch) -> Run:
        return self.linearised(point).run

    def linearise(
        self, parameters: Mapping[str, ArrayLike], weights: ArrayLike | None = None
    ) -> tuple[Array, Array]:
        """The outputs y, shape (n, outputs), and the adjoint gradients of ``weights @ y``.

        The gradients have shape (n, rows of weights, entries of all parameters), and each row
        costs one adjoint solve on the run's factorisation. Without weights they are the Jacobian.
        """
        weights = np.eye(len(self.outputs)) if weights is None else np.atleast_2d(weights)
        runs = Runner(Sloped(self, weights)).runs(valid_batch(self, parameters), fields=True)
        return np.stack([r.outputs for r in runs]), np.stack([r.fields[GRADIENTS] for r in runs])


class Sloped(Solver):
    """A model whose runs hold gradients as their field, so that workers and stores take both."""

    def __init__(self, model: Differentiable, weights: Array) -> None:
        self.model, self.weights = model, weights
        self.parameters, self.outputs, self.travels = model.parameters, model.outputs, model.travels

    def solve(self, point: Batch) -> Run:
        run, gradients = self.model.linearised(point)
        # Each row needs an adjoint as large as the state.
        parts = np.array_split(self.weights, -(-len(self.weights) // _ROWS_AT_ONCE))
        return Run(run.outputs, {GRADIENTS: np.vstack(list(map(gradients, parts)))})

    def identity(self) -> dict[str, object]:
        return self.model.identity() | {"the gradients' weights": self.weights}
