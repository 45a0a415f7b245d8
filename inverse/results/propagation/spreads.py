"""Means and variances over many draws, summed in the space of the coefficients and not the mesh."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from forward import engine, progress
from forward.arrays import Array, Batch
from forward.engine import Tensor, tf
from forward.functions import error_variance
from surrogates.modal.model import PodModel
from surrogates.protocol import Surrogate

_ROWS_AT_ONCE = 1024
# The surrogate's own variance costs several times its mean, and is known to a few digits at best.
_DRAWS_FOR_THE_ERROR = 16_384

type Parameters = Mapping[str, Tensor]


class Spreads(NamedTuple):
    """Over the draws."""

    mean: Array
    of_means: Array
    """The variance of the surrogate's predictions."""
    own: Array
    """The mean of its own variance."""


def over(surrogate: Surrogate, batch: Batch) -> dict[str, Spreads]:
    """For any ``"outputs"``, shape (outputs,); and any ``"fields"``, (times or 1, all nodes)."""
    model = surrogate if isinstance(surrogate, PodModel) else None

    def means(parameters: Parameters) -> dict[str, Tensor]:
        found = {"outputs": surrogate.moments(parameters).mean} if surrogate.outputs else {}
        return found | (
            {"fields": model.coefficients(parameters, model.times).mean} if model else {}
        )

    def spread_terms(parameters: Parameters, roots: Tensor) -> dict[str, Tensor]:
        terms = {}
        for name, mean in means(parameters).items():
            offsets = mean - origins[name]  # or a high datum would cancel the variance's digits
            terms[name] = _summed(roots, offsets)
            square = _gram(roots, offsets) if name == "fields" else _summed(roots, offsets**2)
            terms[f"{name} squared"] = square
        return terms

    def error_terms(parameters: Parameters, roots: Tensor) -> dict[str, Tensor]:
        terms = {}
        if surrogate.outputs:
            mean, factor = surrogate.moments(parameters)
            own = 0 if factor is None else error_variance(factor)
            terms["outputs"] = _summed(roots, 0 * mean + own)
        if model:
            _, variance, deviations = model.coefficients(parameters, model.times)
            terms |= {"aleatoric": _summed(roots, variance), "shared": _gram(roots, deviations)}
        return terms

    origins = engine.batched(means)(first(batch, 1))
    size = max(_ROWS_AT_ONCE // (origins["fields"].shape[1] if model else 1), 1)
    sums = _averaged(spread_terms, batch, size)
    errors, found = _averaged(error_terms, first(batch, _DRAWS_FOR_THE_ERROR), size), {}
    if surrogate.outputs:
        between = np.maximum(sums["outputs squared"] - sums["outputs"] ** 2, 0)
        found["outputs"] = Spreads(
            origins["outputs"][0] + sums["outputs"], between, errors["outputs"]
        )
    if model:
        shift, modes = sums["fields"], model.basis.modes
        between = _expanded(sums["fields squared"] - shift[:, :, None] * shift[:, None], modes)
        mean = model.basis.expand(origins["fields"][0] + shift)
        found["fields"] = Spreads(mean, between, _own_variance(model, errors))
    return found


def first(batch: Batch, count: int) -> Batch:
    """The leading draws."""
    return {name: values[:count] for name, values in batch.items()}


def _own_variance(model: PodModel, errors: dict[str, Array]) -> Array:
    modes = model.basis.modes
    own = errors["aleatoric"] @ modes**2 + (model.truncation**2).sum(axis=0)
    epistemic = _expanded(errors["shared"], modes)
    for name, (overall, further) in model.calibration.items():
        at = model.basis.columns(name)
        own[:, at] = overall**2 * (own[:, at] + further**2 * epistemic[:, at])
    return own


def _expanded(covariances: Array, modes: Array) -> Array:
    """Each node's variance, from the coefficients' covariance at each time."""
    return np.maximum([np.einsum("mn,mn->n", each @ modes, modes) for each in covariances], 0)


def _summed(roots: Tensor, values: Tensor) -> Tensor:
    return tf.tensordot(roots**2, values, 1)


def _gram(roots: Tensor, rows: Tensor) -> Tensor:
    """(n, ..., times, modes) to (times, modes, modes)."""
    weighted = rows * tf.reshape(roots, [-1] + [1] * (len(rows.shape) - 1))
    by_time = tf.transpose(tf.reshape(weighted, (-1, *rows.shape[-2:])), (1, 0, 2))
    return tf.matmul(by_time, by_time, transpose_a=True)


def _averaged(terms: Callable[..., Any], batch: Batch, size: int) -> dict[str, Array]:
    """The terms get the roots of each draw's weight, which is zero where a chunk is filled up."""
    program, count = engine.compiled(terms), len(next(iter(batch.values())))
    totals: dict[str, Any] = {}
    with progress.bar("propagating", count, unit="draw") as bar:
        for start in range(0, count, size):
            rows = np.arange(start, start + size)
            chunk = {name: values.take(rows, axis=0, mode="clip") for name, values in batch.items()}
            sums = program(chunk, np.sqrt((rows < count) / count))
            totals = {name: totals.get(name, 0) + each for name, each in sums.items()}
            bar.update(min(size, count - start))
    return totals
