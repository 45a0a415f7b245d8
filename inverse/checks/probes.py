"""Solves beside the posterior's own draws, which are blind wherever a surrogate has no mass."""

import numpy as np

from forward.arrays import Array
from inverse.checks.certified import likelihood_range
from inverse.problem.points import Points, spread_out
from inverse.problem.solver import SolverTarget
from inverse.problem.targets import Target
from inverse.samplers.mixture import Mixture
from inverse.samplers.tempering import Population

MOST_AT_CLIFFS, MOST_AT_THE_RIM = 6, 12
_FROM_THE_PRIOR, _FROM_TEMPERING = 10, 10
MOST_EVERYWHERE = _FROM_THE_PRIOR + _FROM_TEMPERING
_CANDIDATES = 1024
# A density this far below the smooth fit to its own draws, in logarithms, has fallen off a cliff.
_CLIFF = 3.0
# A misfit that is wrong by this share of itself says nothing about the mass nearby.
_GROSSLY = 0.25
_BAND = 3.0


def at_cliffs(
    target: Target, mixture: Mixture, posterior: Points, rng: np.random.Generator
) -> Array:
    """Coordinates just outside the draws, where the surrogate may have cut off a tail."""
    inflation = 1 + 1.5 / np.sqrt(posterior.z.shape[1])
    around = target.evaluate(mixture.draw(_CANDIDATES, rng, inflation)).bare
    # No probe may leave the parameters' range: a limit is reached in floating point.
    around = around[around.log_prior > posterior.log_prior.min() - 10]
    some = posterior[:: len(posterior) // _CANDIDATES + 1]
    usual = np.median(mixture.log_density(some.z) - some.log_density())
    smooth = mixture.log_density(around.z) - usual
    # Where the fit itself has no mass, a solve could show none either.
    matters = smooth > np.quantile(some.log_density(), 0.002)
    cliffs = np.flatnonzero(matters & (smooth - around.log_density() > _CLIFF))
    nearest = around.z[cliffs[np.argsort(-smooth[cliffs])[: 8 * MOST_AT_CLIFFS]]]
    return nearest[spread_out(nearest, MOST_AT_CLIFFS, rng)]


def at_the_rim(posterior: Points, rng: np.random.Generator) -> Array:
    """Coordinates of the outermost draws in random directions, and in the opposite ones.

    The audit's draws cover the tails of each parameter. Among many, those are few of all tails.
    """
    offsets = posterior.z - posterior.z.mean(axis=0)
    white = np.linalg.svd(offsets, full_matrices=False)[0]
    pairs = min(white.shape[1] - 1, MOST_AT_THE_RIM // 2)
    along = white @ np.linalg.qr(rng.standard_normal((white.shape[1], pairs)))[0]
    return posterior.z[np.unique([along.argmin(axis=0), along.argmax(axis=0)])]


def holds_everywhere(
    target: Target,
    population: Population,
    posterior: Points,
    solver: SolverTarget,
    most: int,
    rng: np.random.Generator,
) -> bool:
    """Whether the surrogate's misfit is roughly right from the prior inwards.

    Then its modes are the solver's, and the solver need not be searched.
    """
    problem, tempered = target.problem, Points.join(population.stages)
    outside = tempered.z[tempered.log_density() < np.quantile(posterior.log_density(), 0.001)]
    z = np.vstack([
        problem.unknowns.draw_coordinates(_FROM_THE_PRIOR, rng),
        outside[spread_out(outside, _FROM_TEMPERING, rng)],
    ])  # fmt: skip
    # A large noise scale would forgive any error.
    z[:, problem.noise_columns] = np.median(posterior.z[:, problem.noise_columns], axis=0)
    claimed, best = target.evaluate(z), posterior.log_likelihood.max()
    if (limits := likelihood_range(target, claimed)) is not None:
        claimed = claimed[~(limits[1] - limits[0] < _GROSSLY * (best - limits[1]))]
    if not len(claimed := claimed[rng.permutation(len(claimed))[:most]]):
        return True
    solved = solver.evaluate(claimed.z)
    mean, error = (each[:, target.observed] for each in (claimed.outputs, claimed.error))
    said, true = problem.score(claimed.values, mean), solved.log_likelihood
    admitted = (abs(solved.outputs[:, solver.observed] - mean) <= _BAND * error).all(axis=1)
    with np.errstate(invalid="ignore"):
        allowed = _CLIFF + _GROSSLY * np.maximum(best - np.maximum(said, true), 0)
        return not (np.isfinite(true) & ~admitted & (abs(true - said) > allowed)).any()


def require_no_failure_among(draws: Points, solver: SolverTarget, rng: np.random.Generator) -> None:
    """For draws of the solver, which has no density where it fails: a smooth fit must tell."""
    smooth, low, high = Mixture.fit(draws.z, rng), draws.z.min(axis=0), draws.z.max(axis=0)

    def density(z: Array) -> Array:
        # Among many coordinates, one that is far out would hardly lower the fit.
        near = (abs(z - (low + high) / 2) < 0.6 * (high - low)).all(axis=1)
        return np.where(near, smooth.log_density(z), -np.inf)

    solver.require_no_failure_where(density, draws.z)
