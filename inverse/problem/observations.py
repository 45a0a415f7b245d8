"""Measurements of a model's outputs, with their noise."""

import copy
import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from forward import progress
from forward.arrays import Array
from forward.names import distinct, listing, require_known
from forward.table import read_table
from inverse.problem.distributions import Marginal
from inverse.problem.foreign import as_marginal, is_distribution
from inverse.problem.likelihood import Likelihood
from inverse.problem.location_scale import Gaussian, LogNormal, Student
from inverse.problem.noise import GaussianNoise, LogNormalNoise, StudentNoise

NOISE = "noise"


class Observations:
    """Measured values of named outputs. ``None`` and NaN are missing readings, and are left out.

    Args:
        noise: a noise model, or anything that `GaussianNoise` takes: an sd, one per observation,
            a covariance matrix, or a prior for an sd that is inferred under the name ``noise``.
            An sd that is a string names an unknown, whose prior stands in the `Prior`.

    Attributes:
        names: the outputs that have a reading.
        values: their readings.
        missing: the outputs that were listed without one.
        scale: the prior of the inferred noise scale, or ``None``.
        sd_names: for each reading, the name of its unknown sd, or an empty string.
    """

    def __init__(self, values: Mapping[str, float | None], noise: Any) -> None:
        listed = distinct(values.keys(), "observation")
        readings = np.array([_reading(name, values[name]) for name in listed])
        present = ~np.isnan(readings)
        if not present.any():
            raise ValueError(f"none of the observations ({listing(listed)}) has a value.")
        self.names = tuple(name for name, kept in zip(listed, present, strict=True) if kept)
        self.values: Array = readings[present]
        noise = _as_model(noise)
        self.scale = None if noise.scale is None else scale_prior(noise.scale, NOISE)
        sd = dict.fromkeys(listed, noise.sd) if isinstance(noise.sd, str) else noise.sd
        named = (
            {k: v for k, v in sd.items() if isinstance(v, str)} if isinstance(sd, Mapping) else {}
        )
        self.sd_names = tuple(named.get(name, "") for name in self.names)
        if named and self.scale:
            raise ValueError(
                "the noise has named sds and also a prior for its scale; give only one."
            )
        if named:
            sd = {**sd, **dict.fromkeys(named, 1.0)}
        spread = _spread(1.0 if sd is None and self.scale else sd, listed, self.names)
        self._noise = dataclasses.replace(noise, sd=spread)
        self.likelihood = self._likelihood(noise, spread)
        self.missing = [name for name, kept in zip(listed, present, strict=True) if not kept]
        if self.missing:
            progress.say(f"No reading for {listing(self.missing)}: left out.")

    @classmethod
    def read(cls, path: str | os.PathLike[str], noise: Any = None) -> "Observations":
        """Observations from a text table or a workbook: ``name``, ``value`` and perhaps ``sd``.

        Where the file has sds, `noise` fills in blank ones, or gives a prior for a factor on all.
        """
        values, sds = read_table(path, ["name"], ["value", "sd"]).values()
        noise = _as_model(noise)
        read = [name for name, value in values.items() if not np.isnan(value)]
        stated = {name: sds[name] for name in read if not np.isnan(sds[name])}
        if not stated:
            return cls(values, noise)
        if noise.sd is not None:
            others = _spread(noise.sd, tuple(values), tuple(read))
            complete = len(stated) == len(read)
            if others.ndim > 1 or (
                complete and not np.allclose(others, [*stated.values()], atol=0)
            ):
                raise ValueError(
                    f"{path} has an sd column, and noise= gives other sds. Leave one out."
                )
            stated = dict(zip(read, others, strict=True)) | stated
        return cls(values, dataclasses.replace(noise, sd=stated))

    @classmethod
    def join(cls, events: Mapping[str, "Observations"], scale: Any = None) -> "Observations":
        """Independent events, named as `forward.Events` names them.

        Args:
            scale: a prior for an unknown factor on every sd.
        """
        from scipy.linalg import block_diag

        noises = [each._noise for each in events.values()]
        kinds = {(type(noise), getattr(noise, "dof", None)) for noise in noises}
        if len(kinds) != 1 or any(each.scale or any(each.sd_names) for each in events.values()):
            raise ValueError("events need one kind of noise, with known sds; join takes scale=.")
        values = {
            f"{event}:{name}": value
            for event, each in events.items()
            for name, value in zip(each.names, each.values, strict=True)
        }
        spreads = [noise.sd for noise in noises]
        if all(each.ndim == 1 for each in spreads):
            spread = np.concatenate(spreads)
        else:
            spread = block_diag(*(np.diag(s**2) if s.ndim == 1 else s for s in spreads))
        return cls(values, dataclasses.replace(noises[0], sd=spread, scale=scale))

    def with_values(self, values: Array) -> "Observations":
        """Other readings of the same outputs, with the same noise."""
        other = copy.copy(self)
        other.values = values
        return other

    def _likelihood(self, noise: GaussianNoise, spread: Array) -> Likelihood:
        scaled_by = [NOISE] * len(self.names) if self.scale else self.sd_names
        if isinstance(noise, StudentNoise):
            if spread.ndim > 1:
                raise ValueError("Student-t noise is independent: give it sds, not a covariance.")
            return Student(spread, noise.dof, scaled_by)
        if isinstance(noise, LogNormalNoise):
            if self.values[index := self.values.argmin()] <= 0:
                raise ValueError(
                    f"the observation {self.names[index]!r} is {self.values[index]:g}, but "
                    "log-normal noise needs positive values. Use Gaussian or Student-t noise."
                )
            return LogNormal(spread, scaled_by)
        return Gaussian(spread, scaled_by)


def _reading(name: str, value: Any) -> float:
    try:
        reading = np.nan if value is None else float(value)
    except (TypeError, ValueError):
        reading = np.inf
    if np.isinf(reading):
        raise ValueError(f"the observation {name!r} is {value!r}; expected one finite number.")
    return reading


def _as_model(noise: Any) -> GaussianNoise:
    """A noise model that holds any prior in its `scale`."""
    model = noise if isinstance(noise, GaussianNoise) else GaussianNoise(noise)
    if not is_distribution(model.sd):
        return model
    if model.scale is not None:
        raise ValueError("the noise has a prior for both its sd and its scale; give only one.")
    return dataclasses.replace(model, sd=None, scale=model.sd)


def scale_prior(distribution: Any, name: str) -> Marginal:
    """The prior of a noise scale, which is refused unless it is positive."""
    prior = as_marginal(distribution, name)
    if prior.shape or prior.support[0] < 0:
        raise ValueError(
            f"the prior of {name!r} must be one positive scalar; use HalfNormal or LogUniform."
        )
    return prior


def _spread(sd: Any, listed: tuple[str, ...], kept: tuple[str, ...]) -> Array:
    """The sds or the covariance of the kept observations, from those of the listed or the kept."""
    if sd is None:
        raise ValueError("the noise is not stated: pass noise=, or add a column 'sd' to the file.")
    if hasattr(sd, "keys"):
        require_known(sd.keys(), listed, "observation", given_in="the noise")
        if unstated := [name for name in kept if name not in sd]:
            raise ValueError(f"the noise has no sd for {listing(unstated)}; give one for each.")
        sd = [sd[name] for name in kept]
    try:
        spread = np.asarray(sd, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"the noise is {sd!r}; expected numbers, or one prior for all.") from error
    if spread.ndim == 0:
        spread = np.full(len(kept), spread)
    elif spread.ndim <= 2 and set(spread.shape) == {len(listed)}:
        spread = spread[np.ix_(*[np.isin(listed, kept)] * spread.ndim)]
    elif spread.ndim > 2 or set(spread.shape) != {len(kept)}:
        count = len(listed)
        raise ValueError(
            f"the noise has shape {spread.shape}; expected ({count},) or ({count}, {count})."
        )
    kind, sizes = ("sd", spread) if spread.ndim == 1 else ("variance", np.diag(spread))
    for name, size in zip(kept, sizes, strict=True):
        if not 0 < size < np.inf:
            raise ValueError(f"the noise {kind} of {name!r} is {size:g}; it must be positive.")
    if spread.ndim == 2 and (abs(spread - spread.T) > 1e-8 * np.sqrt(np.outer(sizes, sizes))).any():
        raise ValueError("the noise covariance must be symmetric and positive definite.")
    return spread
