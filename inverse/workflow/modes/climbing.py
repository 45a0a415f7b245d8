"""Uphill on a posterior: Gauss-Newton in a trust region."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from forward.arrays import Array
from inverse.problem.points import Points
from inverse.problem.targets import Target

_LEAST_RADIUS = 1e-6
_STEP = 1e-4
# A bounded prior is flat far out in its coordinate, where the curvature says nothing of its width.
_LEAST_CURVATURE = 0.05


@dataclass(frozen=True, eq=False)
class Quadratic:
    """The log-density about a point, if the outputs were linear. It costs no solve."""

    centre: Array
    gradient: Array
    precision: Array

    @classmethod
    def at(cls, target: Target, point: Points, jacobian: Array) -> "Quadratic":
        """From the observed outputs' Jacobian in the coordinates."""
        problem, size = target.problem, point.z.shape[1]
        mean = point.outputs[:, target.observed]
        # So short that the outputs move by a small part of the noise.
        sd = problem.noise_sd(point.values, mean)
        steps = _STEP / np.maximum(np.linalg.norm(jacobian.T / sd, axis=1), 1) ** 0.5
        moves = np.vstack([np.zeros(size), np.diag(steps), -np.diag(steps)])
        values, log_prior = problem.decode(point.z + moves)
        outputs = mean + moves @ jacobian.T
        total = log_prior + problem.score(values, outputs)
        residuals = problem.residuals(point.values, outputs)
        up, down = slice(1, size + 1), slice(size + 1, None)
        slopes = (residuals[up] - residuals[down]) / (2 * steps[:, None])
        # The noise scales' curvature is the likelihood's too; the others' comes with the slopes.
        prior_bends, bends = ((2 * f[0] - f[up] - f[down]) / steps**2 for f in (log_prior, total))
        prior_bends[problem.noise_columns] = bends[problem.noise_columns]
        precision = slopes * problem.residual_weights(residuals[0]) @ slopes.T
        precision += np.diag(np.maximum(prior_bends, _LEAST_CURVATURE))
        return cls(point.z[0], (total[up] - total[down]) / (2 * steps), precision)

    def peak_within(self, radius: float) -> Array:
        """The highest point no farther than this from the centre."""
        from scipy.optimize import brentq

        curvatures, axes = np.linalg.eigh(self.precision)
        curvatures, pulls = np.maximum(curvatures, _LEAST_CURVATURE), self.gradient @ axes

        def excess(damping: float) -> float:
            return float(np.linalg.norm(pulls / (curvatures + damping)) - radius)

        most = 2 * np.linalg.norm(pulls) / radius
        damping = brentq(excess, 0, most, rtol=1e-3) if excess(0) > 0 else 0
        return self.centre + axes @ (pulls / (curvatures + damping))

    def rise_to(self, z: Array) -> float:
        """What the log-density would gain there."""
        return float((move := z - self.centre) @ (self.gradient - self.precision @ move / 2))


def climb(
    target: Target,
    start: Array,
    *,
    radius: float,
    least_gain: float = 0.02,
    most_steps: int = 60,
    step: Array | float = _STEP,
    arrived: Callable[[Points], bool] = lambda _: False,
) -> tuple[Points, Quadratic | None]:
    """The points on a way uphill, the highest last, and the last quadratic that was fitted.

    Args:
        radius: of the first step, which must not leap out of the start's basin.
        step: the finite difference in each coordinate, for a model without gradients.
        arrived: whether a point is on known ground, where the climb may end.
    """
    here, jacobian = target.linearised(start, step)
    path, local = [here], None
    while np.isfinite(here.log_density()[0]) and len(path) <= most_steps:
        with np.errstate(all="ignore"):
            fitted = Quadratic.at(target, here, np.nan_to_num(jacobian()))
        if not np.isfinite(fitted.gradient.sum() + fitted.precision.sum()):
            break
        local, gain = fitted, 0.0
        while not gain > 0:
            z = local.peak_within(radius)
            if not (promised := local.rise_to(z)) > least_gain or radius < _LEAST_RADIUS:
                return Points.join(path), local
            there, jacobian = target.linearised(z, step)
            gain = (there.log_density() - here.log_density())[0]
            length = float(np.linalg.norm(z - local.centre))
            radius = length * (2 if gain > promised / 2 else 0.7 if gain > 0 else 0.25)
        path.append(here := there)
        if arrived(here):
            break
    return Points.join(path), local
