"""`find_map` and `laplace`: quick answers, for some tens of solves."""

import time
from typing import TYPE_CHECKING, Any

import numpy as np

from forward import progress
from forward.arrays import Array
from forward.running.executors import Executor
from forward.running.runner import Runner
from forward.threads import one_thread
from inverse.problem.budget import Budget, Stalled
from inverse.problem.fields.truncation import Cut, until_the_cut_stands
from inverse.problem.problem import Problem
from inverse.problem.solver import SolverTarget
from inverse.problem.targets import Target, TensorTarget
from inverse.results.result import NotConverged, build_approximation
from inverse.workflow.search.landscape import Landscape
from inverse.workflow.search.modes import Modes
from inverse.workflow.search.optimiser import Optimiser
from surrogates.protocol import Surrogate

if TYPE_CHECKING:
    from xarray import DataTree

_STARTS, _TOLERANCE = 8, 0.1


def find_map(
    problem: Problem, *, seed: int, starts: int = _STARTS, executor: Executor = None
) -> dict[str, Any]:
    """The most probable value of each parameter, a field's at every node.

    The density is that of the unbounded coordinates in which chains move: the logarithm of a
    positive parameter, and the logit of one with two limits.

    Args:
        starts: the prior's median, and then draws of the prior.
    """
    modes, cut, _ = _modes(problem, np.random.default_rng(seed), starts, executor)
    return cut.problem.physical(modes.points.values[modes.points.log_density().argmax()])


def laplace(
    problem: Problem,
    *,
    seed: int,
    starts: int = _STARTS,
    draws: int = 4000,
    executor: Executor = None,
) -> "DataTree":
    """Draws of a Gaussian at each mode of the posterior, with Gauss-Newton's curvature.

    This is exact for a linear model with normal priors and noise. For any other, nothing checks
    it: its verdict is ``"unverified"``. The result has the groups ``posterior``, ``prior``,
    ``observed_data`` and any ``fields``, and ``log_evidence`` among its ``attrs``.
    """
    started, rng = time.perf_counter(), np.random.default_rng(seed)
    modes, (problem, caution), budget = _modes(problem, rng, starts, executor)
    log_evidence = modes.log_evidence
    which = rng.choice(
        len(modes.points), draws + -draws % 4, p=np.exp(modes.log_masses - log_evidence)
    )
    z = modes.mixture.centres[which] + modes.mixture.offsets(which, np.ones(len(which)), rng)
    attrs = {"verdict": "unverified", "sampler": "Laplace", "seed": seed}
    attrs |= {"full_solves": budget.full_solves, "adjoint_solves": budget.adjoint_solves}
    attrs |= {"log_evidence": log_evidence, "peaks": len(modes.points), "cautions": caution}
    result = build_approximation(problem, problem.decode(z)[0], attrs, rng)
    result.attrs["seconds"] = time.perf_counter() - started
    return result


@one_thread()
def _modes(
    problem: Problem, rng: np.random.Generator, starts: int, executor: Executor
) -> tuple[Modes, Cut, Budget]:
    if not isinstance(starts, int | np.integer) or starts < 1:
        raise ValueError(f"starts is {starts!r}; expected a positive integer.")
    runner, budget = Runner(problem.model, None, executor, optional=problem.predicted), Budget()

    def infer(problem: Problem, runner: Runner) -> tuple[Modes, Array]:
        target: Target = SolverTarget(problem, budget, runner)
        if isinstance(problem.model, Surrogate):
            target = TensorTarget(problem, problem.model, budget)
        modes = _optimised(target, starts, rng)
        return modes, modes.points.values

    modes, cut = until_the_cut_stands(infer, problem, runner, budget, _TOLERANCE, rng.spawn(1)[0])
    progress.say(f"Modes found: {len(modes.points)}, for {budget.full_solves:,} full solves.")
    if cut.caution:
        progress.say(cut.caution)
    return modes, cut, budget


def _optimised(target: Target, starts: int, rng: np.random.Generator) -> Modes:
    origins = target.problem.unknowns.draw_coordinates(starts, rng)
    origins[0] = 0
    optimiser = Optimiser(landscape := Landscape(target), precise=True)
    optimiser.run(landscape.evaluate(origins), range(starts))
    try:
        modes = Modes.at(optimiser.basins)
    except Stalled as reason:
        raise NotConverged(f"No mode: {reason}") from None
    if not max(optimiser.basins, key=lambda each: each.top.log_density).converged:
        raise NotConverged(
            "No mode: the density was still rising after hundreds of steps, along a curved ridge. "
            "No single point or Gaussian describes that: use sample."
        )
    return modes
