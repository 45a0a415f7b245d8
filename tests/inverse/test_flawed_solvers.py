"""Solvers that are rough, random or undefined somewhere, against the flawless one's posterior."""

import dataclasses

import black_box_cases
import numpy as np
import pytest
import suite
from posteriors import assert_moments

import inverse
from inverse.problem.feasible import Feasible

QUICK = {"sampler": inverse.Emcee()}
CURVED = black_box_cases.SMALL["curved"]


def test_a_random_solver_is_averaged_and_its_scatter_reported():
    row, result = suite.run("stochastic", 0, **QUICK)
    assert (row.verdict, row.wrong, row.exceeds) == ("audited", False, False)
    assert row.solves < 500
    assert result.attrs["roughness"] == pytest.approx(0.15 / 0.5, rel=0.35)


def test_a_smooth_solver_is_not_called_rough():
    assert suite.run("cooling", 0, **QUICK)[1].attrs["roughness"] < 0.02


def test_a_step_inside_the_posterior_is_not_averaged_away_as_noise():
    def stepped(x):
        first, *others = CURVED.function(x)
        return [first + 0.25 * (x[1] > 0.2), *others]

    case = dataclasses.replace(CURVED, function=stepped)
    result = inverse.sample(case.problem(), seed=0, executor=0, **QUICK)
    draws = np.moveaxis(result.posterior["x"].values, -1, 0)
    for column, mean, sd in zip(draws, *case.moments(), strict=True):
        assert abs(column.mean() - mean) / sd < result.attrs["audit_bound"] + 0.05


@pytest.mark.parametrize("sampler", [inverse.HMC(), inverse.Emcee()], ids=repr)
def test_a_region_where_the_solver_fails_is_learnt(sampler, tally):
    problem = CURVED.problem(lambda x: tally() or (CURVED.function(x) if x[0] < 0.2 else 1 / 0))
    problem.failure_means_zero = True
    result = inverse.sample(problem, seed=0, executor=0, sampler=sampler)
    assert result.attrs["verdict"] == "audited"
    assert tally.count < 300
    cut = dataclasses.replace(CURVED, window=[(-2, 0.2), (-2, 3)])
    draws = np.moveaxis(result.posterior["x"].values, -1, 0)
    for column, mean, sd in zip(draws, *cut.moments(), strict=True):
        assert_moments(column, mean, sd)


@pytest.mark.parametrize("seed", range(3))
def test_a_plane_boundary_is_found_among_five_unknowns(seed):
    rng = np.random.default_rng(seed)
    normal, runs, fresh = rng.normal(size=5), *rng.normal(size=(2, 300, 5))
    feasible = Feasible.fit(runs, runs @ normal < 1, runs)
    assert np.mean((feasible.margin(fresh, np) > 0) == (fresh @ normal < 1)) > 0.94
    # Left out, a run beside the boundary no longer vouches for itself.
    worked = runs[runs @ normal < 1]
    assert feasible.held_out(worked).min() < feasible.log_chance(worked, np).min()
