"""What can still be checked when a problem has a surrogate and no solver."""

import numpy as np

from inverse.problem.budget import Stalled
from inverse.samplers.draws import Draws

_MOST_OUTSIDE, _MOST_CHECKED = 0.05, 2048
_MOST_ERROR_OVER_NOISE = 0.5


def require_plausible(draws: Draws) -> None:
    """Refuse a posterior that rests on extrapolation, or on a noise scale that hides the error."""
    target, points = draws.target, draws.points
    problem = target.problem
    values = problem.physical(points.values[:: len(points) // _MOST_CHECKED + 1])
    for name, (low, high) in getattr(problem.model, "bounds", {}).items():
        outside = ((values[name] < low) | (values[name] > high)).mean()
        if outside > _MOST_OUTSIDE:
            raise Stalled(
                f"{outside:.0%} of the posterior of {name!r} lies outside the surrogate's training "
                f"range ({low:g} to {high:g}). Train it there, or give the problem its solver."
            )
    if problem.infers_noise:
        mean = points.outputs[:, target.observed]
        shifted = mean + points.error[:, target.observed]
        errors = problem.likelihood.residuals(shifted, mean, problem.noise(points.values))
        ratio = np.median(np.sqrt((errors**2).mean(axis=1)))
        if ratio > _MOST_ERROR_OVER_NOISE:
            raise Stalled(
                f"the surrogate's error is {ratio:.2g} times the inferred noise, so the two cannot "
                "be told apart. State the noise, improve the surrogate, or supply the solver."
            )
