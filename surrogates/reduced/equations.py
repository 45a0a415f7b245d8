"""The small system that gives a reduced model's coordinates."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from forward.affine import AffineSystem, coefficients
from forward.arrays import Array

_CACHED_ROWS = 32


@dataclass(frozen=True, eq=False)
class Equations:
    """Σ wₖ termsₖ c = Σ wₖ loadsₖ.

    Galerkin's weights w are the model's coefficients θ. Those of least squares, whose test space
    A(z)Φ depends on z too, are all their products.
    """

    terms: Array
    """(weights, size, size)"""
    loads: Array
    """(weights, size)"""

    @classmethod
    def galerkin(cls, system: AffineSystem) -> "Equations":
        """The projected system itself."""
        return cls(np.stack(system.terms), system.loads)

    @functools.cached_property
    def symmetric(self) -> bool:
        """Whether every term is. Those of least squares are only in pairs, which is not used."""
        slack = 1e-10 * abs(self.terms).max(axis=(1, 2), keepdims=True)
        return bool((abs(self.terms - self.terms.mT) <= slack).all())

    def assembled(self, theta: Array) -> tuple[Array, Array]:
        """Matrices (size, size, n) and loads (size, n) for θ (terms, n)."""
        return assemble(self.terms, self.loads, theta, np)

    def matrix(self, values: Array) -> Array:
        """The matrix at one parameter value."""
        return self.assembled(coefficients(values)[:, None])[0][..., 0]

    def solve(self, values: Array) -> Array:
        """The coordinates (n, size) at rows of parameter values."""
        from scipy.linalg.lapack import dgesv, dposv

        weights = _weights(coefficients(values).T, len(self.loads), np).T
        coordinates = weights @ self.loads
        for start in range(0, len(values), _CACHED_ROWS):
            matrices = np.tensordot(weights[start : start + _CACHED_ROWS], self.terms, 1)
            for row, matrix in enumerate(matrices, start):
                if self.symmetric:
                    _, solution, failed = dposv(matrix.T, coordinates[row], lower=1, overwrite_a=1)
                else:
                    *_, solution, failed = dgesv(matrix, coordinates[row])
                coordinates[row] = np.nan if failed else solution
        return coordinates

    def linearised(self, values: Array) -> tuple[Array, Array]:
        """The coordinates at one parameter value, and their Jacobian (size, parameters)."""
        theta = coefficients(values)
        matrices, loads = self.assembled(theta[:, None])
        inverse = np.linalg.inv(matrices[..., 0])
        coordinates, slopes = inverse @ loads[:, 0], np.eye(len(theta))[:, 1:]
        if len(self.loads) > len(theta):
            slopes = np.kron(theta[:, None], slopes) + np.kron(slopes, theta[:, None])
        return coordinates, inverse @ (self.loads - self.terms @ coordinates).T @ slopes


def assemble(terms: Any, loads: Any, theta: Any, xp: Any) -> tuple[Any, Any]:
    """`Equations.assembled`, in NumPy or the engine's ``tf``."""
    count, size = loads.shape
    weights = _weights(theta, count, xp)
    matrices = xp.matmul(xp.transpose(xp.reshape(terms, (count, -1))), weights)
    return xp.reshape(matrices, (size, size, -1)), xp.matmul(xp.transpose(loads), weights)


def _weights(theta: Any, count: int, xp: Any) -> Any:
    if count == theta.shape[0]:
        return theta
    return xp.reshape(theta[:, None] * theta[None], (count, -1))
