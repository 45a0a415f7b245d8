"""Whole runs against closed forms and quadrature."""

import arviz as az
import numpy as np
import pytest
import wrong_surrogates
from posteriors import ALL_SAMPLERS as SAMPLERS
from posteriors import LinearGaussian, assert_mean, assert_moments, check_case
from scipy import stats

import forward
import inverse
from forward.engine import tf

pytestmark = pytest.mark.parametrize("sampler", SAMPLERS)
METHODS = [False, "importance", "delayed_acceptance"]


def assert_converged(result, verdict, correction=""):
    assert (result.attrs["verdict"], result.attrs["correction"]) == (verdict, correction or "")
    for method in ("bulk", "tail"):
        assert min(each.min() for each in az.ess(result, method=method).values()) >= 1000
    assert max(each.max() for each in az.rhat(result).values()) <= 1.01


@pytest.mark.parametrize(
    "exact", [*METHODS[:2], pytest.param(METHODS[2], marks=pytest.mark.both_engines)]
)
def test_linear_gaussian(sampler, exact, tally):
    case = LinearGaussian()
    # A third of a posterior sd: plain to the comparison below, if the correction did nothing.
    shift = 0.33 * np.linalg.cholesky(case.covariance)[:, 0]
    result = inverse.sample(
        case.problem(case.black_box(tally)),
        surrogate=case.tensor_model(case.matrix @ shift if exact else 0.0),
        sampler=SAMPLERS[sampler],
        exact=exact,
        seed=1,
    )
    assert_converged(result, "exact" if exact else "audited", exact)
    case.check(result)
    assert result.attrs["full_solves"] == tally.count


@pytest.mark.parametrize("exact", METHODS)
def test_two_modes_of_unequal_weight(sampler, exact):
    # Half the mass of one mode is missing from the surrogate that is to be corrected.
    error = 0.03 if exact else 0.0
    case = wrong_surrogates.Case(
        wrong_surrogates.two_modes, lambda xp, x, y: [0.0, 0.0, 2 * error * (1 + xp.tanh(5 * x))]
    )
    result = inverse.sample(
        case.problem(), surrogate=case.surrogate(), sampler=SAMPLERS[sampler], exact=exact, seed=2
    )
    assert_converged(result, "exact" if exact else "audited", exact)
    check_case(result, case)


def sample(function, prior, values, noise, sampler):
    model = forward.from_tensor_function(function, list(prior), list(values))
    problem = inverse.Problem(model, inverse.Prior(prior), inverse.Observations(values, noise))
    result = inverse.sample(problem, sampler=SAMPLERS[sampler], seed=3)
    assert_converged(result, "exact")
    return result


def test_a_narrow_mode_beside_a_wide_one(sampler):
    # Slopes of 1 and 30, and a prior that favours the steep side.
    def output(x):
        return [tf.where(x > 0, 30 * (x - 1), -(x + 1))]

    result = sample(output, {"x": inverse.Normal(1, 1)}, {"y": 0}, 0.05, sampler)
    wide, narrow = stats.norm(1, np.hypot(1, 0.05)).pdf(-1), stats.norm(1, 1).pdf(1) / 30
    assert_mean(result.posterior["x"] > 0, narrow / (narrow + wide))


@pytest.mark.both_engines
def test_millimetres_on_a_mountain_far_from_the_origin(sampler):
    prior = {"level": inverse.Uniform(0, 3000), "north": inverse.Normal(6e6, 1e4)}
    values = {"a": 1500.0003, "b": 6_001_234.5678}
    result = sample(lambda level, north: [level, north], prior, values, 0.001, sampler)
    assert_moments(result.posterior["level"], values["a"], 0.001)
    assert_moments(result.posterior["north"], values["b"], 0.001)


@pytest.mark.both_engines
def test_a_posterior_against_a_limit_where_the_model_is_partly_undefined(sampler):
    result = sample(lambda x: [tf.sqrt(x) ** 2], {"x": inverse.Normal(0, 1)}, {"y": 0}, 1, sampler)
    truth = stats.halfnorm(0, np.sqrt(0.5))
    assert_moments(result.posterior["x"], truth.mean(), truth.std())


def test_thirty_correlated_parameters(sampler):
    case = LinearGaussian(size=30, count=20, noise=0.05)
    result = inverse.sample(case.problem(case.tensor_model()), sampler=SAMPLERS[sampler], seed=4)
    assert_converged(result, "exact")
    case.check(result)
