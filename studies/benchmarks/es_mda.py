"""The ensemble smoother with multiple data assimilation (Emerick and Reynolds, 2013)."""

from collections.abc import Callable

import numpy as np


def es_mda(
    residuals: Callable[[np.ndarray], np.ndarray],
    size: int,
    members: int,
    steps: int,
    ratio: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """The last ensemble (members, size) for a standard normal prior, after members × steps solves.

    Args:
        residuals: from rows of unknowns to rows of (output − reading) / noise sd.
        ratio: by which the noise's inflation falls at each step; 1 keeps it constant.
    """
    z = standard_normal(members, size, rng)
    shares = float(ratio) ** np.arange(steps)
    for inflation in shares.sum() / shares:
        misses = residuals(z)
        spread = misses - misses.mean(0)
        total = spread.T @ spread + (members - 1) * inflation * np.eye(misses.shape[1])
        gain = np.linalg.solve(total, spread.T @ (z - z.mean(0)))
        z = z - (misses + np.sqrt(inflation) * standard_normal(*misses.shape, rng)) @ gain
    return z


def standard_normal(count: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """Draws with exactly the right mean, and the right covariance too if they are enough."""
    z = rng.standard_normal((count, size))
    z -= z.mean(0)
    if count <= size:
        return z / z.std(0, ddof=1)
    left, _, right = np.linalg.svd(z, full_matrices=False)
    return np.sqrt(count - 1) * left @ right
