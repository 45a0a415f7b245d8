"""Means and variances over many draws, summed in the space of the coefficients and not the mesh."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from forward import engine, progress
from forward.arrays import Array, Batch
from forward.engine import Tensor, tf
from surrogates.modal.model import PodModel
from surrogates.protocol import Surrogate

_ROWS_AT_ONCE = 2048


class Spreads(NamedTuple):
    """Over the draws."""

    mean: Array
    of_means: Array
    """The variance of the surrogate's predictions."""
    own: Array
    """The mean of its own variance."""


def of_outputs(surrogate: Surrogate, batch: Batch) -> Spreads:
    """Each of shape (outputs,)."""

    def terms(parameters: Mapping[str, Tensor], weights: Tensor, origin: Tensor) -> tuple[Any, ...]:
        mean, factor = surrogate.moments(parameters)
        own = 0 * mean if factor is None else 0 * mean + tf.reduce_sum(factor**2, axis=2)
        return tuple(_summed(weights, x) for x in (mean - origin, (mean - origin) ** 2, own))

    origin = engine.batched(lambda x: surrogate.moments(x).mean)(first(batch, 1))[0]
    shift, square, own = _averaged(terms, batch, origin, _ROWS_AT_ONCE)
    return Spreads(origin + shift, np.maximum(square - shift**2, 0), own)


def of_fields(model: PodModel, batch: Batch) -> Spreads:
    """Each of shape (times or 1, the nodes of all fields)."""

    def terms(parameters: Mapping[str, Tensor], weights: Tensor, origin: Tensor) -> tuple[Any, ...]:
        mean, variance, deviations = model.coefficients(parameters, model.times)
        roots = tf.sqrt(weights)[:, None, None]
        # Error bars need no more digits than single precision has.
        rows = tf.cast(deviations * roots[..., None], tf.float32)
        shared = tf.cast(_gram(tf.reshape(rows, (-1, *origin.shape))), tf.float64)
        offsets = mean - origin
        return _summed(weights, offsets), _gram(offsets * roots), _summed(weights, variance), shared

    origin, modes = model.compiled_mean(first(batch, 1))[0], model.basis.modes
    shift, gram, aleatoric, shared = _averaged(
        terms, batch, origin, _ROWS_AT_ONCE // len(origin) + 1
    )
    between, epistemic = (
        np.array([np.maximum(np.einsum("mn,mn->n", each @ modes, modes), 0) for each in matrices])
        for matrices in (gram - shift[:, :, None] * shift[:, None], shared)
    )
    own = aleatoric @ modes**2 + (model.truncation**2).sum(axis=0)
    for name, (overall, further) in model.calibration.items():
        at = model.basis.columns(name)
        own[:, at] = overall**2 * (own[:, at] + further**2 * epistemic[:, at])
    return Spreads(model.basis.expand(origin + shift), between, own)


def first(batch: Batch, count: int) -> Batch:
    """The leading draws."""
    return {name: values[:count] for name, values in batch.items()}


def _summed(weights: Tensor, values: Tensor) -> Tensor:
    return tf.tensordot(weights, values, 1)


def _gram(rows: Tensor) -> Tensor:
    """(n, times, modes) to (times, modes, modes)."""
    by_time = tf.transpose(rows, (1, 0, 2))
    return tf.matmul(by_time, by_time, transpose_a=True)


def _averaged(terms: Callable[..., Any], batch: Batch, origin: Array, size: int) -> list[Array]:
    """The last chunk is filled up with draws of no weight, so that one program serves."""
    program, count = engine.compiled(terms), len(next(iter(batch.values())))
    totals: Any = None
    with progress.bar("propagating", count, unit="draw") as bar:
        for start in range(0, count, size):
            rows = np.arange(start, start + size)
            chunk = {name: values.take(rows, axis=0, mode="clip") for name, values in batch.items()}
            sums = program(chunk, (rows < count) / count, origin)
            totals = [a + b for a, b in zip(totals, sums, strict=True)] if totals else sums
            bar.update(min(size, count - start))
    return list(totals)
