"""`sample`: from a problem to a posterior with a verdict."""

import functools
import math
import time
import warnings
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np

from forward import progress
from forward.arrays import Array
from forward.running.executors import Executor
from forward.running.fingerprint import digest
from forward.running.runner import Runner
from forward.running.store import Location
from forward.threads import one_thread
from inverse.problem.budget import Budget
from inverse.problem.fields.expansion import takes_weights
from inverse.problem.fields.truncation import until_the_cut_stands
from inverse.problem.problem import Problem
from inverse.problem.solver import SolverTarget
from inverse.results import cautions
from inverse.results.diagnostics import diagnostics, roughness
from inverse.results.emulator import keep_emulator
from inverse.results.result import ApproximateWarning, MisfitWarning, NotConverged, build_result
from inverse.samplers.hmc import HMC
from inverse.samplers.kernel import Sampler
from inverse.workflow.plan import Choice, Exact, plan
from inverse.workflow.run import Run
from inverse.workflow.study import Start

if TYPE_CHECKING:
    from xarray import DataTree

_MEANINGS = {
    "exact": "the draws are from the full model's posterior",
    "audited": "the surrogate has moved no mean or sd by more than the tolerance",
    "approximate": "the budget ended first, and the audit's bound holds",
    "unverified": "the draws are from a surrogate, and there is no solver to check it",
}
# A solver's own scatter below this share of the noise is not worth a line.
_ROUGH = 0.02


def sample(
    problem: Problem,
    *,
    seed: int,
    surrogate: Choice = "auto",
    sampler: Sampler = HMC(),  # noqa: B008 (it is immutable)
    exact: Exact = False,
    tolerance: float = 0.1,
    ess: float = 1000,
    start: Start = "auto",
    max_solves: int | None = None,
    batch: int | None = None,
    store: Location | None = None,
    executor: Executor = None,
) -> "DataTree":
    """The problem's posterior, checked against its solver.

    Args:
        seed: fixes every draw.
        surrogate: ``"auto"`` builds a reduced basis where the model exposes its operators, and a
            regression where it is a black box. ``None`` samples the model itself. Or give a
            surrogate, an earlier result's `emulator_of`, or a cheaper model from which only the
            difference is learnt.
        sampler: `HMC`, `Emcee` or `PCN`. A model without gradients is sampled with one of the last.
        exact: correct even a surrogate that passes its audit. ``True`` chooses the method;
            ``"importance"`` and ``"delayed_acceptance"`` name the one to try first.
        tolerance: how far the surrogate may move any mean, in posterior sds, and any sd, as a
            share of itself.
        ess: the bulk and tail effective sample size to reach in every parameter.
        start: ``"tempering"`` from the prior; or ``"laplace"``, at the modes that the search
            finds, which many unknowns need.
        max_solves: a hard limit on the full solves of this call, training included. If it ends
            first, the verdict is ``approximate``. For a black box with d parameters the default is
            300 (d + 2), unless `exact` is asked for or `surrogate` is ``None``.
        batch: the solves that can run at once. Rounds are filled to this size, and so are fewer.
        store: a folder that keeps the solves. The same call resumes from it, and one with other
            data or another prior trains on it.
        executor: a Dask client, or the number of local workers; 0 solves in this process.

    Returns:
        An ArviZ ``DataTree``, whose ``attrs`` hold ``verdict``, ``full_solves`` and ``seconds``.

    Raises:
        NotConverged: no verdict was reached. It carries the partial result.
        SolveFailed: the solver failed inside the posterior.
    """
    started = time.perf_counter()
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**63:
        raise ValueError(f"seed is {seed!r}; expected an integer from 0 to 2**63 - 1.")
    planned = functools.partial(
        plan,
        surrogate=surrogate,
        sampler=sampler,
        exact=exact,
        tolerance=tolerance,
        ess=ess,
        start=start,
        max_solves=max_solves,
        batch=batch,
    )
    limit = planned(problem).max_solves  # which also refuses bad arguments before any solve
    if caution := cautions.below_the_bed(problem):
        progress.say(caution)  # now too, before any solve is spent on them
    rng, budget = np.random.default_rng(seed), Budget(limit or math.inf, batch)
    runner = Runner(problem.model, store, executor, optional=problem.predicted)

    def infer(problem: Problem, runner: Runner) -> tuple[Run, Array | None]:
        solver, chosen = SolverTarget(problem, budget, runner), planned(problem)
        budget.limit = chosen.max_solves or math.inf  # the default grows with a field's modes
        if store is not None:
            solver.inherit(_run_name(problem, seed, budget))
        with one_thread():
            run = Run(chosen, solver, rng).finished()
        draws = None if run.reason else run.study.draws
        return run, draws.points.values if draws else None

    fixed = takes_weights(surrogate, problem.fields)
    run, (problem, caution) = until_the_cut_stands(
        infer, problem, runner, budget, tolerance, rng.spawn(1)[0], fixed=fixed
    )
    attrs = {"seed": seed, "sampler": repr(run.sampler), **run.notes, **roughness(run)}
    attrs["cautions"] = f"{caution} {run.notes.get('cautions', '')}".strip()
    attrs |= {"tolerance": tolerance, "rounds": budget.rounds}
    attrs |= {"full_solves": budget.full_solves, "adjoint_solves": budget.adjoint_solves}
    attrs |= {"failed_solves": len(runner.failures), "stored_solves": runner.recalled}
    attrs |= {"reason": run.reason, "earlier_solves": getattr(surrogate, "full_solves", 0)}
    budget.enter("summing up")
    result = build_result(problem, run.study.draws, attrs, rng)
    result["diagnostics"] = diagnostics(run)
    keep_emulator(result, run.study.draws and run.study.draws.target.surrogate)
    result.attrs["seconds"] = time.perf_counter() - started
    misfit = result.attrs["misfit"] and f"Misfit: {result.attrs['misfit']}"
    if run.reason:
        parts = "No verdict:", run.reason, _scatter(result), misfit
        raise NotConverged(" ".join(filter(None, parts)), result)
    _announce(result)
    if result.attrs["verdict"] == "approximate":
        warnings.warn(_shortfall(result, exact), ApproximateWarning, stacklevel=2)
    if misfit:
        warnings.warn(misfit, MisfitWarning, stacklevel=2)
    return result


def _run_name(problem: Problem, seed: int, budget: Budget) -> str:
    """Calls of one name take the same path, and so resume. Any other trains on their solves."""
    ones, draws = np.ones((1, problem.unknowns.dimension)), problem.unknowns.draw(4, seed=0)
    sds = problem.noise_sd(ones, problem.readings[None])[0]
    parts = [int(seed), problem.observed, problem.readings, sds, draws, budget.limit, budget.batch]
    return f"sample-{digest(parts)[:16]}"


def _scatter(result: "DataTree") -> str:
    size = result.attrs.get("roughness", 0)
    return f"The solver's own scatter is up to {size:.2g} noise sds." if size > _ROUGH else ""


def _shortfall(result: "DataTree", exact: Exact) -> str:
    attrs = result.attrs
    total = attrs["full_solves"] + attrs["more_solves"]
    return (
        f"The budget is too short for {'exact draws' if exact else 'the verdict audited'}. After "
        f"{attrs['full_solves']:,} solves, each mean may be off by {attrs['audit_bound']:.2g} sd, "
        f"and each sd by as large a share. About {attrs['more_solves']:,} more should do: pass "
        f"max_solves={total}. With store=, the next call trains on this one's solves."
    )


def _announce(result: "DataTree") -> None:
    attrs = result.attrs
    adjoint = f" and {attrs['adjoint_solves']:,} adjoint solves" if attrs["adjoint_solves"] else ""
    if attrs["cautions"]:
        progress.say(attrs["cautions"])
    if scatter := _scatter(result):
        progress.say(scatter)
    progress.say(f"Verdict: {attrs['verdict']} ({_MEANINGS[attrs['verdict']]}).")
    progress.say(f"ESS at least {attrs['ess']:,.0f} and R-hat at most {attrs['rhat']:.3f}.")
    progress.say(f"{attrs['full_solves']:,} full solves{adjoint} in {attrs['seconds']:.1f} s.")
    for kind, fact in (("stored", "came from the store"), ("failed", "failed, and were skipped")):
        if count := attrs[f"{kind}_solves"]:
            progress.say(f"{count:,} of those {fact}.")
    if attrs["misfit"]:
        progress.say(f"Misfit: {attrs['misfit']}")
