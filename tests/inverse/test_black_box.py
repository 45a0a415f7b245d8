"""The adaptive loop, against quadrature. Solves are counted by the solver itself."""

import black_box
import black_box_cases
import numpy as np
import pytest
from posteriors import assert_mean, assert_moments

import forward
import inverse
import surrogates

CURVED = black_box_cases.SMALL["curved"]
QUICK = {"sampler": inverse.Emcee(), "seed": 0}


def check(result, case):
    draws = np.moveaxis(result.posterior["x"].values, -1, 0)
    for column, mean, sd in zip(draws, *case.moments(), strict=True):
        assert_moments(column, mean, sd)


def counted(case, tally):
    return case.problem(lambda x: tally() or case.function(x))


@pytest.mark.parametrize(
    "name",
    [pytest.param("curved", marks=pytest.mark.both_engines), *list(black_box_cases.SMALL)[1:]],
)
def test_a_small_problem_matches_quadrature_within_300_solves(name, tally, capsys):
    case = black_box_cases.SMALL[name]
    result = inverse.sample(counted(case, tally), seed=0)
    assert (result.attrs["verdict"], result.attrs["surrogate"]) == ("audited", "Emulator")
    assert result.attrs["full_solves"] == tally.count <= 300
    assert "Expect roughly" in capsys.readouterr().err
    check(result, case)
    if "mode" in name:
        x, weights = case.quadrature()
        assert_mean(result.posterior["x"][..., 0] > 0, weights[x[:, 0] > 0].sum())


def test_with_a_cheaper_model_only_the_difference_is_learnt(tally):
    def rough(x):
        return [np.sin(5 * x[0]) * np.cos(3 * x[1]) + x[0], x[1] + 0.3 * np.sin(6 * x[0])]

    def true(x):
        return [rough(x)[0] + 0.3 + 0.1 * x[1], rough(x)[1] - 0.2 * x[0]]

    case = black_box_cases.Case(true, [0.5, 0.1], 0.25, 2, window=[(-3, 3), (-3, 3)])
    result = inverse.sample(counted(case, tally), surrogate=case.problem(rough).model, **QUICK)
    assert result.attrs["full_solves"] == tally.count < 120
    check(result, case)


def test_new_data_reuse_the_old_solves(tally, tmp_path):
    problem = counted(CURVED, tally)
    first = inverse.sample(problem, store=tmp_path / "store", **QUICK).attrs["full_solves"]
    case = black_box_cases.Case(CURVED.function, [0.2, 0.1, 0.3], 0.2, 2, window=CURVED.window)
    other = inverse.Problem(problem.model, problem.prior, case.problem().observations)
    result = inverse.sample(other, store=tmp_path / "store", **QUICK)
    # The search depends on the data, and the audit needs fresh solves. Training needs none.
    assert tally.count - first < first
    assert result["diagnostics"]["solves"].sel(stage="training") == 0
    check(result, case)


def test_failures_outside_the_posterior_are_skipped_and_counted(tally):
    problem = CURVED.problem(lambda x: CURVED.function(x) if x[1] > -1.2 else tally() or 1 / 0)
    result = inverse.sample(problem, **QUICK)
    assert result.attrs["failed_solves"] == tally.count > 0
    check(result, CURVED)


def test_a_failure_inside_the_posterior_stops_the_run():
    problem = CURVED.problem(lambda x: CURVED.function(x) if x[0] < 0.2 else 1 / 0)
    with pytest.raises(
        forward.SolveFailed, match=r"x=\[.*inside the posterior.*failure_means_zero"
    ):
        inverse.sample(problem, **QUICK)


def test_a_cluster_gives_the_draws_of_one_process(client):
    alone, spread = (inverse.sample(CURVED.problem(), executor=e, **QUICK) for e in (0, client))
    np.testing.assert_array_equal(alone.posterior["x"], spread.posterior["x"])


def test_each_group_of_readings_can_have_an_unknown_sd_of_its_own():
    names = [f"{group}{i}" for group in "ab" for i in range(12)]
    values = np.random.default_rng(0).normal(0, np.repeat([0.1, 2.0], 12))
    data = inverse.Observations(
        dict(zip(names, values, strict=True)), noise={name: f"sd_{name[0]}" for name in names}
    )
    wide = inverse.LogUniform(1e-3, 100)
    prior = inverse.Prior({"x": inverse.Normal(0, 1), "sd_a": wide, "sd_b": wide})
    model = forward.from_tensor_function(lambda x: [0 * x] * 24, ["x"], names)
    result = inverse.sample(inverse.Problem(model, prior, data), **QUICK)
    # The sum of squares over the variance is chi-square, with twelve degrees of freedom.
    for group, own in zip("ab", np.split(values, 2), strict=True):
        assert_moments((own**2).sum() / result.posterior[f"sd_{group}"] ** 2, 12, np.sqrt(24))


def test_a_killed_run_repeats_no_solve_and_ends_with_the_same_draws(tmp_path):
    assert black_box.killed_and_resumed(tmp_path, count=1, seed=0, sampler="emcee") == (1, 0, True)


@pytest.mark.parametrize("changed", [False, True])
def test_a_saved_emulator_serves_new_data_unless_the_solver_has_changed(changed, tally, tmp_path):
    first = inverse.sample(CURVED.problem(), executor=0, **QUICK)
    surrogates.save(inverse.emulator_of(first), tmp_path / "emulator.npz")

    def function(x):
        return [each + 0.1 * changed for each in CURVED.function(x)]

    case = black_box_cases.Case(function, [0.2, 0.1, 0.3], 0.2, 2, window=CURVED.window)
    earlier = surrogates.load(tmp_path / "emulator.npz")
    result = inverse.sample(counted(case, tally), surrogate=earlier, executor=0, **QUICK)
    assert result.attrs["verdict"] == "audited"
    trained = len(inverse.emulator_of(result).solves[0])
    assert (trained > tally.count) != changed
    check(result, case)
