"""The density of the measurements given a model's outputs, as tensor code."""

import copy
from typing import Self

import numpy as np

from forward.arrays import Array
from forward.engine import Tensor, tf, tfp
from forward.functions import Moments
from forward.linalg import solve_positive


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
            self._mixing = np.linalg.cholesky(spread / np.outer(self.sd, self.sd)).T
            self._unmixing = np.linalg.inv(self._mixing)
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
        if predicted.factor is None:
            squares = tf.reduce_sum(residuals**2, axis=1)
        else:
            factor = self._whiten(tf.transpose(predicted.factor, (0, 2, 1))) / scale[:, None]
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


class LogNormal(Gaussian):
    """Normal errors on the logarithm."""

    def __init__(self, values: Array, spread: Array) -> None:
        super().__init__(np.log(values), spread)

    def log_density(self, predicted: Moments, scale: Tensor) -> Tensor:
        mean, factor = predicted
        logarithms = Moments(
            tf.math.log(mean), None if factor is None else factor / mean[..., None]
        )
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
            scale = tf.sqrt(scale**2 + tf.reduce_sum(predicted.factor**2, axis=2) / self.sd**2)
        return tf.reduce_sum(self.pointwise(predicted.mean, scale), axis=1)

    def pointwise(self, mean: Tensor, scale: Tensor) -> Tensor:
        return tfp.distributions.StudentT(self.dof, mean, self.sd * scale).log_prob(self.values)

    def surprise(self, standardised: Array) -> Array:
        return (self.dof + 1) / 2 * np.log1p(standardised**2 / self.dof).sum(axis=1)

    def trust(self, standardised: Array) -> Array:
        return (self.dof + 1) / (self.dof + standardised**2)

    def simulate(self, mean: Array, scale: Array, rng: np.random.Generator) -> Array:
        return mean + rng.standard_t(self.dof, mean.shape) * self.sd * scale
