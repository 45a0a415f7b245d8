"""The fin benchmark: ln k ~ N(0, 1), nine region means, and a reference posterior.

Peers import this too, so it needs NumPy alone.
"""

import functools
from typing import Any

import numpy as np

NOISE = 0.005
OBSERVED = {
    "fin1_left": 0.21637,
    "fin2_left": 0.23821,
    "fin3_left": 0.09303,
    "fin4_left": 0.10428,
    "fin1_right": 0.21309,
    "fin2_right": 0.24068,
    "fin3_right": 0.09635,
    "fin4_right": 0.10850,
    "post": 0.50911,
}
VALUES = np.array(list(OBSERVED.values()))

# The posterior of ln k at resolution 8.
REFERENCE_MEAN = np.array([-0.766, 0.716, -0.591, 0.477, 0.739])
REFERENCE_SD = np.array([0.131, 0.157, 0.350, 0.761, 0.283])


def problem(model: Any) -> Any:
    """The benchmark as a retrodict problem."""
    import inverse

    prior = inverse.Prior({k: inverse.LogNormal(0, 1) for k in model.parameters})
    return inverse.Problem(model, prior, inverse.Observations(OBSERVED, noise=NOISE))


@functools.cache
def _fin() -> Any:
    import forward

    return forward.ThermalFin(resolution=8)


def black_box(**k: float) -> np.ndarray:
    """The nine observed outputs."""
    return _fin().solve(k).outputs[:9]


def log_density(x: np.ndarray) -> float:
    """Of ln k, for the peers."""
    misfit = (black_box(**dict(zip(_fin().parameters, np.exp(x), strict=True))) - VALUES) / NOISE
    return -0.5 * (misfit @ misfit + x @ x)


def log_draws(result: Any) -> np.ndarray:
    """A result's draws of ln k, shape (chain, draw, 5)."""
    return np.log(np.stack([result.posterior[f"k{j}"] for j in range(1, 6)], axis=-1))
