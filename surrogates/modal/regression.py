"""What a regression of POD coefficients gives, and the one that networks make."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from forward.arrays import Array
from forward.engine import Tensor, tf
from surrogates.networks.fitting import Networks


class Coefficients(NamedTuple):
    """Predicted coefficients, and their error before calibration."""

    mean: Tensor
    """(n, times, modes)"""
    variance: Tensor
    """(n, times, modes): the independent, aleatoric part."""
    deviations: Tensor
    """(n, rank, times, modes): a factor of the shared, epistemic part."""


class Regression(Protocol):
    """Coefficients as a function of scaled parameters."""

    def __call__(self, inputs: Tensor, times: Array | None) -> Coefficients:
        """Tensor code, for inputs of shape (n, d). Without times, that axis has length one."""


@dataclass(frozen=True, eq=False)
class NetworkRegression:
    """A mixture of networks, for which time is one more input.

    Smooth networks can agree, and be wrong together, beyond their training box. So the error there
    also grows with the square of the distance, to half the snapshots' own spread at half a range.
    """

    networks: Networks
    trained_times: Array | None
    box: Array
    """The lowest and the highest training inputs."""
    ignorance: Array
    """A factor (rank, modes) with the variances of the training coefficients."""

    def __call__(self, inputs: Tensor, times: Array | None) -> Coefficients:
        count = inputs.shape[0]
        means, variances = self.networks(with_time(inputs, times, self.trained_times, tf))
        members, _, modes = means.shape
        means, variances = (
            tf.reshape(each, (members, count, -1, modes)) for each in (means, variances)
        )
        mean = tf.reduce_mean(means, axis=0)
        deviations = tf.transpose(means - mean, (1, 0, 2, 3)) / np.sqrt(members)
        low, high = self.box
        beyond = tf.nn.relu(tf.maximum(low - inputs, inputs - high)) / np.maximum(high - low, 1)
        size = 2 * tf.reduce_sum(beyond**2, axis=1)[:, None, None, None]
        ignorance = size * np.repeat(self.ignorance[:, None], mean.shape[1], axis=1)
        deviations = tf.concat([deviations, ignorance], axis=1)
        return Coefficients(mean, tf.reduce_mean(variances, axis=0), deviations)


def with_time(inputs: Tensor, times: Array | None, trained: Array | None, xp: Tensor) -> Tensor:
    """One row per run and time, with the standardised time as the last column."""
    if times is None or trained is None:
        return inputs
    count, size = inputs.shape
    repeated = xp.reshape(xp.tile(inputs, [1, len(times)]), (-1, size))
    column = np.tile((times - trained.mean()) / (trained.std() or 1), count)[:, None]
    return xp.concat([repeated, column], axis=1)
