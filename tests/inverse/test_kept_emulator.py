"""The emulator that a result keeps, against the solver that it stands for."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

import forward
import inverse
import surrogates
from forward import engine
from surrogates.emulator.model import Gaps
from surrogates.emulator.regression import Barrier

OUTPUTS = ["sum", "gap", "spill"]
PRIOR = inverse.Prior({"a": inverse.Normal(0, 1), "b": inverse.Normal(0, 1)})
NEARBY = inverse.Prior({"a": inverse.Uniform(-0.35, -0.25), "b": inverse.Uniform(0.17, 0.23)})


def weir(a, b):
    """The forecast has a kink, far from the posterior."""
    return [a + b, a - 2 * b, a + b + 4 * (a - 0.9 + abs(a - 0.9))]


TRUE = forward.from_tensor_function(weir, ["a", "b"], OUTPUTS)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    model = forward.from_function(weir, ["a", "b"], OUTPUTS)
    problem = inverse.Problem(model, PRIOR, inverse.Observations({"sum": -0.1, "gap": -0.7}, 0.05))
    path = tmp_path_factory.mktemp("result") / "result.nc"
    inverse.sample(problem, seed=0, sampler=inverse.Emcee(), executor=0, ess=200).to_netcdf(path)
    return xr.load_datatree(path)


@pytest.fixture(scope="module")
def emulator(result):
    return inverse.emulator_of(result)


def test_it_is_the_one_that_the_draws_came_through_with_its_solves(result, emulator):
    draws = {name: result.posterior[name].values[0] for name in "ab"}
    np.testing.assert_allclose(
        emulator.evaluate(draws)[:, 2], result.predictions["spill"][0], 0, 1e-6
    )
    values, outputs = emulator.solves
    np.testing.assert_allclose(outputs, np.transpose(weir(*values.T)))


def test_every_part_survives_a_file(result, tmp_path):
    emulator, rng = inverse.emulator_of(result), np.random.default_rng(0)
    barrier = Barrier(np.zeros((1, 2)), np.ones(1), np.ones((1, 2)))
    first = replace(emulator.regressions[0], barrier=barrier)
    gaps = Gaps(np.eye(2), np.array([[0, 0, np.nan], [0, 0, 0]]))
    emulator = replace(emulator, regressions=(first, *emulator.regressions[1:]), gaps=gaps)
    surrogates.save(emulator, tmp_path / "emulator.npz")
    loaded, at = surrogates.load(tmp_path / "emulator.npz"), PRIOR.draw(32, rng)
    with engine.interpreted():
        np.testing.assert_equal(loaded.moments(at), emulator.moments(at))
    np.testing.assert_equal(loaded.solves, emulator.solves)
    assert loaded.regressions[0].settings.keys() == first.settings.keys()


def test_a_result_without_one_says_so(result):
    with pytest.raises(ValueError, match="holds no emulator"):
        inverse.emulator_of(result.drop_nodes("emulator"))


@pytest.mark.both_engines
@pytest.mark.parametrize("own", [True, False])
def test_near_its_posterior_it_propagates_as_the_solver_does(result, emulator, own):
    source = result if own else NEARBY
    found, true = (inverse.propagate(m, source, seed=0, draws=2048) for m in (emulator, TRUE))
    for name in OUTPUTS:
        for group in ("mean", "sd_up", "quantiles"):
            error = abs(found[group][name] - true[group][name]).max()
            assert error < 0.1 * true["sd_up"][name]


def test_only_its_own_audit_spares_it_the_comparison_with_its_solves(result, emulator):
    values, outputs = emulator.solves
    wrong = replace(emulator, solves=(values, outputs + 1))
    assert inverse.propagate(wrong, result, seed=0, draws=64).attrs["verdict"] == "audited"
    corrected = result.copy()
    corrected.attrs = result.attrs | {"verdict": "exact"}
    with pytest.raises(ValueError, match="may be off by more than"):
        inverse.propagate(wrong, corrected, seed=0)


def assert_indices_hold(found, prior):
    true = inverse.sensitivity(TRUE, prior, seed=1).sel(output=found["output"])
    for kind in ("first_order", "total"):
        half = (found[f"{kind}_high"] - found[f"{kind}_low"]) / 2
        assert (abs(found[kind] - true[kind]) < half + 0.005).all()
        assert (half < 0.15).all()


def test_near_its_posterior_its_indices_are_the_solvers(emulator):
    found = inverse.sensitivity(emulator, NEARBY, seed=0)
    assert (list(found["output"]), found.attrs["full_solves"]) == (OUTPUTS, 0)
    assert_indices_hold(found, NEARBY)


def test_over_the_prior_the_output_with_a_kink_is_left_out(emulator):
    with pytest.warns(UserWarning, match="left out.*'spill'"):
        found = inverse.sensitivity(emulator, PRIOR, seed=0)
    assert list(found["output"]) == ["sum", "gap"]
    assert_indices_hold(found, PRIOR)
    with pytest.warns(UserWarning, match="left out.*'spill'"):
        spread = inverse.propagate(emulator, PRIOR, seed=0, draws=2048)
    assert list(spread["mean"].data_vars) == ["sum", "gap"]


@pytest.mark.parametrize("use", [inverse.propagate, inverse.sensitivity])
def test_it_is_refused_beyond_its_solves_and_where_it_misses_them_all(emulator, use):
    wide = inverse.Prior({"a": inverse.Normal(0, 1), "b": inverse.Normal(0, 10)})
    with pytest.raises(ValueError, match="draws of 'b' lie beyond all solves"):
        use(emulator, wide, seed=0)
    values, outputs = emulator.solves
    with pytest.raises(ValueError, match="may be off by more than"):
        use(replace(emulator, solves=(values, outputs + 1)), PRIOR, seed=0)
