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
from inverse.problem.likelihood import Gaussian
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
        self._problem, likelihood = problem, problem.observations.likelihood
        task = functools.partial(_solved, runner.model, likelihood, np.array(observed))
        self._dispatcher = Dispatcher(task, runner.executor)

    def __call__(self, values: Array) -> Gradients:
        problem = self._problem
        outputs = np.full((len(values), len(problem.observed)), np.nan)
        found = Gradients(outputs, np.full((len(values), problem.prior.dimension), np.nan), {})
        scales = problem.noise_scale(values) * np.ones((len(values), 1))
        # Only a diverging trajectory is not finite, and NaN marks it as one.
        finite = np.flatnonzero(np.isfinite(values).all(axis=1))
        # One message per worker, for a small model is solved faster than it is sent.
        shares = [at for at in np.array_split(finite, self._dispatcher.workers) if len(at)]
        jobs = [(problem.parameters(values[at]), scales[at]) for at in shares]
        for index, part in self._dispatcher.as_finished(jobs):
            if isinstance(part, Lost):
                raise SolveFailed(f"a solve {part.reason}.\n{part.log}")
            at = shares[index]
            found.outputs[at], found.gradients[at] = part.outputs, part.gradients
            found.failures.update({at[row]: each for row, each in part.failures.items()})
        return found


@np.errstate(all="ignore")
def _solved(
    model: Differentiable, likelihood: Gaussian, observed: Indices, job: tuple[Batch, Array]
) -> Gradients:
    batch, scales = job
    size = sum(values[0].size for values in batch.values())
    blank = np.full((len(scales), len(observed)), np.nan)
    found = Gradients(blank, np.full((len(scales), size), np.nan), {})
    weights = np.zeros((1, len(model.outputs)))
    for row, (point, scale) in enumerate(zip(rows(batch), scales, strict=True)):
        try:
            run, gradients = model.linearised(point)
            weights[0, observed] = likelihood.slope(outputs := run.outputs[observed], scale)
            # Outputs that the noise rules out have no likelihood, but are no failure.
            if np.isfinite(weights).all():
                found.outputs[row], found.gradients[row] = outputs, gradients(weights)[0]
        except SolveFailed as error:
            found.failures[row] = Failure(point, f"failed: {error}")
    return found
