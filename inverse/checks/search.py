"""A local search of the full posterior, from places where the surrogate proved wrong."""

from collections.abc import Callable

import numpy as np

from forward.arrays import Array
from inverse.points import Points
from inverse.solver import SolverTarget

_MAX_JACOBIANS = 20
# The first step must not leap out of the start's basin.
_FIRST_RADIUS, _LEAST_RADIUS = 0.2, 1e-4
_LEAST_GAIN = 0.02


def climb(
    solver: SolverTarget, start: Points, box: Array, step: Array, arrived: Callable[[Points], bool]
) -> Points:
    """The points on a way uphill from `start`, the highest last: Gauss-Newton in a trust region.

    Args:
        box: the lowest and highest coordinates to try, shape (dimension, 2).
        step: the finite difference in each coordinate.
        arrived: whether a point is on known ground, where the climb may end.
    """
    path, radius, size = [start], _FIRST_RADIUS, solver.problem.prior.dimension
    for _ in range(_MAX_JACOBIANS):
        here = path[-1]
        # A step in a noise scale needs no solve.
        slopes = np.zeros((len(step), len(solver.outputs)))
        changes = solver.evaluate(here.z + np.diag(step)[:size]).outputs - here.outputs
        slopes[:size] = np.nan_to_num(changes) / step[:size, None]
        while radius > _LEAST_RADIUS:
            limits = np.clip(here.z.T + np.array([-radius, radius]), box[:, :1], box[:, 1:])
            z, promised = _linearised_peak(solver, here, slopes, limits, step)
            if not promised > _LEAST_GAIN:
                return Points.join(path)
            gain = ((there := solver.evaluate(z)).log_density() - here.log_density())[0]
            radius *= 2 if gain > promised / 2 else 1 if gain > 0 else 1 / 4
            if gain > 0:
                path.append(there)
                break
        if path[-1] is here or arrived(path[-1]):
            break
    return Points.join(path)


def _linearised_peak(
    solver: SolverTarget, here: Points, slopes: Array, limits: Array, step: Array
) -> tuple[Array, float]:
    """The best point if the outputs were linear, and its rise in log-density. It costs no solve."""
    from scipy.optimize import minimize

    def descent(at: Array) -> tuple[float, Array]:
        z = np.vstack([at, at + np.diag(step)])
        guessed = solver.given(z, here.outputs + (z - here.z) @ slopes)
        depth = np.minimum(here.log_density() - guessed.log_density(), 1e100)
        return depth[0], (depth[1:] - depth[0]) / step

    found = minimize(
        descent, here.z[0], (), "L-BFGS-B", True, bounds=limits, options={"maxfun": 60}
    )
    return found.x[None], -found.fun
