"""A surrogate for many parameters: a linearisation, plus a network for what that leaves out."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from forward.arrays import Array, Batch
from forward.engine import Tensor, tf
from forward.functions import Moments, TensorModel
from surrogates.inputs import Inputs
from surrogates.networks import layers
from surrogates.networks.layers import Weights
from surrogates.networks.slopes import SlopedSamples, fit_with_slopes, untrained
from surrogates.protocol import Program, Programmed

_MOST_DIRECTIONS, _MOST_MODES, _ERROR_RANK = 128, 64, 8
_MOST_RUNS, _MOST_ENTRIES = 4096, 2**24


class JacobianRuns(NamedTuple):
    """Parameters by name, outputs (n, outputs), and Jacobians (n, outputs, all entries)."""

    parameters: Batch
    outputs: Array
    jacobians: Array


class _Arrays(NamedTuple):
    origin: Array
    centre: Array
    linear: Array
    """(inputs, outputs)"""
    directions: Array
    """(inputs, directions): those along which the Jacobian changes."""
    modes: Array
    """(modes, outputs): those in which it does."""
    weights: Weights
    error: Array


@dataclass(eq=False, repr=False)
class JacobianNetwork(Programmed, TensorModel):
    """Its stated error is the same everywhere: that of the last runs, before it had seen them."""

    parameters: tuple[str, ...]
    outputs: tuple[str, ...]
    inputs: Inputs
    arrays: _Arrays

    @classmethod
    def framed_by(
        cls,
        runs: JacobianRuns,
        outputs: tuple[str, ...],
        inputs: Inputs,
        units: Array,
        rng: np.random.Generator,
    ) -> "JacobianNetwork":
        """Untrained, for the region of these runs. Errors of one of `units` all weigh the same."""
        x, jacobians = inputs.scaled(runs.parameters, np), _in_inputs(runs, inputs)
        linear = jacobians.mean(axis=0)
        changes = (jacobians - linear) / units[:, None]
        flat, upright = changes.reshape(-1, x.shape[1]), changes.mT.reshape(-1, len(units))
        directions = np.linalg.eigh(flat.T @ flat)[1][:, -_MOST_DIRECTIONS:]
        modes = np.linalg.eigh(upright.T @ upright)[1][:, -_MOST_MODES:].T
        # Inputs get unit spread, and what the network must add about unit size.
        spread = np.sqrt((x @ directions).var(axis=0, ddof=1).mean())
        size = spread * np.sqrt((changes**2).sum(axis=2).mean()) + 1e-9
        weights = tuple(untrained(directions.shape[1], len(modes), rng))
        frame = x.mean(axis=0), runs.outputs.mean(axis=0), linear.T, directions / spread
        error = np.zeros((len(units), min(_ERROR_RANK, len(units))))
        arrays = _Arrays(*frame, size * modes * units, weights, error)
        return cls(tuple(runs.parameters), outputs, inputs, arrays)

    @property
    def room(self) -> int:
        """The most runs that it can be trained on."""
        return min(
            _MOST_RUNS, _MOST_ENTRIES // (self.arrays.directions.shape[1] * len(self.arrays.modes))
        )

    def program(self, growing: bool) -> Program:
        return Program(self.inputs, self._moments, self.arrays)

    def moments(self, parameters: Mapping[str, Tensor]) -> Moments:
        return self._moments(self.arrays, parameters)

    def trained(
        self, runs: JacobianRuns, units: Array, steps: int, rng: np.random.Generator
    ) -> "JacobianNetwork":
        """A copy that has gone on from these weights."""
        origin, centre, linear, directions, modes, weights, _ = self.arrays
        x = self.inputs.scaled(runs.parameters, np) - origin
        to_modes = np.linalg.pinv(modes / units) / units[:, None]
        changes = _in_inputs(runs, self.inputs) - linear.T
        samples = SlopedSamples(
            x @ directions,
            (runs.outputs - centre - x @ linear) @ to_modes,
            to_modes.T @ changes @ np.linalg.pinv(directions).T,
        )
        weights = fit_with_slopes(weights, samples, steps, self.room, rng)
        return replace(self, arrays=self.arrays._replace(weights=weights))

    def admitting(self, errors: Array, units: Array) -> "JacobianNetwork":
        """A copy that states the leading part of these errors' covariance."""
        _, sizes, shapes = np.linalg.svd(errors / units / np.sqrt(len(errors)), full_matrices=False)
        factor = np.eye(self.arrays.error.shape[1], len(sizes)) * sizes @ shapes * units
        return replace(self, arrays=self.arrays._replace(error=factor.T))

    def _moments(self, arrays: _Arrays, parameters: Mapping[str, Tensor]) -> Moments:
        x = self.inputs.scaled(parameters, tf) - arrays.origin
        along = tf.cast(tf.matmul(x, arrays.directions), tf.float32)
        rest = tf.cast(layers.outputs(arrays.weights, along[None], "gelu")[0], tf.float64)
        mean = arrays.centre + tf.matmul(x, arrays.linear) + tf.matmul(rest, arrays.modes)
        return Moments(mean, arrays.error[None])


def _in_inputs(runs: JacobianRuns, inputs: Inputs) -> Array:
    return runs.jacobians * inputs.stretch(runs.parameters)[:, None]
