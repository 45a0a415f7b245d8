"""Closed forms: the solution from the Cole-Hopf transformation, and the inflow's rise."""

import numpy as np
from numpy.typing import ArrayLike

from forward.arrays import Array

_INFLOW_RISE_TIME = 0.25


def solution(x: ArrayLike, t: ArrayLike, viscosity: ArrayLike) -> Array:
    """u without inflow, broadcast over the arguments."""
    x, t, viscosity = np.asarray(x), np.asarray(t), np.asarray(viscosity)
    return x / t * _step(x, t, viscosity)


def slope(x: float, t: Array | float, viscosity: Array | float) -> Array:
    """∂u/∂x without inflow."""
    step = _step(x, t, viscosity)
    return step / t * (1 - (1 - step) * x**2 / (2 * viscosity * t))


def inflow_share(elapsed: Array | float) -> Array:
    """u at x = 0, as a share of the inflow."""
    return np.tanh(elapsed / _INFLOW_RISE_TIME) ** 2


def _step(x: Array | float, t: Array | float, viscosity: Array | float) -> Array:
    # As a sigmoid of one exponent, since exp(1 / (16 viscosity)) alone overflows.
    exponent = (x**2 / (4 * t) - 1 / 16) / viscosity + np.log(t) / 2
    return np.exp(-np.logaddexp(0, exponent))
