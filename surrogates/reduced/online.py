"""A reduced model as tensor code, apart from its arrays."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from forward.arrays import columns
from forward.engine import Tensor, tf
from forward.functions import Moments
from forward.linalg import solve_positive, solve_rows
from surrogates.protocol import ReducedState
from surrogates.reduced.equations import assemble


class Operators(NamedTuple):
    """The equations' terms and loads; the same in the residual basis; and the outputs."""

    terms: Tensor
    loads: Tensor
    images: Tensor
    """(residual size, terms, size)"""
    residual_loads: Tensor
    """(residual size, terms)"""
    readout: Tensor
    error_shape: Tensor

    def padded(self, size: int) -> "Operators":
        """The same model in arrays for this many vectors. The further coordinates are zero."""
        count, outputs = self.images.shape[1], len(self.readout)
        residual = count * (size + 1)
        shapes = [
            *((len(self.terms), size, size), (len(self.terms), size)),
            *((residual, count, size), (residual, count), (outputs, size), (outputs, outputs)),
        ]
        grown = Operators(*(
            np.pad(array, [(0, more) for more in np.subtract(shape, array.shape)])
            for array, shape in zip(self, shapes, strict=True)
        ))  # fmt: skip
        empty = np.arange(self.readout.shape[1], size)
        grown.terms[0, empty, empty] = 1
        return grown


@dataclass(frozen=True)
class Online:
    """Equal for all reduced models that can share a compiled program."""

    parameters: tuple[str, ...]
    symmetric: bool

    def __call__(self, operators: Operators, parameters: Mapping[str, Tensor]) -> Moments:
        state = self.state(operators, parameters)
        return Moments(state.outputs, state.residual[:, None, None] * operators.error_shape)

    def state(self, operators: Operators, parameters: Mapping[str, Tensor]) -> ReducedState:
        """The reduced solution, with the batch as the last axis inside."""
        values = tf.transpose(columns(parameters, self.parameters, tf))
        theta = tf.concat([tf.ones_like(values[:1]), values], axis=0)
        matrices, loads = assemble(operators.terms, operators.loads, theta, tf)
        if self.symmetric:
            coordinates, _ = solve_positive(matrices, loads)
        else:
            coordinates = solve_rows(tf.transpose(matrices, (1, 0, 2)), loads)
        images = tf.reshape(operators.images, (operators.images.shape[0], -1))
        products = tf.reshape(theta[:, None] * coordinates[None], (images.shape[1], -1))
        misfit = tf.matmul(operators.residual_loads, theta) - tf.matmul(images, products)
        # The tiny term keeps the gradient finite at a snapshot, where the residual vanishes.
        norm = tf.sqrt(tf.reduce_sum(misfit**2, axis=0) + np.float64(1e-300))
        outputs = tf.matmul(operators.readout, coordinates)
        return ReducedState(tf.transpose(outputs), tf.transpose(coordinates), norm)
