"""The closed-form solution, from the Cole-Hopf transformation."""

import numpy as np
from numpy.typing import ArrayLike

from forward.arrays import Array


def solution(x: ArrayLike, t: ArrayLike, viscosity: ArrayLike) -> Array:
    """u without inflow, broadcast over the arguments."""
    x, t, viscosity = np.asarray(x), np.asarray(t), np.asarray(viscosity)
    return x / t * _step(x, t, viscosity)


def slope(x: float, t: float, viscosity: float) -> float:
    """∂u/∂x without inflow."""
    step = _step(x, t, viscosity)
    return float(step / t * (1 - (1 - step) * x**2 / (2 * viscosity * t)))


def _step(x: Array | float, t: Array | float, viscosity: Array | float) -> Array:
    # As a sigmoid of one exponent, since exp(1 / (16 viscosity)) alone overflows.
    exponent = (x**2 / (4 * t) - 1 / 16) / viscosity + np.log(t) / 2
    return np.exp(-np.logaddexp(0, exponent))
