"""The prior of one parameter, and the unbounded coordinate in which it is sampled."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from forward.arrays import Array
from forward.engine import Tensor, interpreted, tf

type Interval = tuple[ArrayLike, ArrayLike]


class Distribution(Protocol):
    """What a `Marginal` needs of a scalar distribution."""

    @property
    def shape(self) -> tuple[int, ...]:
        """That of its settings."""

    @property
    def signature(self) -> object:
        """Equal for equal distributions."""

    def log_prob(self, values: Tensor) -> Tensor:
        """Tensor code, for values within the support."""

    def quantile(self, levels: Array) -> Array:
        """The inverse of the distribution function."""


class Marginal:
    """A scalar or vector parameter's prior.

    Samplers see a coordinate that ranges over all reals, with the prior's median at zero and its
    spread near one, whatever the parameter's units and limits.

    Args:
        distribution: of the parameter or of its logarithm.
        support: that distribution's limits.
        size: the length of a vector of independent values.
    """

    def __init__(
        self,
        distribution: Distribution,
        support: Interval,
        size: int | None,
        *,
        of_logarithm: bool = False,
    ) -> None:
        given = distribution.shape
        self.shape = given if size is None else (size,)
        if len(given) > 1 or given not in ((), self.shape) or min(self.shape, default=1) < 1:
            raise ValueError(
                f"a prior is a scalar or a vector; received size={size} and shape {given}."
            )
        self._distribution, self._of_logarithm = distribution, of_logarithm
        self._limits = _Limits(*(np.asarray(limit, np.float64) for limit in support))
        if any(np.isfinite(limit).any() and np.isinf(limit).any() for limit in self._limits):
            raise ValueError(
                "a vector's limits mix finite and infinite values; make it two parameters."
            )
        low, self._centre, high = self._unbounded(np.array([[0.16], [0.5], [0.84]]))
        self._spread = (high - low) / 2

    @property
    def width(self) -> int:
        """The number of coordinates."""
        return self.shape[0] if self.shape else 1

    @property
    def signature(self) -> object:
        """Equal for scalars with one and the same distribution."""
        return self if self.shape else (self._distribution.signature, self._of_logarithm)

    @property
    def support(self) -> tuple[float, float]:
        """The lowest and highest values that the prior allows."""
        low, high = self._physical(np.array([self._limits.low.min(), self._limits.high.max()]))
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
        return self._physical(self._distribution.quantile(levels))

    def coordinates(self, levels: Array) -> Array:
        """The coordinates at levels of shape (n, width)."""
        return (self._unbounded(levels) - self._centre) / self._spread

    def decode(self, coordinates: Tensor) -> tuple[Tensor, Tensor]:
        """Tensor code: the values at coordinates (n, width), and the coordinates' log-density."""
        values, log_jacobian = self._limits.from_reals(self._centre + self._spread * coordinates)
        log_densities = self._distribution.log_prob(values) + log_jacobian + np.log(self._spread)
        return tf.exp(values) if self._of_logarithm else values, tf.reduce_sum(log_densities, 1)

    def encode(self, values: Array) -> Array:
        """The coordinates of values of shape (n, width)."""
        own = np.log(values) if self._of_logarithm else values
        return (self._limits.to_reals(own) - self._centre) / self._spread

    def _unbounded(self, levels: Array) -> Array:
        return self._limits.to_reals(self._distribution.quantile(levels))

    def _physical(self, values: Array) -> Array:
        return np.exp(values) if self._of_logarithm else values


class _Limits(NamedTuple):
    """An interval, and a map onto it that has no unit: a logistic, exponential or identity."""

    low: Array
    high: Array

    def from_reals(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Tensor code: the values, and the logarithm of their derivative."""
        has_low, has_high = np.isfinite(self.low).all(), np.isfinite(self.high).all()
        if has_low and has_high:
            width = self.high - self.low
            # Measured from the nearer limit, where the digits matter.
            values = tf.where(
                x < 0, self.low + width * tf.sigmoid(x), self.high - width * tf.sigmoid(-x)
            )
            return values, np.log(width) - tf.math.softplus(x) - tf.math.softplus(-x)
        if has_low:
            return self.low + tf.exp(x), x
        return (self.high - tf.exp(-x), -x) if has_high else (x, np.float64(0))

    @np.errstate(divide="ignore")
    def to_reals(self, values: Array) -> Array:
        has_low, has_high = np.isfinite(self.low).all(), np.isfinite(self.high).all()
        if not has_low and not has_high:
            return values
        above = np.log(values - self.low) if has_low else 0
        return above - (np.log(self.high - values) if has_high else np.zeros(1))


class _Scaled:
    """A SciPy family, with its log-density as tensor code, which also runs quickly on NumPy.

    Args:
        kernel: the log-density of the standardised value, less a constant.
    """

    def __init__(
        self, family: str, kernel: Callable[[Tensor], Tensor], *shapes: Array, loc: Any, scale: Any
    ) -> None:
        from scipy import stats

        self._frozen = getattr(stats, family)(*shapes, loc=loc, scale=scale)
        self._kernel, self._loc, self._scale = kernel, loc, scale
        median = self._frozen.median()
        self._constant = self._frozen.logpdf(median)
        with interpreted():
            self._constant -= kernel((median - loc) / scale)
        self.shape: tuple[int, ...] = np.shape(median)
        self.signature = family, [np.asarray(each).tolist() for each in (*shapes, loc, scale)]

    def log_prob(self, values: Tensor) -> Tensor:
        return self._kernel((values - self._loc) / self._scale) + self._constant

    def quantile(self, levels: Array) -> Array:
        return self._frozen.ppf(levels)


def _normal(x: Tensor) -> Tensor:
    return -(x**2) / 2


def _flat(x: Tensor) -> Tensor:
    return 0 * x


def _cauchy(x: Tensor) -> Tensor:
    return -tf.math.log1p(x**2)


def Normal(mean: ArrayLike, sd: ArrayLike, *, size: int | None = None) -> Marginal:
    """The normal distribution."""
    normal = _Scaled("norm", _normal, loc=_finite("mean", mean), scale=_positive("sd", sd))
    return Marginal(normal, (-np.inf, np.inf), size)


def LogNormal(mu: ArrayLike, sigma: ArrayLike, *, size: int | None = None) -> Marginal:
    """A positive parameter whose natural logarithm has mean `mu` and sd `sigma`."""
    normal = _Scaled("norm", _normal, loc=_finite("mu", mu), scale=_positive("sigma", sigma))
    return Marginal(normal, (-np.inf, np.inf), size, of_logarithm=True)


def Uniform(low: ArrayLike, high: ArrayLike, *, size: int | None = None) -> Marginal:
    """Equally likely anywhere from `low` to `high`."""
    low, high = _ordered(_finite("low", low), _finite("high", high))
    return Marginal(_Scaled("uniform", _flat, loc=low, scale=high - low), (low, high), size)


def LogUniform(low: ArrayLike, high: ArrayLike, *, size: int | None = None) -> Marginal:
    """A positive parameter whose logarithm is uniform. The limits are the parameter's own."""
    low, high = map(np.log, _ordered(_positive("low", low), _positive("high", high)))
    uniform = _Scaled("uniform", _flat, loc=low, scale=high - low)
    return Marginal(uniform, (low, high), size, of_logarithm=True)


def HalfNormal(sd: ArrayLike, *, size: int | None = None) -> Marginal:
    """The positive half of a normal distribution about zero."""
    half = _Scaled("halfnorm", _normal, loc=0.0, scale=_positive("sd", sd))
    return Marginal(half, (0, np.inf), size)


def HalfCauchy(scale: ArrayLike, *, size: int | None = None) -> Marginal:
    """The positive half of a Cauchy distribution about zero."""
    half = _Scaled("halfcauchy", _cauchy, loc=0.0, scale=_positive("scale", scale))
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
    mean, sd = _finite("mean", mean), _positive("sd", sd)
    ends = ((limit - mean) / sd for limit in limits)
    return Marginal(_Scaled("truncnorm", _normal, *ends, loc=mean, scale=sd), limits, size)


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
