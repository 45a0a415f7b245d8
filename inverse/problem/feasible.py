"""Where a solver works, learnt from its runs by a support vector machine (Cortes and Vapnik, 1995).

The kernel is a power of the distance, which has no length to choose and gives nearly plane
boundaries wherever the runs allow them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from forward.arrays import Array, Mask
from forward.engine import Tensor

_POWER = 1.8
# At the margin, where the nearest runs lie, the chance of working is 2% or 98%.
_STEEPNESS = 4.0
# Distances beyond this many of the posterior's sds are shrunk, to keep the kernel's digits.
_NEAR, _SHRINKING = 6.0, 0.35


@dataclass(frozen=True, eq=False)
class Feasible:
    """A soft boundary between the runs that worked and those that failed."""

    centre: Array
    whitener: Array
    runs: Array
    """Their coordinates, of the model's own unknowns."""
    worked: Mask
    weights: Array
    intercept: float

    @classmethod
    def fit(cls, runs: Array, worked: Mask, draws: Array) -> "Feasible":
        """With distances in the units of the posterior's draws."""
        covariance = np.atleast_2d(np.cov(draws.T)) + 1e-18 * np.eye(draws.shape[1])
        variances, axes = np.linalg.eigh(covariance)
        return cls._fitted(draws.mean(axis=0), axes / np.sqrt(abs(variances)), runs, worked)

    @classmethod
    def _fitted(cls, centre: Array, whitener: Array, runs: Array, worked: Mask) -> "Feasible":
        from sklearn.svm import SVC

        weights = np.zeros(len(runs))
        if worked.all() or not worked.any():
            return cls(centre, whitener, runs, worked, weights, 10.0 if worked.all() else -10.0)
        kernel = cls(centre, whitener, runs, worked, weights, 0)._kernel(runs, np)
        machine = SVC(kernel="precomputed", C=1e5).fit(kernel, worked)
        weights[machine.support_] = machine.dual_coef_[0]
        return cls(centre, whitener, runs, worked, weights, float(machine.intercept_[0]))

    def margin(self, z: Tensor, xp: Any) -> Tensor:
        """Above 1 among the runs that worked, and below −1 among the others."""
        kernel = self._kernel(z[:, : len(self.centre)], xp)
        return xp.matmul(kernel, self.weights[:, None])[:, 0] + self.intercept

    def log_chance(self, z: Tensor, xp: Any) -> Tensor:
        """That a solve works."""
        odds = _STEEPNESS * self.margin(z, xp)
        below = xp.minimum(odds, np.float64(0))
        return below - getattr(xp, "math", xp).log(xp.exp(below) + xp.exp(below - odds))

    def held_out(self, z: Array) -> Array:
        """`log_chance`, each without any run that was made there."""
        chances = self.log_chance(z, np)
        for row, own in enumerate(z[:, : len(self.centre)]):
            same = abs(self.runs - own).max(axis=1) < 1e-9
            if self.weights[same].any():  # any other run has not moved the boundary
                rest = self._fitted(
                    self.centre, self.whitener, self.runs[~same], self.worked[~same]
                )
                chances[row] = rest.log_chance(own[None], np)[0]
        return chances

    def _kernel(self, z: Tensor, xp: Any) -> Tensor:
        x, anchors = self._shrunk(z, xp), self._shrunk(self.runs, np)
        squares = self._squares(x, xp) + (anchors**2).sum(axis=1) - xp.matmul(x, 2 * anchors.T)
        return -(xp.maximum(squares, np.float64(1e-12)) ** (_POWER / 2))

    def _shrunk(self, z: Tensor, xp: Any) -> Tensor:
        x = xp.matmul(z - self.centre, self.whitener)
        return x * (1 + self._squares(x, xp) / (_NEAR**2 + len(self.centre))) ** -_SHRINKING

    def _squares(self, x: Tensor, xp: Any) -> Tensor:
        return xp.matmul(x**2, np.ones((len(self.centre), 1)))
