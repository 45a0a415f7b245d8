"""Stochastic gradient descent, compiled in runs of many steps, for all members at once."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from forward import engine, progress
from forward.arrays import Array
from forward.engine import Tensor, tf, tfp
from forward.names import require_known
from surrogates.networks.layers import ACTIVATIONS, Weights
from surrogates.networks.optimisers import OPTIMISERS, Optimiser

type Loss = Callable[[Weights, Sequence[Tensor], Tensor], Tensor]
"""The sum over members, from the weights, a batch (members, n, ...) of each array, and a seed."""
type Watch = Callable[[float, Array], bool]
"""Whether to go on, from the share of the steps that is done and each member's held-out error."""

SINGLE_STEPS = 8000
"""The default where there are few members to pay for."""
_STEPS_PER_RUN = 50
_WARM_UP_STEPS = 100


@dataclass(frozen=True, kw_only=True)
class Training:
    """A network's shape and schedule. The defaults need no tuning.

    Args:
        depth: hidden layers. The last is as wide as the modes need, up to three times `width`.
        steps: at most; training stops early once the held-out error has stood for half of them.
        weight_decay: decoupled, as in AdamW.
        sparsity: an L1 penalty, which finds structure in few runs of many parameters. By default
            it is 1.2 (inputs / samples)², up to 0.003.
        adversarial: also train on inputs moved by this many of their sds, in the worst direction.
        activation: ``"gelu"``, ``"relu"``, ``"sigmoid"`` or ``"tanh"``.
        optimiser: ``"soap"``, ``"adam"``, ``"rmsprop"`` or ``"adadelta"``.
    """

    depth: int = 5
    width: int = 64
    steps: int = 6000
    batch_size: int = 256
    learning_rate: float = 0.01
    weight_decay: float = 0.0
    sparsity: float | None = None
    adversarial: float = 0.0
    activation: str = "gelu"
    optimiser: str = "soap"

    def __post_init__(self) -> None:
        require_known([self.activation], ACTIVATIONS, "activation", given_in="the training")
        require_known([self.optimiser], OPTIMISERS, "optimiser", given_in="the training")
        for name, value in vars(self).items():
            may_be_zero = name in ("weight_decay", "sparsity", "adversarial")
            if isinstance(value, Real) and not (
                0 < float(value) < np.inf or (may_be_zero and value == 0)
            ):
                raise ValueError(f"{name} is {value}; it must be positive.")


def minimise(
    loss: Loss,
    weights: Weights,
    data: Sequence[Tensor],
    *,
    optimisers: Sequence[Optimiser],
    training: Training,
    rng: np.random.Generator,
    relative_rates: Sequence[float] | None = None,
    held_out_error: Callable[[Weights], Tensor] | None = None,
    watch: Watch | None = None,
    room: int = 0,
) -> tuple[Tensor, ...]:
    """The trained weights; with a `held_out_error` per member, each member's best.

    Args:
        data: arrays with one row per sample. Each member draws its own batches.
        optimisers: one per array of weights.
        room: the data are padded to this many rows, so that a later call with more of them, and
            the same loss and optimisers, compiles nothing.
    """
    weights, members, samples = tuple(weights), len(weights[0]), len(data[0])
    factors = tuple(np.float32(each) for each in relative_rates or [1] * len(weights))
    program = _descent(loss, tuple(optimisers), factors, np.float32(training.weight_decay))
    data = engine.resident(
        tuple(x if room <= samples else np.resize(x, (room, *x.shape[1:])) for x in data)
    )
    states = tuple(each.start(array) for each, array in zip(optimisers, weights, strict=True))
    best, least, improved_at = weights, np.full(members, np.inf), 0
    total = training.steps + -training.steps % _STEPS_PER_RUN
    with progress.bar("training", total) as bar:
        for counts in np.arange(1, total + 1, dtype=np.float32).reshape(-1, _STEPS_PER_RUN):
            rates = np.minimum(counts / _WARM_UP_STEPS, 1) * (1 - counts / total)
            rows = _batches(
                samples,
                training.batch_size if room else min(training.batch_size, samples),
                members,
                rng,
            )
            seeds = engine.seed(rng, len(counts))
            plan = rows, np.float32(training.learning_rate) * rates, counts, seeds
            weights, states = program((weights, states), data, plan)
            if not all(np.isfinite(array).all() for array in weights):
                raise FloatingPointError(
                    f"training diverged by step {counts[-1]:.0f}; lower the learning_rate "
                    f"from {training.learning_rate:g}."
                )
            states = tuple(o.refresh(state) for o, state in zip(optimisers, states, strict=True))
            bar.update(_STEPS_PER_RUN)
            if held_out_error:
                with engine.interpreted(), np.errstate(all="ignore"):
                    errors = held_out_error(weights)
                better = (errors < least)[:, None, None]
                best = tuple(
                    np.where(better, new, old) for new, old in zip(weights, best, strict=True)
                )
                least, improved_at = (
                    np.fmin(errors, least),
                    counts[-1] if better.any() else improved_at,
                )
                stalled = counts[-1] - improved_at > total / 2
                if (watch and not watch(counts[-1] / total, errors)) or stalled:
                    break
    return best if held_out_error else weights


@functools.lru_cache(maxsize=4)
def _descent(
    loss: Loss, optimisers: Sequence[Optimiser], factors: Sequence[Tensor], decay: Tensor
) -> Callable[..., Any]:
    """One compiled run of steps, from the weights and states, the data, and each step's plan."""

    def run(start: Any, data: Sequence[Tensor], plan: Sequence[Tensor]) -> Any:
        def step(index: Tensor, weights: Weights, states: Any) -> tuple[Any, ...]:
            rows, rate, count, seed = (tf.gather(each, index) for each in plan)
            batch = [tf.gather(array, rows) for array in data]
            _, gradients = tfp.math.value_and_gradient(
                lambda *arrays: loss(arrays, batch, seed), weights
            )
            moves = [
                o.step(s, g, count) for o, s, g in zip(optimisers, states, gradients, strict=True)
            ]
            moved = (
                array - rate * factor * (direction + decay * array)
                for array, factor, (direction, _) in zip(weights, factors, moves, strict=True)
            )
            return index + 1, tuple(moved), tuple(state for _, state in moves)

        _, *end = tf.while_loop(
            lambda index, *_: index < _STEPS_PER_RUN, step, (np.int32(0), *start)
        )
        return end

    return engine.compiled(run)


def _batches(samples: int, size: int, members: int, rng: np.random.Generator) -> Tensor:
    """Row indices (steps, members, size), from fresh shuffles of the samples."""
    needed = _STEPS_PER_RUN * size
    shuffles = np.tile(np.arange(samples, dtype=np.int32), (members, -(-needed // samples), 1))
    rows = rng.permuted(shuffles, axis=2).reshape(members, -1)[:, :needed]
    return rows.reshape(members, _STEPS_PER_RUN, size).swapaxes(0, 1)
