"""Solves at random draws, and what they are worth for a later surrogate's posterior.

Each trial drew from the posterior of its own time. The balance heuristic (Veach and Guibas, 1995)
weights them all into one sample of the present posterior, so that no solve is tested only once.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from forward.arrays import Array
from inverse.checks.shift import Weights
from inverse.problem.points import Points, effective_size
from inverse.problem.targets import Target

_MOST_COMPARED = 1024
# Below this share of effective draws, two posteriors are too far apart to be compared.
_LEAST_OVERLAP = 0.25
# Draws that no trial could have reached cost this many times their share of the trials' worth.
_UNREACHED = 20.0
# In sds, and in their logarithm. Two sets of rough draws differ by about a quarter of this.
_MOST_DISAGREEMENT = 0.4


class Trial(NamedTuple):
    """One round of solves at draws of one target."""

    target: Target
    solved: Points
    weights: Weights
    moments: tuple[Array, Array]
    """The means and sds of the coordinates of all the draws that they were chosen from."""


def pooled(trials: Sequence[Trial], target: Target, draws: Points) -> tuple[Points, Weights] | None:
    """The solves that bear on the target's posterior, with their weights as draws of it."""
    draws = draws[:: len(draws) // _MOST_COMPARED + 1]
    scaled = [(each, found) for each in trials if (found := _ratios(each, target, draws))]
    if not scaled:
        return None
    solved = Points.join([each.solved for each, _ in scaled])
    # As in its test, a solve must not have told the target how likely its own place is.
    own = target.held_out(solved.z).log_density()
    at_solves, at_draws = np.zeros(len(solved)), np.zeros(len(draws))
    for trial, (ratios, log_scale) in scaled:
        share = len(trial.solved) / len(solved)
        with np.errstate(invalid="ignore"):
            logs = trial.target.evaluate(solved.z).log_density() - own - log_scale
        at_solves += share * np.exp(np.clip(np.nan_to_num(logs, nan=-50), -50, 50))
        at_draws += share * ratios
    each_own = [trial.weights for trial, _ in scaled]
    worth = len(solved) / np.mean(1 / np.maximum(at_draws, 1 / _UNREACHED))
    return solved, Weights(
        np.concatenate([each.values for each in each_own]) / at_solves,
        np.concatenate([each.chanced for each in each_own]),
        float(worth),
    )


def _ratios(trial: Trial, target: Target, draws: Points) -> tuple[Array, float] | None:
    """The trial's density over the target's at its draws, and the logarithm of their mean."""
    if trial.target is target:
        logs = np.zeros(len(draws))
    else:
        logs = trial.target.evaluate(draws.z).log_density() - draws.log_density()
    if not np.isfinite(logs.max()) or effective_size(logs) < _LEAST_OVERLAP * len(draws):
        return None
    log_scale = float(np.logaddexp.reduce(logs) - np.log(len(logs)))
    ratios = np.exp(logs - log_scale)
    # Rough draws that had missed a mode or a tail have tested nothing there.
    mean = np.average(draws.z, axis=0, weights=ratios)
    sd = np.sqrt(np.average((draws.z - mean) ** 2, axis=0, weights=ratios)) + 1e-300
    own_mean, own_sd = trial.moments
    differences = np.r_[(own_mean - mean) / sd, np.log(own_sd / sd + 1e-300)]
    return (ratios, log_scale) if abs(differences).max() < _MOST_DISAGREEMENT else None
