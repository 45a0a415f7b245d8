"""Preparing, dividing and extending the runs that a surrogate trains on."""

import copy
import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from forward import engine
from forward.arrays import Array, Batch
from forward.sensors import Sensor
from forward.snapshots.container import Snapshots, same_times
from forward.snapshots.streamed import Streamed

_FEWEST_RUNS = 4
_HELD_OUT = 0.2
_PART_BYTES = 2**26


def trainable(snapshots: Snapshots) -> Snapshots:
    """The runs with fields, refused if they are too few or repeat each other."""
    if len(snapshots) < _FEWEST_RUNS:
        raise ValueError(
            f"a surrogate needs at least {_FEWEST_RUNS} runs; there are {len(snapshots)}."
        )
    first_with = _first_with_same(snapshots.parameters)
    for run in np.flatnonzero(first_with != np.arange(len(snapshots)))[:1]:
        raise ValueError(
            f"runs {snapshots.names[first_with[run]]!r} and {snapshots.names[run]!r} are "
            "duplicates, with the same parameters. Keep one, or add the parameter that differs."
        )
    return with_fields(snapshots)


def hold_out(runs: Snapshots, rng: np.random.Generator) -> tuple[Snapshots, Snapshots]:
    """Runs to train on, and a fifth to check with. Each parameter's extremes stay in training."""
    values = np.column_stack(list(runs.parameters.values()))
    priority = rng.random(len(runs))
    priority[[*values.argmin(axis=0), *values.argmax(axis=0)]] += 1
    unseen = priority.argsort().argsort() < max(round(_HELD_OUT * len(runs)), 1)
    return runs.take(~unseen), runs.take(unseen)


def in_parts(runs: Snapshots) -> Iterator[Snapshots]:
    """The runs in groups that fit comfortably in memory."""
    per_run = 8 * sum(math.prod(field.shape[1:]) for field in runs.fields.values())
    size = int(np.clip(_PART_BYTES // max(per_run, 1), 1, engine.BLOCK))
    for start in range(0, len(runs), size):
        yield runs.take(np.arange(start, min(start + size, len(runs))))


def extended(runs: Snapshots, new: Snapshots) -> Snapshots | None:
    """Both sets, without repeats; ``None`` if the new runs do not have the same fields."""
    new = with_fields(new)
    shapes = {name: field.shape[1:] for name, field in new.fields.items()}
    if any(shapes.get(name) != field.shape[1:] for name, field in runs.fields.items()):
        return None
    if not same_times(runs.times, new.times):
        return None
    both = copy.copy(runs)
    both.parameters = {
        k: np.concatenate([v, new.parameters[k]]) for k, v in runs.parameters.items()
    }
    both.names, both.outputs = (
        (*runs.names, *(f"added {n}" for n in range(len(runs), len(both)))),
        {},
    )
    both.fields = {
        name: Streamed(
            (len(both), *field.shape[1:]), functools.partial(_either, field, new.fields[name])
        )
        for name, field in runs.fields.items()
    }
    return both.take(_first_with_same(both.parameters) == np.arange(len(both)))


def _either(first: Any, second: Any, run: int) -> Array:
    return first[run] if run < len(first) else second[run - len(first)]


def with_fields(runs: Snapshots) -> Snapshots:
    """Where the runs have no fields, each output becomes a field of one node."""
    if runs.fields:
        return runs
    fields = {name: values[:, None] for name, values in runs.outputs.items()}
    sensors = {name: Sensor(name, node=0) for name in fields}
    return Snapshots(runs.parameters, fields, names=runs.names, sensors=sensors)


def _first_with_same(parameters: Batch) -> Any:
    """For each run, the first run that has its parameters."""
    rows = np.column_stack(list(parameters.values()))
    _, first, group = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    return first[group]
