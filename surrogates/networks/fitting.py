"""Networks that predict a mean and a variance.

The mean is trained first, on the length of its error, and the variance afterwards, on the Gaussian
likelihood. Trained together, the likelihood lets a network explain hard samples away as noise.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from forward import engine
from forward.arrays import Array
from forward.engine import Tensor, tf, tfp
from surrogates.networks import layers
from surrogates.networks.layers import Weights
from surrogates.networks.optimisers import OPTIMISERS, Optimiser, Soap
from surrogates.networks.training import Training, Watch, minimise

_MOST_SAMPLES_CHECKED = 1024
_VARIANCE_STEPS = 300
_ROOM = 16_384
# Relative to each output's mean square error.
_LEAST_VARIANCE = 0.05


class Samples(NamedTuple):
    """float32 inputs (n, d), and targets (n, outputs) in units that make all errors comparable."""

    inputs: Tensor
    targets: Tensor

    def at_most(self, count: int, rng: np.random.Generator) -> "Samples":
        """A random subset."""
        rows = rng.permutation(len(self.inputs))[:count]
        return Samples(self.inputs[rows], self.targets[rows])


class Lesson(NamedTuple):
    """What networks are trained and judged on."""

    samples: Samples
    held_out: Samples
    sharpness: Array
    """A factor on the first layer's starting weights, per input and then the bias."""


@dataclass(frozen=True, eq=False)
class Networks:
    """Members that each give a mean and a softplus variance."""

    weights: Weights
    variance_layer: Tensor
    variance_unit: Array
    activation: str = "gelu"

    def __call__(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Tensor code: float64 means and variances (members, n, outputs), for inputs (n, d)."""
        inputs = _for_each(tf.cast(inputs, tf.float32), self.weights)
        features = layers.features(self.weights, inputs, self.activation)
        mean = tf.cast(layers.affine(self.weights[-1], features), tf.float64)
        variance = tf.cast(_relative_variance(self.variance_layer, features), tf.float64)
        return mean, variance * self.variance_unit


def layer_optimisers(weights: Weights, training: Training) -> list[Optimiser]:
    """One per layer."""
    make = OPTIMISERS[training.optimiser]
    return [*(make() for _ in weights[:-1]), Soap(sides=1) if make is Soap else make()]


def layer_sizes(training: Training, lesson: Lesson) -> list[int]:
    """From the inputs to the outputs."""
    size, outputs = (each.shape[1] for each in lesson.samples)
    last = int(np.clip(outputs, training.width, 3 * training.width))
    return [size, *[training.width] * (training.depth - 1), last, outputs]


def misfit(weights: Weights, batch: Sequence[Tensor], training: Training) -> Tensor:
    """The logarithm of each member's mean error length, summed."""
    inputs, targets = batch

    def at(inputs: Tensor) -> Tensor:
        return tf.reduce_sum(
            tf.math.log(tf.reduce_mean(_errors(weights, inputs, targets, training), axis=1))
        )

    if not training.adversarial:
        return at(inputs)
    loss, slope = tfp.math.value_and_gradient(at, inputs)
    return (loss + at(inputs + training.adversarial * tf.stop_gradient(tf.sign(slope)))) / 2


def l1_norm(weights: Weights) -> Tensor:
    """Of the hidden layers."""
    return sum(tf.reduce_sum(tf.abs(layer[:, :-1])) for layer in weights[:-1])


def sparsity_for(samples: Samples, training: Training) -> float:
    """The weight of `l1_norm` in the loss."""
    count, size = samples.inputs.shape
    return min(1.2 * (size / count) ** 2, 3e-3) if training.sparsity is None else training.sparsity


@dataclass(frozen=True)
class _Penalised:
    """The misfit with its penalty. Equal ones share a compiled program."""

    training: Training

    def __call__(self, weights: Weights, batch: Sequence[Tensor], _: Tensor) -> Tensor:
        *samples, sparsity = batch
        return misfit(weights, samples, self.training) + sparsity[0, 0] * l1_norm(weights)


def fit_means(
    lesson: Lesson,
    members: int,
    training: Training,
    rng: np.random.Generator,
    watch: Watch | None = None,
) -> Weights:
    """Independently trained members."""
    samples, held_out, sharpness = lesson
    weights = layers.initial(layer_sizes(training, lesson), members, rng)
    weights[0] *= sharpness[:, None].astype(np.float32)
    inputs, targets = held_out.at_most(_MOST_SAMPLES_CHECKED, rng)

    def held_out_error(weights: Weights) -> Array:
        errors = _errors(weights, _for_each(inputs, weights), targets, training)
        # One sample that no weights predict must not decide which are kept.
        ceiling = np.quantile(errors, 0.99, axis=1, keepdims=True, method="higher")
        return np.minimum(errors, ceiling).mean(axis=1)

    count = len(samples.inputs)
    sparsity = np.full(count, sparsity_for(samples, training), np.float32)
    return minimise(
        _Penalised(Training(activation=training.activation, adversarial=training.adversarial)),
        weights,
        [*samples, sparsity],
        room=_room(count, training.batch_size),
        optimisers=layer_optimisers(weights, training),
        training=training,
        rng=rng,
        held_out_error=held_out_error,
        watch=watch,
    )


def with_variances(
    weights: Weights, samples: Samples, activation: str, rng: np.random.Generator
) -> Networks:
    """Add a layer that predicts each member's squared error from its last hidden layer."""
    inputs, targets = samples.at_most(4 * _MOST_SAMPLES_CHECKED, rng)
    with engine.interpreted():
        features = layers.features(weights, _for_each(inputs, weights), activation)
        squares = (layers.affine(weights[-1], features) - targets) ** 2
    unit = squares.mean(axis=1, keepdims=True, dtype=np.float64) + 1e-30
    length = np.sqrt((features**2).sum(axis=2).mean(axis=1))[:, None, None] + np.float32(1e-6)
    start = np.zeros_like(weights[-1])
    start[:, -1] = 0.5
    (layer,) = minimise(
        _negative_log_likelihood,
        [start],
        [each.swapaxes(0, 1).astype(np.float32) for each in (features / length, squares / unit)],
        room=_room(len(inputs), Training().batch_size),
        optimisers=[Soap(sides=1)],
        training=dataclasses.replace(Training(), steps=_VARIANCE_STEPS, learning_rate=0.05),
        rng=rng,
    )
    layer = np.concatenate([layer[:, :-1] / length, layer[:, -1:]], axis=1)
    return Networks(weights, layer, unit, activation)


def _negative_log_likelihood(layer: Weights, batch: Sequence[Tensor], _: Tensor) -> Tensor:
    # Every member reads its own features, at the first member's rows.
    features, squares = (tf.transpose(each[0], (1, 0, 2)) for each in batch)
    variance = _relative_variance(layer[0], features)
    return tf.reduce_mean(tf.math.log(variance) + squares / variance) * features.shape[0] / 2


def _room(count: int, batch_size: int) -> int:
    """A training set that grows from round to round keeps its program up to this size."""
    return _ROOM if batch_size <= count <= _ROOM else 0


def _relative_variance(layer: Tensor, features: Tensor) -> Tensor:
    return tf.nn.softplus(layers.affine(layer, features)) + _LEAST_VARIANCE


def _errors(weights: Weights, inputs: Tensor, targets: Tensor, training: Training) -> Tensor:
    misses = layers.outputs(weights, inputs, training.activation) - targets
    squares = tf.reduce_sum(misses**2, axis=2)
    return tf.sqrt(squares + 1e-16)


def _for_each(inputs: Tensor, weights: Weights) -> Tensor:
    return tf.tile(inputs[None], [weights[0].shape[0], 1, 1])
