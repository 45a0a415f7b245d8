"""What a surrogate is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

from forward.engine import Tensor
from forward.functions import Moments
from forward.model import Model
from forward.snapshots.container import Snapshots


@runtime_checkable
class Surrogate(Protocol):
    """A cheap, batched, differentiable stand-in for a model.

    It may also have ``bounds``, the box ``{name: (low, high)}`` on which it was trained.
    """

    parameters: tuple[str, ...]
    outputs: tuple[str, ...]

    def moments(self, parameters: Mapping[str, Tensor]) -> Moments:
        """Tensor code: the outputs' mean, and a factor of their error covariance."""


@runtime_checkable
class Refinable(Surrogate, Protocol):
    """A surrogate that can learn from new runs of the model, unless it has ``fixed = True``."""

    def refined(self, runs: Snapshots) -> "Refinable":
        """A copy that is more accurate near these runs, or itself if it cannot use them."""


class Program(NamedTuple):
    """A surrogate's ``moments``, apart from the arrays that training changes.

    All refinements of the surrogate then share what is compiled.
    """

    key: Hashable
    """Equal wherever the function is the same; ``None`` if that is not known."""
    moments: Callable[[Any, Mapping[str, Tensor]], Moments]
    arrays: Any

    @classmethod
    def of(cls, surrogate: Surrogate, growing: bool) -> "Program":
        """The surrogate's own, or one that holds all its arrays as constants."""
        if isinstance(surrogate, Programmed):
            return surrogate.program(growing)
        return cls(None, lambda _, parameters: surrogate.moments(parameters), ())


class Programmed(ABC):
    """A surrogate that never changes, so that what is compiled for it can be used again."""

    @abstractmethod
    def program(self, growing: bool) -> Program:
        """If it is `growing`, with room for more in its arrays."""


class ReducedState(NamedTuple):
    """What a reduced model knows at each of n parameter values."""

    outputs: Tensor
    coordinates: Tensor
    """(n, size)"""
    residual: Tensor
    """The norm of the full model's residual, (n,)."""


@runtime_checkable
class Reduced(Surrogate, Model, Protocol):
    """A projection of a model's equations."""

    def state(self, parameters: Mapping[str, Tensor]) -> ReducedState:
        """Tensor code: the reduced solution."""
