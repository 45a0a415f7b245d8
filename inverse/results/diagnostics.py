"""How a run went: its cost by stage, its failed solves, and its surrogate's error."""

from typing import TYPE_CHECKING, Any

import numpy as np

from forward.arrays import Array
from inverse.workflow.inference import Inference

if TYPE_CHECKING:
    from xarray import Dataset

_MOST_FAILURES = 20


def diagnostics(inference: Inference) -> "Dataset":
    """The result's group of that name."""
    from xarray import Dataset

    budget = inference.budget
    budget.enter("done")
    stages = [name for name, spent in budget.seconds.items() if budget.solves[name] or spent > 0.01]
    failures = inference.solver.runner.failures[:_MOST_FAILURES]
    variables: dict[str, Any] = {
        "solves": ("stage", [budget.solves[name] for name in stages]),
        "seconds": ("stage", [budget.seconds[name] for name in stages]),
        "missing": ("left_out", np.array(inference.problem.observations.missing, dtype=str)),
        "failure": ("failed", np.array([str(each) for each in failures], dtype=str)),
    }
    if (ratios := _error_over_noise(inference)) is not None:
        variables["surrogate_error"] = "output", ratios
    return Dataset(variables, {"stage": stages, "output": list(inference.problem.observed)})


def _error_over_noise(inference: Inference) -> Array | None:
    """For each reading: as the last audit measured it, or else as the surrogate states it."""
    problem, audit, draws = inference.problem, inference.last_audit, inference.draws
    if audit is not None and len(audit.solved):
        true, points = audit.solved.outputs[:, inference.solver.observed], audit.solved
        said = audit.claimed.outputs[:, audit.observed]
    elif draws is not None and not problem.has_solver:
        points, at = draws.points, draws.target.observed
        true, said = points.outputs[:, at], (points.outputs + points.error)[:, at]
    else:
        return None
    errors = (true - said) / problem.noise_sd(points.values, said)
    return np.sqrt(np.mean(errors**2, axis=0))
