"""A Gaussian process for the POD coefficients of outputs, most accurate near the posterior.

The coefficients share one kernel: a stationary part, and a polynomial in each input alone.
Each has its own amplitude and nugget, which one eigendecomposition serves. A run's noise variance
grows with its distance from the posterior, so that remote runs guide the fit and cannot spoil it.
The settings maximise the marginal likelihood (Rasmussen and Williams, 2006, section 5.4).

Values are in units of the measurement noise, so an error of one is the size that matters.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from forward.arrays import Array, Indices, Mask
from forward.engine import Tensor
from surrogates.kernels import Kernel, farthest_first

NEGLIGIBLE = 1e-3
"""An error of this size moves no posterior, so nothing is fitted more closely."""
SAME = 1e-11
"""Inputs that are closer differ by round-off."""
_MOST_MODES, _MODES_FOR_SETTINGS = 256, 16
_MOST_PER_PLATEAU, _FARTHEST = 25, 8.0
_OFFSET = 1e4
_DEGREE, _WEIGHTS = 4, [(1e-6, 1e8), (1e-9, 1e7), (1e-5, 1)]
# The likelihood's cost grows as the cube of this.
_ERROR_RANK = 4
# Nuggets over the largest eigenvalue. Below 1e-14, round-off exceeds them.
_NUGGETS = np.logspace(-14, 1, 16)
_REFINEMENTS = np.logspace(-0.5, 0.5, 9), np.logspace(-0.06, 0.06, 5)


def most_runs(inputs: int) -> int:
    """The fit grows as the cube of the runs. To 1,500 it takes about a second."""
    return max(1500, 3 * inputs)


class TrainingSet(NamedTuple):
    """One row per run."""

    inputs: Array
    values: Array
    distances: Array
    """From the outputs of the posterior; zero for the runs in it."""

    def take(self, rows: Indices | Mask) -> "TrainingSet":
        """Some of the runs."""
        return TrainingSet(*(each[rows] for each in self))

    def nearest(self, fewest: int) -> Indices:
        """The runs in the posterior, and the next ones up to this number."""
        return np.argsort(self.distances, kind="stable")[: max((self.distances == 0).sum(), fewest)]

    def thinned(self, count: int) -> "TrainingSet":
        """Spread over the posterior, and a quarter or more outside it.

        Of those, equally many are the latest, the nearest, and spread over the rest. The latest
        were solved because an earlier fit took them for part of the posterior.
        """
        if len(self.inputs) <= count:
            return self
        near, far = np.flatnonzero(self.distances == 0), np.flatnonzero(self.distances)
        near = self._spread(near, count - min(len(far), count // 4))
        third = (count - len(near)) // 3
        far, latest = np.split(far, [len(far) - third])
        far = far[np.argsort(self.distances[far])]
        return self.take(
            np.sort(np.r_[near, latest, far[:third], self._spread(far[third:], third)])
        )

    def without_strays(self) -> "TrainingSet":
        """Without runs far outside the prior, whose powers would drown the others in round-off."""
        offsets = abs(self.inputs - np.median(self.inputs[self.nearest(1)], axis=0)).max(axis=1)
        return self.take((offsets < _FARTHEST) | (self.distances == 0))

    def without_plateaus(self) -> "TrainingSet":
        """Of runs that all have one value, the latest and a few that span their region."""
        most = _MOST_PER_PLATEAU * self.inputs.shape[1]
        labels = np.unique(np.round(self.values / NEGLIGIBLE), axis=0, return_inverse=True)[1]
        kept = np.ones(len(labels), dtype=bool)
        for label in np.flatnonzero(np.bincount(labels) > 2 * most):
            earlier = np.flatnonzero(labels == label)[:-most]
            kept[earlier] = np.isin(earlier, self._spread(earlier, most))
        return self.take(kept)

    def _spread(self, rows: Indices, count: int) -> Indices:
        if len(rows) <= count or not count:
            return rows[:count]
        return rows[farthest_first(self.inputs[rows], count)]


class Settings(NamedTuple):
    """The hyperparameters that all coefficients share."""

    smooth: bool
    logarithms: Array
    """Of the lengths; of the weights of the trend, of the squares, and of each further power; and
    of the noise's growth and onset."""

    @property
    def stationary(self) -> Kernel:
        return Kernel(self.smooth, np.exp(self.logarithms[:-5]), 0.0)

    @property
    def power_weights(self) -> Array:
        """For the powers of each input, from the first."""
        trend, squares, decay = np.exp(self.logarithms[-5:-2])
        return np.r_[trend, squares * decay ** np.arange(_DEGREE - 1)]

    def covariance(self, inputs: Any, anchors: Array, xp: Any) -> Any:
        """Shape (n, anchors), computed with `xp`: NumPy, or the engine's ``tf``."""
        weights = self.power_weights
        weighted = _powers(anchors, np) * np.repeat(weights, anchors.shape[1])
        additive = xp.matmul(_powers(inputs, xp), weighted.T) + weights[0]
        return self.stationary(inputs, anchors, xp) + additive

    def variance(self, inputs: Any, xp: Any) -> Any:
        """The diagonal of the covariance, shape (n, 1)."""
        weights = np.repeat(self.power_weights, inputs.shape[1])
        return 1 + weights[0] + xp.matmul(_powers(inputs, xp) ** 2, weights[:, None])

    def noise_factors(self, distances: Array) -> Array:
        """On each run's nugget. Beyond the onset, the noise's sd is proportional to distance."""
        growth, onset = np.exp(self.logarithms[-2:])
        return 1 + growth * distances**2 * (distances / (distances + onset)) ** 4


def _powers(inputs: Any, xp: Any) -> Any:
    powers = [inputs]
    while len(powers) < _DEGREE:
        powers.append(powers[-1] * inputs)
    return xp.concat(powers, axis=1)


class _Spectrum(NamedTuple):
    """The fit of every coefficient, in the eigenbasis of the covariance over the noise factors."""

    vectors: Array
    """(runs, runs)"""
    precisions: Array
    """1 / (eigenvalue + nugget), shape (runs, coefficients)."""
    projected: Array
    amplitudes: Array
    nuggets: Array
    loss: float

    @classmethod
    def of(cls, covariance: Array, factors: Array, values: Array) -> "_Spectrum":
        scale, count = factors**-0.5, len(values)
        eigenvalues, vectors = np.linalg.eigh(covariance * scale * scale[:, None])
        eigenvalues, vectors = np.maximum(eigenvalues, 0), vectors * scale[:, None]
        projected, columns = vectors.T @ values, np.arange(values.shape[1])
        nuggets = np.full(values.shape[1], eigenvalues[-1])
        for grid in (_NUGGETS, *_REFINEMENTS):
            tried = np.maximum(grid[:, None] * nuggets, _NUGGETS[0] * eigenvalues[-1])
            totals = eigenvalues[:, None, None] + tried
            squares = (projected[:, None] ** 2 / totals).sum(axis=0)
            amplitudes = np.maximum(squares / count, NEGLIGIBLE**2 / tried)
            losses = squares / amplitudes + count * np.log(amplitudes) + np.log(totals).sum(axis=0)
            best = losses.argmin(axis=0), columns
            nuggets = tried[best]
        loss = (losses[best].mean() + np.log(factors).sum()) / 2
        precisions = 1 / (eigenvalues[:, None] + nuggets)
        return cls(vectors, precisions, projected, amplitudes[best], nuggets, float(loss))

    @property
    def weights(self) -> Array:
        """The mean is the covariance with the runs times these."""
        return self.vectors @ (self.precisions * self.projected)


@dataclass(frozen=True, eq=False)
class Process:
    """A fitted process, whose variances are calibrated on its leave-one-out errors."""

    settings: Settings
    origin: Array
    anchors: Array
    centre: Array
    weights: Array
    """(anchors, values)"""
    vectors: Array
    precisions: Array
    amplitudes: Array
    """These two belong to the columns of `error_shape`, the least certain POD modes."""
    error_shape: Array
    roughness: Array
    """The sd of the part of each value that no smooth function follows."""
    held_out_error: float
    """The mean logarithm of the leave-one-out errors near the posterior."""
    left_out: Array = field(default_factory=lambda: np.empty((0, 0)), metadata={"saved": False})
    """Each anchor's values, as all the others predict them."""
    surprises: Array = field(default_factory=lambda: np.empty(0), metadata={"saved": False})
    """The length of each one's error, over what was stated for it."""

    @classmethod
    def fit(
        cls,
        runs: TrainingSet,
        smooth: bool,
        start: Settings | None,
        *,
        tune: bool = True,
        fewest: int = 0,
    ) -> "Process":
        """With a squared exponential kernel if `smooth`, and else Matérn 5/2.

        Args:
            tune: search for settings from the `start`, which is otherwise kept.
            fewest: the runs that are kept however far they lie from the posterior.
        """
        runs = runs.without_strays().without_plateaus()
        size, inside = runs.inputs.shape[1], runs.nearest(1)
        runs = runs.thinned(
            min(max(int(1.5 * len(inside)) + 80 + 6 * size, fewest), most_runs(size))
        )
        near, inside = runs.nearest(size + 6), runs.nearest(1)
        origin, centre = runs.inputs[inside].mean(axis=0), runs.values[inside].mean(axis=0)
        modes = _modes((runs.values - centre) / (1 + runs.distances[:, None]))
        runs = TrainingSet(runs.inputs - origin, (runs.values - centre) @ modes.T, runs.distances)
        some = runs.thinned(min(max(min(2 * len(near) + 40, 100 + 8 * size), fewest // 3), 400))
        leading = some._replace(values=some.values[:, :_MODES_FOR_SETTINGS])
        settings = start if start and not tune else _most_likely(leading, smooth, start)

        covariance = settings.covariance(runs.inputs, runs.inputs, np)
        fit = _Spectrum.of(covariance, settings.noise_factors(runs.distances), runs.values)
        weights, inverse_diagonal = fit.weights, fit.vectors**2 @ fit.precisions
        errors, stated = weights / inverse_diagonal, fit.amplitudes / inverse_diagonal
        squares = (errors**2).sum(axis=1)
        surprises = np.sqrt(squares / stated.sum(axis=1))
        understated = max(np.mean(surprises[near] ** 2), 1)
        noise = fit.amplitudes * fit.nuggets
        uncertain = np.maximum(np.median(stated[near], axis=0) - noise, 1e-30)
        kept = np.argsort(-uncertain)[:_ERROR_RANK]
        amplitudes = fit.amplitudes[kept] * understated * uncertain.sum() / uncertain[kept].sum()
        return cls(
            settings,
            origin,
            runs.inputs,
            centre,
            weights @ modes,
            fit.vectors,
            fit.precisions[:, kept],
            amplitudes,
            modes[kept].T,
            roughness=np.sqrt(noise @ modes**2),
            held_out_error=float(np.log(squares[near] + NEGLIGIBLE**2).mean() / 2),
            left_out=centre + (runs.values - errors) @ modes,
            surprises=surprises / np.sqrt(understated),
        )

    def __call__(self, inputs: Tensor, xp: Any) -> tuple[Tensor, Tensor]:
        """The values (n, values), and the error's sd along each column of `error_shape`."""
        inputs = inputs - self.origin
        covariance = self.settings.covariance(inputs, self.anchors, xp)
        explained = xp.matmul(xp.matmul(covariance, self.vectors) ** 2, self.precisions)
        left = xp.maximum(self.settings.variance(inputs, xp) - explained, np.float64(1e-30))
        return self.centre + xp.matmul(covariance, self.weights), xp.sqrt(self.amplitudes * left)

    def held_out(self, inputs: Array) -> Array:
        """The values at these inputs, each without any run that was made there."""
        from scipy.spatial.distance import cdist

        gaps = cdist(inputs - self.origin, self.anchors)
        is_anchor = gaps.min(axis=1, keepdims=True) < SAME
        return np.where(is_anchor, self.left_out[gaps.argmin(axis=1)], self(inputs, np)[0])

    def neighbours(self, inputs: Array, count: int) -> Indices:
        """The nearest anchors to each, in the kernel's lengths."""
        return np.argsort(self.settings.stationary.squares(inputs - self.origin, self.anchors, np))[
            :, :count
        ]

    def error_covariance(self, inputs: Array, mode: int = 0) -> Array:
        """Between the errors at these inputs, along one column of `error_shape`."""
        inputs = inputs - self.origin
        seen = self.settings.covariance(inputs, self.anchors, np) @ self.vectors
        explained = seen * self.precisions[:, mode] @ seen.T
        return self.amplitudes[mode] * (self.settings.covariance(inputs, inputs, np) - explained)

    def errors(self, inputs: Array, count: int, rng: np.random.Generator) -> Iterator[Array]:
        """Draws of the error in the values at all these inputs together."""
        sizes = []
        for mode in range(len(self.amplitudes)):
            variances, shapes = np.linalg.eigh(self.error_covariance(inputs, mode))
            roots = shapes * np.sqrt(np.maximum(variances, 0))
            sizes.append(rng.standard_normal((count, len(inputs))) @ roots.T)
        return (each @ self.error_shape.T for each in np.stack(sizes, axis=2))


def _modes(values: Array) -> Array:
    _, sizes, modes = np.linalg.svd(values / np.sqrt(len(values)), full_matrices=False)
    return modes[: np.clip((sizes > NEGLIGIBLE / 10).sum(), 1, _MOST_MODES)]


def _most_likely(runs: TrainingSet, smooth: bool, start: Settings | None) -> Settings:
    from scipy.optimize import minimize

    size = runs.inputs.shape[1]
    limits = np.log([*[(1e-3, 1e3)] * size, *_WEIGHTS, (1e-9, 1e7), (0.1, 1e4)])
    grid = itertools.product(np.sqrt(size) * np.array([0.03, 0.2, 1, 4]), (1e-6, 1e4))
    starts = [np.log([*[length] * size, 1, 1e-2, 1e-2, growth, 30]) for length, growth in grid]
    if start:
        # Where the noise does not grow, its growth has no gradient to leave by.
        starts = [start.logarithms, np.r_[start.logarithms[:-2], np.log([100, 10])], *starts[3::2]]

    losses = [_loss(Settings(smooth, each), runs, with_gradient=False)[0] for each in starts]

    def loss(logarithms: Array) -> tuple[float, Array]:
        value, gradient = _loss(Settings(smooth, logarithms), runs, with_gradient=True)
        return value - min(losses) - _OFFSET, gradient

    # The tolerance is relative, so the offset makes it a fifth of a unit of log-likelihood.
    first, options = (
        starts[int(np.argmin(losses))],
        {"ftol": 0.2 / _OFFSET, "maxfun": 25, "maxls": 5},
    )
    found = minimize(loss, first, method="L-BFGS-B", jac=True, bounds=limits, options=options)
    return Settings(smooth, found.x)


def _loss(settings: Settings, runs: TrainingSet, with_gradient: bool) -> tuple[float, Array]:
    """The negative log marginal likelihood per coefficient, and its gradient in the logarithms."""
    x, distances = runs.inputs, runs.distances
    factors = settings.noise_factors(distances)
    fit = _Spectrum.of(settings.covariance(x, x, np), factors, runs.values)
    if not with_gradient:
        return fit.loss, np.empty(0)
    # Amplitudes and nuggets are at their optimum, so their changes do not count.
    weights = fit.weights / np.sqrt(fit.amplitudes)
    by_entry = fit.vectors * fit.precisions.sum(axis=1) @ fit.vectors.T - weights @ weights.T
    by_factor = (fit.vectors**2 @ fit.precisions - weights**2) @ fit.nuggets * (factors - 1)
    powers, onset = _powers(x, np), np.exp(settings.logarithms[-1])
    by_power = (by_entry @ powers * powers).sum(axis=0).reshape(_DEGREE, -1).sum(axis=1)
    by_power[0] += by_entry.sum()
    by_power *= settings.power_weights
    gradient = np.r_[
        settings.stationary.length_gradient(x, by_entry),
        by_power[0],
        by_power[1:].sum(),
        by_power[1:] @ np.arange(_DEGREE - 1),
        by_factor.sum(),
        -4 * by_factor @ (onset / (distances + onset)),
    ]
    return fit.loss, gradient / (2 * runs.values.shape[1])
