import numpy as np
import pytest
from posteriors import assert_moments
from scipy import stats

import forward
import inverse
from forward import engine
from forward.functions import Scaled
from surrogates import Moments

pytestmark = pytest.mark.both_engines

NAMES = list("abcd")
VALUES = np.array([1.9, 2.3, 2.0, 2.6])
SDS = np.array([0.1, 0.2, 0.3, 0.15])
COVARIANCE = np.outer(SDS, SDS) * 0.6 ** abs(np.subtract.outer(range(4), range(4)))
RNG = np.random.default_rng(0)
MEAN, FACTOR = VALUES + 0.2 * RNG.normal(size=(3, 4)), 0.2 * RNG.normal(size=(3, 4, 2))
WIDE_FACTOR = 0.1 * RNG.normal(size=(3, 4, 9))
SCALE = np.array([0.5, 1, 3])
UNKNOWN, UNKNOWNS = inverse.HalfNormal(1), {"noise": SCALE}


def observations(noise):
    return inverse.Observations(dict(zip(NAMES, VALUES, strict=True)), noise)


def gaussian(mean, covariance, factor):
    return stats.multivariate_normal(mean, covariance + factor @ factor.T).logpdf(VALUES)


def lognormal(mean, covariance, factor):
    relative = factor / mean[:, None]
    joint = stats.multivariate_normal(np.log(mean), covariance + relative @ relative.T)
    return joint.logpdf(np.log(VALUES)) - np.log(VALUES).sum()


def student(mean, covariance, factor):
    return stats.t(4, mean, np.sqrt(np.diag(covariance + factor @ factor.T))).logpdf(VALUES).sum()


CASES = {
    "one sd": (inverse.GaussianNoise, 0.2, 0.04 * np.eye(4), gaussian),
    "sds": (
        inverse.GaussianNoise,
        dict(zip(NAMES[::-1], SDS[::-1], strict=True)),
        np.diag(SDS**2),
        gaussian,
    ),
    "covariance": (inverse.GaussianNoise, COVARIANCE, COVARIANCE, gaussian),
    "log-normal": (inverse.LogNormalNoise, COVARIANCE, COVARIANCE, lognormal),
    "student": (inverse.StudentNoise, SDS, np.diag(SDS**2), student),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    "factor", [None, FACTOR, FACTOR[:1], 1e3 * FACTOR, WIDE_FACTOR], ids=range(5)
)
def test_densities_match_scipy_with_the_surrogates_error_added(case, factor):
    kind, sd, covariance, truth = CASES[case]
    log_prob = observations(kind(sd, scale=UNKNOWN)).likelihood.log_prob
    got = engine.compiled(lambda m, s: log_prob(VALUES, Moments(m, factor), s))(MEAN, UNKNOWNS)
    factors = np.broadcast_to(
        0.0 if factor is None else factor, (3, 4, 1 if factor is None else factor.shape[2])
    )
    expected = [
        truth(m, s**2 * covariance, f) for m, s, f in zip(MEAN, SCALE, factors, strict=True)
    ]
    np.testing.assert_allclose(got, expected, rtol=1e-7)


@pytest.mark.parametrize("case", CASES)
def test_a_scaled_factor_has_the_density_of_the_whole_one(case):
    likelihood = observations(CASES[case][0](CASES[case][1], scale=UNKNOWN)).likelihood
    for gains in (None, MEAN):
        factor = Scaled(WIDE_FACTOR[0], 30 * WIDE_FACTOR[:, 1], gains)
        both = [
            likelihood.log_prob(VALUES, Moments(MEAN, f), UNKNOWNS)
            for f in (factor, factor.whole())
        ]
        np.testing.assert_allclose(*both, rtol=1e-10)


@pytest.mark.parametrize("case", CASES)
def test_the_gradient_that_drives_an_adjoint_is_the_densitys(case):
    kind, sd, covariance, truth = CASES[case]
    up, down = (
        np.array([truth(MEAN[0] + step, 9 * covariance, np.zeros((4, 1))) for step in steps])
        for steps in (1e-6 * np.eye(4), -1e-6 * np.eye(4))
    )
    likelihood = observations(kind(sd, scale=UNKNOWN)).likelihood
    (gradient,) = likelihood.gradient(VALUES, MEAN[:1], {"noise": SCALE[2:]})
    np.testing.assert_allclose(gradient, (up - down) / 2e-6, rtol=1e-6)


@pytest.mark.parametrize("kind", [inverse.GaussianNoise, inverse.LogNormalNoise])
def test_pointwise_densities_are_each_readings_share_of_the_joint(kind):
    whole = observations(kind(COVARIANCE, scale=UNKNOWN)).likelihood
    pointwise = whole.pointwise(VALUES, MEAN, UNKNOWNS)
    for index, name in enumerate(NAMES):
        rest = inverse.Observations(
            dict(zip(NAMES, VALUES, strict=True)) | {name: None}, kind(COVARIANCE, scale=UNKNOWN)
        )
        without = rest.likelihood.log_prob(
            rest.values, Moments(np.delete(MEAN, index, axis=1)), UNKNOWNS
        )
        np.testing.assert_allclose(
            pointwise[:, index], whole.log_prob(VALUES, Moments(MEAN), UNKNOWNS) - without
        )


@pytest.mark.parametrize("case", CASES)
def test_simulated_readings_have_the_stated_noise(case):
    kind, sd, _, _ = CASES[case]
    likelihood, mean = observations(kind(sd, scale=UNKNOWN)).likelihood, np.tile(VALUES, (4000, 1))
    simulated = likelihood.simulate(mean, {"noise": SCALE[:1]}, np.random.default_rng(0))
    white = likelihood.residuals(simulated, mean, {"noise": SCALE[:1]})
    truth = stats.t(4) if case == "student" else stats.norm()
    assert min(stats.kstest(column, truth.cdf).pvalue for column in white.T) > 1e-3
    assert abs(stats.spearmanr(white).statistic - np.eye(4)).max() < 4 / np.sqrt(4000)


@pytest.mark.parametrize("case", ["covariance", "log-normal", "student"])
def test_an_inferred_scale_matches_quadrature(case):
    kind, sd, covariance, truth = CASES[case]
    model = forward.from_tensor_function(lambda x: [x] * 4, ["x"], NAMES)
    data = observations(kind(sd, scale=inverse.LogUniform(0.3, 6)))
    problem = inverse.Problem(model, inverse.Prior({"x": inverse.Uniform(1, 4)}), data)
    result = inverse.sample(problem, seed=0)
    x, log_scale = np.meshgrid(
        1 + 3 * (np.arange(120) + 0.5) / 120, np.log(0.3) + np.log(20) * (np.arange(25) + 0.5) / 25
    )
    density = np.vectorize(
        lambda x, s: np.exp(truth(np.full(4, x), s**2 * covariance, np.zeros((4, 1))))
    )
    weights = density(x, np.exp(log_scale))
    for name, grid in (("x", x), ("noise", np.exp(log_scale))):
        mean = np.average(grid, weights=weights)
        assert_moments(
            result.posterior[name], mean, np.sqrt(np.average((grid - mean) ** 2, weights=weights))
        )


@pytest.mark.parametrize(
    ("noise", "message"),
    [
        (0, "sd of 'a' is 0"),
        ([1, 1, -2, 1], "sd of 'c' is -2"),
        ({"a": 1, "b": 1, "c": 1}, "no sd for 'd'"),
        ({"a": 1, "b": 1, "c": 1, "dd": 1}, "'dd' in the noise.*Did you mean 'd'"),
        (np.ones((4, 4)), "positive definite"),
        (np.eye(3), r"expected \(4,\) or \(4, 4\)"),
        (inverse.StudentNoise(COVARIANCE), "independent"),
        (None, "not stated"),
    ],
)
def test_bad_noise_is_refused_by_name(noise, message):
    with pytest.raises(ValueError, match=message):
        observations(noise)


def test_impossible_scales_and_readings_are_refused():
    with pytest.raises(ValueError, match="'noise' must be one positive"):
        observations(inverse.Normal(1, 0.1))
    with pytest.raises(ValueError, match=r"'tide' is -0\.3"):
        inverse.Observations({"tide": -0.3}, inverse.LogNormalNoise(0.1))
