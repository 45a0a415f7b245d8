"""Named parameters as a regression's inputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from forward.arrays import Array, Batch, columns


@dataclass(frozen=True, eq=False)
class Inputs:
    """Parameters side by side, with zero mean and unit sd over the training runs."""

    shapes: dict[str, tuple[int, ...]]
    logarithmic: tuple[str, ...]
    """Parameters whose runs are spread more evenly in their logarithm, which is then used."""
    centre: Array
    spread: Array

    @classmethod
    def fit(cls, parameters: Batch, logarithms: bool = True) -> "Inputs":
        """The scaling of these runs."""
        shapes = {name: values.shape[1:] for name, values in parameters.items()}
        logarithmic = tuple(
            name for name, values in parameters.items() if logarithms and _prefers_logarithm(values)
        )
        plain = cls(shapes, logarithmic, np.zeros(1), np.ones(1)).scaled(parameters, np)
        centre, varies = plain.mean(axis=0), np.ptp(plain, axis=0) > 0
        spread = np.where(varies, plain.std(axis=0), np.where(centre == 0, 1, abs(centre)))
        return cls(shapes, logarithmic, centre, spread)

    def scaled(self, parameters: Mapping[str, Any], xp: Any) -> Any:
        """Shape (n, inputs), computed with `xp`: NumPy, or the engine's ``tf``."""
        parts = []
        for name, shape in self.shapes.items():
            values = parameters[name]
            if tuple(values.shape[1:]) != shape:
                raise ValueError(
                    f"{name!r} has shape {values.shape[1:]} per run; expected {shape}."
                )
            if name in self.logarithmic:
                values = getattr(xp, "math", xp).log(values)
            parts.append(values if shape else values[:, None])
        return (xp.concat(parts, axis=1) - self.centre) / self.spread

    def stretch(self, parameters: Batch) -> Array:
        """The derivative of each entry of the parameters in its input, shape (n, inputs)."""
        slopes = {n: v if n in self.logarithmic else np.ones_like(v) for n, v in parameters.items()}
        return columns(slopes, list(self.shapes)) * self.spread


def _prefers_logarithm(values: Array) -> bool:
    if values.min() <= 0 or values.max() < 5 * values.min():
        return False

    def skew(x: Array) -> float:
        return abs(((x - x.mean()) ** 3).mean()) / x.std() ** 3

    return skew(np.log(values)) < skew(values) - 0.3
