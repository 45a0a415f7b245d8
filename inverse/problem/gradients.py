"""The likelihood's gradient through a solver: one full and one adjoint solve per point."""

import functools
from typing import NamedTuple

import numpy as np

from forward.adjoint import Differentiable
from forward.arrays import Array, Batch, Indices, rows
from forward.outcomes import Failure, SolveFailed
from forward.running.executors import Dispatcher
from forward.running.pool import Lost
from forward.running.runner import Runner
from inverse.problem.likelihood import Likelihood, Unknowns
from inverse.problem.problem import Problem


class Gradients(NamedTuple):
    """NaN in the rows that have none."""

    outputs: Array
    """The observed ones."""
    gradients: Array
    """Of the log-likelihood, in the parameters."""
    failures: dict[int, Failure]


class Adjoints:
    """Shares a batch out among the workers. Nothing is stored: a trajectory is never met again."""

    def __init__(self, problem: Problem, runner: Runner, observed: list[int]) -> None:
        self._problem = problem
        task = functools.partial(
            _solved, runner.model, problem.likelihood, problem.readings, np.array(observed)
        )
        self._dispatcher = Dispatcher(task, runner.executor)

    def __call__(self, values: Array) -> Gradients:
        problem = self._problem
        outputs = np.full((len(values), len(problem.observed)), np.nan)
        found = Gradients(outputs, np.full((len(values), problem.prior.dimension), np.nan), {})
        # Only a diverging trajectory is not finite, and NaN marks it as one.
        finite = np.flatnonzero(np.isfinite(values).all(axis=1))
        # One message per worker, for a small model is solved faster than it is sent.
        shares = [at for at in np.array_split(finite, self._dispatcher.workers) if len(at)]
        jobs = [(problem.parameters(values[at]), problem.noise(values[at])) for at in shares]
        for index, part in self._dispatcher.as_finished(jobs):
            if isinstance(part, Lost):
                raise SolveFailed(f"a solve {part.reason}.\n{part.log}")
            at = shares[index]
            found.outputs[at], found.gradients[at] = part.outputs, part.gradients
            found.failures.update({at[row]: each for row, each in part.failures.items()})
        return found


@np.errstate(all="ignore")
def _solved(
    model: Differentiable,
    likelihood: Likelihood,
    data: Array,
    observed: Indices,
    job: tuple[Batch, Unknowns],
) -> Gradients:
    batch, unknowns = job
    points = rows(batch)
    size = sum(values[0].size for values in batch.values())
    blank = np.full((len(points), len(observed)), np.nan)
    found = Gradients(blank, np.full((len(points), size), np.nan), {})
    weights = np.zeros((1, len(model.outputs)))
    for row, point in enumerate(points):
        own = {name: values[row : row + 1] for name, values in unknowns.items()}
        try:
            run, gradients = model.linearised(point)
            outputs = run.outputs[observed]
            weights[:, observed] = likelihood.gradient(data, outputs[None], own)
            # Outputs that the noise rules out have no likelihood, but are no failure.
            if np.isfinite(weights).all():
                found.outputs[row], found.gradients[row] = outputs, gradients(weights)[0]
        except SolveFailed as error:
            found.failures[row] = Failure(point, f"failed: {error}")
    return found
