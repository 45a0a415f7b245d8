"""Any scalar TFP distribution as a prior."""

from numbers import Real
from typing import Any

import numpy as np

from forward import engine
from forward.arrays import Array
from forward.engine import Tensor, tf, tfp
from inverse.problem.distributions import Marginal

_FAR = 1e100
_TABLE_SIZE = 100_000


def is_distribution(candidate: object) -> bool:
    """Whether this is one of our distributions or looks like one of TFP's."""
    return isinstance(candidate, Marginal) or hasattr(candidate, "event_shape")


def as_marginal(distribution: Any, name: str) -> Marginal:
    """One of our distributions as it is, or a TFP one in float64."""
    if isinstance(distribution, Marginal):
        return distribution
    if not isinstance(distribution, tfp.distributions.Distribution):
        raise TypeError(
            f"the prior of {name!r} is {distribution!r}; expected a distribution such as "
            "inverse.Normal(0, 1), or one from forward.engine.tfp.distributions."
        )
    try:
        bijector = distribution.experimental_default_event_space_bijector()
    except NotImplementedError:
        bijector = None
    if bijector is None or len(distribution.event_shape):
        raise ValueError(
            f"the prior of {name!r} must be a continuous scalar distribution with a known support "
            f"(TFP's default event space bijector); received {distribution}."
        )
    distribution = _in_float64(distribution, name)
    bijector = distribution.experimental_default_event_space_bijector()
    ends = np.sort(np.asarray(bijector.forward(np.array([[-_FAR], [_FAR]]))), axis=0)
    low, high = np.where(abs(ends) < np.sqrt(_FAR), ends, np.copysign(np.inf, ends))
    return Marginal(_Foreign(distribution), (low, high), size=None)


def _in_float64(distribution: Any, name: str) -> Any:
    """TFP makes float32 of Python's numbers, but keeps the numbers as they were typed."""
    if distribution.dtype == tf.float64:
        return distribution
    properties = distribution.parameter_properties()
    widened = {
        key: np.asarray(value, dtype=np.float64)
        for key, value in distribution.parameters.items()
        if key in properties and (isinstance(value, Real | list | tuple) or hasattr(value, "shape"))
    }
    distribution = distribution.copy(**widened)
    if distribution.dtype != tf.float64:
        raise ValueError(f"the prior of {name!r} is float32; build it from np.float64 numbers.")
    return distribution


class _Foreign:
    def __init__(self, distribution: Any) -> None:
        self.distribution, self.signature = distribution, object()
        self.shape = tuple(distribution.batch_shape)

    def log_prob(self, values: Tensor) -> Tensor:
        if isinstance(values, np.ndarray):
            return engine.eagerly(self.distribution.log_prob, values)
        return self.distribution.log_prob(values)

    def quantile(self, levels: Array) -> Array:
        try:
            return engine.eagerly(self.distribution.quantile, levels)
        except NotImplementedError:
            # Quantiles only place starting points and probes; the density stays exact.
            seed = engine.seed(np.random.default_rng(0))
            draws = np.asarray(self.distribution.sample(_TABLE_SIZE, seed=seed))
            table = np.sort(draws.reshape(_TABLE_SIZE, -1), axis=0)
            return np.take_along_axis(table, (levels * _TABLE_SIZE).astype(int), axis=0)
