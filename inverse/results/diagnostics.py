"""How a run went: its cost by stage, its failed solves, and its surrogate's error."""

from typing import TYPE_CHECKING, Any

import numpy as np

from forward.arrays import Array
from inverse.problem.targets import EmulatorTarget
from inverse.workflow.run import Run

if TYPE_CHECKING:
    from xarray import Dataset

_MOST_FAILURES = 20


def diagnostics(run: Run) -> "Dataset":
    """The result's group of that name."""
    from xarray import Dataset

    budget = run.study.budget
    budget.enter("done")
    stages = [name for name, spent in budget.seconds.items() if budget.solves[name] or spent > 0.01]
    failures = run.solver.runner.failures[:_MOST_FAILURES]
    variables: dict[str, Any] = {
        "solves": ("stage", [budget.solves[name] for name in stages]),
        "seconds": ("stage", [budget.seconds[name] for name in stages]),
        "missing": ("left_out", np.array(run.study.problem.observations.missing, dtype=str)),
        "failure": ("failed", np.array([str(each) for each in failures], dtype=str)),
    }
    if (ratios := _error_over_noise(run)) is not None:
        variables["surrogate_error"] = "output", ratios
    return Dataset(variables, {"stage": stages, "output": list(run.study.problem.observed)})


def roughness(run: Run) -> dict[str, float]:
    """For ``attrs``: the solver's own scatter over the noise, at its largest."""
    draws = run.study.draws
    if draws is None or not isinstance(target := draws.target, EmulatorTarget):
        return {}
    points = draws.points[:: len(draws.points) // 64 + 1]
    noise = run.study.problem.noise_sd(points.values, points.outputs[:, target.observed])
    ratios = target.surrogate.roughness[target.observed] / np.median(noise, axis=0)
    return {"roughness": float(ratios.max())}


def _error_over_noise(run: Run) -> Array | None:
    """For each reading: as the last audit measured it, or else as the surrogate states it."""
    problem, audit, draws = run.study.problem, run.audit, run.study.draws
    if audit is not None and len(audit.solved):
        true, points = audit.solved.outputs[:, run.solver.observed], audit.solved
        said = audit.claimed.outputs[:, audit.observed]
    elif draws is not None and not problem.has_solver:
        points, at = draws.points, draws.target.observed
        true, said = points.outputs[:, at], (points.outputs + points.error)[:, at]
    else:
        return None
    errors = (true - said) / problem.noise_sd(points.values, true)
    return np.sqrt(np.mean(errors**2, axis=0))
