"""The unknowns of the noise at their best, which costs no solve."""

import numpy as np

from inverse.problem.points import Points
from inverse.problem.targets import Target

# Where the model can fit the data exactly, the density has no maximum in an unknown noise scale.
_LEAST_NOISE_QUANTILE = 1e-3
_GRID, _GRID_LEVELS = np.linspace(-1, 1, 9), 6


def with_best_noise(target: Target, points: Points, within: Points | None = None) -> Points:
    """The same outputs, with each unknown of the noise where the density is highest.

    Args:
        within: draws whose range it must not fall below.
    """
    problem, z = target.problem, points.z.copy()
    if not len(z):
        return points
    if not problem.infers_noise:
        return target.given(z, points.outputs)
    columns = range(problem.prior.dimension, z.shape[1])
    lowest = problem.unknowns.coordinates(np.full((1, z.shape[1]), _LEAST_NOISE_QUANTILE))[0]
    if within:
        lowest = within.z.min(axis=0)
    outputs = np.repeat(points.outputs[:, target.observed], len(_GRID), axis=0)
    z[:, problem.noise_columns] = 0
    for width in 8.0 / 4.0 ** np.arange(_GRID_LEVELS):
        for column in columns:
            tried = np.repeat(z, len(_GRID), axis=0)
            moved = np.maximum(z[:, column, None] + width * _GRID, lowest[column])
            tried[:, column] = moved.ravel()
            values, log_prior = problem.decode(tried)
            density = np.nan_to_num(log_prior + problem.score(values, outputs), nan=-np.inf)
            z[:, column] = moved[np.arange(len(z)), density.reshape(moved.shape).argmax(axis=1)]
    return target.given(z, points.outputs)
