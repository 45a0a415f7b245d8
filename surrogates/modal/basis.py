"""Proper orthogonal decomposition of snapshots, in memory or streamed."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from forward import progress
from forward.arrays import Array
from forward.snapshots.container import Snapshots, require_finite
from surrogates.modal import decompositions

TOLERANCE = 1e-12
_MAX_DEFAULT_RANK = 256
_BLOCK_BYTES = 2**26
_DIRECT_BYTES = 2**30
_DIRECT_SIDE = 3000
_MODES_BYTES = 2**28

type Method = Literal["auto", "direct", "two-step", "randomised"]


@dataclass(frozen=True, eq=False)
class Basis:
    """A mean and modes over all fields, which stand end to end along the last axis.

    Each field is weighted by its nodes' sizes and divided by its own spread, so that neither its
    units nor its mesh matter. The modes are orthonormal in that measure.
    """

    sizes: dict[str, int]
    mean: Array
    scale: Array
    modes: Array
    """In physical units, shape (rank, nodes)."""
    singular_values: Array
    discarded: float
    """The share of the snapshots' variance that the modes miss."""

    @property
    def rank(self) -> int:
        """The number of modes."""
        return len(self.modes)

    def project(self, stacked: Array) -> Array:
        """The coefficients of stacked fields."""
        return ((stacked - self.mean) * self.scale**2) @ self.modes.T

    def expand(self, coefficients: Array) -> Array:
        """The stacked fields with these coefficients."""
        stacked = coefficients @ self.modes
        stacked += self.mean
        return stacked

    def columns(self, field: str) -> slice:
        """Where a field stands in the stack."""
        ends = dict(zip(self.sizes, itertools.accumulate(self.sizes.values()), strict=True))
        return slice(ends[field] - self.sizes[field], ends[field])


def stacked_blocks(snapshots: Snapshots) -> Iterator[Array]:
    """A few runs at a time, as new arrays of shape (runs, times or 1, nodes of all fields)."""
    chosen = snapshots.fields
    per_run = 8 * sum(math.prod(field.shape[1:]) for field in chosen.values())
    count, times = max(1, _BLOCK_BYTES // per_run), _time_count(snapshots)
    for start in range(0, len(snapshots), count):
        runs = range(start, min(start + count, len(snapshots)))
        block = np.empty((len(runs), times, per_run // 8 // times))
        for row, run in zip(block, runs, strict=True):
            values = [field[run].reshape(times, -1) for field in chosen.values()]
            np.concatenate(values, axis=1, out=row)
            if not np.isfinite(row.sum()):  # a streamed field has not been checked yet
                for name, each in zip(chosen, values, strict=True):
                    require_finite(each, name, snapshots.names[run])
        yield block


def pod(
    snapshots: Snapshots,
    *,
    seed: int = 0,
    tolerance: float | None = None,
    rank: int | None = None,
    method: Method = "auto",
) -> Basis:
    """The snapshots' mean and their leading modes.

    Args:
        tolerance: the share of the variance to discard. By default it is 1e-12, and the modes are
            at most 256 in number and 270 MB in size.
        rank: the most modes to keep.
        method: ``"direct"`` holds all snapshots in memory. ``"two-step"`` compresses a few runs
            at a time, and ``"randomised"`` reads them several times. By default, size decides.
    """
    if not snapshots.fields:
        raise ValueError("these snapshots have no fields to decompose.")
    if (tolerance is not None and not 0 <= tolerance < 1) or (rank is not None and rank < 1):
        raise ValueError(
            f"expected 0 <= tolerance < 1 and rank >= 1; received {tolerance}, {rank}."
        )
    sizes = {name: field.shape[-1] for name, field in snapshots.fields.items()}
    shape = (len(snapshots) * _time_count(snapshots), sum(sizes.values()))
    if rank is None and tolerance is None:
        rank = int(np.clip(_MODES_BYTES // (8 * shape[1]), 8, _MAX_DEFAULT_RANK))
    mean, scale, energy = _statistics(snapshots, shape[0])
    cut = decompositions.Cut(
        energy, TOLERANCE if tolerance is None else tolerance, rank or min(shape)
    )

    def blocks() -> Iterator[Array]:
        with progress.bar("POD", len(snapshots), unit="run") as bar:
            for block in stacked_blocks(snapshots):
                block -= mean
                block *= scale
                yield block.reshape(-1, shape[1])
                bar.update(len(block))

    if method == "auto":
        small = 8 * math.prod(shape) <= _DIRECT_BYTES and min(shape) <= _DIRECT_SIDE
        method = "direct" if small else "randomised" if snapshots.times is None else "two-step"
    if method not in decompositions.METHODS:
        raise ValueError(
            f"method is {method!r}; expected 'auto' or one of {[*decompositions.METHODS]}."
        )
    values, modes = decompositions.METHODS[method](blocks, shape, cut, np.random.default_rng(seed))
    modes /= scale
    return Basis(
        sizes,
        mean,
        scale,
        modes,
        values,
        max(1 - (values**2).sum() / energy, 0.0) if energy else 0.0,
    )


def _time_count(snapshots: Snapshots) -> int:
    return 1 if snapshots.times is None else len(snapshots.times)


def _statistics(snapshots: Snapshots, count: int) -> tuple[Array, Array, float]:
    """Each node's mean and scale, and the sum of squares of the centred and scaled snapshots."""
    # Measured from the first snapshot, a large datum cancels no digits.
    origin = next(stacked_blocks(snapshots.take([0])))[0, 0]
    total, squares = np.zeros((2, len(origin)))
    for block in stacked_blocks(snapshots):
        block -= origin
        total += block.sum(axis=(0, 1))
        squares += np.einsum("rtn,rtn->n", block, block)
    mean = origin + total / count
    variance = np.maximum(squares / count - (total / count) ** 2, 0)
    scales, start = [], 0
    for name in snapshots.fields:
        weights = snapshots.weights(name)
        weights = np.maximum(weights / weights.sum(), 1e-30)
        own = slice(start, start := start + len(weights))
        # A field that varies by round-off alone is constant, and must not be blown up.
        spread, size = weights @ variance[own], weights @ mean[own] ** 2
        scales.append(np.sqrt(weights / (spread if spread > 1e-26 * size else size or 1.0)))
    scale = np.concatenate(scales)
    return mean, scale, count * float(variance @ scale**2)
