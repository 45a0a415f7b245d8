"""The density of the measurements given a model's outputs, as tensor code."""

import copy
from typing import Self

import numpy as np

from forward.arrays import Array
from forward.engine import Tensor, tf, tfp
from forward.functions import Moments, Scaled, error_variance
from forward.linalg import solve_positive

_NEGLIGIBLE, _LEAST_PIVOT = 1e-30, 1e-6


class Gaussian:
    """Normal errors.

    Args:
        values: the measurements.
        spread: their sds, or their covariance matrix.

    In every method, `scale` has shape (n, measurements) or (1, 1), and multiplies the sds.
    """

    def __init__(self, values: Array, spread: Array) -> None:
        self.values = values
        self.sd = spread if spread.ndim == 1 else np.sqrt(np.diag(spread))
        self._log_volume = np.log(self.sd).sum()
        self._mixing = self._unmixing = None
        if spread.ndim == 2:
            from scipy.linalg import lapack

            correlation = spread / np.outer(self.sd, self.sd)
            # Far smaller numbers would be subnormal, and a hundred times as slow.
            correlation[abs(correlation) < _NEGLIGIBLE] = 0
            self._mixing, failed = lapack.dpotrf(correlation)
            if failed or self._mixing.diagonal().min() < _LEAST_PIVOT:
                raise ValueError(
                    "the noise covariance must be symmetric and positive definite. If it is only "
                    "nearly singular, add each sensor's own variance to its diagonal."
                )
            self._unmixing = lapack.dtrtri(self._mixing)[0]
            self._log_volume += np.log(np.diag(self._mixing)).sum()

    def given(self, values: Tensor) -> Self:
        """With a tensor in place of `values`, so that one program serves any readings."""
        other = copy.copy(self)
        other.values = values
        return other

    def log_density(self, predicted: Moments, scale: Tensor) -> Tensor:
        """The joint log-density, shape (n,), with the prediction's error added to the noise."""
        residuals = self._whiten(self.values - predicted.mean) / scale
        count = len(self.sd)
        log_volume = self._log_volume + count * tf.reduce_mean(tf.math.log(scale), axis=-1)
        factor = predicted.factor
        if factor is None:
            squares = tf.reduce_sum(residuals**2, axis=1)
        elif isinstance(factor, Scaled) and (factor.gains is None or self._unmixing is None):
            gains = 1 / scale if factor.gains is None else factor.gains / scale
            shape = tf.transpose(self._whiten(tf.transpose(factor.shape)))
            squares = _of_scaled(residuals, shape, factor.sizes, gains * np.ones(count))
        else:
            factor = factor.whole() if isinstance(factor, Scaled) else factor
            factor = self._whiten(tf.transpose(factor, (0, 2, 1))) / scale[:, None]
            squares = _squares_and_log_determinant(tf.transpose(residuals), factor)
        return -0.5 * (squares + count * np.log(2 * np.pi)) - log_volume

    def pointwise(self, mean: Tensor, scale: Tensor) -> Tensor:
        """Each measurement's log-density given all the others, as cross-validation needs."""
        residuals, sd = self.values - mean, self.sd * scale
        if self._unmixing is not None:
            precision = self._unmixing @ self._unmixing.T
            residuals = tf.matmul(residuals / self.sd, precision) * self.sd / np.diag(precision)
            sd = sd / np.sqrt(np.diag(precision))
        return tfp.distributions.Normal(np.float64(0), sd).log_prob(residuals)

    def standardised(self, measured: Array, mean: Array, scale: Array) -> Array:
        """Residuals that are independent, and of unit scale, if the model is right."""
        return np.asarray(self._whiten(measured - mean)) / scale

    def in_sds(self, measured: Array, mean: Array, scale: Array) -> Array:
        """Each residual over its own sd, whatever their correlation."""
        return (measured - mean) / self.sd / scale

    def surprise(self, standardised: Array) -> Array:
        """Minus the log-density of each row of standardised residuals, less a constant."""
        return 0.5 * (standardised**2).sum(axis=1)

    def trust(self, standardised: Array) -> Array:
        """The slope of `surprise` in each residual, over that residual."""
        return np.ones_like(standardised)

    def slope(self, mean: Array, scale: Array) -> Array:
        """The log-density's gradient in the outputs, for an adjoint solve outside the engine."""
        residuals = (self.values - mean) / self.sd
        white = (residuals if self._unmixing is None else residuals @ self._unmixing) / scale
        pulls = self.trust(white) * white / scale
        return (pulls if self._unmixing is None else pulls @ self._unmixing.T) / self.sd

    def fall_and_rise(self, mean: Array, bounds: Array, scale: Array) -> tuple[Array, Array]:
        """The most that the log-density changes if each output moves by up to its bound."""
        residuals = abs(np.asarray(self._whiten(self.values - mean))) / scale
        moves = bounds / self.sd
        moves = (moves if self._unmixing is None else moves @ abs(self._unmixing)) / scale
        now, least = self.surprise(residuals), self.surprise(np.maximum(residuals - moves, 0))
        return self.surprise(residuals + moves) - now, now - least

    def simulate(self, mean: Array, scale: Array, rng: np.random.Generator) -> Array:
        """New measurements of these outputs."""
        errors = rng.standard_normal(mean.shape)
        return mean + (errors if self._mixing is None else errors @ self._mixing) * self.sd * scale

    def _whiten(self, residuals: Tensor) -> Tensor:
        scaled = residuals / self.sd
        return scaled if self._unmixing is None else tf.tensordot(scaled, self._unmixing, 1)


def _squares_and_log_determinant(residuals: Tensor, factor: Tensor) -> Tensor:
    """rᵀC⁻¹r + log det C for C = I + FᵀF, with r (outputs, n) and F (n, rank, outputs)."""
    _, rank, count = factor.shape
    gram = tf.matmul(factor, factor, transpose_a=rank > count, transpose_b=rank <= count)
    gram = tf.transpose(gram, (1, 2, 0)) + np.eye(min(rank, count))[:, :, None]
    if rank > count:
        solution, log_determinant = solve_positive(gram, residuals)
        return tf.reduce_sum(residuals * solution, axis=0) + log_determinant
    # Woodbury's identity, as a sum of squares so that a large error cancels no digits.
    factor = tf.transpose(factor, (2, 1, 0))
    explained, log_determinant = solve_positive(gram, tf.reduce_sum(factor * residuals[:, None], 0))
    rest = residuals - tf.reduce_sum(factor * explained, axis=1)
    return tf.reduce_sum(rest**2, axis=0) + tf.reduce_sum(explained**2, axis=0) + log_determinant


def _of_scaled(residuals: Tensor, shape: Tensor, sizes: Tensor, gains: Tensor) -> Tensor:
    """The same for a `Scaled` factor and r (n, outputs), in products of matrices."""
    count, rank = shape.shape
    pairs = tf.reshape(shape[:, :, None] * shape[:, None], (count, rank * rank))
    gram = tf.reshape(tf.transpose(tf.matmul(gains**2, pairs)), (rank, rank, -1))
    sizes = tf.transpose(sizes)
    gram = gram * sizes * sizes[:, None] + np.eye(rank)[:, :, None]
    seen = sizes * tf.transpose(tf.matmul(residuals * gains, shape))
    explained, log_determinant = solve_positive(gram, seen)
    rest = residuals - gains * tf.transpose(tf.matmul(shape, sizes * explained))
    return tf.reduce_sum(rest**2, axis=1) + tf.reduce_sum(explained**2, axis=0) + log_determinant


class LogNormal(Gaussian):
    """Normal errors on the logarithm."""

    def __init__(self, values: Array, spread: Array) -> None:
        super().__init__(np.log(values), spread)

    def log_density(self, predicted: Moments, scale: Tensor) -> Tensor:
        mean, factor = predicted
        if isinstance(factor, Scaled):
            factor = factor._replace(gains=(1 if factor.gains is None else factor.gains) / mean)
        elif factor is not None:
            factor = factor / mean[..., None]
        logarithms = Moments(tf.math.log(mean), factor)
        return super().log_density(logarithms, scale) - tf.reduce_sum(self.values)

    def pointwise(self, mean: Tensor, scale: Tensor) -> Tensor:
        return super().pointwise(tf.math.log(mean), scale) - self.values

    def standardised(self, measured: Array, mean: Array, scale: Array) -> Array:
        return super().standardised(np.log(measured), np.log(mean), scale)

    def in_sds(self, measured: Array, mean: Array, scale: Array) -> Array:
        return super().in_sds(np.log(measured), np.log(mean), scale)

    def slope(self, mean: Array, scale: Array) -> Array:
        return super().slope(np.log(mean), scale) / mean

    def fall_and_rise(self, mean: Array, bounds: Array, scale: Array) -> tuple[Array, Array]:
        moves = -np.log(np.maximum(1 - bounds / mean, 1e-300))
        return super().fall_and_rise(np.log(mean), moves, scale)

    def simulate(self, mean: Array, scale: Array, rng: np.random.Generator) -> Array:
        return np.exp(super().simulate(np.log(mean), scale, rng))


class Student(Gaussian):
    """Independent Student-t errors. A prediction's error widens their scale."""

    def __init__(self, values: Array, spread: Array, dof: float) -> None:
        super().__init__(values, spread)
        self.dof = np.float64(dof)

    def log_density(self, predicted: Moments, scale: Tensor) -> Tensor:
        if predicted.factor is not None:
            scale = tf.sqrt(scale**2 + error_variance(predicted.factor) / self.sd**2)
        return tf.reduce_sum(self.pointwise(predicted.mean, scale), axis=1)

    def pointwise(self, mean: Tensor, scale: Tensor) -> Tensor:
        return tfp.distributions.StudentT(self.dof, mean, self.sd * scale).log_prob(self.values)

    def surprise(self, standardised: Array) -> Array:
        return (self.dof + 1) / 2 * np.log1p(standardised**2 / self.dof).sum(axis=1)

    def trust(self, standardised: Array) -> Array:
        return (self.dof + 1) / (self.dof + standardised**2)

    def simulate(self, mean: Array, scale: Array, rng: np.random.Generator) -> Array:
        return mean + rng.standard_t(self.dof, mean.shape) * self.sd * scale
