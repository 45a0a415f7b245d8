"""Batches of named parameter values, as they cross every public boundary."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from forward.names import require_exactly

type Array = NDArray[np.float64]
type Indices = NDArray[np.intp]
type Mask = NDArray[np.bool_]
type Batch = dict[str, Array]
type Bounds = Mapping[str, tuple[float, float]]
type Shapes = Mapping[str, tuple[int, ...]]

_MOST_SHOWN = 20


def as_batch(values: Mapping[str, ArrayLike], names: Sequence[str]) -> Batch:
    """Finite float64 arrays of one length, in the order of `names`. Single numbers are repeated."""
    require_exactly(values, names, given_in="the values")
    batch = {name: np.asarray(values[name], dtype=np.float64) for name in names}
    lengths = {name: len(array) for name, array in batch.items() if array.ndim}
    length = max(lengths.values(), default=1)
    if len(set(lengths.values())) > 1 or length == 0:
        raise ValueError(f"every parameter needs the same number of values, at least 1: {lengths}.")
    for name, array in batch.items():
        if array.ndim > 2:
            raise ValueError(f"{name!r} has shape {array.shape}; expected (n,) or (n, size).")
        if not np.isfinite(array).all():
            raise ValueError(f"{name!r} holds {array[~np.isfinite(array)][0]}; it must be finite.")
    return {name: array if array.ndim else np.full(length, array) for name, array in batch.items()}


def rows(batch: Batch) -> list[Batch]:
    """The batch as one mapping per run."""
    return [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]


def stacked(points: Sequence[Mapping[str, Array]]) -> Batch:
    """The inverse of `rows`."""
    return {name: np.stack([point[name] for point in points]) for name in points[0]}


def side_by_side(point: Batch, names: Iterable[str]) -> Array:
    """All the entries of one run's parameters, as a vector."""
    return np.hstack([point[name] for name in names])


def split(values: Any, shapes: Shapes) -> dict[str, Any]:
    """An array or tensor whose last axis runs over all the parameters' entries, by name."""
    named, start = {}, 0
    for name, shape in shapes.items():
        named[name] = values[..., slice(start, start + shape[0]) if shape else start]
        start += math.prod(shape)
    return named


def columns(batch: Mapping[str, Any], names: Sequence[str], xp: Any = np) -> Any:
    """The inverse of `split` for a batch, in NumPy or the engine's ``tf``."""
    parts = (batch[name] for name in names)
    return xp.concat([each if len(each.shape) > 1 else each[:, None] for each in parts], axis=1)


def describe(point: Batch) -> str:
    """One run's parameters, for a message."""

    def brief(value: Array) -> object:
        if value.size <= _MOST_SHOWN:
            return value.tolist()
        return f"[{value.size:,} values from {value.min():.4g} to {value.max():.4g}]"

    return ", ".join(f"{name}={brief(np.asarray(value))}" for name, value in point.items())
