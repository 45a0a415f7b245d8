"""Regressions that each know how far they can be trusted.

All values are in units of the measurement noise, so an error of one is the size that matters.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

import numpy as np

from forward import engine
from forward.arrays import Array, Indices, Mask
from forward.engine import Tensor, tf
from surrogates.kernels import Kernel, fit_kernel, left_out
from surrogates.networks import layers
from surrogates.networks.fitting import Lesson, Samples, fit_means
from surrogates.networks.training import Training

_NEGLIGIBLE = 1e-3
# A run that misses the data by D needs only be fitted to within this share of D.
_FAR_SHARE = 0.02
_RIM = 5.0
_MEMBERS = 3


class Runs(NamedTuple):
    """Training data."""

    inputs: Array
    values: Array
    excess: Array
    """How much farther each run is from the data than the posterior's draws are; 0 among those."""

    def take(self, rows: Indices | Mask) -> "Runs":
        """Some of the runs."""
        return Runs(*(each[rows] for each in self))

    def nearest(self, count: int) -> Indices:
        """The indices of the runs with no excess, or of the best few."""
        return np.argsort(self.excess, kind="stable")[: max((self.excess == 0).sum(), count)]


class Opinion(NamedTuple):
    """A prediction (n, values), its expected squared error (n,), and how much it has to say."""

    mean: Tensor
    variance: Tensor
    reach: Tensor
    """Near one where the training runs inform it, and zero far from them."""


class Expert(Protocol):
    """A regression, with its held-out errors near the posterior."""

    @property
    def errors(self) -> Array:
        """Shape (runs, values)."""

    def __call__(self, inputs: Tensor) -> Opinion:
        """Tensor code."""


class _Remoteness(NamedTuple):
    """How a process misses runs whose values are far from those at the posterior."""

    start: float
    usual: float
    share: float

    @classmethod
    def fit(cls, sizes: Array, misses: Array, near: Indices) -> "_Remoteness":
        start = 1.5 * float(sizes[near].max())
        if not (outer := sizes > start).any():
            return cls(start, 1.0, 0.0)
        share = np.quantile(misses[outer] / sizes[outer], 0.8)
        return cls(start, float(np.median(sizes[outer])), float(share))

    def miss(self, size: Tensor) -> Tensor:
        # It sets in slowly, or the likelihood would level off just outside the posterior.
        beyond = tf.nn.relu(size - self.start)
        return self.share * beyond**3 / (beyond**2 + self.usual**2)


@dataclass(frozen=True, eq=False)
class Process:
    """A Gaussian process with one kernel for all values, calibrated on its leave-one-out errors."""

    kernel: Kernel
    origin: Array
    anchors: Array
    whitener: Array
    centre: Array
    whitened: Array
    amplitude: float
    errors: Array
    remoteness: _Remoteness
    surprises: Array
    """Each run's leave-one-out error over its distance from the data; zero for the nearest."""

    @classmethod
    def fit(cls, runs: Runs, start: Kernel | None = None) -> "Process":
        """Accurate at the runs with no excess, and the more lenient the farther a run is."""
        near = runs.nearest(2 * runs.inputs.shape[1] + 6)
        origin, centre = runs.inputs[near].mean(axis=0), runs.values[near].mean(axis=0)
        anchors, values, far = runs.inputs - origin, runs.values - centre, runs.excess > 0
        excuses = runs.excess**2 / (np.median(runs.excess[far] ** 2) if far.any() else 1)
        kernel = _fitted_kernel(Runs(anchors, values, runs.excess), near, excuses, start)
        whitener = kernel.whitener(anchors, excuses)
        errors, sds = left_out(whitener, values)
        stated = np.maximum(sds[:, 0] ** 2 - kernel.lenience * excuses, kernel.nugget)
        misses = np.linalg.norm(errors, axis=1)
        return cls(
            kernel,
            origin,
            anchors,
            whitener,
            centre,
            whitened=whitener @ values,
            amplitude=_amplitude(errors[near], stated[near]),
            errors=errors[near],
            remoteness=_Remoteness.fit(np.linalg.norm(values, axis=1), misses, near),
            surprises=far * misses / (runs.excess + _RIM),
        )

    def __call__(self, inputs: Tensor) -> Opinion:
        white = self._white(inputs, tf)
        explained = tf.minimum(tf.reduce_sum(white**2, axis=1), np.float64(1))
        offset = tf.matmul(white, self.whitened)
        size = tf.sqrt(tf.reduce_sum(offset**2, axis=1) + np.float64(1e-300))
        variance = self.amplitude * (1 - explained + np.float64(self.kernel.nugget))
        variance += self.remoteness.miss(size) ** 2
        return Opinion(self.centre + offset, variance, explained)

    def covariance(self, inputs: Array) -> Array:
        """Between the errors at these inputs, up to a factor."""
        white, shifted = self._white(inputs, np), inputs - self.origin
        return self.kernel(shifted, shifted, np) - white @ white.T

    def _white(self, inputs: Tensor, xp: Tensor) -> Tensor:
        return xp.matmul(self.kernel(inputs - self.origin, self.anchors, xp), self.whitener.T)


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Networks on whitened inputs, whose say ends beyond the outermost of their runs."""

    weights: layers.Weights
    origin: Array
    whitener: Array
    radius: float
    centre: Array
    unit: float
    floor: float = 0.0
    amplitude: float = 1.0
    errors: Array = field(default_factory=lambda: np.empty(0))

    @classmethod
    def fit(cls, runs: Runs, rng: np.random.Generator) -> "Ensemble":
        """A tenth of the runs, at most a thousand, is held out."""
        origin, centre = runs.inputs.mean(axis=0), runs.values.mean(axis=0)
        covariance = np.atleast_2d(np.cov(runs.inputs.T))
        whitener = np.linalg.inv(
            np.linalg.cholesky(covariance + np.diag(1e-9 * covariance.diagonal()))
        ).T
        inputs, unit = (runs.inputs - origin) @ whitener, float((runs.values - centre).std()) or 1.0
        unseen = rng.permutation(len(inputs)) < min(len(inputs) // 10, 1000)
        data = [each.astype(np.float32) for each in (inputs, (runs.values - centre) / unit)]
        seen, held_out = (Samples(*(each[rows] for each in data)) for rows in (~unseen, unseen))
        training = Training(depth=3, steps=int(np.clip(2 * len(inputs), 3000, 20_000)))
        weights = fit_means(
            Lesson(seen, held_out, np.ones(len(origin) + 1)), _MEMBERS, training, rng
        )
        radius = float(np.linalg.norm(inputs, axis=1).max())
        raw, checked = cls(weights, origin, whitener, radius, centre, unit), runs.take(unseen)
        checked = checked.take(checked.nearest(16))
        with engine.interpreted():
            mean, spread, _ = raw(checked.inputs)
        errors, floor = checked.values - mean, float(np.median(spread))
        amplitude = _amplitude(errors, spread + floor)
        return replace(raw, floor=floor, amplitude=amplitude, errors=errors)

    def __call__(self, inputs: Tensor) -> Opinion:
        white = tf.matmul(inputs - self.origin, self.whitener)
        each = tf.tile(tf.cast(white, tf.float32)[None], [_MEMBERS, 1, 1])
        members = self.unit * tf.cast(layers.outputs(self.weights, each, "gelu"), tf.float64)
        mean = tf.reduce_mean(members, axis=0)
        spread = tf.reduce_sum((members - mean) ** 2, axis=(0, 2)) / _MEMBERS
        beyond = tf.nn.relu(tf.sqrt(tf.reduce_sum(white**2, axis=1) + 1e-12) - self.radius)
        variance = self.amplitude * (spread + np.float64(self.floor))
        return Opinion(self.centre + mean, variance, tf.exp(-4 * beyond**2))


def _fitted_kernel(runs: Runs, near: Indices, excuses: Array, start: Kernel | None) -> Kernel:
    """The logarithm lets each run count alike until it is fitted as well as it needs to be."""
    floors = (_NEGLIGIBLE + _FAR_SHARE * runs.excess) ** 2
    weights = np.full(len(floors), 1 / len(floors))
    weights[near] += 1 / len(near)

    def loss(squares: Array) -> tuple[float, Array]:
        return float(weights @ np.log(squares + floors)), weights / (squares + floors)

    # Lengths are sought between the scale of the prior and that of the nearest runs.
    scale = np.sqrt(runs.inputs[near].std(axis=0) + 1e-12)
    start = start and replace(start, lengths=start.lengths / scale)
    found = fit_kernel(runs.inputs / scale, runs.values, loss, excuses, start)
    return replace(found, lengths=found.lengths * scale)


def _amplitude(errors: Array, stated: Array) -> float:
    """The factor on the stated variances, which a single wild run does not decide."""
    ratios = (errors**2).sum(axis=1) / stated
    return float(np.minimum(ratios, np.quantile(ratios, 0.95)).mean() + 1e-30)
