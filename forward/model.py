"""What a model is: an expensive map from named parameters to named outputs."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from forward.arrays import Array, Batch, Bounds, Shapes, as_batch
from forward.caching import TravelsLight
from forward.names import distinct
from forward.outcomes import Run
from forward.running.fingerprint import file_digest
from forward.running.runner import Runner
from forward.running.store import Location


@runtime_checkable
class Model(Protocol):
    """All that inference needs of a model."""

    parameters: tuple[str, ...]
    outputs: tuple[str, ...]

    def evaluate(self, parameters: Mapping[str, ArrayLike]) -> Array:
        """The outputs for n values of each parameter, shape (n, outputs)."""


class Shaped:
    """A model that may know the shape of one value of each parameter."""

    shapes: Shapes = MappingProxyType({})


class Solver(Shaped, TravelsLight, ABC):
    """A model that is solved for one parameter value at a time. Subclasses write `solve`."""

    parameters: tuple[str, ...]
    outputs: tuple[str, ...]
    domain: Bounds = MappingProxyType({})
    """Parameters that must lie in an open interval."""
    has_fields = True
    may_crash = False
    """Whether it must never run in the user's own process."""
    travels = True
    """Whether it can be sent to another."""
    timeout: float | None = None

    @abstractmethod
    def solve(self, point: Batch) -> Run:
        """One run, at one value of each parameter."""

    def layout(self) -> dict[str, Any]:
        """What `Snapshots` should know of the fields: their times, points, cells and sensors."""
        return {}

    def evaluate(self, parameters: Mapping[str, ArrayLike]) -> Array:
        """The outputs for n values of each parameter, shape (n, outputs), on all cores."""
        return np.stack([run.outputs for run in Runner(self).runs(valid_batch(self, parameters))])

    def identity(self) -> dict[str, object]:
        """Everything that decides the results, by name, so that a store can tell what changed."""
        return {"the model": (type(self), self.__getstate__())}


class BlackBox(Solver):
    """A user's own solver. It has no fields, and runs in worker processes, where it may crash."""

    may_crash, has_fields = True, False

    def __init__(
        self,
        parameters: Iterable[str],
        outputs: Iterable[str],
        timeout: float | None,
        files: Iterable[Location] = (),
    ) -> None:
        self.parameters = distinct(parameters, "parameter")
        self.outputs = distinct(outputs, "output")
        if timeout is not None and not timeout > 0:
            raise ValueError(f"timeout is {timeout}; expected a positive number of seconds.")
        self.timeout = timeout
        listed = [files] if isinstance(files, str | Path) else files
        self.files = [Path(file).absolute() for file in listed]
        for file in self.files:
            file.stat()  # a missing one is named now, and not in every run

    def identity(self) -> dict[str, object]:
        return {f"the file {file.name!r}": file_digest(file) for file in self.files}


def require_resolution(resolution: object, most: int) -> None:
    """Refuse a mesh that is not whole, or too large to be meant."""
    if not isinstance(resolution, int | np.integer) or not 1 <= resolution <= most:
        raise ValueError(f"resolution is {resolution!r}; expected an integer from 1 to {most}.")


def domain_of(model: object) -> Bounds:
    """The open intervals to which a model confines its parameters, if any."""
    return getattr(model, "domain", {})


def shapes_of(model: object) -> Shapes:
    """The shape of one value of each parameter, where a model of ours knows it."""
    known = model.shapes if isinstance(model, Shaped) else {}
    return dict.fromkeys(domain_of(model), ()) | dict(known)


def valid_batch(model: Model, parameters: Mapping[str, ArrayLike]) -> Batch:
    """The parameters as a batch, refused by name where the model is not defined."""
    batch = as_batch(parameters, model.parameters)
    for name, shape in shapes_of(model).items():
        if batch[name].shape[1:] != shape:
            expected = f"(n, {shape[0]})" if shape else "(n,)"
            raise ValueError(f"{name!r} has shape {batch[name].shape}; expected {expected}.")
    for name, (low, high) in domain_of(model).items():
        values = batch[name]
        for value in values[(values <= low) | (values >= high)][:1]:
            raise ValueError(f"{name!r} is {value:g}; the model needs {low:g} < {name} < {high:g}.")
    return batch
