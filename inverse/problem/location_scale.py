"""Normal, log-normal and Student-t likelihoods, with every default in closed form."""

import math
from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from forward.arrays import Array
from forward.engine import Tensor, tf
from forward.functions import Moments, Scaled, error_variance
from forward.linalg import solve_positive
from inverse.problem.likelihood import Likelihood, Unknowns

_NEGLIGIBLE, _LEAST_PIVOT = 1e-30, 1e-6


class LocationScale(Likelihood):
    """Additive errors, each a standard variable times its sd.

    Args:
        sd: as stated for each reading.
        scaled_by: for each reading, the unknown that multiplies its sd, or an empty string.
    """

    def __init__(self, sd: Array, scaled_by: Sequence[str] = ()) -> None:
        self.sd, self.parameters = sd, tuple(dict.fromkeys(filter(None, scaled_by)))
        self._uses = {name: (np.array(scaled_by) == name) * 1.0 for name in self.parameters}
        self._known = 1 - sum(self._uses.values(), np.zeros((1, 1)))

    @abstractmethod
    def negative_log_density(self, residuals: Array) -> Array:
        """Of each row of standardised residuals, less a constant. It grows with their sizes."""

    def scale(self, unknowns: Unknowns) -> Tensor:
        scale = self._known
        for name, uses in self._uses.items():
            scale = unknowns[name][:, None] * uses + scale
        return scale

    def noise_sd(self, outputs: Array, unknowns: Unknowns) -> Array:
        return self.sd * self.scale(unknowns) * np.ones_like(outputs)

    def residuals(self, data: Array, outputs: Array, unknowns: Unknowns) -> Array:
        return (data - outputs) / self.sd / self.scale(unknowns)

    def misfit(self, data: Array, outputs: Array, unknowns: Unknowns) -> Array:
        return self.negative_log_density(self.residuals(data, outputs, unknowns))

    def fall_and_rise(
        self, data: Array, outputs: Array, bounds: Array, unknowns: Unknowns
    ) -> tuple[Array, Array]:
        sizes = abs(self.residuals(data, outputs, unknowns))
        moves = self._most_moved(bounds) / self.scale(unknowns)
        least, now, most = map(
            self.negative_log_density, (np.maximum(sizes - moves, 0), sizes, sizes + moves)
        )
        return most - now, now - least

    def _most_moved(self, bounds: Array) -> Array:
        """Each residual's largest change if the outputs move within bounds, at a scale of one."""
        return bounds / self.sd


class Gaussian(LocationScale):
    """Normal errors.

    Args:
        spread: their sds, or their covariance matrix, on which the scale must be one for all.
    """

    def __init__(self, spread: Array, scaled_by: Sequence[str] = ()) -> None:
        super().__init__(spread if spread.ndim == 1 else np.sqrt(np.diag(spread)), scaled_by)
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

    def log_prob(self, data: Tensor, prediction: Moments, unknowns: Unknowns) -> Tensor:
        scale = self.scale(unknowns)
        residuals = self._whiten(data - prediction.mean) / scale
        count = len(self.sd)
        log_volume = self._log_volume + count * tf.reduce_mean(tf.math.log(scale), axis=-1)
        factor = prediction.factor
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

    def simulate(self, outputs: Array, unknowns: Unknowns, rng: np.random.Generator) -> Array:
        errors = rng.standard_normal(outputs.shape)
        errors = errors if self._mixing is None else errors @ self._mixing
        return outputs + errors * self.sd * self.scale(unknowns)

    def negative_log_density(self, residuals: Array) -> Array:
        return 0.5 * (residuals**2).sum(axis=1)

    def residuals(self, data: Array, outputs: Array, unknowns: Unknowns) -> Array:
        residuals = super().residuals(data, outputs, unknowns)
        return residuals if self._unmixing is None else residuals @ self._unmixing

    def gradient(self, data: Array, outputs: Array, unknowns: Unknowns) -> Array:
        white = self.residuals(data, outputs, unknowns) / self.scale(unknowns)
        return (white if self._unmixing is None else white @ self._unmixing.T) / self.sd

    def pointwise(self, data: Array, outputs: Array, unknowns: Unknowns) -> Array:
        # Given the others, a reading's precision is its entry on the precision's diagonal.
        diagonal = 1 if self._unmixing is None else (self._unmixing**2).sum(axis=1)
        variance = (self.sd * self.scale(unknowns)) ** 2 / diagonal
        squares = self.gradient(data, outputs, unknowns) ** 2 * variance
        return -0.5 * (squares + np.log(2 * np.pi * variance))

    def _most_moved(self, bounds: Array) -> Array:
        moves = bounds / self.sd
        return moves if self._unmixing is None else moves @ abs(self._unmixing)

    def _whiten(self, residuals: Tensor) -> Tensor:
        scaled = residuals / self.sd
        return scaled if self._unmixing is None else tf.tensordot(scaled, self._unmixing, 1)


class Student(LocationScale):
    """Independent Student-t errors. A prediction's error widens their scale."""

    def __init__(self, sd: Array, dof: float, scaled_by: Sequence[str] = ()) -> None:
        super().__init__(sd, scaled_by)
        self.dof = np.float64(dof)

    def log_prob(self, data: Tensor, prediction: Moments, unknowns: Unknowns) -> Tensor:
        sd = self.scale(unknowns) * self.sd
        if prediction.factor is not None:
            sd = tf.sqrt(error_variance(prediction.factor) + sd**2)
        return tf.reduce_sum(self._each(data, prediction.mean, sd), axis=1)

    def simulate(self, outputs: Array, unknowns: Unknowns, rng: np.random.Generator) -> Array:
        return outputs + rng.standard_t(self.dof, outputs.shape) * self.sd * self.scale(unknowns)

    def negative_log_density(self, residuals: Array) -> Array:
        return (self.dof + 1) / 2 * np.log1p(residuals**2 / self.dof).sum(axis=1)

    def weights(self, residuals: Array) -> Array:
        return (self.dof + 1) / (self.dof + residuals**2)

    def gradient(self, data: Array, outputs: Array, unknowns: Unknowns) -> Array:
        residuals = self.residuals(data, outputs, unknowns)
        return self.weights(residuals) * residuals / self.sd / self.scale(unknowns)

    def pointwise(self, data: Array, outputs: Array, unknowns: Unknowns) -> Array:
        return np.asarray(self._each(data, outputs, self.sd * self.scale(unknowns)))

    def _each(self, data: Tensor, outputs: Tensor, sd: Tensor) -> Tensor:
        half = (self.dof + 1) / 2
        constant = math.lgamma(half) - math.lgamma(self.dof / 2) - math.log(math.pi * self.dof) / 2
        squares = ((data - outputs) / sd) ** 2
        return constant - tf.math.log(sd) - half * tf.math.log1p(squares / self.dof)


class LogNormal(Likelihood):
    """Normal errors on the logarithm. The arguments are those of `Gaussian`."""

    def __init__(self, spread: Array, scaled_by: Sequence[str] = ()) -> None:
        self._normal = Gaussian(spread, scaled_by)
        self.sd, self.parameters = self._normal.sd, self._normal.parameters

    def log_prob(self, data: Tensor, prediction: Moments, unknowns: Unknowns) -> Tensor:
        mean, factor = prediction
        if isinstance(factor, Scaled):
            factor = factor._replace(gains=(1 if factor.gains is None else factor.gains) / mean)
        elif factor is not None:
            factor = factor / mean[..., None]
        logarithms = tf.math.log(data)
        density = self._normal.log_prob(logarithms, Moments(tf.math.log(mean), factor), unknowns)
        return density - tf.reduce_sum(logarithms, axis=-1)

    def simulate(self, outputs: Array, unknowns: Unknowns, rng: np.random.Generator) -> Array:
        return np.exp(self._normal.simulate(np.log(outputs), unknowns, rng))

    def scale(self, unknowns: Unknowns) -> Tensor:
        return self._normal.scale(unknowns)

    def noise_sd(self, outputs: Array, unknowns: Unknowns) -> Array:
        return self._normal.noise_sd(outputs, unknowns) * abs(outputs)

    def residuals(self, data: Array, outputs: Array, unknowns: Unknowns) -> Array:
        return self._normal.residuals(np.log(data), np.log(outputs), unknowns)

    def misfit(self, data: Array, outputs: Array, unknowns: Unknowns) -> Array:
        return self._normal.misfit(np.log(data), np.log(outputs), unknowns)

    def gradient(self, data: Array, outputs: Array, unknowns: Unknowns) -> Array:
        return self._normal.gradient(np.log(data), np.log(outputs), unknowns) / outputs

    def pointwise(self, data: Array, outputs: Array, unknowns: Unknowns) -> Array:
        return self._normal.pointwise(np.log(data), np.log(outputs), unknowns) - np.log(data)

    def perturbed(self, outputs: Array, errors: Array) -> Array:
        return outputs * np.exp(errors / outputs)

    def fall_and_rise(
        self, data: Array, outputs: Array, bounds: Array, unknowns: Unknowns
    ) -> tuple[Array, Array]:
        moves = -np.log(np.maximum(1 - bounds / outputs, 1e-300))
        return self._normal.fall_and_rise(np.log(data), np.log(outputs), moves, unknowns)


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
