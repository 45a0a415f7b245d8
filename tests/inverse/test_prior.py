import numpy as np
import pytest
from posteriors import SAMPLERS, assert_mean
from scipy import stats

import forward
import inverse
from forward import engine
from forward.engine import tfp

pytestmark = pytest.mark.both_engines


def pairs():
    """Each prior beside SciPy's account of it."""
    tfd = tfp.distributions
    return {
        "level": (inverse.Normal(1500, 0.001), stats.norm(1500, 0.001)),
        "lognormal": (inverse.LogNormal(1, 0.5), stats.lognorm(0.5, scale=np.e)),
        "twin": (inverse.LogNormal(1, 0.5), stats.lognorm(0.5, scale=np.e)),
        "cousin": (inverse.Normal(1, 0.5), stats.norm(1, 0.5)),
        "northing": (inverse.Uniform(6e6, 6e6 + 1), stats.uniform(6e6, 1)),
        "loguniform": (inverse.LogUniform(1e-12, 1e-3), stats.loguniform(1e-12, 1e-3)),
        "halfnormal": (inverse.HalfNormal(1e-7), stats.halfnorm(0, 1e-7)),
        "halfcauchy": (inverse.HalfCauchy(300), stats.halfcauchy(0, 300)),
        "both": (inverse.TruncatedNormal(1, 2, 0, 2.5), stats.truncnorm(-0.5, 0.75, 1, 2)),
        "above": (inverse.TruncatedNormal(1, 2, low=2), stats.truncnorm(0.5, np.inf, 1, 2)),
        "below": (inverse.TruncatedNormal(1, 2, high=0), stats.truncnorm(-np.inf, -0.5, 1, 2)),
        "gamma": (tfd.Gamma(2.1, rate=3.0), stats.gamma(2.1, scale=1 / 3)),
        "gumbel": (tfd.Gumbel(0.1, 2.0), stats.gumbel_r(0.1, 2)),
    }


@pytest.fixture(scope="module")
def prior():
    return inverse.Prior({name: ours for name, (ours, _) in pairs().items()})


def test_draws_fill_every_stratum(prior):
    for name, values in prior.draw(256, seed=0).items():
        assert values.dtype == np.float64
        levels = np.sort(pairs()[name][1].cdf(values))
        np.testing.assert_allclose(levels, (np.arange(256) + 0.5) / 256, atol=0.501 / 256)


def test_the_coordinates_density_is_the_prior_with_its_jacobian():
    for ours, theirs in pairs().values():
        z = np.linspace(-3, 3, 2001)[:, None]
        values, log_density = engine.compiled(inverse.Prior({"x": ours}).decode)(z)
        mass = np.trapezoid(np.exp(log_density), z[:, 0])
        assert mass == pytest.approx(np.diff(theirs.cdf(values[[0, -1], 0]))[0], abs=1e-5)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_with_no_information_samplers_return_the_priors_quantiles(prior, sampler):
    model = forward.from_tensor_function(lambda **_: [0.0], prior.names, ["y"])
    problem = inverse.Problem(model, prior, inverse.Observations({"y": 0}, noise=1))
    result = inverse.sample(problem, sampler=SAMPLERS[sampler], seed=0)
    for name, (_, theirs) in pairs().items():
        for level in (0.05, 0.5, 0.95):
            assert_mean(result.posterior[name] < theirs.ppf(level), level)


def test_bounds_are_the_limits_or_the_central_mass(prior):
    bounds = prior.bounds()
    assert bounds["loguniform"] == pytest.approx((1e-12, 1e-3), rel=1e-12)
    assert bounds["lognormal"] == pytest.approx(pairs()["lognormal"][1].ppf([0.001, 0.999]))


def test_vectors_and_distributions_without_quantiles():
    foreign = tfp.distributions.ExponentiallyModifiedGaussian(0.0, 1.0, 1.0)
    prior = inverse.Prior(
        {"v": inverse.Uniform(0, 1, size=3), "w": inverse.Normal([0, 10], 1), "x": foreign}
    )
    draws = prior.draw(512, seed=1)
    assert [values.shape for values in draws.values()] == [(512, 3), (512, 2), (512,)]
    np.testing.assert_allclose(draws["w"].mean(axis=0), [0, 10], atol=0.02)
    assert stats.kstest(draws["x"], stats.exponnorm(1).cdf).statistic < 0.01


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: inverse.Normal(0, 0), "sd is 0"),
        (lambda: inverse.LogUniform(0, 1), "low is 0"),
        (lambda: inverse.Uniform(2, 1), "below its high"),
        (lambda: inverse.Uniform(0, np.inf), "finite"),
        (lambda: inverse.Normal([0, 1], 1, size=3), "size=3"),
        (lambda: inverse.Prior({"n": tfp.distributions.Poisson(2.0)}), "'n' must be a continuous"),
        (lambda: inverse.Prior({"k": (0, 1)}), "prior of 'k'"),
    ],
)
def test_bad_priors_are_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
