"""`sample`: from a problem to a posterior with a verdict."""

import math
import time
import warnings
from numbers import Integral
from typing import TYPE_CHECKING, get_args

import numpy as np

from forward import progress
from forward.model import Model
from forward.names import require_known
from forward.running.executors import Executor
from forward.running.fingerprint import digest
from forward.running.runner import Runner
from forward.running.store import Location
from forward.threads import one_thread
from inverse.problem.budget import Budget, Stalled
from inverse.problem.fields.expansion import on_weights, takes_weights
from inverse.problem.fields.truncation import runner_for, widened
from inverse.problem.problem import Problem
from inverse.problem.solver import SolverTarget
from inverse.results import cautions
from inverse.results.diagnostics import diagnostics
from inverse.results.result import MisfitWarning, NotConverged, build_result
from inverse.samplers.hmc import HMC
from inverse.samplers.kernel import Sampler
from inverse.workflow.inference import CORRECTIONS, Choice, Exact, Inference, Start
from surrogates.protocol import Surrogate

if TYPE_CHECKING:
    from xarray import DataTree

_MAX_ESS = 1_000_000
_TOLERANCE = 0.1
_MEANINGS = {
    "exact": "the draws are from the full model's posterior",
    "audited": "the surrogate's posterior agrees with the full model wherever it was checked",
    "unverified": "the draws are from a surrogate, and there is no solver to check it",
}


def sample(
    problem: Problem,
    *,
    seed: int,
    surrogate: Choice = "auto",
    sampler: Sampler = HMC(),  # noqa: B008 (it is immutable)
    exact: Exact = False,
    ess: float = 1000,
    start: Start = "auto",
    max_solves: int | None = None,
    store: Location | None = None,
    executor: Executor = None,
) -> "DataTree":
    """The problem's posterior, checked against its solver.

    Args:
        seed: fixes every draw.
        surrogate: ``"auto"`` builds a reduced basis where the model exposes its operators, and a
            regression where it is a black box. ``None`` samples the model itself. Or give a
            surrogate, or a cheaper model from which only the difference is learnt.
        sampler: `HMC`, `Emcee` or `PCN`. A model without gradients is sampled with one of the last.
        exact: correct even a surrogate that passes its audit. ``True`` chooses the method;
            ``"importance"`` and ``"delayed_acceptance"`` name the one to try first.
        ess: the bulk and tail effective sample size to reach in every parameter.
        start: ``"tempering"`` from the prior, which finds modes best; or ``"laplace"``, at the
            peaks that a few climbs find, which many unknowns need.
        max_solves: a hard limit on the full solves of this call, training included.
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
    _require_valid(seed, surrogate, sampler, exact, ess, max_solves)
    require_known([start], get_args(Start.__value__), "start", given_in="sample")
    given = isinstance(surrogate, Surrogate | Model)
    fixed = takes_weights(surrogate, problem.fields)
    if caution := cautions.below_the_bed(problem):
        progress.say(caution)  # now too, before any solve is spent on them
    rng, budget = np.random.default_rng(seed), Budget(max_solves or math.inf)
    runner = Runner(problem.model, store, executor)
    # Random numbers of its own, so that a run whose cut stands is the same as without the check.
    settings = runner, budget, _TOLERANCE, np.random.default_rng([seed, 1])
    budget.enter("truncation")
    cut = widened(problem, None, *settings, fixed=fixed)
    while True:
        problem = cut.problem
        budget.enter("training")
        solver = SolverTarget(problem, budget, runner_for(problem, runner))
        if store is not None:
            solver.inherit(_run_name(problem, seed))
        inference = Inference(solver, sampler, exact, ess, start, rng)
        try:
            with one_thread():
                choice = on_weights(surrogate, problem.fields) if given else surrogate
                verdict, reason = inference.run(choice), None
        except Stalled as stalled:
            verdict, reason = "not converged", str(stalled)
        if reason or inference.draws is None:
            break
        budget.enter("truncation")
        cut = widened(problem, inference.draws.points.values, *settings, fixed=fixed)
        if cut.problem is problem:
            break
    attrs = {
        "verdict": verdict,
        "seed": seed,
        "cautions": cut.caution,
        "sampler": repr(inference.sampler),
        **inference.notes,
    }
    attrs |= {"full_solves": budget.full_solves, "adjoint_solves": budget.adjoint_solves}
    attrs |= {"failed_solves": len(runner.failures), "stored_solves": runner.recalled}
    attrs |= {"reason": reason or "", "earlier_solves": getattr(surrogate, "full_solves", 0)}
    budget.enter("summing up")
    result = build_result(problem, inference.draws, attrs, rng)
    result["diagnostics"] = diagnostics(inference)
    result.attrs["seconds"] = time.perf_counter() - started
    misfit = result.attrs["misfit"] and f"Misfit: {result.attrs['misfit']}"
    if reason:
        raise NotConverged(f"No verdict: {reason} {misfit}".strip(), result)
    _announce(result)
    if misfit:
        warnings.warn(misfit, MisfitWarning, stacklevel=2)
    return result


def _run_name(problem: Problem, seed: int) -> str:
    """A call that differs only in how far it goes takes the same path, and so resumes too."""
    ones, draws = np.ones((1, problem.unknowns.dimension)), problem.unknowns.draw(4, seed=0)
    sds = problem.noise_sd(ones, problem.readings[None])[0]
    parts = [int(seed), problem.observed, problem.readings, sds, draws]
    return f"sample-{digest(parts)[:16]}"


def _require_valid(
    seed: object, surrogate: object, sampler: object, exact: object, ess: float, max_solves: object
) -> None:
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**63:
        raise ValueError(f"seed is {seed!r}; expected an integer from 0 to 2**63 - 1.")
    if not (isinstance(surrogate, Surrogate | Model) or surrogate in ("auto", None)):
        raise TypeError(
            f"surrogate is {surrogate!r}; expected 'auto', None, a cheaper model, or a surrogate "
            "such as forward.from_tensor_function(...) or surrogates.greedy_basis(...)."
        )
    if not isinstance(sampler, Sampler) or isinstance(sampler, type):
        raise TypeError(f"sampler is {sampler!r}; expected inverse.HMC(), Emcee() or PCN().")
    if exact not in (True, False, *CORRECTIONS):
        raise ValueError(f"exact is {exact!r}; expected True, False or one of {[*CORRECTIONS]}.")
    if not 0 < ess <= _MAX_ESS:
        raise ValueError(f"ess is {ess}; expected a positive number up to {_MAX_ESS:,}.")
    if max_solves is not None and not (isinstance(max_solves, Integral) and int(max_solves) > 0):
        raise ValueError(f"max_solves is {max_solves!r}; expected a positive integer or None.")


def _announce(result: "DataTree") -> None:
    attrs = result.attrs
    adjoint = f" and {attrs['adjoint_solves']:,} adjoint solves" if attrs["adjoint_solves"] else ""
    if attrs["cautions"]:
        progress.say(attrs["cautions"])
    progress.say(f"Verdict: {attrs['verdict']} ({_MEANINGS[attrs['verdict']]}).")
    progress.say(f"ESS at least {attrs['ess']:,.0f} and R-hat at most {attrs['rhat']:.3f}.")
    progress.say(f"{attrs['full_solves']:,} full solves{adjoint} in {attrs['seconds']:.1f} s.")
    for kind, fact in (("stored", "came from the store"), ("failed", "failed, and were skipped")):
        if count := attrs[f"{kind}_solves"]:
            progress.say(f"{count:,} of those {fact}.")
    if attrs["misfit"]:
        progress.say(f"Misfit: {attrs['misfit']}")
