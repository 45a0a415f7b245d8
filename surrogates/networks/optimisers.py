"""Optimisers for one layer of all members: explicit state, and a pure step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from forward.engine import Tensor, tf

type State = tuple[Tensor, ...]

_MOMENTUM, _MEMORY = np.float32(0.95), np.float32(0.99)


class Optimiser(Protocol):
    """Turns gradients into directions whose size does not follow the loss's."""

    def __hash__(self) -> int:
        """Equal optimisers share a compiled program."""

    def start(self, layer: Tensor) -> State:
        """The state before the first step."""

    def step(self, state: State, gradient: Tensor, count: Tensor) -> tuple[Tensor, State]:
        """The uphill direction at step `count`, from 1, and the new state."""

    def refresh(self, state: State) -> State:
        """Work that is too dear for every step, and is done between runs of them."""


@dataclass(frozen=True)
class Adam:
    """Kingma and Ba's method."""

    def start(self, layer: Tensor) -> State:
        return np.zeros_like(layer), np.zeros_like(layer)

    def step(self, state: State, gradient: Tensor, count: Tensor) -> tuple[Tensor, State]:
        mean = _blend(state[0], gradient, _MOMENTUM)
        square = _blend(state[1], gradient**2, _MEMORY)
        unbiased = tf.sqrt(1 - _MEMORY**count) / (1 - _MOMENTUM**count)
        return unbiased * mean * tf.math.rsqrt(square + 1e-24), (mean, square)

    def refresh(self, state: State) -> State:
        return state


class RMSprop(Adam):
    """Adam without momentum, and with a short memory."""

    def step(self, state: State, gradient: Tensor, count: Tensor) -> tuple[Tensor, State]:
        square = _blend(state[1], gradient**2, np.float32(0.9))
        return gradient * tf.math.rsqrt(square + 1e-14), (state[0], square)


class Adadelta(Adam):
    """Zeiler's method, whose steps carry their own size: its learning rate is near one."""

    def step(self, state: State, gradient: Tensor, count: Tensor) -> tuple[Tensor, State]:
        square = _blend(state[1], gradient**2, _MOMENTUM)
        direction = gradient * tf.sqrt((state[0] + 1e-7) / (square + 1e-7))
        return direction, (_blend(state[0], direction**2, _MOMENTUM), square)


@dataclass(frozen=True)
class Soap(Adam):
    """Adam in the eigenbases of the gradient's row and column covariances (SOAP).

    On smooth regressions it behaves like a second-order method.

    Args:
        sides: 1 leaves the columns unrotated, which is enough for POD coefficients.
    """

    sides: int = 2

    def start(self, layer: Tensor) -> State:
        members, *sizes = layer.shape
        bases = [np.tile(np.eye(n, dtype=np.float32), (members, 1, 1)) for n in sizes[: self.sides]]
        return super().start(layer), tuple(bases), tuple(0 * basis for basis in bases)

    def step(self, state: State, gradient: Tensor, count: Tensor) -> tuple[Tensor, State]:
        moments, bases, covariances = state
        rotated = tf.matmul(bases[0], gradient, transpose_a=True)
        squares = [tf.matmul(gradient, gradient, transpose_b=True)]
        if self.sides == 2:
            rotated = rotated @ bases[1]
            squares.append(tf.matmul(gradient, gradient, transpose_a=True))
        direction, moments = super().step(moments, rotated, count)
        if self.sides == 2:
            direction = tf.matmul(direction, bases[1], transpose_b=True)
        covariances = tuple(map(_blend, covariances, squares, [_MEMORY] * self.sides))
        return bases[0] @ direction, (moments, bases, covariances)

    def refresh(self, state: State) -> State:
        (mean, square), old_bases, covariances = state
        bases = tuple(np.linalg.eigh(covariance)[1] for covariance in covariances)
        turn = bases[0].mT @ old_bases[0]
        mean, square = turn @ mean, turn**2 @ square
        if self.sides == 2:
            turn = old_bases[1].mT @ bases[1]
            mean, square = mean @ turn, square @ turn**2
        return (mean, square), bases, covariances


OPTIMISERS: dict[str, Callable[[], Optimiser]] = {
    "soap": Soap,
    "adam": Adam,
    "rmsprop": RMSprop,
    "adadelta": Adadelta,
}


def _blend(old: Tensor, new: Tensor, kept: Tensor) -> Tensor:
    return kept * old + (1 - kept) * new
