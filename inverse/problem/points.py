"""Points of a posterior, with everything that has been computed at them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from forward.arrays import Array, Indices, Mask


@dataclass(frozen=True, eq=False)
class Points:
    """One row per point in every array."""

    z: Array
    """The samplers' coordinates."""
    values: Array
    """The same in physical units."""
    log_prior: Array
    log_likelihood: Array
    outputs: Array
    error: Array
    """The sd of each output's error, as a surrogate states it."""

    def __len__(self) -> int:
        return len(self.z)

    def __getitem__(self, rows: Any) -> "Points":
        return Points.combine(lambda array: array[rows], self)

    def log_density(self) -> Array:
        """The unnormalised log-density of z."""
        total = self.log_prior + self.log_likelihood
        return np.where(np.isfinite(total), total, -np.inf)

    @property
    def bare(self) -> "Points":
        """Without the outputs, which can be far larger than the rest."""
        nothing = np.empty((len(self), 0))
        return replace(self, outputs=nothing, error=nothing)

    def replaced(self, rows: Indices | Mask, others: "Points") -> "Points":
        """A copy with `others` at these rows."""

        def mixed(own: Array, new: Array) -> Array:
            copy = own.copy()
            copy[rows] = new
            return copy

        return Points.combine(mixed, self, others)

    @staticmethod
    def combine(function: Callable[..., Array], *groups: "Points") -> "Points":
        """Apply a function to the groups' arrays, field by field."""
        return Points(*map(function, *(vars(group).values() for group in groups)))

    @staticmethod
    def join(groups: Sequence["Points"]) -> "Points":
        """All the groups' rows."""
        return Points.combine(lambda *arrays: np.concatenate(arrays), *groups)


def metropolis(log_ratio: Array, rng: np.random.Generator) -> Mask:
    """Which proposals to accept. An undefined ratio is a rejection."""
    return -rng.exponential(size=len(log_ratio)) < log_ratio


def resample(log_weights: Array, count: int, rng: np.random.Generator) -> Indices:
    """Systematic resampling. The indices are in order, so repeats stand side by side."""
    edges = np.cumsum(np.exp(log_weights - log_weights.max()))
    return np.searchsorted(edges, (np.arange(count) + rng.random()) * edges[-1] / count, "right")


def effective_size(log_weights: Array) -> float:
    """Kish's effective number of weighted, independent points."""
    weights = np.exp(log_weights - log_weights.max())
    return float(weights.sum() ** 2 / (weights**2).sum())


def output_spread(outputs: Array) -> Array:
    """Each column's sd where it is defined, kept above round-off, to divide errors by."""
    defined = np.ma.masked_invalid(outputs)
    sizes = abs(defined).max(axis=0) + 1e-100  # their squares may overflow
    return (sizes * ((defined / sizes).std(axis=0) + 1e-9)).filled(1e-100)


def spread_out(z: Array, count: int, rng: np.random.Generator) -> Indices:
    """Up to `count` different rows, each likelier the farther it lies from those chosen before."""
    chosen: list[int] = []
    if len(z):
        scaled = z / np.maximum(z.std(axis=0), 1e-300)
        gaps = np.full(len(z), 1e100)
        while len(chosen) < count and gaps.any():
            chosen.append(rng.choice(len(z), p=gaps / gaps.sum()))
            gaps = np.minimum(gaps, ((scaled - scaled[chosen[-1]]) ** 2).sum(axis=1))
    return np.array(chosen, dtype=np.intp)
