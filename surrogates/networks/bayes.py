"""Bayes by backprop: independent normal weights, under a scale mixture prior."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from forward.engine import Tensor, tf, tfp
from surrogates.networks.fitting import (
    Networks,
    Samples,
    l1_norm,
    layer_optimisers,
    misfit,
    sparsity_for,
)
from surrogates.networks.layers import Weights
from surrogates.networks.optimisers import Adam
from surrogates.networks.training import Training, minimise

_PRIOR_SDS = (1.5, 0.1)
_FIRST_RHO = -14.0
_PAIRS_OF_DRAWS = 8
# At the optimum, each weight's scatter adds its weight in the loss to the squared error, as a
# share. With more weights than data the shares would pass one and the fit dissolve, so the
# divergence is tempered to keep their sum below this.
_MOST_SCATTER = 0.3


def fit_posterior(
    start: Weights, samples: Samples, training: Training, rng: np.random.Generator
) -> tuple[Weights, Weights]:
    """The weights' posterior means and sds, from one trained network."""
    depth = len(start)
    weight = min(1 / samples.targets.size, _MOST_SCATTER / sum(layer.size for layer in start))

    def loss(variational: Weights, batch: Sequence[Tensor], seed: Tensor) -> Tensor:
        means, sds = variational[:depth], [tf.nn.softplus(rho) for rho in variational[depth:]]
        sizes = [layer.size for layer in start]
        noise = tf.split(tfp.distributions.Normal(0.0, 1.0).sample(sum(sizes), seed=seed), sizes)
        drawn = [m + s * tf.reshape(e, m.shape) for m, s, e in zip(means, sds, noise, strict=True)]
        # The expectation of log q is -Σ log sd, up to a constant.
        divergence = -sum(
            tf.reduce_sum(tf.math.log(s) + _log_prior(w)) for s, w in zip(sds, drawn, strict=True)
        )
        # The misfit is the likelihood per datum, with the noise's variance at its optimum.
        return (
            misfit(drawn, batch, training)
            + sparsity_for(samples, training) * l1_norm(means)
            + weight * divergence
        )

    variational = minimise(
        loss,
        [*start, *(np.full_like(layer, _FIRST_RHO) for layer in start)],
        samples,
        optimisers=[*layer_optimisers(start, training), *[Adam()] * depth],
        training=dataclasses.replace(
            training, steps=max(training.steps // 4, 1), learning_rate=0.06, weight_decay=0
        ),
        rng=rng,
        relative_rates=[training.learning_rate / 3] * depth + [1] * depth,
    )
    return variational[:depth], [np.logaddexp(np.float32(0), rho) for rho in variational[depth:]]


def frozen_draws(centre: Networks, sds: Weights, rng: np.random.Generator) -> Networks:
    """Fixed draws of the weights, in opposite pairs, so that a likelihood is one function."""
    drawn = []
    for mean, sd in zip(centre.weights, sds, strict=True):
        offsets = sd * rng.standard_normal((_PAIRS_OF_DRAWS, *sd.shape[1:]), dtype=np.float32)
        drawn.append(mean + np.concatenate([offsets, -offsets]))
    variance_layer = np.repeat(centre.variance_layer, 2 * _PAIRS_OF_DRAWS, axis=0)
    return dataclasses.replace(centre, weights=drawn, variance_layer=variance_layer)


def _log_prior(weights: Tensor) -> Tensor:
    wide, narrow = (-0.5 * (weights / sd) ** 2 - float(np.log(sd)) for sd in _PRIOR_SDS)
    return wide + tf.nn.softplus(narrow - wide)  # log-sum-exp of the two
