"""A batch of runs on its way through time, or to a steady state."""

from dataclasses import dataclass

import numpy as np

from forward import progress
from forward.arrays import Array, Batch
from forward.shallow_water.drivers import Drivers
from forward.shallow_water.marching import DEPTH, March
from forward.shallow_water.scheme import GRAVITY

# An inflow is shared out afresh after this many.
_STEPS_PER_CALL = 200
_STEPS_WITHOUT_INFLOW = 2000
_STEPS_PER_ROUND = 180
_MOST_ROUNDS, _MEMORY, _PATIENCE, _PAUSE = 600, 24, 10, 4
# A bank that never stops trembling by a fraction of a millimetre is no reason to fail a run.
_STALLED_ROUNDS, _LENIENCE = 30, 10
# Larger changes than this are too far from linear to extrapolate.
_NEARLY_LINEAR = 0.02


class Unsettled(ArithmeticError):
    """A flow that is still changing: the worst cell, and its change in metres."""


@dataclass
class Flow:
    """States of shape (runs, rows, cells), with the parameters that drive them."""

    drivers: Drivers
    march: March
    batch: Batch
    states: Array

    def __post_init__(self) -> None:
        self.times, self._paces = np.zeros(len(self.states)), np.ones_like(self.states[:, DEPTH])

    def run_until(self, time: float) -> None:
        """Stop at each bend of a hydrograph, so that every volume is exact."""
        knots = self.drivers.knots
        steps = _STEPS_PER_CALL if self.drivers.has_inflow else _STEPS_WITHOUT_INFLOW
        with progress.bar("flow", round(time), unit="s") as bar:
            for end in [*knots[(self.times.min() < knots) & (knots < time)], time]:
                while (self.times < end).any():
                    self._advance(np.full_like(self.times, end), steps, local=False)
                    bar.update(int(np.nan_to_num(self.times.min())) - bar.n)

    def settle(self, tolerance: float) -> None:
        """Rounds of local time steps, until one changes the depths by less than this share."""
        weights = self.drivers.geometry.sizes[0] ** -0.5
        moving = np.ones(len(self.states), dtype=bool)
        extrapolations = [_Anderson(weights) for _ in moving]
        worst, sizes = (0, 0.0), [list[float]() for _ in moving]
        for _ in range(_MOST_ROUNDS):
            before = self.states
            self._advance(moving.astype(float), _STEPS_PER_ROUND, local=True)
            last = self.states[:, DEPTH]
            self._advance(moving.astype(float), 1, local=True)
            for run in np.flatnonzero(moving):
                state = self.states[run]
                drift, step = abs(state[DEPTH] - [before[run, DEPTH], last[run]])
                change, whole = np.maximum(drift, step), np.linalg.norm(weights * state[DEPTH])
                size = float(np.linalg.norm(weights * change) / (whole + 1e-300))
                # A cell that moves as far in one step as in a round is flickering, and is slowed.
                flickering = (
                    (step > drift / 2) & (step > change.max() / 10) & (size < _NEARLY_LINEAR)
                )
                self._paces[run, flickering] = np.maximum(self._paces[run, flickering] / 2, 1 / 16)
                sizes[run].append(size)
                stalled = size > min(sizes[run][:-_STALLED_ROUNDS], default=np.inf) / 2
                moving[run] = size > tolerance * (_LENIENCE if stalled else 1)
                if moving[run]:
                    worst = int(change.argmax()), float(change.max())
                if moving[run] and size < _NEARLY_LINEAR:
                    state[:3] += extrapolations[run].jump(before[run, :3], state[:3], size)
            if not moving.any():
                return
        raise Unsettled(*worst)

    def _advance(self, ends: Array, steps: int, local: bool) -> None:
        forcing = self.drivers.forcing(self.batch, self.states, self.times, self._paces)
        self.states, self.times = self.march(self.states, forcing, self.times, ends, steps, local)


class _Anderson:
    """Anderson's extrapolation: to the mixture of the latest states whose changes cancel best."""

    def __init__(self, weights: Array) -> None:
        self._weights = weights
        self._forget(0)

    def _forget(self, pause: int) -> None:
        size = 3 * len(self._weights)
        self._count, self._sizes = -pause, list[float]()
        self._last, self._differences = np.zeros((2, size)), np.zeros((2, _MEMORY, size))
        self._gram = np.zeros((_MEMORY, _MEMORY))

    def jump(self, before: Array, after: Array, size: float) -> Array | float:
        """To add to the depth and velocity after a round. No depth changes by more than half."""
        self._sizes.append(size)
        if size > 0.7 * min(self._sizes[:-_PATIENCE], default=np.inf):
            self._forget(_PAUSE)  # it is stuck at a kink, such as a cell that is about to wet
        if self._count < 0:
            self._count, self._sizes = self._count + 1, []
            return 0.0
        change = (after - before) * self._weights
        change[1:] *= np.sqrt(after[DEPTH] / GRAVITY)  # so that its square is an energy
        latest, slot = np.reshape([after, change], (2, -1)), (self._count - 1) % _MEMORY
        states, changes = self._differences
        if self._count:
            self._differences[:, slot] = latest - self._last
            self._gram[slot] = self._gram[:, slot] = changes @ changes[slot]
        self._last, self._count = latest, self._count + 1
        sizes = np.sqrt(self._gram.diagonal()) + 1e-150
        mix = np.linalg.lstsq(
            self._gram / np.outer(sizes, sizes), changes @ latest[1] / sizes, 1e-10
        )[0]
        jump = -((mix / sizes) @ states).reshape(3, -1)
        return jump * np.minimum(1, after[DEPTH] / (2 * abs(jump[DEPTH]) + 1e-300))
