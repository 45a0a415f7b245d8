"""Files of runs, joined to their parameters by name and checked against each other."""

import functools
import glob
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from forward import progress
from forward.arrays import Array
from forward.names import listing, require_known
from forward.running.store import Location
from forward.snapshots.container import Snapshots, require_finite, same_times
from forward.snapshots.formats import (
    READERS,
    FileRun,
    flattened,
    from_dataset,
    open_netcdf,
    read_run,
    same_mesh,
)
from forward.snapshots.streamed import Streamed
from forward.table import read_table

_IN_MEMORY_BYTES = 2**30
_RUN_TITLES = ("run", "name", "case", "file", "id")

type Loaders = dict[str, Callable[[], FileRun]]
type Table = Mapping[str, Mapping[str, float]]


def read_snapshots(
    files: Location | Iterable[Location],
    parameters: Location | Table | None,
    fields: Sequence[str] | None,
    times: ArrayLike | None,
) -> Snapshots:
    """See `Snapshots.read`."""
    paths = _paths(files)
    loaders, table = _runs_in_one_file(paths[0]) if len(paths) == 1 else ({}, {})
    given_times = None if times is None else np.asarray(times, dtype=np.float64)
    loaders = loaders or {
        name: functools.partial(read_run, path, given_times) for name, path in _named(paths).items()
    }
    if parameters is not None:
        table = parameters if isinstance(parameters, Mapping) else _read_parameters(parameters)
    loaders, values = _joined(loaders, table)
    wanted = [fields] if isinstance(fields, str) else fields
    return _snapshots(loaders, values, wanted)


def _paths(files: Location | Iterable[Location]) -> list[Path]:
    if not isinstance(files, str | os.PathLike):
        found = [Path(file) for file in files]
    elif Path(files).is_dir():
        levels = [list(Path(files).glob(pattern)) for pattern in ("*", "*/*")]
        kinds = (
            [p for p in level if p.suffix.lower() == kind] for level in levels for kind in READERS
        )
        found = next(filter(None, kinds), [])
    else:
        found = [Path(files)] if Path(files).exists() else [*map(Path, glob.glob(str(files)))]  # noqa: PTH207
    if not found:
        raise FileNotFoundError(f"{files} holds no snapshot files ({', '.join(READERS)}).")
    return sorted(found)


def _named(paths: Sequence[Path]) -> dict[str, Path]:
    """Each file under its run's name: its own stem, or its folder's if all stems are the same."""
    by_folder = len(paths) > 1 and len({path.stem for path in paths}) == 1
    named: dict[str, Path] = {}
    for path in paths:
        name = path.parent.name if by_folder else path.stem
        if name in named:
            raise ValueError(f"run {name!r} has two files, {named[name]} and {path}; keep one.")
        named[name] = path
    return named


def _runs_in_one_file(path: Path) -> tuple[Loaders, Table]:
    """The runs along a NetCDF file's dimension ``run``, and its variables that have no other."""
    if path.suffix.lower() != ".nc":
        return {}, {}
    try:
        dataset = open_netcdf(path)
    except (OSError, ValueError) as error:
        raise ValueError(f"{path} cannot be read ({error}). Write it again.") from error
    if "run" not in dataset.dims:
        return {}, {}
    names = dataset["run"].values.astype(str).tolist()
    if len(set(names)) < len(names):
        raise ValueError(f"{path} has run {max(names, key=names.count)!r} more than once.")
    columns = {
        name: variable.values
        for name, variable in dataset.variables.items()
        if variable.dims == ("run",) and name != "run" and variable.dtype.kind in "fiu"
    }
    fields = dataset[[name for name, each in dataset.data_vars.items() if "run" in each.dims]]
    loaders: Loaders = {}
    for index, name in enumerate(names):
        loaders[name] = functools.partial(_run_of, fields.isel(run=index))
    return loaders, {run: {k: v[i] for k, v in columns.items()} for i, run in enumerate(names)}


def _run_of(dataset: object) -> FileRun:
    return flattened(from_dataset(dataset))


def _read_parameters(path: Location) -> Table:
    columns = read_table(path, _RUN_TITLES)
    # A column without a single number is a remark, not a parameter.
    numeric = {
        k: column for k, column in columns.items() if not all(map(math.isnan, column.values()))
    }
    if remarks := [name for name in columns if name not in numeric]:
        progress.say(f"No numbers in the columns {listing(remarks)}: left out.")
    runs = next(iter(columns.values()))
    return {run: {name: column[run] for name, column in numeric.items()} for run in runs}


def _joined(loaders: Loaders, table: Table) -> tuple[Loaders, dict[str, Array]]:
    """The runs in the order of their names, and their parameters."""

    def plain(name: object) -> str:
        path = Path(str(name).casefold())
        return path.stem if path.suffix in READERS else str(path)

    rows: dict[str, Mapping[str, float]] = {}
    for name, row in table.items():
        if rows.setdefault(plain(name), row) is not row:
            raise ValueError(f"run {name!r} has more than one row of parameters; keep one.")
    names = list(dict.fromkeys(name for row in table.values() for name in row))
    runs = sorted(loaders)
    for run in runs:
        row = rows.get(plain(run), {})
        if not row:
            raise ValueError(
                f"run {run!r} has no parameters; the table has {listing(table, 5) or 'none'}. "
                "Add a row of that name, or leave the file out."
            )
        if lacking := [name for name in names if not math.isfinite(row.get(name, math.nan))]:
            raise ValueError(f"run {run!r} has no value for {listing(lacking)}; fill it in.")
    if unused := rows.keys() - set(map(plain, runs)):
        progress.say(f"No file for the runs {listing(sorted(unused))}: left out.")
    values = {name: np.array([rows[plain(run)][name] for run in runs]) for name in names}
    return {run: loaders[run] for run in runs}, values


def _snapshots(
    loaders: Loaders, parameters: dict[str, Array], wanted: Sequence[str] | None
) -> Snapshots:
    names = list(loaders)
    load = functools.lru_cache(maxsize=1)(lambda index: loaders[names[index]]())
    first = load(0)
    if not first.fields:
        raise ValueError(f"run {names[0]!r} holds no field, or none with one row per time.")
    if wanted and len(wanted) == 1 and list(first.fields) == ["field"]:
        sources = {wanted[0]: "field"}
    else:
        require_known(wanted or [], first.fields, "field", given_in="fields=")
        sources = {name: name for name in wanted or first.fields}
    shapes = {name: (len(names), *first.fields[source].shape) for name, source in sources.items()}
    fits = 8 * sum(map(math.prod, shapes.values())) <= _IN_MEMORY_BYTES
    arrays = {name: np.empty(shape) for name, shape in shapes.items() if fits}
    with progress.bar("reading", len(names), unit="run") as bar:
        for index, name in enumerate(names):
            run = load(index)
            _require_alike(run, name, first, names[0], sources.values())
            for field, array in arrays.items():
                array[index] = run.fields[sources[field]]
            bar.update()
    streams = {
        name: Streamed(shapes[name], lambda index, source=source: load(index).fields[source])  # type: ignore[misc]
        for name, source in sources.items()
    }
    mesh = {"points": first.points, "cells": first.cells}
    return Snapshots(parameters, arrays or streams, first.times, names=names, **mesh)


def _require_alike(
    run: FileRun, name: str, first: FileRun, first_name: str, fields: Iterable[str]
) -> None:
    if not same_times(run.times, first.times):
        raise ValueError(
            f"run {name!r} has other times than run {first_name!r}. "
            "All runs need the same times; did one of them stop early?"
        )
    for field in fields:
        if field not in run.fields:
            raise ValueError(f"run {name!r} has no field {field!r}; choose others with fields=.")
        if run.fields[field].shape != first.fields[field].shape or not same_mesh(run, first):
            raise ValueError(
                f"run {name!r} is on another mesh than run {first_name!r} ({field!r} has "
                f"{run.fields[field].shape[-1]} and {first.fields[field].shape[-1]} values). "
                "Interpolate all runs onto one mesh, with one numbering."
            )
        require_finite(run.fields[field], field, name)
