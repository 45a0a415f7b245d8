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
    """A mixture of networks, for which time is one more input."""

    networks: Networks
    trained_times: Array | None

    def __call__(self, inputs: Tensor, times: Array | None) -> Coefficients:
        count = inputs.shape[0]
        means, variances = self.networks(with_time(inputs, times, self.trained_times, tf))
        members, _, modes = means.shape
        means, variances = (
            tf.reshape(each, (members, count, -1, modes)) for each in (means, variances)
        )
        mean = tf.reduce_mean(means, axis=0)
        deviations = tf.transpose(means - mean, (1, 0, 2, 3)) / np.sqrt(members)
        return Coefficients(mean, tf.reduce_mean(variances, axis=0), deviations)


def with_time(inputs: Tensor, times: Array | None, trained: Array | None, xp: Tensor) -> Tensor:
    """One row per run and time, with the standardised time as the last column."""
    if times is None or trained is None:
        return inputs
    count, size = inputs.shape
    repeated = xp.reshape(xp.tile(inputs, [1, len(times)]), (-1, size))
    column = np.tile((times - trained.mean()) / (trained.std() or 1), count)[:, None]
    return xp.concat([repeated, column], axis=1)
