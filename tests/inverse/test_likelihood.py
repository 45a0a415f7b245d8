"""The protocol's defaults, against the built-in likelihoods' closed forms."""

import numpy as np
import pytest
from posteriors import assert_moments

import forward
import inverse
from forward.engine import tf
from inverse.problem.likelihood import Likelihood
from inverse.problem.location_scale import Gaussian, LogNormal, Student

pytestmark = pytest.mark.both_engines

DATA, SDS = np.array([1.9, 2.3, 2.0, 2.6]), np.array([0.1, 0.05, 0.08, 0.15])
OUTPUTS = DATA + 0.1 * np.random.default_rng(0).normal(size=(3, 4))
SCALED_BY, UNKNOWNS = ["s", "", "t", "s"], {"s": np.array([0.5, 1, 1.5]), "t": np.full(3, 0.7)}
BUILT_IN = {
    "normal": Gaussian(SDS, SCALED_BY),
    "log-normal": LogNormal(SDS, SCALED_BY),
    "student": Student(SDS, 30, SCALED_BY),
    "correlated": Gaussian(np.outer(SDS, SDS) * (0.5 + np.eye(4) / 2), ["s"] * 4),
}


class Bare(Likelihood):
    """Only the required parts of another."""

    def __init__(self, whole):
        self.whole, self.parameters = whole, whole.parameters

    def log_prob(self, data, prediction, unknowns):
        return self.whole.log_prob(data, prediction, unknowns)

    def simulate(self, outputs, unknowns, rng):
        return self.whole.simulate(outputs, unknowns, rng)


@pytest.mark.parametrize("case", BUILT_IN)
def test_the_defaults_agree_with_the_closed_forms(case):
    def both(method, *arguments):
        pair = Bare(BUILT_IN[case]), BUILT_IN[case]
        return [getattr(each, method)(*arguments, UNKNOWNS) for each in pair]

    np.testing.assert_allclose(*both("gradient", DATA, OUTPUTS), rtol=1e-6)
    np.testing.assert_allclose(*both("noise_sd", OUTPUTS), rtol=0.12)  # four standard errors
    if case != "correlated":
        np.testing.assert_allclose(*both("residuals", DATA, OUTPUTS), rtol=0.15)
        joint, each = both("pointwise", DATA, OUTPUTS)
        np.testing.assert_allclose(joint[:, 0], each.sum(axis=1))
    # Readings in another order, so that the log-normal's Jacobian is the same.
    changes = np.subtract(both("misfit", DATA, OUTPUTS), both("misfit", DATA[::-1], OUTPUTS))
    np.testing.assert_allclose(*changes)


def test_each_unknown_scales_its_own_readings():
    sds = BUILT_IN["normal"].noise_sd(OUTPUTS, UNKNOWNS)
    np.testing.assert_allclose(sds[0], SDS * [0.5, 1, 0.7, 0.5])


class Poisson(Likelihood):
    def log_prob(self, data, prediction, unknowns):
        mean = prediction.mean
        return tf.reduce_sum(tf.math.log(mean) * data - mean - tf.math.lgamma(data + 1), axis=1)

    def simulate(self, outputs, unknowns, rng):
        return rng.poisson(outputs).astype(float)


def test_a_likelihood_of_two_methods_gives_its_posterior():
    counts = inverse.Observations({"a": 12, "b": 17, "c": 11}, 1)
    counts.likelihood = Poisson()
    model = forward.from_tensor_function(lambda rate: [rate] * 3, ["rate"], counts.names)
    problem = inverse.Problem(model, inverse.Prior({"rate": inverse.LogUniform(1, 100)}), counts)
    result = inverse.sample(problem, seed=0)
    assert_moments(result.posterior["rate"], 40 / 3, 40**0.5 / 3)
    assert not result.attrs["misfit"]
    rate, rng = np.full((500, 1), 30.0), np.random.default_rng(0)
    assert problem.misfit_probability(rate, rate.repeat(3, axis=1), rng) < 0.01
    assert np.isfinite(problem.residuals(rate[:1], np.full((1, 3), 1e-9))).all()
