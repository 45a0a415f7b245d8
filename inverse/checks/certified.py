"""A reduced model's certified bound, carried into the likelihood."""

import numpy as np

from forward.arrays import Array
from inverse.problem.points import Points
from inverse.problem.targets import Target
from surrogates.reduced.model import ReducedModel


def likelihood_range(target: Target, points: Points) -> tuple[Array, Array] | None:
    """Guaranteed limits of the full log-likelihood at each point, if the surrogate has a bound."""
    reduced, problem = getattr(target, "surrogate", None), target.problem
    if not isinstance(reduced, ReducedModel) or reduced.certificate is None:
        return None
    mean, noise = points.outputs[:, target.observed], problem.noise(points.values)
    bounds = reduced.bound(problem.parameters(points.values))[:, target.observed]
    if (changes := problem.likelihood.fall_and_rise(problem.readings, mean, bounds, noise)) is None:
        return None
    centre, (fall, rise) = problem.score(points.values, mean), changes
    return centre - fall, centre + rise


def error_bound(target: Target, points: Points) -> Array | None:
    """The most that the sampled log-likelihood can be off at each point."""
    limits = likelihood_range(target, points)
    return None if limits is None else abs(np.array(limits) - points.log_likelihood).max(axis=0)
