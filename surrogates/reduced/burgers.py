"""The online side of reduced Burgers: tensor code whose cost does not depend on the mesh.

A travelling front needs many vectors in all but few at any moment, so each window in time has a
basis of its own. The steps are the full model's implicit midpoint rule.
"""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from forward import engine
from forward.arrays import Array, Batch, Bounds
from forward.engine import Tensor, tf
from forward.functions import Moments, TensorModel
from forward.linalg import solve_rows
from forward.model import valid_batch
from surrogates.protocol import ReducedState

_TYPICAL_VISCOSITY = 0.005
# Steps this short move the front by less than its width, and one Newton iteration is enough.
SHORT_STEPS = 396


def angle_of(viscosity: Tensor) -> Tensor:
    """All viscosities on (0, π), where smooth functions of them are short cosine series."""
    return 2 * tf.math.atan((viscosity / _TYPICAL_VISCOSITY) ** -0.25)


def viscosity_at(angles: Array) -> Array:
    """The inverse of `angle_of`."""
    return _TYPICAL_VISCOSITY * np.tan(angles / 2) ** -4


class Terms(NamedTuple):
    """A step's residual on some test functions. The window is the first axis, the test the last."""

    rate: Tensor
    """(size, tests): on the change in one step."""
    diffusion: Tensor
    """(size, tests)"""
    convection: Tensor
    """(size, size · tests): the quadratic term's derivative, which is linear in the state."""
    ports: Tensor
    """(2, tests): on the flux at the far end, and on the change of the inflow."""

    def linearised(
        self, middle: Tensor, change: Tensor, viscosity: Tensor, drive: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The residual (tests, n) and its slope in the change (size, tests, n), by window."""
        *windows, size, tests = self.rate.shape
        moving = tf.matmul(self.convection, middle, transpose_a=True)
        moving = tf.reshape(moving, (*windows, size, tests, -1)) / 2
        spreading = self.diffusion[..., None] * viscosity
        residual = tf.reduce_sum((moving + spreading) * middle[..., None, :], axis=-3)
        residual += tf.matmul(self.rate, change, transpose_a=True)
        residual -= tf.matmul(self.ports, drive, transpose_a=True)
        return residual, self.rate[..., None] + moving + spreading / 2


@dataclass(eq=False, repr=False)
class ReducedBurgers(TensorModel):
    """The Galerkin projection of `forward.Burgers`. Its stated error follows its residual."""

    parameters: tuple[str, ...]
    outputs: tuple[str, ...]
    bases: Array
    """Orthonormal rows, (windows, size, nodes). Only `fields` reads them."""
    transfers: Array
    """From the previous window's coordinates to each window's own."""
    terms: tuple[Array, ...]
    sketch: tuple[Array, ...]
    """The terms on random test functions, which estimate the residual's norm."""
    series: Array
    """Cosine series in the viscosity: the first coordinates, then each step's far-end slope."""
    inflow_changes: Array
    sensor_steps: Any
    """The two states around each sensor's time."""
    sensor_rows: Array
    """(outputs, 2, size)"""
    stride: int
    """Steps between the times of `fields`."""
    error_per_residual: float = 0.0
    bounds: Bounds = field(default_factory=dict)
    full_solves: int = 0

    def __post_init__(self) -> None:
        self.domain = dict.fromkeys(self.parameters, (0.0, np.inf))
        self.size = self.bases.shape[1]

    def __repr__(self) -> str:
        return f"ReducedBurgers({len(self.bases)} windows of {self.size} vectors)"

    def state(self, parameters: Mapping[str, Tensor]) -> ReducedState:
        states, changes, drive = self._march(parameters)
        around = tf.gather(states, self.sensor_steps)
        outputs = tf.reduce_sum(around * self.sensor_rows[..., None], axis=(1, 2))
        length = len(self.inflow_changes) // len(self.bases)
        sampled = slice(length // 2, None, length)
        change = changes[sampled]
        residual, _ = Terms(*map(tf.constant, self.sketch)).linearised(
            states[1:][sampled] - change / 2, change, parameters["viscosity"], drive[sampled]
        )
        norm = tf.sqrt(tf.reduce_sum(residual**2, axis=(0, 1)) + np.float64(1e-300))
        return ReducedState(tf.transpose(outputs), tf.transpose(states[-1]), norm)

    def moments(self, parameters: Mapping[str, Tensor]) -> Moments:
        state, shape = self.state(parameters), self.error_per_residual * np.eye(len(self.outputs))
        return Moments(state.outputs, state.residual[:, None, None] * shape)

    def fields(self, parameters: Mapping[str, ArrayLike]) -> Batch:
        """``{"u": (n, times, nodes)}``, as a sweep of the full model gives it."""
        coordinates = self._coordinates(valid_batch(self, parameters))
        first, later = coordinates[:, :1], np.split(coordinates[:, 1:], len(self.bases), axis=1)
        pairs = zip([first, *later], [self.bases[0], *self.bases], strict=True)
        return {"u": np.concatenate([part @ basis for part, basis in pairs], axis=1)}

    @functools.cached_property
    def _coordinates(self) -> Callable[..., Any]:
        return engine.batched(lambda x: tf.transpose(self._march(x)[0][:: self.stride], (2, 0, 1)))

    def _march(self, parameters: Mapping[str, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """Every state (steps + 1, size, n), and each step's change and boundary values."""
        viscosity, steps, size = parameters["viscosity"], len(self.inflow_changes), self.size
        waves = tf.math.cos(angle_of(viscosity) * np.arange(self.series.shape[1])[:, None])
        given = tf.matmul(self.series, waves)
        inflow = parameters.get("inflow", 0 * viscosity) * self.inflow_changes[:, None]
        drive = tf.stack([viscosity * given[size:], inflow], axis=1)
        window, within = np.divmod(np.arange(steps, dtype=np.int32), steps // len(self.bases))
        # The first window's transfer is the identity, which serves every step inside a window.
        transfer = np.where(within == 0, window, np.int32(0))

        def step(before: tuple[Tensor, Tensor], inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            window, transfer, drive = inputs
            terms = Terms(*(tf.gather(each, window) for each in self.terms))
            state, change = (tf.matmul(tf.gather(self.transfers, transfer), x) for x in before)
            for _ in range(1 if steps >= SHORT_STEPS else 2):
                residual, slope = terms.linearised(state + change / 2, change, viscosity, drive)
                change = change - solve_rows(slope, residual)
            return state + change, change

        start = given[:size]
        states, changes = tf.scan(step, (window, transfer, drive), (start, 0 * start))
        return tf.concat([start[None], states], axis=0), changes, drive
