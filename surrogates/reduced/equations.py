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
        """Whether the matrix is, as those of least squares always are."""
        matrix = self.terms.sum(axis=0)
        return bool(abs(matrix - matrix.T).max() <= 1e-10 * abs(matrix).max())

    def assembled(self, theta: Any, xp: Any) -> tuple[Any, Any]:
        """Matrices (size, size, n) and loads (size, n) for θ (terms, n), in NumPy or ``tf``."""
        (count, size), weights = self.loads.shape, self._weights(theta, xp)
        matrices = xp.matmul(self.terms.reshape(count, -1).T, weights)
        return xp.reshape(matrices, (size, size, -1)), xp.matmul(self.loads.T, weights)

    def _weights(self, theta: Any, xp: Any) -> Any:
        if len(self.loads) == theta.shape[0]:
            return theta
        return xp.reshape(theta[:, None] * theta[None], (len(self.loads), -1))

    def matrix(self, values: Array) -> Array:
        """The matrix at one parameter value."""
        return self.assembled(coefficients(values)[:, None], np)[0][..., 0]

    def solve(self, values: Array) -> Array:
        """The coordinates (n, size) at rows of parameter values."""
        from scipy.linalg.lapack import dgesv, dposv

        weights = self._weights(coefficients(values).T, np).T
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
        matrices, loads = self.assembled(theta[:, None], np)
        inverse = np.linalg.inv(matrices[..., 0])
        coordinates, slopes = inverse @ loads[:, 0], np.eye(len(theta))[:, 1:]
        if len(self.loads) > len(theta):
            slopes = np.kron(theta[:, None], slopes) + np.kron(slopes, theta[:, None])
        return coordinates, inverse @ (self.loads - self.terms @ coordinates).T @ slopes
