"""The search for modes, on the solver alone."""

import missed_modes
import numpy as np
import pytest
import suite

import forward
import inverse
from forward.running.runner import Runner
from inverse.problem.budget import Budget
from inverse.problem.solver import SolverTarget
from inverse.workflow.search.multistart import search, successes_needed


def problem_of(function, prior, data, noise):
    names = [f"y{index}" for index in range(len(data))]
    observations = inverse.Observations(dict(zip(names, data, strict=True)), noise)
    model = forward.from_function(function, ["x"], names)
    return inverse.Problem(model, inverse.Prior({"x": prior}), observations)


def modes_of(problem, seed):
    solver = SolverTarget(problem, Budget(), Runner(problem.model, executor=0))
    modes = search(solver, 5000, np.random.default_rng(seed))
    assert not modes.unfinished
    return modes


@pytest.mark.parametrize("modes", [1, 2, 6])
def test_the_stopping_rule_seldom_leaves_an_equal_mode_unvisited(modes):
    visits = np.random.default_rng(0).multinomial(
        successes_needed(modes), np.full(modes + 1, 1 / (modes + 1)), 100_000
    )
    assert 0.002 < (visits == 0).any(axis=1).mean() < 0.006


@pytest.mark.parametrize("size", [2, 10])
def test_directions_that_the_data_do_not_inform_hide_no_mode(size):
    prior = inverse.Normal(0.3, 1, size=size)
    problem = problem_of(lambda x: [x[1] + x[0] ** 2 / 2, x[0] ** 2], prior, [1, 1.5], 0.1)
    for seed in range(8):
        found = np.sort(modes_of(problem, seed).weighty.values[:, 0])
        np.testing.assert_allclose(found, [-(1.5**0.5), 1.5**0.5], atol=0.1)


def test_a_mode_in_the_priors_outskirts_is_found():
    rng = np.random.default_rng(1)
    assert not any(missed_modes.missed("slab", 0.05, 2, rng)[0] for _ in range(10))


@pytest.mark.parametrize(("depth", "place", "width"), [(0.4, 0.9, 0.06), (0.6, 1.1, 0.15)])
def test_a_mode_a_few_sds_beside_another_is_found(depth, place, width):
    def dipped(x):
        return [x[0] - depth * np.exp(-(((x[0] - place) / width) ** 2)), x[1]]

    problem = problem_of(dipped, inverse.Uniform(-3, 3, size=2), [0.5, 0.3], 0.1)
    for seed in range(4):
        result = inverse.sample(problem, seed=seed, executor=0, sampler=inverse.Emcee())
        x = np.linspace(-3, 3, 6001)
        density = np.exp(-0.5 * ((dipped([x, x])[0] - 0.5) / 0.1) ** 2)
        share = density[x > 0.8].sum() / density.sum()
        assert (result.posterior["x"][..., 0] > 0.8).mean() == pytest.approx(share, abs=0.05)


def test_every_alias_of_a_frequency_is_found():
    problem = suite.build(suite.CASES["aliases"])[0]
    aliases = np.sort(abs(2 * np.pi * np.arange(-3, 3) + 2.2))
    np.testing.assert_allclose(
        np.sort(modes_of(problem, 0).weighty.values[:, 0]), aliases, atol=0.02
    )


def test_the_ends_along_a_curved_ridge_are_not_each_a_mode():
    problem = suite.build(suite.CASES["product"])[0]
    assert max(len(modes_of(problem, seed).weighty) for seed in range(3)) <= 2


def test_outputs_that_never_respond_get_no_verdict_and_the_true_reason():
    problem = problem_of(lambda x: [0.0], inverse.Uniform(0, 1), [1.0], 0.05)
    with pytest.raises(inverse.NotConverged, match=r"outputs are the same at .* of .* draws"):
        inverse.sample(problem, seed=0, executor=0, sampler=inverse.Emcee(), max_solves=700)


def test_a_plateau_that_fits_is_a_posterior():
    problem = problem_of(lambda x: [max(x - 0.9, 0)], inverse.Uniform(0, 1), [0.0], 0.02)
    result = inverse.sample(problem, seed=0, executor=0, sampler=inverse.Emcee())
    x = np.linspace(0, 1, 10_001)
    mean = np.average(x, weights=np.exp(-0.5 * (np.maximum(x - 0.9, 0) / 0.02) ** 2))
    assert result.posterior["x"].mean() == pytest.approx(mean, abs=0.1 * 0.27)


@pytest.mark.parametrize("limit", [2, 40])
def test_a_search_that_the_budget_cuts_short_gives_no_verdict(limit):
    problem, solver = suite.build(suite.CASES["mirror"])
    with pytest.raises(inverse.NotConverged, match=f"search.*Raise max_solves above {limit}"):
        inverse.sample(problem, seed=0, executor=0, sampler=inverse.Emcee(), max_solves=limit)
    assert solver.count <= limit
