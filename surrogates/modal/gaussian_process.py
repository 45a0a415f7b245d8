"""A Gaussian process over the parameters, with one kernel for all coefficients at all times."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from forward import progress
from forward.arrays import Array
from forward.engine import Tensor, tf
from forward.snapshots.container import same_times
from surrogates.modal.regression import Coefficients

MAX_RUNS = 2000
_MOST_DEVIATIONS = 40
_LENGTHS, _NUGGETS = (0.05, 300.0), (1e-13, 10.0)


@dataclass(frozen=True, eq=False)
class Kernel:
    """Squared exponential if `smooth`, else Matérn 5/2, with one length per input."""

    smooth: bool
    lengths: Array
    nugget: float

    def __call__(self, inputs: Any, anchors: Array, xp: Any) -> Any:
        """Correlations (n, anchors), computed with `xp`: NumPy, or the engine's ``tf``."""
        squares = sum(
            ((inputs[:, i, None] - anchors[:, i]) / length) ** 2
            for i, length in enumerate(self.lengths)
        )
        if self.smooth:
            return xp.exp(-squares / 2)
        distance = xp.sqrt(5 * squares + np.float64(1e-300))
        return (1 + distance + distance**2 / 3) * xp.exp(-distance)

    def whitener(self, anchors: Array) -> Array:
        """The inverse of the Cholesky factor of the anchors' covariance."""
        from scipy.linalg import lapack

        factor = np.linalg.cholesky(self(anchors, anchors, np) + self.nugget * np.eye(len(anchors)))
        return lapack.dtrtri(factor, lower=True)[0]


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
        errors, sds = _left_out(whitener, flat)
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


def fit_kernel(anchors: Array, values: Array) -> Kernel:
    """The kernel with the least leave-one-out error."""
    from scipy.optimize import minimize

    flat = (values - values.mean(axis=0)).reshape(len(values), -1)
    flat = np.linalg.qr(flat.T, mode="r").T  # the same lengths and angles, in fewer columns
    size = anchors.shape[1]

    def kernel(smooth: bool, logarithms: Array) -> Kernel:
        return Kernel(smooth, np.exp(logarithms[:-1]), float(np.exp(logarithms[-1])))

    with progress.bar("fitting the kernel", None, unit="trial") as bar:

        def score(logarithms: Array, smooth: bool) -> float:
            bar.update()
            try:
                errors, _ = _left_out(kernel(smooth, logarithms).whitener(anchors), flat)
            except np.linalg.LinAlgError:
                return 100.0
            return float(np.log(np.linalg.norm(errors, axis=1).mean() + 1e-300))

        found = []
        grid = itertools.product((0.3, 1, 3, 10), (1e-12, 1e-8, 1e-4, 0.1))
        starts = [np.log([*[length] * size, nugget]) for length, nugget in grid]
        for smooth in (True, False):
            start = min(starts, key=lambda start: score(start, smooth))
            limits = np.log([*[_LENGTHS] * size, _NUGGETS])
            options = {"eps": 1e-2, "ftol": 1e-3, "maxiter": 25, "maxls": 5}
            best = minimize(score, start, (smooth,), "L-BFGS-B", bounds=limits, options=options).x
            found.append((score(best, smooth), kernel(smooth, best)))
    return min(found, key=lambda pair: pair[0])[1]


def _left_out(whitener: Array, values: Array) -> tuple[Array, Array]:
    """Each run's error, and its predicted sd, when it is predicted from the others."""
    variances = 1 / (whitener**2).sum(axis=0)[:, None]
    return whitener.T @ (whitener @ values) * variances, np.sqrt(variances)
