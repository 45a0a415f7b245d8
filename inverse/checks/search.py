"""A local search of the full posterior, from places where the surrogate proved wrong."""

from collections.abc import Callable

import numpy as np

from forward.arrays import Array
from inverse.points import Points
from inverse.solver import SolverTarget

_MAX_GRADIENTS = 30
_FIRST_STEP = 0.1


def climb(
    solver: SolverTarget, start: Array, box: Array, step: Array, arrived: Callable[[Points], bool]
) -> Points:
    """The points on a way uphill from `start`, the highest last.

    Args:
        box: the lowest and highest coordinates to try, shape (dimension, 2).
        step: the finite difference in each coordinate.
        arrived: whether a point is on known ground, where the climb may end.
    """
    from scipy.optimize import minimize

    visited = []

    # The optimiser's first step has unit length, and must not leap out of the start's basin.
    def descent(offset: Array) -> tuple[float, Array]:
        z = np.clip(start + _FIRST_STEP * offset, *box.T)
        # A step in a noise scale needs no solve.
        solved, free = np.split(
            np.vstack([z, z + np.diag(step)]), [1 + solver.problem.prior.dimension]
        )
        points = solver.evaluate(solved)
        if len(free):
            points = Points.join([points, solver.given(free, points.outputs[[0] * len(free)])])
        visited.append(points[:1])
        depth = np.minimum(-points.log_density(), 1e100)
        return depth[0], _FIRST_STEP * (depth[1:] - depth[0]) / step

    def stop_on_known_ground(_: Array) -> None:
        if arrived(visited[-1]):
            raise StopIteration

    options = {"maxfun": _MAX_GRADIENTS, "maxls": 8, "ftol": 1e-5}
    origin = np.zeros_like(start)
    minimize(descent, origin, (), "L-BFGS-B", True, callback=stop_on_known_ground, options=options)
    path = Points.join(visited)
    return path[np.argsort(path.log_density())]
