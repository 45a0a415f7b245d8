"""Solves at random draws, and what they are worth for a later surrogate's posterior.

Each trial drew from the posterior of its own time. The balance heuristic (Veach and Guibas, 1995)
weights them all into one sample of the present posterior, so that no solve is tested only once.
"""

from collections.abc import Callable, Sequence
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
# A trial whose solves are each worth less adds more noise than it removes.
_LEAST_REACH = 0.2
# In sds, and in their logarithm. Two sets of rough draws differ by about a quarter of this.
_MOST_DISAGREEMENT = 0.4


class Trial(NamedTuple):
    """One round of solves at draws of one target."""

    target: Target
    solved: Points
    weights: Weights
    moments: tuple[Array, Array]
    """The means and sds of the coordinates of all the draws that they were chosen from."""


class _Density(NamedTuple):
    trial: Trial
    at_draws: Array
    at: Callable[[Points], Array]


def pooled(trials: Sequence[Trial], target: Target, draws: Points) -> tuple[Points, Weights] | None:
    """The solves that bear on the target's posterior, with their weights as draws of it."""
    draws = draws[:: len(draws) // _MOST_COMPARED + 1]
    densities = [*filter(None, (_relative_density(each, target, draws) for each in trials))]
    if not densities:
        return None
    solved = Points.join([each.trial.solved for each in densities])
    counts = [len(each.trial.solved) for each in densities]
    # As in its test, a solve must not have told the target how likely its own place is.
    claimed = target.held_out(solved.z)
    at_solves = np.average([each.at(claimed) for each in densities], axis=0, weights=counts)
    at_draws = np.average([each.at_draws for each in densities], axis=0, weights=counts)
    values, chanced, _ = zip(*(each.trial.weights for each in densities), strict=True)
    worth = len(solved) * _reach(at_draws)
    return solved, Weights(
        np.concatenate(values) / at_solves, np.concatenate(chanced), float(worth)
    )


def _relative_density(trial: Trial, target: Target, draws: Points) -> _Density | None:
    """That of the trial's draws over the target's, if the two overlap enough to be compared."""

    def log_ratio(points: Points) -> Array:
        with np.errstate(invalid="ignore"):
            logs = trial.target.evaluate(points.z).log_density() - points.log_density()
        return np.nan_to_num(logs, nan=-np.inf, posinf=np.inf, neginf=-np.inf)

    logs = log_ratio(draws)
    if not np.isfinite(logs.max()) or effective_size(logs) < _LEAST_OVERLAP * len(draws):
        return None
    # Rough draws that had missed a mode or a tail have tested nothing there. Their moments show it.
    weights = np.exp(logs - logs.max())
    mean = np.average(draws.z, axis=0, weights=weights)
    sd = np.sqrt(np.average((draws.z - mean) ** 2, axis=0, weights=weights)) + 1e-300
    own_mean, own_sd = trial.moments[0], trial.moments[1] + 1e-300
    off = np.maximum(abs(own_mean - mean) / sd, abs(np.log(own_sd / sd))) > _MOST_DISAGREEMENT

    def thinning(z: Array) -> Array:
        squares = ((z - mean) / sd) ** 2 - np.clip((z - own_mean) / own_sd, -1e100, 1e100) ** 2
        return np.minimum(squares[:, off].sum(axis=1) / 2, 0)

    logs = logs + thinning(draws.z)
    scale = np.logaddexp.reduce(logs) - np.log(len(logs))

    def at(points: Points) -> Array:
        return np.exp(np.clip(log_ratio(points) + thinning(points.z) - scale, -50, 50))

    ratios = np.exp(logs - scale)
    return _Density(trial, ratios, at) if _reach(ratios) > _LEAST_REACH else None


def _reach(ratios: Array) -> float:
    """What a draw of one density is worth as a draw of another, from their ratios."""
    return float(1 / np.mean(1 / np.maximum(ratios, 1 / _UNREACHED)))
