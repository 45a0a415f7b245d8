"""Where to spend full solves besides the posterior's own draws, which are blind to hidden mass."""

import math

import numpy as np

from forward.arrays import Array
from inverse.problem.points import Points, spread_out
from inverse.problem.targets import Target
from inverse.samplers.chains import Chains
from inverse.samplers.tempering import Ladder

_CANDIDATES = 1024
# A surrogate density this far below the smooth fit to its own draws (in logarithms) is a cliff.
_CLIFF = 3.0
BAND = 3.0
"""The half-width of a surrogate's error band, in its own sds."""


def choose_probes(
    chains: Chains,
    ladder: Ladder,
    posterior: Points,
    audited: Points,
    growth: float,
    rng: np.random.Generator,
) -> Array:
    """Coordinates of points that look for mass where the surrogate puts little or none.

    Args:
        posterior: many draws of the surrogate's posterior.
        audited: those that are solved anyway.
        growth: a factor on the number of each kind of probe.
    """

    def pick(z: Array, count: int) -> Array:
        return z[spread_out(z, math.ceil(growth * count), rng)]

    target, mixture = chains.target, chains.mixture
    problem = target.problem
    tempered = Points.join(ladder.stages[1:])
    inflation = 1 + 1.5 / np.sqrt(problem.unknowns.dimension)
    around = target.evaluate(mixture.draw(_CANDIDATES, rng, inflation)).bare
    # No probe may leave the parameters' range: a limit is reached in floating point.
    around = around[around.log_prior > min(s.log_prior.min() for s in ladder.stages) - 5]

    outermost, outer = np.quantile(posterior.log_density(), [0.001, 0.1])
    rim = around[(outermost < around.log_density()) & (around.log_density() < outer)]

    smooth = mixture.log_density(around.z)
    usual = np.median(mixture.log_density(posterior.z) - posterior.log_density())
    cliffs = np.flatnonzero(smooth - around.log_density() > usual + _CLIFF)
    nearest_cliffs = around[cliffs[np.argsort(-smooth[cliffs])[:48]]]

    component = mixture.component_of(posterior.z)
    missed = np.setdiff1d(component, mixture.component_of(audited.z))

    probes = np.vstack([
        problem.unknowns.draw_coordinates(math.ceil(growth * 12), rng),
        pick(tempered.z[tempered.log_density() < outermost], 10),
        pick(rim.z, 6),
        pick(nearest_cliffs.z, 6),
        pick(allowed_by_band(target, Points.join([*ladder.stages, around]), posterior).z, 4),
        pick(posterior.z[_errors_in_sds(target, posterior) > 1], 4),
        *(pick(posterior.z[component == each], 1) for each in missed),
    ])  # fmt: skip
    if problem.infers_noise:
        # A large noise scale would forgive any error.
        probes[:, problem.noise_columns] = rng.choice(
            posterior.z[:, problem.noise_columns], len(probes)
        )
    return probes


def _errors_in_sds(target: Target, points: Points) -> Array:
    """Where this is large, a draw may fit the data only by the surrogate's leave."""
    problem, at = target.problem, target.observed
    mean = points.outputs[:, at]
    moved = problem.likelihood.residuals(
        mean + points.error[:, at], mean, problem.noise(points.values)
    )
    return abs(moved).max(axis=1)


def allowed_by_band(target: Target, candidates: Points, posterior: Points) -> Points:
    """The unlikely candidates that would be likely if the surrogate erred towards the data."""
    level = np.quantile(posterior.log_likelihood, 0.01)
    unlikely = candidates[candidates.log_likelihood < level]
    # Tempering repeats its points, and only a few of them at a time can have their outputs.
    distinct, repeats = np.unique(unlikely.z, axis=0, return_inverse=True)
    hopes = np.full(len(distinct), -np.inf)
    for start in range(0, len(distinct), _CANDIDATES):
        points = target.evaluate(distinct[start : start + _CANDIDATES])
        mean, reach = points.outputs[:, target.observed], BAND * points.error[:, target.observed]
        hopeful = np.clip(target.problem.observations.values, mean - reach, mean + reach)
        scores = target.problem.score(points.values, hopeful)
        hopes[start : start + _CANDIDATES] = np.where(points.error.any(axis=1), scores, -np.inf)
    return unlikely[hopes[repeats] > np.median(posterior.log_likelihood)]
