"""A Gaussian process over the parameters, with one kernel for all coefficients at all times."""

from dataclasses import dataclass

import numpy as np

from forward.arrays import Array
from forward.engine import Tensor, tf
from forward.snapshots.container import same_times
from surrogates.kernels import Kernel, left_out
from surrogates.modal.regression import Coefficients

MAX_RUNS = 2000
_MOST_DEVIATIONS = 40


@dataclass(frozen=True, eq=False)
class GaussianProcess:
    """The kernel gives the error's size at each input; leave-one-out errors give its shape."""

    kernel: Kernel
    anchors: Array
    whitener: Array
    centre: Array
    whitened: Array
    deviations: Array
    variance: Array
    trained_times: Array | None

    @classmethod
    def conditioned(
        cls, kernel: Kernel, anchors: Array, values: Array, times: Array | None
    ) -> "GaussianProcess":
        """Given coefficients of shape (runs, times, modes)."""
        whitener, centre = kernel.whitener(anchors), values.mean(axis=0)
        flat = (values - centre).reshape(len(values), -1)
        errors, sds = left_out(whitener, flat)
        _, sizes, shapes = np.linalg.svd(errors / sds / np.sqrt(len(flat)), full_matrices=False)
        factor = (sizes[:, None] * shapes).reshape(-1, *centre.shape)
        shared, rest = factor[:_MOST_DEVIATIONS], factor[_MOST_DEVIATIONS:]
        whitened = (whitener @ flat).reshape(values.shape)
        return cls(
            kernel,
            anchors,
            whitener,
            centre,
            whitened,
            shared,
            (rest**2).sum(axis=0) + 1e-300,
            times,
        )

    def __call__(self, inputs: Tensor, times: Array | None) -> Coefficients:
        centre, whitened, deviations = (
            self._at(times, each) for each in (self.centre, self.whitened, self.deviations)
        )
        white = tf.matmul(self.kernel(inputs, self.anchors, tf), self.whitener.T)
        mean = centre + tf.reshape(
            tf.matmul(white, whitened.reshape(len(whitened), -1)), (-1, *centre.shape)
        )
        unexplained = tf.maximum(1 - tf.reduce_sum(white**2, axis=1), np.float64(0))
        size = (unexplained + np.float64(self.kernel.nugget))[:, None, None]
        variance = size * np.maximum(self._at(times, self.variance), 1e-300)
        return Coefficients(mean, variance, tf.sqrt(size)[..., None] * deviations)

    def _at(self, times: Array | None, array: Array) -> Array:
        from scipy.interpolate import CubicSpline

        if times is None or same_times(times, self.trained_times) or array.shape[-2] == 1:
            return array
        return CubicSpline(self.trained_times, array, axis=-2)(times)
