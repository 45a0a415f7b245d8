"""Simulation-based calibration: is the truth's rank among the posterior's draws uniform?"""

import functools
import time
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from forward import engine, progress
from forward.arrays import Array, columns
from forward.names import listing, positions, require_known
from forward.outcomes import Run, SolveFailed
from forward.running.executors import Dispatcher, Executor
from forward.running.pool import Lost, end_idle_workers
from forward.running.runner import Runner
from forward.snapshots.container import Snapshots
from inverse.problem.fields.expansion import on_weights
from inverse.problem.problem import Problem
from inverse.results.result import FORMAT_VERSION, NotConverged
from inverse.sampling import sample
from surrogates.protocol import Surrogate

if TYPE_CHECKING:
    from xarray import DataTree

RANKED_DRAWS = 199
FIT = "log_likelihood"
_LEVEL = 0.9
_RISK = 0.01
_BINS = 10
# TensorFlow never frees a compiled program, and a simulation leaves about 30 MB of them.
_PER_PROCESS = 40
_MOST_FAILED = 0.05
_FEWEST, _MOST = 20, 100_000


def check_calibration(
    problem: Problem,
    *,
    seed: int,
    simulations: int = 200,
    correct: bool = True,
    held_out: Snapshots | None = None,
    executor: Executor = None,
    **settings: Any,
) -> "DataTree":
    """Run `sample` on data that are simulated from draws of the prior, and rank those draws.

    The problem's own readings are not used, only their names and noise. Each simulation costs as
    much as one `sample`, training included.

    Args:
        correct: ``False`` trusts the given ``surrogate=``, with no audit or correction. The data
            still come from the full model.
        held_out: for a problem without a solver: runs at draws of the prior, which its surrogate
            never saw. Each gives one simulation.
        executor: shares out the simulations; see `sweep`.
        settings: go to `sample`. By default ``ess=400``.

    Returns:
        Groups with a variable per unknown, and one for the log-likelihood, which shows data that
        were ignored: ``prior_sbc`` (ranks from 0 to 1, for ``az.plot_ecdf_pit``), ``coverage`` (of
        90% intervals) and ``p_value`` (of uniform ranks). ``attrs["calibrated"]`` is 1 or 0.
        Runs with the verdict ``approximate`` are ranked too, and ``attrs["approximate"]`` counts
        them.
    """
    started, rng = time.perf_counter(), np.random.default_rng(seed)
    simulations = simulations if held_out is None else min(simulations, len(held_out))
    if not _FEWEST <= simulations <= _MOST:
        raise ValueError(
            f"there would be {simulations} simulations; expected {_FEWEST} to {_MOST:,}."
        )
    truths, outputs = _truths(problem, simulations, held_out, executor, rng)
    data, seeds = problem.simulate(truths, outputs, rng), rng.integers(2**31, size=len(truths))
    if not correct:
        if not isinstance(surrogate := settings.pop("surrogate", None), Surrogate):
            raise TypeError("correct=False tests a surrogate as it is; give one as surrogate=.")
        problem.require_fits(surrogate := on_weights(surrogate, problem.fields))
        problem = problem.with_model(surrogate)
    # A solver that may crash or hang keeps a process of its own.
    apart = executor != 0 and getattr(problem.model, "may_crash", False)
    settings = {"ess": 400, "executor": int(apart)} | settings
    task = functools.partial(_ranks, engine.Loaded(), problem, settings)
    jobs, found = list(zip(truths, outputs, data, seeds, strict=True)), {}
    dispatcher = Dispatcher(task, executor)
    share = _PER_PROCESS * dispatcher.workers
    with progress.bar("simulations", len(jobs), unit="posterior") as bar:
        for start in range(0, len(jobs), share):
            for index, outcome in dispatcher.as_finished(jobs[start : start + share]):
                found[start + index] = outcome
                bar.update()
            end_idle_workers()
    failed = [each.reason for each in found.values() if isinstance(each, Lost)]
    done = [found[index] for index in sorted(found) if not isinstance(found[index], Lost)]
    if not done:
        raise NotConverged(f"No simulation gave a posterior. The first: {failed[0]}")
    ranks, solves, approximate = map(np.array, zip(*done, strict=True))
    result = _judged(problem, (ranks + 0.5) / (RANKED_DRAWS + 1), failed)
    result.attrs.update(seed=seed, full_solves=int(solves.sum()), format_version=FORMAT_VERSION)
    result.attrs["approximate"] = int(approximate.sum())
    if approximate.any():
        progress.say(f"{approximate.sum()} of the posteriors were approximate: their budget ended.")
    result.attrs["seconds"] = time.perf_counter() - started
    return result


def _truths(
    problem: Problem,
    count: int,
    held_out: Snapshots | None,
    executor: Executor,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Independent draws of all unknowns, and the observed outputs there."""
    unknowns, model = problem.unknowns, problem.model
    values = problem.decode(unknowns.coordinates(rng.random((count, unknowns.dimension))))[0]
    if held_out is not None:
        require_known(model.parameters, held_out.parameters, "runs' parameter", "the problem")
        runs = held_out.take(rng.permutation(len(held_out))[:count])
        values[:, : problem.prior.dimension] = columns(runs.parameters, model.parameters)
        sensors = getattr(model, "sensors", {})
        return values, np.column_stack([runs.reading(n, sensors.get(n)) for n in problem.observed])
    if not problem.has_solver:
        raise ValueError(
            "the problem's model is a surrogate, which would pass on its own data. Give it its "
            "solver, or give held_out= runs that the surrogate has not seen."
        )
    runner = Runner(model, None, executor, optional=problem.predicted)
    solve = runner.outcomes if problem.failure_means_zero else runner.runs
    done = {
        at: run for at, run in enumerate(solve(problem.parameters(values))) if isinstance(run, Run)
    }
    observed = positions(problem.observed, model.outputs)
    return values[[*done]], np.stack([run.outputs[observed] for run in done.values()])


def _ranks(
    _: engine.Loaded,
    problem: Problem,
    settings: dict[str, Any],
    job: tuple[Array, Array, Array, int],
) -> tuple[Array, int, bool] | Lost:
    """How many thinned draws lie below the truth; the solves; and whether those were too few."""
    truth, outputs, data, seed = job
    problem = problem.with_readings(data)
    try:
        with progress.silenced(), warnings.catch_warnings():
            # What sample tells its caller of one simulation: a misfit, or a budget that ended.
            warnings.filterwarnings("ignore", module=__name__)
            result = sample(problem, seed=int(seed), **settings)
    except (NotConverged, SolveFailed) as error:
        return Lost(str(error), "")
    draws = {name: np.concatenate(each.values) for name, each in result.posterior.data_vars.items()}
    (pointwise,) = result.log_likelihood.data_vars.values()
    draws[FIT] = pointwise.values.sum(axis=2).ravel()
    values = columns(draws, [*problem.unknowns.names, FIT])
    fit = problem.likelihood.pointwise(data, outputs[None], problem.noise(truth[None]))
    thinned = values[np.linspace(0, len(values) - 1, RANKED_DRAWS).astype(int)]
    ranks = (thinned < np.append(truth, np.sum(fit))).sum(axis=0)
    return ranks, result.attrs["full_solves"], result.attrs["verdict"] == "approximate"


def _judged(problem: Problem, ranks: Array, failed: list[str]) -> "DataTree":
    from arviz_base import from_dict
    from scipy import stats
    from xarray import Dataset

    count, size = ranks.shape
    inside = (abs(ranks - 0.5) < _LEVEL / 2).sum(axis=0)
    counts = (ranks[..., None] * _BINS // 1 == np.arange(_BINS)).sum(axis=0)
    # The histogram sees a wrong shape; the coverage sees a wrong width sooner.
    widths = [stats.binomtest(each, count, _LEVEL).pvalue for each in inside]
    p_values = np.minimum(2 * np.minimum(stats.chisquare(counts, axis=1).pvalue, widths), 1)

    def named(values: Array) -> dict[str, Array]:
        return problem.unknowns.by_name(values) | {FIT: values[..., -1]}

    result: DataTree = from_dict({"prior_sbc": named(ranks[None])})
    for group, values in (("coverage", inside / count), ("p_value", p_values)):
        result[group] = Dataset(
            {n: ([f"{n}_dim_0"][: v.ndim], v) for n, v in named(values).items()}
        )
    suspect = [name for name, p in named(p_values).items() if p.min() < _RISK / size]
    calibrated = not suspect and len(failed) <= _MOST_FAILED * (count + len(failed))
    result.attrs.update(calibrated=int(calibrated), simulations=count, failed=len(failed))
    low, high = np.quantile(inside[:-1] / count, [0, 1])
    progress.say(
        f"{'Calibrated' if calibrated else 'Not calibrated'}: in {count} simulations, 90% "
        f"intervals cover {low:.0%} to {high:.0%}."
    )
    if suspect:
        progress.say(f"The ranks of {listing(suspect)} are not uniform.")
    if failed:
        progress.say(f"{len(failed)} more gave no posterior, and are left out: {failed[0]}")
    return result
