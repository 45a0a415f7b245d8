"""The one repair that any surrogate allows: its bias removed, and its scatter admitted."""

from collections.abc import Mapping

import numpy as np

from forward.arrays import Array
from forward.engine import Tensor
from forward.functions import Moments, TensorModel
from surrogates.protocol import Surrogate


class Recalibrated(TensorModel):
    """A surrogate shifted by the mean of its held-out errors, with their covariance as its own.

    Args:
        errors: full minus surrogate outputs, shape (runs, outputs).
    """

    def __init__(self, surrogate: Surrogate, errors: Array) -> None:
        self.parameters, self.outputs = surrogate.parameters, surrogate.outputs
        self._surrogate = surrogate
        self._bias = errors.mean(axis=0)
        self._factor = compact_factor((errors - self._bias) / np.sqrt(len(errors) - 1))

    def moments(self, parameters: Mapping[str, Tensor]) -> Moments:
        return Moments(self._surrogate.moments(parameters).mean + self._bias, self._factor[None])


def compact_factor(rows: Array) -> Array:
    """F with F Fᵀ = rowsᵀ rows, and no more columns than it needs."""
    return np.linalg.qr(rows, mode="r").T
