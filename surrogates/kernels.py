"""Gaussian process kernels, chosen by their leave-one-out error."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from forward import progress
from forward.arrays import Array, Indices

_LENGTHS, _NUGGETS = (0.05, 300.0), (1e-13, 10.0)
# A product of matrices is quicker in many dimensions, but loses the digits of small distances.
_MOST_DIRECT_INPUTS = 6


@dataclass(frozen=True, eq=False)
class Kernel:
    """Squared exponential if `smooth`, else Matérn 5/2, with one length per input.

    A run is fitted to within a variance of `nugget`.
    """

    smooth: bool
    lengths: Array
    nugget: float
    lenience: float = 0.0
    """Unused, but part of the saved format."""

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

    def whitener(self, anchors: Array) -> Array:
        """The inverse of the Cholesky factor of the anchors' covariance."""
        from scipy.linalg import lapack

        covariance = self(anchors, anchors, np) + self.nugget * np.eye(len(anchors))
        return lapack.dtrtri(np.linalg.cholesky(covariance), lower=True)[0]

    def length_gradient(self, anchors: Array, by_entry: Array) -> Array:
        """In the lengths' logarithms, from a gradient in the anchors' correlations."""
        squares = self.squares(anchors, anchors, np)
        if self.smooth:
            weights = by_entry * np.exp(-squares / 2)
        else:
            distance = np.sqrt(5 * squares)
            weights = by_entry * 5 / 3 * (1 + distance) * np.exp(-distance)
        x = anchors / self.lengths
        return 2 * (weights.sum(axis=1) @ x**2 - (x * (weights @ x)).sum(axis=0))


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


def fit_kernel(anchors: Array, values: Array) -> Kernel:
    """The kernel with the least leave-one-out error, for centred values (runs, columns)."""
    from scipy.optimize import minimize

    count, size = anchors.shape
    values = np.linalg.qr(values.T, mode="r").T  # the same lengths and angles, in fewer columns
    # Round-off in a factorisation grows with its size.
    least = max(_NUGGETS[0], 1e-15 * count)
    limits = np.log([*[_LENGTHS] * size, (least, _NUGGETS[1])])

    def kernel(smooth: bool, logarithms: Array) -> Kernel:
        return Kernel(smooth, np.exp(logarithms[:-1]), float(np.exp(logarithms[-1])))

    with progress.bar("fitting the kernel", None, unit="trial") as bar:

        def score(logarithms: Array, smooth: bool, gradient: bool = True) -> tuple[float, Array]:
            bar.update()
            try:
                return _scored(kernel(smooth, logarithms), anchors, values, gradient)
            except np.linalg.LinAlgError:
                return 1e3, np.zeros_like(logarithms)

        found = []
        lengths = np.sqrt(size) * np.array([0.3, 1, 3, 10])
        grid = itertools.product(lengths, (1e-12, 1e-8, 1e-4, 0.1))
        starts = [np.log([*[length] * size, nugget]).clip(*limits.T) for length, nugget in grid]
        for smooth in (True, False):
            start = min(starts, key=lambda start: score(start, smooth, False)[0])
            options = {"ftol": 1e-4, "maxfun": 30, "maxls": 5}
            best = minimize(
                score, start, (smooth,), "L-BFGS-B", True, bounds=limits, options=options
            )
            found.append((score(best.x, smooth, False)[0], kernel(smooth, best.x)))
    return min(found, key=lambda pair: pair[0])[1]


def _scored(kernel: Kernel, anchors: Array, values: Array, gradient: bool) -> tuple[float, Array]:
    """The logarithm of the errors' mean length, and its gradient in those of lengths and nugget."""
    whitener = kernel.whitener(anchors)
    errors, sds = left_out(whitener, values)
    squares = (errors**2).sum(axis=1)
    lengths = np.sqrt(squares + 1e-300)
    value = float(np.log(lengths.mean()))
    if not gradient:
        return value, np.empty(0)
    inverse, factors = whitener.T @ whitener, sds**2 / lengths[:, None] / lengths.sum()
    crossed = (inverse @ (factors * errors)) @ (errors / sds**2).T
    by_entry = inverse @ (factors * squares[:, None] * inverse) - (crossed + crossed.T) / 2
    by_nugget = kernel.nugget * by_entry.trace()
    return value, np.r_[kernel.length_gradient(anchors, by_entry), by_nugget]
