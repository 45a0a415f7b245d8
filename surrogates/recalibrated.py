"""The one repair that any surrogate allows: its bias removed, and its scatter admitted."""

from collections.abc import Mapping

import numpy as np

from forward.arrays import Array, Batch
from forward.engine import Tensor, tf
from forward.functions import Moments, TensorModel
from surrogates.inputs import Inputs
from surrogates.protocol import Surrogate


class Recalibrated(TensorModel):
    """A surrogate plus the trend of its held-out errors, with their scatter as its own error.

    Args:
        parameters: where the errors were found.
        errors: full minus surrogate outputs, shape (runs, outputs).
    """

    def __init__(self, surrogate: Surrogate, parameters: Batch, errors: Array) -> None:
        self.parameters, self.outputs = surrogate.parameters, surrogate.outputs
        self._surrogate, self._inputs = surrogate, Inputs.fit(parameters, logarithms=False)
        inputs, self._bias = self._inputs.scaled(parameters, np), errors.mean(axis=0)
        runs, size = inputs.shape
        # Slopes that few runs determine would add more error than they remove.
        sloped = runs >= 3 * size
        self._slopes = np.linalg.lstsq(inputs, errors - self._bias)[0] * sloped
        scatter = errors - self._bias - inputs @ self._slopes
        self._factor = compact_factor(scatter / np.sqrt(runs - 1 - size * sloped))

    def moments(self, parameters: Mapping[str, Tensor]) -> Moments:
        trend = self._bias + tf.matmul(self._inputs.scaled(parameters, tf), self._slopes)
        return Moments(self._surrogate.moments(parameters).mean + trend, self._factor[None])


def compact_factor(rows: Array) -> Array:
    """F with F Fᵀ = rowsᵀ rows, and no more columns than it needs."""
    return np.linalg.qr(rows, mode="r").T
