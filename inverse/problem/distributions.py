"""The prior of one parameter, and the unbounded coordinate in which it is sampled."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from forward import engine
from forward.arrays import Array
from forward.engine import Tensor, tf, tfp

type Interval = tuple[ArrayLike, ArrayLike]


class Marginal:
    """A scalar or vector parameter's prior.

    Samplers see a coordinate that ranges over all reals, with the prior's median at zero and its
    spread near one, whatever the parameter's units and limits.

    Args:
        distribution: a float64 TFP distribution, of the parameter or of its logarithm.
        support: that distribution's limits.
        size: the length of a vector of independent values.
    """

    def __init__(
        self, distribution: Any, support: Interval, size: int | None, *, of_logarithm: bool = False
    ) -> None:
        given = tuple(distribution.batch_shape)
        self.shape = given if size is None else (size,)
        if len(given) > 1 or given not in ((), self.shape) or min(self.shape, default=1) < 1:
            raise ValueError(
                f"a prior is a scalar or a vector; received size={size} and shape {given}."
            )
        self.distribution = distribution
        self._of_logarithm = of_logarithm
        self._limits = np.asarray(support[0], np.float64), np.asarray(support[1], np.float64)
        self._bijector = _onto(*self._limits)
        low, self._centre, high = self._unbounded(np.array([[0.16], [0.5], [0.84]]))
        self._spread = (high - low) / 2

    @property
    def width(self) -> int:
        """The number of coordinates."""
        return self.shape[0] if self.shape else 1

    @property
    def signature(self) -> object:
        """Equal for scalars with one and the same distribution."""
        settings = {key: np.asarray(v).tolist() for key, v in self.distribution.parameters.items()}
        return self if self.shape else (type(self.distribution), settings, self._of_logarithm)

    @property
    def support(self) -> tuple[float, float]:
        """The lowest and highest values that the prior allows."""
        low, high = self._physical(np.array([self._limits[0].min(), self._limits[1].max()]))
        return float(low), float(high)

    def allows(self, value: Array) -> bool:
        """Whether a value has this shape, and lies outside the remotest tails."""
        low, high = self._extremes
        return value.shape == self.shape and bool(((low <= value) & (value <= high)).all())

    @functools.cached_property
    def _extremes(self) -> Array:
        return self.quantile(np.array([[1e-9], [1 - 1e-9]]))

    def quantile(self, levels: Array) -> Array:
        """The parameter's values at levels of shape (n, width)."""
        return self._physical(self._quantile(levels))

    def coordinates(self, levels: Array) -> Array:
        """The coordinates at levels of shape (n, width)."""
        return (self._unbounded(levels) - self._centre) / self._spread

    def decode(self, coordinates: Tensor) -> tuple[Tensor, Tensor]:
        """Tensor code: the values at coordinates (n, width), and the coordinates' log-density."""
        unbounded = self._centre + self._spread * coordinates
        values = self._bijector.forward(unbounded)
        jacobian = self._bijector.forward_log_det_jacobian(unbounded, 0) + np.log(self._spread)
        log_density = tf.reduce_sum(self.distribution.log_prob(values) + jacobian, axis=1)
        return tf.exp(values) if self._of_logarithm else values, log_density

    def encode(self, values: Array) -> Array:
        """The coordinates of values of shape (n, width)."""
        own = np.log(values) if self._of_logarithm else values
        return (engine.eagerly(self._bijector.inverse, own) - self._centre) / self._spread

    def _unbounded(self, levels: Array) -> Array:
        return engine.eagerly(self._bijector.inverse, self._quantile(levels))

    def _quantile(self, levels: Array) -> Array:
        return engine.eagerly(self.distribution.quantile, levels)

    def _physical(self, values: Array) -> Array:
        return np.exp(values) if self._of_logarithm else values


def _onto(low: Array, high: Array) -> Any:
    """A bijector from the reals onto an interval. Unlike TFP's softplus, it has no unit."""
    bijectors = tfp.bijectors
    if np.isfinite(low).all() and np.isfinite(high).all():
        return bijectors.Sigmoid(low, high)
    if np.isfinite(low).all() and np.isinf(high).all():
        return bijectors.Chain([bijectors.Shift(low), bijectors.Exp()])
    if np.isinf(low).all() and np.isfinite(high).all():
        flip = bijectors.Scale(np.float64(-1))
        return bijectors.Chain([bijectors.Shift(high), flip, bijectors.Exp(), flip])
    if np.isinf(low).all() and np.isinf(high).all():
        return bijectors.Identity()
    raise ValueError("a vector's limits mix finite and infinite values; make it two parameters.")


def Normal(mean: ArrayLike, sd: ArrayLike, *, size: int | None = None) -> Marginal:
    """The normal distribution."""
    normal = tfp.distributions.Normal(_finite("mean", mean), _positive("sd", sd))
    return Marginal(normal, (-np.inf, np.inf), size)


def LogNormal(mu: ArrayLike, sigma: ArrayLike, *, size: int | None = None) -> Marginal:
    """A positive parameter whose natural logarithm has mean `mu` and sd `sigma`."""
    normal = tfp.distributions.Normal(_finite("mu", mu), _positive("sigma", sigma))
    return Marginal(normal, (-np.inf, np.inf), size, of_logarithm=True)


def Uniform(low: ArrayLike, high: ArrayLike, *, size: int | None = None) -> Marginal:
    """Equally likely anywhere from `low` to `high`."""
    limits = _ordered(_finite("low", low), _finite("high", high))
    return Marginal(tfp.distributions.Uniform(*limits), limits, size)


def LogUniform(low: ArrayLike, high: ArrayLike, *, size: int | None = None) -> Marginal:
    """A positive parameter whose logarithm is uniform. The limits are the parameter's own."""
    low, high = _ordered(_positive("low", low), _positive("high", high))
    limits = np.log(low), np.log(high)
    return Marginal(tfp.distributions.Uniform(*limits), limits, size, of_logarithm=True)


def HalfNormal(sd: ArrayLike, *, size: int | None = None) -> Marginal:
    """The positive half of a normal distribution about zero."""
    return Marginal(tfp.distributions.HalfNormal(_positive("sd", sd)), (0, np.inf), size)


def HalfCauchy(scale: ArrayLike, *, size: int | None = None) -> Marginal:
    """The positive half of a Cauchy distribution about zero."""
    half = tfp.distributions.HalfCauchy(np.float64(0), _positive("scale", scale))
    return Marginal(half, (0, np.inf), size)


def TruncatedNormal(
    mean: ArrayLike,
    sd: ArrayLike,
    low: ArrayLike = -np.inf,
    high: ArrayLike = np.inf,
    *,
    size: int | None = None,
) -> Marginal:
    """A normal distribution cut to an interval. `mean` and `sd` are those before the cut."""
    limits = _ordered(np.asarray(low, np.float64), np.asarray(high, np.float64))
    cut = tfp.distributions.TruncatedNormal(_finite("mean", mean), _positive("sd", sd), *limits)
    return Marginal(cut, limits, size)


def _finite(name: str, value: ArrayLike) -> Array:
    array = np.asarray(value, dtype=np.float64)
    if not np.isfinite(array).all():
        raise ValueError(f"a prior's {name} is {array}; it must be finite.")
    return array


def _positive(name: str, value: ArrayLike) -> Array:
    array = _finite(name, value)
    if (array <= 0).any():
        raise ValueError(f"a prior's {name} is {array}; it must be positive.")
    return array


def _ordered(low: Array, high: Array) -> tuple[Array, Array]:
    if not (low < high).all():
        raise ValueError(f"a prior's low ({low}) must lie below its high ({high}).")
    return low, high
