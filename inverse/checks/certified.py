"""A reduced model's certified bound, carried into the likelihood at every draw."""

import dataclasses

import numpy as np

from inverse.samplers.draws import Draws
from surrogates.reduced.model import ReducedModel

NAME = "log_likelihood_error_bound"


def with_certified_bound(draws: Draws, reduced: ReducedModel) -> Draws:
    """The draws with one more statistic: a guaranteed bound on |w|."""
    target, points = draws.target, draws.points
    problem, mean = target.problem, points.outputs[:, target.observed]
    bounds = reduced.bound(problem.parameters(points.values))[:, target.observed]
    scale = problem.noise_scale(points.values)
    fall, rise = problem.observations.likelihood.fall_and_rise(mean, bounds, scale)
    # The sampled likelihood also has the surrogate's stated error in it.
    known = problem.score(points.values, mean) - points.log_likelihood
    worst = np.maximum(abs(known - fall), abs(known + rise))
    return dataclasses.replace(draws, stats=draws.stats | {NAME: worst})
