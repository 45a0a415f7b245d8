"""A field's cut follows the data: a flux history that one thermocouple sees."""

import numpy as np
import pytest
import xarray as xr

import forward
import inverse
from forward.functions import Moments, TensorModel
from forward.running.runner import Runner
from inverse.problem.budget import Budget
from inverse.problem.fields import gaussian
from inverse.problem.fields.truncation import runner_for, widened

TIMES = np.arange(61.0)
LAGS = TIMES[1:, None] - TIMES + 0.5
HEAT = np.where(LAGS > 0, 7 / np.sqrt(abs(LAGS)) * np.exp(-0.25 / abs(LAGS)), 0)
FLUX = 0.3 + 1.5 * np.exp(-(((TIMES - 25) / 8) ** 2))
NAMES = ["q"], [f"tc@{time:g}" for time in TIMES[1:]]
TENSOR = forward.from_tensor_function(lambda q: q @ HEAT.T, *NAMES)


def field(**settings):
    return inverse.GaussianField(TIMES, mean=0.7, sd=0.7, length=10, **settings)


def history(model=TENSOR, noise=0.2, prior=None, **settings):
    readings = HEAT @ FLUX + np.random.default_rng(0).normal(0, noise, 60)
    data = inverse.Observations(dict(zip(NAMES[1], readings, strict=True)), noise)
    return inverse.Problem(model, inverse.Prior(prior or {"q": field(**settings)}), data)


def assert_closed_form(result, problem, noise):
    distances = abs(TIMES[:, None] - TIMES) * 3**0.5 / 10
    prior = 0.49 * (1 + distances) * np.exp(-distances)
    gain = prior @ HEAT.T @ np.linalg.inv(HEAT @ prior @ HEAT.T + noise**2 * np.eye(60))
    mean = 0.7 + gain @ (problem.readings - 0.7 * HEAT.sum(axis=1))
    sd = np.sqrt(np.diag(prior - gain @ HEAT @ prior))
    np.testing.assert_allclose(result["fields/q"]["sd"], sd, rtol=0.1)
    assert (abs(result["fields/q"]["mean"] - mean) < 0.15 * sd).all()
    np.testing.assert_allclose(result["fields/q"]["prior_sd"], 0.7)
    np.testing.assert_allclose(inverse.field_draws(result, "q", 4000).std(axis=0), sd, rtol=0.1)
    assert not result.attrs["cautions"]


def cut(problem, values=None, store=None, budget=None, **settings):
    runner, rng = Runner(problem.model, store, 0), np.random.default_rng(0)
    return widened(problem, values, runner, budget or Budget(), 0.1, rng, **settings)


def draws_of(problem):
    return np.random.default_rng(0).normal(size=(5, problem.prior.dimension))


def test_the_flux_history_has_the_closed_forms_error_bars():
    problem = history()
    assert_closed_form(inverse.sample(problem, seed=0), problem, 0.2)


@pytest.mark.parametrize("noise", [0.2, 10])
def test_so_has_laplaces_and_both_old_and_new_results_open(noise, tmp_path):
    problem = history(noise=noise)
    inverse.laplace(problem, seed=0).to_netcdf(tmp_path / "result.nc")
    result = xr.load_datatree(tmp_path / "result.nc")
    assert_closed_form(result, problem, noise)
    assert (result["fields/q"].sizes["mode"] == 61) == (noise == 0.2)
    del result["fields/q"]["remainder"]
    assert inverse.field_draws(result, "q", 5).shape == (5, 61)


@pytest.mark.parametrize("noise", [3, 10, 30, 1000])
def test_the_cut_is_near_where_the_left_out_modes_fall_below_the_tolerance(noise):
    problem, budget = history(noise=noise), Budget()
    wider = cut(problem, budget=budget).problem
    squares = ((field(modes=61).basis @ HEAT.T / noise) ** 2).sum(axis=1)
    needed = max((np.cumsum(squares[::-1]) > 0.1**2).sum(), problem.prior.dimension)
    assert needed <= wider.prior.dimension <= 1.8 * needed
    assert (wider is problem) == (noise == 1000)
    assert budget.full_solves <= 12
    assert cut(wider, draws_of(wider)) == (wider, "")


def test_a_cut_that_must_stay_gives_a_caution(monkeypatch):
    stated, default, budget = history(modes=12), history(), Budget()
    assert cut(stated, budget=budget) == (stated, "")
    repeated = default.with_readings(default.readings + 1)
    assert cut(repeated, draws_of(default), budget=budget) == (repeated, "")
    assert budget.full_solves == 0
    for problem, settings, words in (
        (stated, {}, "Raise modes="),
        (default, {"fixed": True}, "surrogate"),
        (default, {"budget": Budget(4)}, "max_solves"),
    ):
        found = cut(problem, draws_of(problem), **settings)
        assert found.problem is problem
        assert words in found.caution
    monkeypatch.setattr(gaussian, "MOST_MODES", 20)
    assert "than its 20 modes" in cut(default).caution


def test_solves_are_counted_and_replayed_and_each_cut_has_its_store(tally, tmp_path):
    problem = history(forward.from_function(lambda q: (tally(), HEAT @ q)[1], *NAMES))
    store, budget = tmp_path / "store", Budget()
    wider = cut(problem, store=store, budget=budget).problem
    assert cut(problem, store=store).problem.prior.dimension == wider.prior.dimension
    assert tally.count == budget.full_solves
    root = Runner(problem.model, store, 0)
    assert runner_for(problem, root) is root
    for each in (problem, wider) * 2:
        runner_for(each, root).runs(each.parameters(draws_of(each)))
    assert (root.recalled, len(forward.read_store(store))) == (10, 5)


def test_failed_solves_leave_the_cut_with_a_caution():
    problem = history(forward.from_function(lambda q: HEAT @ q / (np.ptp(q) == 0 or None), *NAMES))
    found = cut(problem)
    assert found.problem is problem
    assert "solves failed" in found.caution


class Fitted(TensorModel):
    parameters, outputs = ("unseen", "q"), tuple(NAMES[1])

    def moments(self, parameters):
        return Moments(parameters["q"] @ HEAT.T)


def test_only_the_field_that_is_seen_grows_and_a_surrogate_costs_no_solve():
    problem, budget = history(Fitted(), prior={"q": field(), "unseen": field()}), Budget()
    fields = cut(problem, budget=budget).problem.fields
    assert (fields["q"].modes, fields["unseen"]) == (61, problem.fields["unseen"])
    assert budget.full_solves == 0
