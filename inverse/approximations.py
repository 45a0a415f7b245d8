"""`find_map` and `laplace`: quick answers, for some tens of solves."""

import time
from typing import TYPE_CHECKING, Any

import numpy as np

from forward import progress
from forward.running.executors import Executor
from forward.running.runner import Runner
from forward.threads import one_thread
from inverse.problem.budget import Budget, Stalled
from inverse.problem.fields.truncation import Cut, runner_for, widened
from inverse.problem.problem import Problem
from inverse.problem.solver import SolverTarget
from inverse.problem.targets import Target, TensorTarget
from inverse.results.result import NotConverged, build_approximation
from inverse.workflow.modes.peaks import STARTS, Peaks
from surrogates.protocol import Surrogate

if TYPE_CHECKING:
    from xarray import DataTree

_TOLERANCE = 0.1


def find_map(
    problem: Problem, *, seed: int, starts: int = STARTS, executor: Executor = None
) -> dict[str, Any]:
    """The most probable value of each parameter, a field's at every node.

    The density is that of the unbounded coordinates in which chains move: the logarithm of a
    positive parameter, and the logit of one with two limits.

    Args:
        starts: the prior's median, and then draws of the prior.
    """
    peaks, cut, _ = _peaks(problem, np.random.default_rng(seed), starts, executor)
    return cut.problem.physical(peaks.points.values[peaks.points.log_density().argmax()])


def laplace(
    problem: Problem,
    *,
    seed: int,
    starts: int = STARTS,
    draws: int = 4000,
    executor: Executor = None,
) -> "DataTree":
    """Draws of a Gaussian at each peak of the posterior, with Gauss-Newton's curvature.

    This is exact for a linear model with normal priors and noise. For any other, nothing checks
    it: its verdict is ``"unverified"``. The result has the groups ``posterior``, ``prior``,
    ``observed_data`` and any ``fields``, and ``log_evidence`` among its ``attrs``.
    """
    started, rng = time.perf_counter(), np.random.default_rng(seed)
    peaks, (problem, caution), budget = _peaks(problem, rng, starts, executor)
    log_evidence = float(np.logaddexp.reduce(peaks.log_masses))
    which = rng.choice(
        len(peaks.points), draws + -draws % 4, p=np.exp(peaks.log_masses - log_evidence)
    )
    z = peaks.mixture.centres[which] + peaks.mixture.offsets(which, np.ones(len(which)), rng)
    attrs = {"verdict": "unverified", "sampler": "Laplace", "seed": seed}
    attrs |= {"full_solves": budget.full_solves, "adjoint_solves": budget.adjoint_solves}
    attrs |= {"log_evidence": log_evidence, "peaks": len(peaks.points), "cautions": caution}
    result = build_approximation(problem, problem.decode(z)[0], attrs, rng)
    result.attrs["seconds"] = time.perf_counter() - started
    return result


@one_thread()
def _peaks(
    problem: Problem, rng: np.random.Generator, starts: int, executor: Executor
) -> tuple[Peaks, Cut, Budget]:
    if not isinstance(starts, int | np.integer) or starts < 1:
        raise ValueError(f"starts is {starts!r}; expected a positive integer.")
    runner, budget = Runner(problem.model, None, executor, optional=problem.predicted), Budget()
    settings = runner, budget, _TOLERANCE, rng.spawn(1)[0]
    cut = widened(problem, None, *settings)
    while True:
        problem = cut.problem
        target: Target = SolverTarget(problem, budget, runner_for(problem, runner))
        if isinstance(problem.model, Surrogate):
            target = TensorTarget(problem, problem.model, budget)
        try:
            peaks = Peaks.find(target, rng, starts, precisely=True)
        except Stalled as reason:
            raise NotConverged(f"No peak: {reason}") from None
        if (cut := widened(problem, peaks.points.values, *settings)).problem is problem:
            break
    progress.say(f"Peaks found: {len(peaks.points)}, for {budget.full_solves:,} full solves.")
    if cut.caution:
        progress.say(cut.caution)
    return peaks, cut, budget
