"""Batches of named parameter values, as they cross every public boundary."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from forward.names import require_exactly

type Array = NDArray[np.float64]
type Indices = NDArray[np.intp]
type Mask = NDArray[np.bool_]
type Batch = dict[str, Array]
type Bounds = Mapping[str, tuple[float, float]]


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


def describe(point: Batch) -> str:
    """One run's parameters, for a message."""
    return ", ".join(f"{name}={np.asarray(value).tolist()}" for name, value in point.items())
