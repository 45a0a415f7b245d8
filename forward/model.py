"""What a model is: an expensive map from named parameters to named outputs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from forward.arrays import Array, Batch, Bounds, as_batch, describe, rows
from forward.caching import TravelsLight
from forward.workers import map_in_order


class SolveFailed(RuntimeError):
    """A run of the model gave no usable result."""


class Run(NamedTuple):
    """The result of one full solve."""

    outputs: Array
    fields: Mapping[str, Array] = MappingProxyType({})


@runtime_checkable
class Model(Protocol):
    """All that inference needs of a model."""

    parameters: tuple[str, ...]
    outputs: tuple[str, ...]

    def evaluate(self, parameters: Mapping[str, ArrayLike]) -> Array:
        """The outputs for n values of each parameter, shape (n, outputs)."""


class Solver(TravelsLight, ABC):
    """A model that is solved for one parameter value at a time. Subclasses write `solve`."""

    parameters: tuple[str, ...]
    outputs: tuple[str, ...]
    domain: Bounds = MappingProxyType({})
    """Scalar parameters that must lie in an open interval."""

    @abstractmethod
    def solve(self, point: Batch) -> Run:
        """One run, at one value of each parameter."""

    def layout(self) -> dict[str, Any]:
        """What `Snapshots` should know of the fields: their times, points, cells and sensors."""
        return {}

    def evaluate(self, parameters: Mapping[str, ArrayLike]) -> Array:
        """The outputs for n values of each parameter, shape (n, outputs), on all cores."""
        points = rows(valid_batch(self, parameters))
        return np.stack(map_in_order(_outputs_of_run, self, points))

    def run(self, point: Batch) -> Run:
        """`solve`, with any failure turned into an error that names the parameters."""
        try:
            run = self.solve(point)
        except Exception as error:
            raise SolveFailed(f"the solve at {describe(point)} failed: {error}") from error
        for index in np.flatnonzero(~np.isfinite(run.outputs))[:1]:
            raise SolveFailed(
                f"the solve at {describe(point)} gave {run.outputs[index]} for "
                f"{self.outputs[index]!r}. Mend the model there, or narrow the parameters' range."
            )
        return run


def _outputs_of_run(model: Solver, point: Batch) -> Array:
    return model.run(point).outputs


def require_resolution(resolution: object, most: int) -> None:
    """Refuse a mesh that is not whole, or too large to be meant."""
    if not isinstance(resolution, int | np.integer) or not 1 <= resolution <= most:
        raise ValueError(f"resolution is {resolution!r}; expected an integer from 1 to {most}.")


def domain_of(model: object) -> Bounds:
    """The open intervals to which a model confines its scalar parameters, if any."""
    return getattr(model, "domain", {})


def valid_batch(model: Model, parameters: Mapping[str, ArrayLike]) -> Batch:
    """The parameters as a batch, refused by name where the model is not defined."""
    batch = as_batch(parameters, model.parameters)
    for name, (low, high) in domain_of(model).items():
        values = batch[name]
        if values.ndim > 1:
            raise ValueError(f"{name!r} is a scalar: expected shape (n,), received {values.shape}.")
        for value in values[(values <= low) | (values >= high)][:1]:
            raise ValueError(f"{name!r} is {value:g}; the model needs {low:g} < {name} < {high:g}.")
    return batch
