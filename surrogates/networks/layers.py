"""Dense networks as plain float32 arrays, with the member as the first axis."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from forward.engine import Tensor, tf

type Weights = Sequence[Tensor]
"""One array per layer, shape (members, inputs + 1, outputs). The last row is the bias."""

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": lambda x: x * (0.5 + 0.5 * tf.tanh(0.851 * x)),  # in its sigmoid form
    "relu": lambda x: tf.nn.relu(x),
    "sigmoid": lambda x: tf.math.sigmoid(x),
    "tanh": lambda x: tf.tanh(x),
}


def initial(sizes: Sequence[int], members: int, rng: np.random.Generator) -> list[Tensor]:
    """Random weights for layers of these sizes, from the inputs to the outputs."""
    weights = [
        rng.normal(0, before**-0.5, (members, before + 1, after))
        for before, after in itertools.pairwise(sizes)
    ]
    weights[0][:, -1] = rng.normal(0, 1, weights[0][:, -1].shape)
    weights[-1] *= 0.1
    return [each.astype(np.float32) for each in weights]


def affine(layer: Tensor, inputs: Tensor) -> Tensor:
    """One layer without its activation, on inputs of shape (members, n, size)."""
    return tf.matmul(tf.concat([inputs, tf.ones_like(inputs[..., :1])], axis=-1), layer)


def features(weights: Weights, inputs: Tensor, activation: str) -> Tensor:
    """The last hidden layer's values."""
    for layer in weights[:-1]:
        inputs = ACTIVATIONS[activation](affine(layer, inputs))
    return inputs


def outputs(weights: Weights, inputs: Tensor, activation: str) -> Tensor:
    """Shape (members, n, outputs)."""
    return affine(weights[-1], features(weights, inputs, activation))
