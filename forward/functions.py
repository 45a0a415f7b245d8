"""Models from the user's own functions."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from forward import engine
from forward.arrays import Array, Batch
from forward.caching import TravelsLight
from forward.engine import Tensor, tf
from forward.model import BlackBox, valid_batch
from forward.names import distinct, listing
from forward.outcomes import Run
from forward.running.store import Location
from forward.wrappers.answers import as_outputs


class Moments(NamedTuple):
    """Predicted outputs, shape (n, outputs), and a factor F of their error covariance F Fᵀ.

    The factor has shape (n, outputs, rank), or (1, outputs, rank) if it is the same for every
    row. ``None`` claims no error.
    """

    mean: Tensor
    factor: Tensor | None = None


class Scaled(NamedTuple):
    """The emulator's kind of factor, which whole would be `rank` times as large."""

    shape: Tensor
    """(outputs, rank)"""
    sizes: Tensor
    """Of the columns, (n, rank)."""
    gains: Tensor | None = None
    """Of the outputs, (n, outputs)."""

    def whole(self) -> Tensor:
        """The factor (n, outputs, rank)."""
        factor = self.shape * self.sizes[:, None]
        return factor if self.gains is None else factor * self.gains[..., None]


def error_variance(factor: Tensor) -> Tensor:
    """Tensor code: each output's, from a factor of either kind."""
    if not isinstance(factor, Scaled):
        return tf.reduce_sum(factor**2, axis=2)
    variance = tf.matmul(factor.sizes**2, factor.shape**2, transpose_b=True)
    return variance if factor.gains is None else variance * factor.gains**2


class TensorModel(TravelsLight, ABC):
    """A cheap, batched, differentiable model. Subclasses write `moments`."""

    parameters: tuple[str, ...]
    outputs: tuple[str, ...]

    @abstractmethod
    def moments(self, parameters: Mapping[str, Tensor]) -> Moments:
        """Tensor code: the outputs and their error for a batch of parameters."""

    def evaluate(self, parameters: Mapping[str, ArrayLike]) -> Array:
        """The outputs for n values of each parameter, shape (n, outputs)."""
        return self._compiled(valid_batch(self, parameters))

    @functools.cached_property
    def _compiled(self) -> Callable[..., Any]:
        return engine.batched(lambda batch: self.moments(batch).mean)


class Function(BlackBox):
    """A model that calls a Python function once per run."""

    def __init__(self, function: Callable[..., Any], *names_and_settings: Any) -> None:
        super().__init__(*names_and_settings)
        self.function = function

    def identity(self) -> dict[str, object]:
        return super().identity() | {"the function, or a value that it uses,": self.function}

    def solve(self, point: Batch) -> Run:
        # Copies both ways: a solver may write into its arguments, or reuse the array it returns.
        arguments = {name: value.copy() for name, value in point.items()}
        return Run(as_outputs(self.function(**arguments), self.outputs))


class TensorFunction(TensorModel):
    """A model that is tensor code."""

    def __init__(
        self, function: Callable[..., Any], parameters: Iterable[str], outputs: Iterable[str]
    ) -> None:
        self.function = function
        self.parameters = distinct(parameters, "parameter")
        self.outputs = distinct(outputs, "output")

    def moments(self, parameters: Mapping[str, Tensor]) -> Moments:
        length = parameters[self.parameters[0]].shape[0]
        result = self.function(**parameters)
        if isinstance(result, list | tuple):
            result = tf.stack([tf.broadcast_to(_float64(each), [length]) for each in result], 1)
        elif len(result.shape) == 1:
            result = result[:, None]
        if tuple(result.shape) != (expected := (length, len(self.outputs))):
            raise ValueError(
                f"the function returned shape {tuple(result.shape)}; expected {expected}, "
                f"for the outputs {listing(self.outputs)}."
            )
        return Moments(_float64(result))


def _float64(value: Tensor) -> Tensor:
    # A Python float would pass through float32 on its way into TensorFlow.
    return tf.cast(value if hasattr(value, "dtype") else np.float64(value), tf.float64)


def from_function(
    f: Callable[..., Any],
    parameters: Iterable[str],
    outputs: Iterable[str],
    *,
    timeout: float | None = None,
    files: Iterable[Location] = (),
) -> Function:
    """A model from any Python function.

    Args:
        f: takes one value of each parameter, as keywords, and returns a sequence in the order of
            `outputs`, or a mapping by their names.
        timeout: seconds after which a run counts as hung.
        files: those that `f` reads, so that a store notices when they change.
    """
    return Function(f, parameters, outputs, timeout, files)


def from_tensor_function(
    f: Callable[..., Any], parameters: Iterable[str], outputs: Iterable[str]
) -> TensorFunction:
    """A model from a cheap, differentiable function. It also serves as a surrogate.

    `f` takes float64 tensors of shape (n,) or (n, size), as keywords, and returns one (n,) tensor
    per output, or one tensor of shape (n, outputs). It is written with operators and with
    ``forward.engine.tf``, and treats each row alone.
    """
    return TensorFunction(f, parameters, outputs)
