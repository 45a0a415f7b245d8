"""Exact correction: draws of the full posterior, with the surrogate only proposing them."""

import warnings
from collections.abc import Callable, Iterator

import numpy as np

from forward import progress
from forward.arrays import Array, Indices
from inverse.checks.audit import log_weights
from inverse.problem.budget import Stalled
from inverse.problem.points import Points, effective_size, metropolis, resample
from inverse.problem.solver import SolverTarget
from inverse.samplers.chains import Chains
from inverse.samplers.draws import Draws, collect
from inverse.samplers.kernel import GROUPS, Stats

_MAX_PARETO_K = 0.7
_MIN_EFFICIENCY = 0.1
_TRIAL_DRAWS = 256
_ACCEPTED_IN_BURN_IN = 3


def importance_resampling(
    chains: Chains,
    solver: SolverTarget,
    ess: float,
    keep: Callable[[Draws], None],
    rng: np.random.Generator,
) -> Draws:
    """Independent draws of the surrogate's posterior, resampled with weights eʷ."""
    solved, w, goal = solver.no_points(), np.empty(0), float(_TRIAL_DRAWS)
    while True:
        # The last solves of a budget still go into the partial result.
        wanted = min(goal - len(solved) + GROUPS - 1, solver.budget.left)
        claimed = chains.independent(GROUPS * max(int(wanted // GROUPS), 1))
        solved = Points.join([solved, solver.evaluate(claimed.z, inside=True)])
        w = np.concatenate([w, log_weights(claimed, solved[-len(claimed) :])])
        efficiency = effective_size(w) / len(w)
        if not efficiency >= _MIN_EFFICIENCY:
            raise Stalled(f"only {efficiency:.0%} of the weighted draws are effective.")
        keep(draws := _resampled(solver, solved, w, rng))
        if draws.suffice(ess):
            _require_light_tail(w)
            return draws
        goal = max(len(w) * ess / draws.weighted_ess, len(w) + max(ess, 1000) / efficiency / 80)


def _resampled(solver: SolverTarget, solved: Points, w: Array, rng: np.random.Generator) -> Draws:
    # Each group's draws stay together and in their order, for R-hat. So do repeats, which ArviZ
    # then sees as autocorrelation and not as new draws.
    order = np.arange(len(w)).reshape(-1, GROUPS).T.ravel()
    chosen = order[resample(w[order], len(w), rng)]
    distinct = len(chosen) ** 2 / (np.bincount(chosen) ** 2).sum()
    stats = {"log_weight": w[chosen] - np.median(w)}
    return Draws(solver, solved[chosen], stats, min(effective_size(w), distinct))


def _require_light_tail(w: Array) -> None:
    from arviz_stats.base import array_stats

    weights = np.exp(w - w.max())
    # Pareto k has no scale. Where no weight is even twice the mean, it would measure round-off.
    if weights.mean() > 0.5:
        return
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # ArviZ warns of tied weights, and then gives no k
        k = float(array_stats.pareto_khat(weights[None], r_eff=1, tail="right"))
    if k > _MAX_PARETO_K:
        raise Stalled(f"the weights' tail is too heavy (Pareto k = {k:.2f}).")


def delayed_acceptance(
    chains: Chains,
    solver: SolverTarget,
    ess: float,
    keep: Callable[[Draws], None],
    rng: np.random.Generator,
) -> Draws:
    """Runs of the frozen, reversible surrogate kernel, each accepted with min(1, exp(w' - w))."""
    solved = solver.evaluate(chains.points.z, inside=True)

    # With an ensemble, each half is corrected before the other half moves on the strength of it.
    def corrected(turn: Indices, others: Array) -> tuple[Points, Stats]:
        nonlocal solved
        start = chains.points[turn]
        end = chains.after(start, others, chains.steps_to_forget)
        checked = solver.evaluate(end.z, inside=True)
        with np.errstate(invalid="ignore"):
            accepted = metropolis(log_weights(end, checked) - log_weights(start, solved[turn]), rng)
        solved = solved.replaced(turn[accepted], checked[accepted])
        return start.replaced(accepted, end[accepted]), {"acceptance_rate": accepted.astype(float)}

    def steps(count: int) -> Iterator[tuple[Points, Stats]]:
        for _ in range(count):
            stats = chains.take_turns(corrected)
            yield solved, stats

    rates: list[float] = []
    with progress.bar("burn-in", None) as bar:
        while sum(rates) < _ACCEPTED_IN_BURN_IN or np.isinf(solved.log_density()).any():
            rates.append(next(steps(1))[1]["acceptance_rate"].mean())
            bar.update()
            if len(rates) > _ACCEPTED_IN_BURN_IN / _MIN_EFFICIENCY:
                raise Stalled(f"the solver accepts only {np.mean(rates):.0%} of the proposals.")
    time = 2 / float(np.mean(rates)) - 1
    return collect(solver, steps, chains=len(solved), ess=ess, expected_time=time, keep=keep)


CORRECTIONS = {"importance": importance_resampling, "delayed_acceptance": delayed_acceptance}
