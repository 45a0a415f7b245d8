"""Problems with known posteriors, and the one comparison that every sampler has to pass."""

import arviz as az
import numpy as np

import forward
import inverse

SAMPLERS = {"hmc": inverse.HMC(), "emcee": inverse.Emcee()}
ALL_SAMPLERS = SAMPLERS | {"pcn": inverse.PCN()}


def assert_mean(values, expected, errors=4.5):
    """The mean of (chain, draw) values lies within its Monte Carlo error of the truth."""
    values = np.asarray(values, dtype=float)
    error = float(az.mcse(values, method="mean"))
    assert abs(values.mean() - expected) <= errors * error, (values.mean(), expected, error)


def assert_moments(values, mean, sd):
    values = (np.asarray(values) - mean) / sd
    assert az.ess(values) > 300  # or the comparisons below could hardly fail
    assert_mean(values, 0)
    assert_mean(values**2, 1)


class LinearGaussian:
    """y = Gx + noise, for a vector x with a standard normal prior."""

    def __init__(self, size=3, count=5, noise=0.3, seed=0):
        rng = np.random.default_rng(seed)
        self.matrix = rng.normal(size=(count, size))
        self.values = self.matrix @ rng.normal(size=size) + noise * rng.normal(size=count)
        self.outputs = [f"y{i}" for i in range(count)]
        self.prior = inverse.Prior({"x": inverse.Normal(0, 1, size=size)})
        self.data = inverse.Observations(dict(zip(self.outputs, self.values, strict=True)), noise)
        self.covariance = np.linalg.inv(np.eye(size) + self.matrix.T @ self.matrix / noise**2)
        self.mean = self.covariance @ self.matrix.T @ self.values / noise**2

    def tensor_model(self, bias=0.0):
        return forward.from_tensor_function(lambda x: x @ self.matrix.T + bias, ["x"], self.outputs)

    def black_box(self, on_solve=lambda: None):
        def solve(x):
            on_solve()
            return self.matrix @ x

        return forward.from_function(solve, ["x"], self.outputs)

    def problem(self, model):
        return inverse.Problem(model, self.prior, self.data)

    def check(self, result):
        # Whitened by the true covariance, so that correlations are tested too.
        offsets = result.posterior["x"].values - self.mean
        white = offsets @ np.linalg.inv(np.linalg.cholesky(self.covariance)).T
        for column in np.moveaxis(white, -1, 0):
            assert_moments(column, 0, 1)


def check_case(result, case):
    """A case of wrong_surrogates.py against its quadrature, the weight of each side included."""
    for name, mean, sd in zip("xy", *case.moments(), strict=True):
        assert_moments(result.posterior[name], mean, sd)
    points, weights = case.quadrature()
    assert_mean(result.posterior["x"] > 0.0025, weights[points[:, 0] > 0.0025].sum())
