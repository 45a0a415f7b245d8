"""A batch of runs on its way through time, or to a steady state."""

from dataclasses import dataclass

import numpy as np

from forward.arrays import Array, Batch
from forward.shallow_water.drivers import Drivers
from forward.shallow_water.marching import DEPTH, March
from forward.shallow_water.scheme import GRAVITY

# An inflow is shared out afresh after this many.
_STEPS_PER_CALL = 200
_MEMORY = 12
_MOST_CROSSINGS = 400


class Unsettled(ArithmeticError):
    """A flow that is still changing in a cell, by some metres per pass of a wave."""


@dataclass
class Flow:
    """States of shape (runs, 8, cells), with the parameters that drive them."""

    drivers: Drivers
    march: March
    batch: Batch
    states: Array

    def __post_init__(self) -> None:
        self.times = np.zeros(len(self.states))

    def run_until(self, time: float) -> None:
        """Stop at each bend of a hydrograph, so that every volume is exact."""
        knots = self.drivers.knots
        for end in [*knots[(self.times.min() < knots) & (knots < time)], time]:
            while (self.times < end).any():
                self._advance(np.full_like(self.times, end), _STEPS_PER_CALL, local=False)

    def settle(self, steps: int, tolerance: float) -> None:
        """Local time steps, with Anderson's extrapolation from each crossing of `steps` to the next."""
        areas = 1 / self.drivers.geometry.sizes[0]
        moving = np.ones(len(self.states), dtype=bool)
        histories: list[list[Array]] = [[] for _ in moving]
        for crossing in range(_MOST_CROSSINGS):
            before = self.states
            self._advance(moving.astype(float), steps, local=True)
            for run in np.flatnonzero(moving):
                state = self.states[run]
                change = state[DEPTH] - before[run, DEPTH]
                size = np.sqrt((areas @ change**2) / (areas @ state[DEPTH] ** 2 + 1e-300))
                if VERBOSE:
                    print(
                        crossing,
                        f"{size:.2e} {abs(change).max():.2e}",
                        len(histories[run]),
                        state[DEPTH] @ areas,
                    )
                moving[run] = size > tolerance
                if moving[run] and size < START:
                    _extrapolate(state, before[run], histories[run], np.sqrt(areas))
            if not moving.any():
                return
        raise Unsettled(abs(change).argmax(), abs(change).max())

    def _advance(self, ends: Array, steps: int, local: bool) -> None:
        forcing = self.drivers.forcing(self.batch, self.states, self.times)
        self.states, self.times = self.march(self.states, forcing, self.times, ends, steps, local)


VERBOSE = False
START = 1e-2


def _extrapolate(state: Array, before: Array, history: list[Array], weights: Array) -> None:
    """Move to the mixture of the latest states whose changes cancel best."""
    scale = np.sqrt(state[DEPTH] / GRAVITY)
    history.append(
        np.array([state[:3], (state[:3] - before[:3]) * [1 + 0 * scale, scale, scale] * weights])
    )
    del history[:-_MEMORY]
    if len(history) > 1:
        states, changes = np.reshape(history, (len(history), 2, -1)).swapaxes(0, 1)
        differences = np.diff(changes, axis=0)
        mix = np.linalg.lstsq(differences @ differences.T, differences @ changes[-1], rcond=1e-10)[
            0
        ]
        jump = -(mix @ np.diff(states, axis=0)).reshape(3, -1)
        state[:3] += jump * np.minimum(1, 0.5 * state[DEPTH] / (abs(jump[0]) + 1e-300))
