"""One ordinary problem of each kind, against references that owe nothing to the product."""

import numpy as np
import pytest
import suite
from posteriors import assert_mean

import forward
import inverse
from forward.engine import tf


@pytest.mark.parametrize(
    "name",
    [
        "lotka_volterra",
        "mirror",
        "oral_dose",
        "spill",
        "yield",
        "dry_flag",
        "jitter",
        pytest.param("four_readings", marks=pytest.mark.thorough),
    ],
)
def test_the_verdict_is_right_and_within_its_bound(name):
    row, result = suite.run(name, seed=0)
    assert (row.verdict, row.wrong, row.exceeds) == ("audited", False, False), str(row)
    assert row.solves == result.attrs["full_solves"]


@pytest.mark.parametrize("through", ["an emulator", "no surrogate"])
def test_a_hierarchy_keeps_its_upper_tail(through):
    problem = suite.build(suite.CASES["hierarchy"])[0]

    def decays(p0, p1, **effects):
        rates = [tf.exp(p0 + p1 * effects[f"p{index}"]) for index in range(2, 6)]
        return tf.concat([tf.exp(-rate[:, None] * np.array([0.5, 1, 2, 4])) for rate in rates], 1)

    if through == "no surrogate":
        model = forward.from_tensor_function(
            decays, problem.model.parameters, problem.model.outputs
        )
        problem = inverse.Problem(model, problem.prior, problem.observations)
    result = inverse.sample(problem, seed=0, ess=6000, executor=0)
    # Half of this tail is six standard errors.
    assert_mean(result.posterior["p1"] > 0.8, 0.029, errors=3.5)
    assert result.sample_stats["diverging"].mean() <= 0.001


def test_an_undefined_forecast_neither_stops_nor_biases_the_calibration():
    model = forward.from_function(lambda a: [a, a if a > 1 else np.nan], ["a"], ["seen", "later"])
    prior, data = (
        inverse.Prior({"a": inverse.Uniform(0, 2)}),
        inverse.Observations({"seen": 1}, 0.1),
    )
    result = inverse.sample(inverse.Problem(model, prior, data), seed=0, sampler=inverse.Emcee())
    a, later = result.posterior["a"].values, result.predictions["later"]
    assert (result.attrs["verdict"], result.attrs["failed_solves"]) == ("audited", 0)
    assert_mean(a, 1)
    assert_mean((a - 1) ** 2, 0.01)
    assert later.attrs["undefined_share"] == pytest.approx(0.5, abs=0.05)
    assert np.mean(np.isnan(later.values) != (a <= 1)) < 0.05


def test_a_forecast_that_no_solve_changed_is_named():
    model = forward.from_function(lambda a: [a, 0], ["a"], ["seen", "overflow"])
    prior, data = inverse.Prior({"a": inverse.Normal(0, 1)}), inverse.Observations({"seen": 1}, 0.1)
    problem = inverse.Problem(model, prior, data)
    result = inverse.sample(problem, seed=0, sampler=inverse.Emcee(), executor=0)
    assert "No solve in the posterior changed 'overflow'" in result.attrs["cautions"]
