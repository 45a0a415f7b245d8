"""Many runs of a model, kept as snapshots."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from forward import progress
from forward.arrays import Batch, rows, stacked
from forward.model import Model, Solver, valid_batch
from forward.outcomes import Failure, Run
from forward.running.executors import Executor
from forward.running.runner import Outcome, Runner
from forward.running.store import Location, Store
from forward.snapshots.container import Snapshots


def sweep(
    model: Model,
    parameters: Mapping[str, ArrayLike],
    store: Location | None = None,
    executor: Executor = None,
) -> Snapshots:
    """Run the model at n values of each parameter, keeping its fields.

    Runs that fail are left out, and listed in the result's ``failures``.

    Args:
        store: a folder that keeps every finished solve, so that none is ever repeated.
        executor: a Dask client, or the number of local workers; 0 solves in this process.
    """
    batch = valid_batch(model, parameters)
    outcomes = Runner(model, store, executor).outcomes(batch, fields=True)
    runs = as_snapshots(model, batch, outcomes)
    if runs.failures:
        progress.say(f"{len(runs.failures)} of {len(outcomes)} runs failed: see .failures.")
    return runs


def as_snapshots(model: Model, batch: Batch, outcomes: Sequence[Outcome]) -> Snapshots:
    """The runs that worked, named by their place in the batch."""
    done = {index: each for index, each in enumerate(outcomes) if isinstance(each, Run)}
    failures = tuple(each for each in outcomes if isinstance(each, Failure))
    if not done:
        raise failures[0].error(f"All {len(failures)} runs failed; mend the solver or its set-up.")
    meshed = isinstance(model, Solver) and any(run.fields for run in done.values())
    points, layout = rows(batch), model.layout() if meshed else {}  # type: ignore[attr-defined]
    layout["names"] = [str(index) for index in done]
    runs = _joined([points[index] for index in done], [*done.values()], model.outputs, layout)
    runs.failures = failures
    return runs


def read_store(path: Location) -> Snapshots:
    """The parameters and outputs of every solve in a store, even while a run adds to it.

    Solves that left an output undefined are left out.
    """
    store = Store(path) if (Path(path).expanduser() / "store.json").is_file() else None
    solved = [each for key in store.keys() if (each := store.load(key, False))] if store else []  # noqa: SIM118
    solved = [(point, run) for point, run in solved if np.isfinite(run.outputs).all()]
    if store is None or not solved:
        raise FileNotFoundError(f"{path} is not a store, or holds no finished solve yet.")
    points, runs = zip(*solved, strict=True)
    return _joined(points, runs, store.header()["outputs"], {})


def _joined(
    points: Sequence[Batch], runs: Sequence[Run], outputs: Sequence[str], layout: dict[str, Any]
) -> Snapshots:
    named = dict(zip(outputs, np.stack([run.outputs for run in runs]).T, strict=True))
    fields = stacked([run.fields for run in runs])
    return Snapshots(stacked(points), fields, outputs=named, **layout)
