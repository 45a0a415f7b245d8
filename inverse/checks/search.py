"""A local search of the full posterior, from places where the surrogate proved wrong."""

import numpy as np

from forward.arrays import Array
from inverse.points import Points
from inverse.targets import SolverTarget

_MAX_GRADIENTS = 30
_FIRST_STEP = 0.1


def climb(solver: SolverTarget, start: Array, box: Array, step: Array) -> Points:
    """The points on a way uphill from `start`, the highest last.

    Args:
        box: the lowest and highest coordinates to try, shape (dimension, 2).
        step: the finite difference in each coordinate.
    """
    from scipy.optimize import minimize

    visited = []

    # The optimiser's first step has unit length, and must not leap out of the start's basin.
    def descent(offset: Array) -> tuple[float, Array]:
        z = np.clip(start + _FIRST_STEP * offset, *box.T)
        points = solver.evaluate(np.vstack([z, z + np.diag(step)]))
        visited.append(points[:1])
        depth = np.minimum(-points.log_density(), 1e100)
        return depth[0], _FIRST_STEP * (depth[1:] - depth[0]) / step

    options = {"maxfun": _MAX_GRADIENTS, "maxls": 8, "ftol": 1e-5}
    minimize(descent, np.zeros_like(start), jac=True, method="L-BFGS-B", options=options)
    path = Points.join(visited)
    return path[np.argsort(path.log_density())]
