"""Many runs of a model, kept as snapshots."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from forward.arrays import rows
from forward.model import Model, Solver, valid_batch
from forward.snapshots.container import Snapshots
from forward.workers import map_in_order


def sweep(model: Model, parameters: Mapping[str, ArrayLike]) -> Snapshots:
    """Run the model at n values of each parameter, on all cores, keeping its fields."""
    batch = valid_batch(model, parameters)
    if isinstance(model, Solver):
        runs = map_in_order(Solver.run, model, rows(batch))
        outputs, layout = np.stack([run.outputs for run in runs]), model.layout()
        fields = {name: np.stack([run.fields[name] for run in runs]) for name in runs[0].fields}
    else:
        outputs, fields, layout = model.evaluate(batch), {}, {}
    named = dict(zip(model.outputs, outputs.T, strict=True))
    return Snapshots(batch, fields, outputs=named, **layout)
