"""Where to solve next: where the posterior is plausible and the emulator least certain."""

import math

import numpy as np

from forward.arrays import Array
from inverse.problem.points import Points, output_spread, spread_out
from inverse.problem.solver import SolverTarget
from inverse.samplers.mixture import Mixture
from inverse.workflow.learning.fitting import Fit

_POOL, _UNSURE = 300, 0.5
# Candidates reach this far beyond the draws, in sds and in log-density, as the audit's do.
_RIM_INFLATION, _RIM_DEPTH = 1.3, 2.0


def acquire(
    fit: Fit, level: SolverTarget, count: int, rng: np.random.Generator, process: int
) -> Array:
    """The coordinates of greatest variance, each given those before it (MacKay, 1992).

    Args:
        level: the model that will be solved.
        process: the one in each regression that its runs train.
    """
    emulator, target, posterior = fit
    problem, size = target.problem, max(_POOL, count)
    inflation = 1 + (_RIM_INFLATION - 1) * math.sqrt(2 / max(posterior.z.shape[1], 2))
    around = target.evaluate(Mixture.fit(posterior.z, rng).draw(size, rng, inflation))
    floor = np.quantile(posterior.log_density(), 0.002) - _RIM_DEPTH
    pool = Points.join([posterior, around[around.log_density() > floor]])
    pool = pool[np.unique(pool.z[:, 0], return_index=True)[1]]
    pool = pool[level.likely_to_work(pool.z)]
    if not (len(pool) and count):
        return pool.z[:0]
    inputs = emulator.inputs.scaled(problem.parameters(pool.values), np)
    observed, *predicted = emulator.regressions
    # An error counts in units of each draw's own noise, or of a forecast's spread.
    noise = problem.noise_sd(pool.values, observed.transform.typical * np.ones((len(pool), 1)))
    weights = (observed.transform.units / noise).mean(axis=1)
    covariance = observed.processes[process].error_covariance(inputs) * np.outer(weights, weights)
    for each in predicted:
        units = each.transform.units / output_spread(posterior.outputs[:, target.predicted])
        covariance += each.processes[process].error_covariance(inputs) * min(units.max(), 1) ** 2
    # Beyond the noise, a larger error says no more. The most likely of such places teach the most.
    sds, density = np.sqrt(abs(covariance.diagonal())), pool.log_density()
    rarity = np.clip(np.median(density) - density, 0, 20)
    scales = 1 / (1 + sds * np.exp(rarity / 4))
    covariance *= np.outer(scales, scales)
    return pool.z[_pivots(covariance, min(count, len(pool)))]


def at_the_boundary(fit: Fit, count: int, rng: np.random.Generator) -> Array:
    """Up to this many draws, of those at which the solver is as likely to fail as to work."""
    z, feasible = fit.posterior.z, fit.target.feasible
    unsure = z[abs(feasible.margin(z, np)) < _UNSURE] if feasible else z[:0]
    return unsure[spread_out(unsure, count, rng)]


def _pivots(covariance: Array, count: int) -> list[int]:
    """Those of a pivoted Cholesky factorisation, which go on once no variance is left."""
    left, chosen = covariance.diagonal().copy(), []
    factor, least = np.zeros((count, len(left))), 1e-9 * abs(left).max() + 1e-300
    for row in range(count):
        chosen.append(best := int(left.argmax()))
        if left[best] > least:
            factor[row] = (covariance[best] - factor[:, best] @ factor) / np.sqrt(left[best])
            left -= factor[row] ** 2
        left[best] = -np.inf
    return chosen
