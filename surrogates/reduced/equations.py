"""The small symmetric system that gives a reduced model's coordinates."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from forward.affine import AffineSystem, coefficients
from forward.arrays import Array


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
        return cls(np.stack(system.terms), np.outer(np.eye(len(system.terms))[0], system.load))

    def assembled(self, theta: Any, xp: Any) -> tuple[Any, Any]:
        """Matrices (size, size, n) and loads (size, n) for θ (terms, n), in NumPy or ``tf``."""
        count, size = self.loads.shape
        if count > theta.shape[0]:
            theta = xp.reshape(theta[:, None] * theta[None], (count, -1))
        matrices = xp.matmul(self.terms.reshape(count, -1).T, theta)
        return xp.reshape(matrices, (size, size, -1)), xp.matmul(self.loads.T, theta)

    def matrix(self, values: Array) -> Array:
        """The matrix at one parameter value."""
        return self.assembled(coefficients(values)[:, None], np)[0][..., 0]

    def solve(self, values: Array) -> Array:
        """The coordinates (n, size) at rows of parameter values."""
        matrices, loads = self.assembled(coefficients(values).T, np)
        return np.linalg.solve(matrices.T, loads.T[..., None])[..., 0]

    def linearised(self, values: Array) -> tuple[Array, Array]:
        """The coordinates at one parameter value, and their Jacobian (size, parameters)."""
        theta = coefficients(values)
        matrices, loads = self.assembled(theta[:, None], np)
        inverse = np.linalg.inv(matrices[..., 0])
        coordinates, slopes = inverse @ loads[:, 0], np.eye(len(theta))[:, 1:]
        if len(self.loads) > len(theta):
            slopes = np.kron(theta[:, None], slopes) + np.kron(slopes, theta[:, None])
        return coordinates, inverse @ (self.loads - self.terms @ coordinates).T @ slopes
