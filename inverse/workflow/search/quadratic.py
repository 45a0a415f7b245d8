"""Gauss-Newton's model of the log-density about one point."""

import functools
from dataclasses import dataclass

import numpy as np

from forward.arrays import Array
from inverse.problem.points import Points
from inverse.problem.targets import Target

_STEP = 1e-4
# A bounded prior is flat far out in its coordinate, where the curvature says nothing of its width.
_LEAST_CURVATURE = 0.05


@dataclass(frozen=True, eq=False)
class Quadratic:
    """The log-density about a point, if the outputs were linear. It costs no solve."""

    point: Points
    jacobian: Array
    gradient: Array
    precision: Array
    """Of all coordinates; `gradient` is zero in those of the noise, which are at their best."""

    @classmethod
    @np.errstate(all="ignore")
    def at(cls, target: Target, point: Points, jacobian: Array | None) -> "Quadratic | None":
        """From the observed outputs' Jacobian; ``None`` if anything is undefined."""
        if jacobian is None:
            return None
        problem, size = target.problem, point.z.shape[1]
        mean, noise = point.outputs[:, target.observed], problem.noise_columns
        whole = np.pad(jacobian, ((0, 0), (0, size - jacobian.shape[1]))).T
        # So short that the outputs move by a small part of the noise.
        sensitivities = np.linalg.norm(whole / problem.noise_sd(point.values, mean), axis=1)
        steps = _STEP / np.maximum(sensitivities, 1) ** 0.5
        moves = np.vstack([np.zeros(size), np.diag(steps), -np.diag(steps)])
        values, log_prior = problem.decode(point.z + moves)
        outputs = mean + moves @ whole
        total = log_prior + problem.score(values, outputs)
        residuals = problem.residuals(np.repeat(point.values, len(moves), axis=0), outputs)
        up, down = slice(1, size + 1), slice(size + 1, None)
        changes = (residuals[up] - residuals[down]) / (2 * steps[:, None])
        curvatures, whole_curvatures = (
            (2 * f[0] - f[up] - f[down]) / steps**2 for f in (log_prior, total)
        )
        curvatures[noise] = whole_curvatures[noise]
        precision = changes * problem.residual_weights(residuals[0]) @ changes.T
        precision += np.diag(np.maximum(curvatures, _LEAST_CURVATURE))
        gradient = (total[up] - total[down]) / (2 * steps)
        gradient[noise] = 0
        finite = np.isfinite(gradient @ gradient + precision.sum())
        return cls(point, jacobian, gradient, precision) if finite else None

    def step(self, radius: float = np.inf) -> Array:
        """To the highest point within this distance."""
        curvatures, axes = np.linalg.eigh(self.precision)
        curvatures, pulls = np.maximum(curvatures, _LEAST_CURVATURE), self.gradient @ axes
        step, damping = pulls / curvatures, 0.0
        while (length := np.linalg.norm(step)) > 1.01 * radius:  # Moré and Sorensen's iteration
            damping += (length / radius - 1) / ((step / length) ** 2 / (curvatures + damping)).sum()
            step = pulls / (curvatures + damping)
        return axes @ step

    def gain(self, step: Array) -> float:
        """What the log-density would gain by it."""
        return float(step @ (self.gradient - self.precision @ step / 2))

    def predicts(self, target: Target, other: Points, share: float) -> bool:
        """Whether the Jacobian gives another point's outputs, to this share of their change."""
        here, there = (each.outputs[:, target.observed] for each in (self.point, other))
        expected = (other.z - self.point.z)[:, : self.jacobian.shape[1]] @ self.jacobian.T
        sd = target.problem.noise_sd(self.point.values, here)
        error, change = (np.linalg.norm(each / sd) for each in (there - here - expected, expected))
        return bool(error < share * change)

    def step_across(self, direction: Array) -> Array:
        """To the highest point in the plane that is normal to this direction."""
        free, along = np.stack([self.gradient, direction]) @ self.factor @ self.factor.T
        return free - along * (direction @ free) / (direction @ along)

    @property
    def log_density(self) -> float:
        return float(self.point.log_density()[0])

    @functools.cached_property
    def factor(self) -> Array:
        """F, with F Fᵀ the covariance of Laplace's approximation."""
        curvatures, axes = np.linalg.eigh(self.precision)
        return axes / np.sqrt(np.maximum(curvatures, _LEAST_CURVATURE))

    @functools.cached_property
    def log_mass(self) -> float:
        """The integral of the density in that approximation, if this point is a mode."""
        return self.log_density + np.linalg.slogdet(self.factor * np.sqrt(2 * np.pi))[1]
