"""Gaussian process kernels, chosen by their leave-one-out error."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from forward import progress
from forward.arrays import Array, Indices

_LENGTHS, _NUGGETS, _LENIENCES = (0.05, 300.0), (1e-13, 10.0), (1e-14, 1e3)
# A product of matrices is quicker in many dimensions, but loses the digits of small distances.
_MOST_DIRECT_INPUTS = 6

type Loss = Callable[[Array], tuple[float, Array]]
"""A value and its gradient, from each run's squared leave-one-out error."""


@dataclass(frozen=True, eq=False)
class Kernel:
    """Squared exponential if `smooth`, else Matérn 5/2, with one length per input.

    A run is fitted to within a variance of `nugget`, plus `lenience` times its own excuse.
    """

    smooth: bool
    lengths: Array
    nugget: float
    lenience: float = 0.0

    def __call__(self, inputs: Any, anchors: Array, xp: Any) -> Any:
        """Correlations (n, anchors), computed with `xp`: NumPy, or the engine's ``tf``."""
        squares = self.squares(inputs, anchors, xp)
        if self.smooth:
            return xp.exp(-squares / 2)
        distance = xp.sqrt(5 * squares + np.float64(1e-300))
        return (1 + distance + distance**2 / 3) * xp.exp(-distance)

    def squares(self, inputs: Any, anchors: Array, xp: Any) -> Any:
        """Squared distances, in lengths."""
        x, a = inputs / self.lengths, anchors / self.lengths
        if len(self.lengths) <= _MOST_DIRECT_INPUTS:
            return sum((x[:, i, None] - column) ** 2 for i, column in enumerate(a.T))
        own = xp.matmul(x**2, np.ones((len(self.lengths), 1)))
        return xp.maximum(own + (a**2).sum(axis=1) - xp.matmul(x, 2 * a.T), np.float64(0))

    def whitener(self, anchors: Array, excuses: Array | float = 0.0) -> Array:
        """The inverse of the Cholesky factor of the anchors' covariance."""
        return self.whitener_of(self(anchors, anchors, np), excuses)

    def whitener_of(self, correlations: Array, excuses: Array | float) -> Array:
        """The same, where the anchors' correlations are known."""
        from scipy.linalg import lapack

        noise = np.broadcast_to(self.nugget + self.lenience * excuses, len(correlations))
        return lapack.dtrtri(np.linalg.cholesky(correlations + np.diag(noise)), lower=True)[0]


def farthest_first(points: Array, count: int) -> Indices:
    """Up to `count` different rows, each as far as can be from those before it."""
    axes, gaps, chosen = points.T.copy(), np.full(len(points), np.inf), [0]
    while len(chosen) < count:
        np.minimum(gaps, sum((axis - axis[chosen[-1]]) ** 2 for axis in axes), out=gaps)
        if not gaps[farthest := int(gaps.argmax())]:
            break
        chosen.append(farthest)
    return np.array(chosen)


def left_out(whitener: Array, values: Array) -> tuple[Array, Array]:
    """Each run's error, and its predicted sd, when it is predicted from the others."""
    variances = 1 / (whitener**2).sum(axis=0)[:, None]
    return whitener.T @ (whitener @ values) * variances, np.sqrt(variances)


def mean_length(squares: Array) -> tuple[float, Array]:
    """The logarithm of the errors' mean length, as a `Loss`."""
    lengths = np.sqrt(squares + 1e-300)
    return float(np.log(lengths.mean())), 0.5 / lengths / lengths.sum()


def fit_kernel(
    anchors: Array,
    values: Array,
    loss: Loss = mean_length,
    excuses: Array | None = None,
    near: Kernel | None = None,
) -> Kernel:
    """The kernel with the least loss, for centred values of shape (runs, columns).

    Args:
        near: a kernel from which to start, in place of a grid.
    """
    from scipy.optimize import minimize

    count, size = anchors.shape
    values = np.linalg.qr(values.T, mode="r").T  # the same lengths and angles, in fewer columns
    excused = np.zeros(count) if excuses is None else excuses
    # Round-off in a factorisation grows with its size.
    least = max(_NUGGETS[0], 1e-15 * count)
    limits = np.log([*[_LENGTHS] * size, (least, _NUGGETS[1]), _LENIENCES])

    def kernel(smooth: bool, logarithms: Array) -> Kernel:
        *lengths, nugget, lenience = np.exp(logarithms)
        return Kernel(smooth, np.array(lengths), float(nugget), float(lenience) * excused.any())

    with progress.bar("fitting the kernel", None, unit="trial") as bar:

        def score(logarithms: Array, smooth: bool, slope: bool = True) -> tuple[float, Array]:
            bar.update()
            try:
                return _scored(kernel(smooth, logarithms), anchors, values, excused, loss, slope)
            except np.linalg.LinAlgError:
                return 1e3, np.zeros_like(logarithms)

        found = []
        noises = (1e-12, 1e-8, 1e-4, 0.1)
        pairs = [(n, n) for n in noises] + [(1e-11, n) for n in noises[2:] if excused.any()]
        grid = itertools.product(np.sqrt(size) * np.array([0.3, 1, 3, 10]), pairs)
        starts = [np.log([*[length] * size, *pair]).clip(*limits.T) for length, pair in grid]
        if near:
            own = np.log([*near.lengths, near.nugget, max(near.lenience, _LENIENCES[0])])
            starts = [own.clip(*limits.T), *starts[:: len(pairs) + 1]]
        for smooth in [near.smooth] if near else (True, False):
            start = min(starts, key=lambda start: score(start, smooth, False)[0])
            options = {"ftol": 1e-4, "maxfun": 30, "maxls": 5}
            best = minimize(
                score, start, (smooth,), "L-BFGS-B", True, bounds=limits, options=options
            )
            found.append((score(best.x, smooth, False)[0], kernel(smooth, best.x)))
    return min(found, key=lambda pair: pair[0])[1]


def _scored(
    kernel: Kernel, anchors: Array, values: Array, excuses: Array, loss: Loss, slope: bool
) -> tuple[float, Array]:
    """The loss, and its gradient in the logarithms of the lengths, nugget and lenience."""
    correlations = kernel(anchors, anchors, np)
    whitener = kernel.whitener_of(correlations, excuses)
    errors, sds = left_out(whitener, values)
    squares = (errors**2).sum(axis=1)
    value, by_square = loss(squares)
    if not slope:
        return value, np.empty(0)
    inverse, factors = whitener.T @ whitener, 2 * by_square[:, None] * sds**2
    crossed = (inverse @ (factors * errors)) @ (errors / sds**2).T
    by_entry = inverse @ (factors * squares[:, None] * inverse) - (crossed + crossed.T) / 2
    if not kernel.smooth:
        distance = np.sqrt(5 * kernel.squares(anchors, anchors, np))
        correlations = 5 / 3 * (1 + distance) * np.exp(-distance)
    weights, x = by_entry * correlations, anchors / kernel.lengths
    by_length = 2 * (weights.sum(axis=1) @ x**2 - (x * (weights @ x)).sum(axis=0))
    diagonal = by_entry.diagonal()
    return value, np.r_[
        by_length, kernel.nugget * diagonal.sum(), kernel.lenience * diagonal @ excuses
    ]
