"""What drives a flow. Any value is a number, a `Hydrograph`, or a string that names a parameter."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from forward.arrays import Array, Batch
from forward.meshes.mesh import Where


class Hydrograph:
    """Values at times in seconds: linear between them, and constant beyond.

    Args:
        scale: a factor on all values, which may name a parameter.
    """

    def __init__(self, times: ArrayLike, values: ArrayLike, scale: float | str = 1.0) -> None:
        self.times, self.values = np.array(times, np.float64), np.array(values, np.float64)
        self.scale = scale
        if self.times.ndim != 1 or self.times.shape != self.values.shape or not self.times.size:
            raise ValueError(
                f"a hydrograph needs one value per time; received shapes {self.times.shape} and "
                f"{self.values.shape}."
            )
        if not np.isfinite([self.times, self.values]).all() or (np.diff(self.times) <= 0).any():
            raise ValueError("a hydrograph needs ascending times and finite values; drop its gaps.")
        if not isinstance(scale, str | Real) or (
            isinstance(scale, Real) and not np.isfinite(scale)
        ):
            raise TypeError(f"received {scale!r}; expected a number or the name of a parameter.")

    @classmethod
    def of(cls, value: Any) -> "Hydrograph":
        """A constant is a hydrograph too."""
        return value if isinstance(value, cls) else cls([0], [1], value)

    def at(self, times: Array, batch: Batch) -> Array:
        """The value and its change per second, shape (2, runs), at each run's time."""
        slopes = np.r_[0, np.diff(self.values) / np.diff(self.times), 0]
        shape = (
            np.interp(times, self.times, self.values),
            slopes[self.times.searchsorted(times, "right")],
        )
        return np.array(shape) * (batch[self.scale] if isinstance(self.scale, str) else self.scale)


type Value = float | str | Hydrograph


@dataclass(frozen=True, eq=False)
class Inflow:
    """A discharge in m³/s across some boundary edges, shared out by their conveyance."""

    where: Where
    discharge: Value


@dataclass(frozen=True, eq=False)
class Level:
    """A water level that is held at some boundary edges, unless the flow there is supercritical."""

    where: Where
    level: Value


@dataclass(frozen=True, eq=False)
class Outflow:
    """Boundary edges that let water leave as it comes."""

    where: Where


@dataclass(frozen=True, eq=False)
class Source:
    """A discharge in m³/s that is spread evenly over a zone, such as rain or a culvert's."""

    where: Where
    discharge: Value


type Condition = Inflow | Level | Outflow | Source
