"""What R-hat and the effective sample size cannot see: divergences, and draws that are too thin."""

import numpy as np

from inverse.problem.points import Points
from inverse.problem.targets import Target
from inverse.samplers.kernel import Stats

MOST_DIVERGING = 0.001
"""A part of the posterior that so few trajectories meet is within the error of 1,000 draws."""
# Moving true draws by one sd costs them the divergence between the posterior and its shifted copy.
# That is 1/2 for a Gaussian, and more for other shapes. Draws of half the right width lose 1/8.
_LEAST_LOSS = 0.125
_DIRECTIONS, _DRAWS = 3, 32


def diverging_share(stats: Stats) -> float:
    """Of the transitions; zero for a sampler that has no trajectories."""
    return float(stats["diverging"].mean()) if "diverging" in stats else 0.0


def is_degenerate(target: Target, draws: Points) -> bool:
    """Whether the density is far wider than the draws, in one of their thinnest directions.

    It asks the density itself, so it also sees a collapse that all chains share.
    """
    scale = draws.z.std(axis=0)
    if not scale.all():
        return True
    variances, axes = np.linalg.eigh(np.atleast_2d(np.corrcoef(draws.z.T)))
    steps = (axes * np.sqrt(np.maximum(variances, 0))).T[:_DIRECTIONS] * scale
    some = draws[np.linspace(0, len(draws) - 1, _DRAWS * (8 if target.cheap else 1)).astype(int)]
    moved = some.z + np.stack([steps, -steps])[:, :, None]
    density = target.evaluate(moved.reshape(-1, len(scale))).log_density().reshape(moved.shape[:3])
    return bool(((some.log_density() - density).mean(axis=(0, 2)) < _LEAST_LOSS).any())
