"""Runs of a model: their parameters, fields and outputs."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from forward.arrays import Batch, as_batch, rows
from forward.model import Model, Solver, valid_batch
from forward.workers import map_in_order


class Snapshots:
    """Runs of a model, with the run as the first axis of every array.

    Args:
        parameters: ``{name: (runs,)}``.
        fields: ``{name: (runs, nodes)}``, or ``(runs, times, nodes)`` where `times` is given.
        times: the times of the second axis.
        outputs: ``{name: (runs,)}``.
    """

    def __init__(
        self,
        parameters: Mapping[str, ArrayLike],
        fields: Mapping[str, ArrayLike],
        times: ArrayLike | None = None,
        *,
        outputs: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        self.parameters = as_batch(parameters, tuple(parameters))
        self.times = None if times is None else np.asarray(times, dtype=np.float64)
        leading = (len(self),) if self.times is None else (len(self), len(self.times))
        self.fields = _shaped(fields, leading, with_nodes=True)
        self.outputs = _shaped(outputs or {}, (len(self),), with_nodes=False)

    def __len__(self) -> int:
        return len(next(iter(self.parameters.values())))

    def take(self, runs: ArrayLike) -> "Snapshots":
        """The runs at these indices, or where this mask is true."""
        parameters, fields, outputs = (
            {name: values[np.asarray(runs)] for name, values in group.items()}
            for group in (self.parameters, self.fields, self.outputs)
        )
        return Snapshots(parameters, fields, self.times, outputs=outputs)

    def split(self, fraction: float, seed: int) -> tuple["Snapshots", "Snapshots"]:
        """This fraction of the runs, chosen at random, and the rest."""
        count = round(fraction * len(self))
        if not 0 < count < len(self):
            raise ValueError(f"a fraction of {fraction} leaves one side of {len(self)} runs empty.")
        chosen = np.random.default_rng(seed).permutation(len(self)) < count
        return self.take(chosen), self.take(~chosen)


def _shaped(arrays: Mapping[str, ArrayLike], leading: tuple[int, ...], with_nodes: bool) -> Batch:
    converted = {name: np.asarray(values, dtype=np.float64) for name, values in arrays.items()}
    for name, values in converted.items():
        if (values.shape[:-1] if with_nodes else values.shape) != leading:
            expected = ", ".join(map(str, leading)) + (", nodes" if with_nodes else ",")
            raise ValueError(f"{name!r} has shape {values.shape}; expected ({expected}).")
    return converted


def sweep(model: Model, parameters: Mapping[str, ArrayLike]) -> Snapshots:
    """Run the model at n values of each parameter, on all cores, keeping its fields."""
    batch = valid_batch(model, parameters)
    if isinstance(model, Solver):
        runs = map_in_order(Solver.run, model, rows(batch))
        outputs = np.stack([run.outputs for run in runs])
        fields = {name: np.stack([run.fields[name] for run in runs]) for name in runs[0].fields}
    else:
        outputs, fields = model.evaluate(batch), {}
    return Snapshots(batch, fields, outputs=dict(zip(model.outputs, outputs.T, strict=True)))
