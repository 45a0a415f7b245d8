"""Improving a Gaussian fit from a few draws in many dimensions, where their covariance is noise.

Both ways work in the coordinates that the present fit whitens, and leave it alone in the directions
where the draws do not contradict it. For a field, those are the ones that the data do not inform.
"""

import numpy as np

from forward.arrays import Array, Mask
from inverse.samplers.mixture import Mixture

# The present fit counts as this many draws.
_PRIOR_DRAWS = 8
_CROSSINGS = 3


def adapted(mixture: Mixture, z: Array, scores: Array | None, ess: float) -> Mixture:
    """Each component, fitted again to its own draws, and to the log-density's gradients there."""
    centres, factors = mixture.centres.copy(), mixture.factors.copy()
    component = mixture.component_of(z)
    for index in np.flatnonzero(np.bincount(component) > _PRIOR_DRAWS):
        own, factor = component == index, factors[index]
        white = np.linalg.solve(factor, (z[own] - centres[index]).T).T
        if scores is None:
            shift, covariance = _shrunk(white, max(ess * own.mean(), 2))
        else:
            shift, covariance = _score_matched(white, scores[own] @ factor)
        centres[index] += factor @ shift
        factors[index] = factor @ _power(covariance, 0.5)
    variances = ((z - centres[component]) ** 2 / (factors**2).sum(axis=2)[component]).mean(axis=0)
    return Mixture(mixture.weights, centres, factors, reach=float(np.sqrt(variances.max())))


def merged(mixture: Mixture, paths: Array, jumped: Mask) -> Mixture:
    """One component for all the modes between which chains walk without a jump.

    Args:
        paths: coordinates, (chains, steps, d).
    """
    from scipy.sparse.csgraph import connected_components

    visited = mixture.component_of(np.vstack(list(paths))).reshape(jumped.shape)
    crossings, walked = np.zeros((len(mixture.weights),) * 2), ~jumped[:, 1:]
    np.add.at(crossings, (visited[:, :-1][walked], visited[:, 1:][walked]), 1)
    _, groups = connected_components(crossings + crossings.T >= _CROSSINGS)
    _, kept = np.unique(groups, return_index=True)
    return Mixture(np.full(len(kept), 1 / len(kept)), mixture.centres[kept], mixture.factors[kept])


def _score_matched(z: Array, scores: Array) -> tuple[Array, Array]:
    """The geometric mean of the draws' covariance and the inverse of the gradients'.

    That is exact for a Gaussian as soon as the draws span it. On a curved ridge it lies between
    the width across and the width overall, which is where trajectories go farthest.
    """
    moves, pulls = (each - each.mean(axis=0) for each in (z, scores))
    spread, stiffness = (x.T @ x + _PRIOR_DRAWS * np.eye(z.shape[1]) for x in (moves, pulls))
    root, inverse_root = _power(stiffness, 0.5), _power(stiffness, -0.5)
    covariance = inverse_root @ _power(root @ spread @ root, 0.5) @ inverse_root
    return z.mean(axis=0) + covariance @ scores.mean(axis=0), covariance


def _shrunk(z: Array, ess: float) -> tuple[Array, Array]:
    """The draws' moments, each shrunk by the share of its change that chance explains."""
    size, mean = z.shape[1], z.mean(axis=0)
    change = (z - mean).T @ (z - mean) / len(z) - np.eye(size)
    shift = mean * max(1 - size / ess / (mean @ mean), 0)
    return shift, np.eye(size) + change * np.clip(1 - size**2 / ess / (change**2).sum(), 0, 0.9)


def _power(matrix: Array, exponent: float) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.maximum(values, 1e-14 * values[-1]) ** exponent @ vectors.T
