"""A network that learns from Jacobians too: each run then teaches it along every input."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from forward.arrays import Array
from forward.engine import Tensor, tf, tfp
from surrogates.networks import layers
from surrogates.networks.layers import Weights
from surrogates.networks.optimisers import Soap
from surrogates.networks.training import Training, minimise

_DEPTH = 3
_OPTIMISERS = tuple(Soap() for _ in range(_DEPTH + 1))
_TRAINING = Training(batch_size=128, learning_rate=0.01)


class SlopedSamples(NamedTuple):
    """Inputs (n, d) of unit spread, targets (n, outputs), and Jacobians (n, outputs, d)."""

    inputs: Array
    targets: Array
    jacobians: Array


def untrained(size: int, outputs: int, rng: np.random.Generator) -> Weights:
    """One network, as wide as its inputs need."""
    return layers.initial([size, *[int(np.clip(2 * size, 64, 192))] * _DEPTH, outputs], 1, rng)


def fit_with_slopes(
    weights: Weights, samples: SlopedSamples, steps: int, room: int, rng: np.random.Generator
) -> Weights:
    """Train on. Sets of up to `room` samples share one compiled program."""
    return minimise(
        _misfit,
        weights,
        [each.astype(np.float32) for each in samples],
        optimisers=_OPTIMISERS,
        training=dataclasses.replace(_TRAINING, steps=steps),
        rng=rng,
        room=room,
    )


def _misfit(weights: Weights, batch: Sequence[Tensor], seed: Tensor) -> Tensor:
    """The mean length of the error in the values, and in the slopes along one random direction."""
    values, targets, jacobians = batch
    slopes = tf.random.stateless_normal(values.shape, seed=seed, dtype=tf.float32)
    true_slopes = tf.reduce_sum(jacobians * slopes[:, :, None], axis=3)
    for layer in weights[:-1]:
        values, gains = tfp.math.value_and_gradient(
            layers.ACTIVATIONS["gelu"], layers.affine(layer, values)
        )
        slopes = gains * tf.matmul(slopes, layer[:, :-1])
    misses = layers.affine(weights[-1], values) - targets
    slips = tf.matmul(slopes, weights[-1][:, :-1]) - true_slopes
    lengths = (tf.sqrt(tf.reduce_sum(each**2, axis=2) + 1e-16) for each in (misses, slips))
    return tf.math.log(tf.reduce_mean(sum(lengths)))
