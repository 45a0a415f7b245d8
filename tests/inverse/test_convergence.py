"""Sampling can fail its own test."""

import numpy as np
import pytest
from posteriors import LinearGaussian, assert_moments
from scipy import stats

import forward
import inverse
from forward.engine import tf
from inverse.problem.targets import InterpretedTarget
from inverse.samplers import chains
from inverse.samplers.convergence import is_degenerate
from inverse.samplers.draws import Draws, Unmixed, by_group
from inverse.samplers.tempering import Population, temper

CHAINS, STEPS = 64, 64


@pytest.fixture(scope="module")
def linear():
    case = LinearGaussian(size=4, count=6)
    model = case.tensor_model()
    return case, InterpretedTarget(case.problem(model), model)


def draws_of(linear, change):
    """Independent draws, changed in the coordinates that whiten them: (steps, chains, 4)."""
    case, target = linear
    white = change(np.random.default_rng(0).standard_normal((STEPS, CHAINS, 4)))
    paths = case.mean + white @ np.linalg.cholesky(case.covariance).T
    return Draws.from_steps(target, [(target.evaluate(z), {}) for z in paths])


def test_true_draws_pass(linear):
    draws = draws_of(linear, lambda white: white)
    assert draws.suffice(1000)
    assert not is_degenerate(linear[1], draws.points)


def test_chains_that_all_drift_are_refused(linear):
    drift = np.linspace(-0.75, 0.75, STEPS)[:, None, None] * np.eye(4)[0]
    assert draws_of(linear, lambda white: white + drift).rhat > 1.03


def test_a_mode_that_one_group_lacks_is_refused(linear):
    def with_second_mode(white):
        visits = np.random.default_rng(1).random((STEPS, CHAINS)) < 0.3
        return white + 10 * (visits & (np.arange(CHAINS) >= CHAINS // 4))[..., None]

    assert draws_of(linear, with_second_mode).rhat > 1.03


@pytest.mark.parametrize("thickness", [0.001, 0.3])
def test_chains_that_all_collapsed_are_refused_though_they_agree(linear, thickness):
    draws = draws_of(linear, lambda white: white * [1, 1, 1, thickness])
    assert draws.suffice(1000)
    assert is_degenerate(linear[1], draws.points)


def test_chains_that_start_collapsed_are_mended(linear):
    (case, target), rng = linear, np.random.default_rng(0)
    flat = Population(draws_of(linear, lambda white: white * [1, 1, 1, 1e-3]).points, [])
    x = by_group(chains.Chains(target, inverse.Emcee(), flat, rng).converge(1000, id).points.z)
    white = (x - case.mean) @ np.linalg.inv(np.linalg.cholesky(case.covariance)).T
    assert_moments(white[..., 3], 0, 1)


def test_a_sampler_that_stays_collapsed_is_stopped(linear, monkeypatch):
    flat = draws_of(linear, lambda white: white * [1, 1, 1, 1e-3]).points

    class InThePlane:
        turns = (np.arange(CHAINS),)

        def kernel(self, target):
            return self

        def tuned(self, points, mixture, rng):
            return self, points

        def move(self, points, others, rng):
            return flat[rng.choice(len(flat), CHAINS)], {}

    monkeypatch.setattr(chains, "_WARM_UP_WINDOWS", (24, 48))
    with pytest.raises(Unmixed, match="collapsed"):
        chains.Chains(linear[1], InThePlane(), Population(flat, []), np.random.default_rng(0))


def test_a_group_is_tempered_as_if_it_were_alone(linear):
    alone, among = (temper(linear[1], np.random.default_rng(0), n, 128).particles for n in (1, 4))
    np.testing.assert_allclose(among.z[:128], alone.z, atol=1e-8)


def test_a_cliff_that_trajectories_diverge_at_is_sampled_without_them(capsys):
    model = forward.from_tensor_function(
        lambda x: [100 * tf.cast(x > 0.5, tf.float64) + 0 * x], ["x"], ["y"]
    )
    prior, data = inverse.Prior({"x": inverse.Normal(0, 1)}), inverse.Observations({"y": 0}, 1)
    result = inverse.sample(inverse.Problem(model, prior, data), seed=0)
    assert "diverged" in capsys.readouterr().err
    assert result.attrs["sampler"].startswith("Emcee")
    truth = stats.truncnorm(-np.inf, 0.5)
    assert_moments(result.posterior["x"], truth.mean(), truth.std())
