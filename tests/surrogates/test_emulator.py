import numpy as np
import pytest

from surrogates.emulator import process
from surrogates.emulator.regression import Regression, Runs


def smooth(x):
    return 20 * np.column_stack([np.sin(x[:, 0]) * x[:, 1], np.exp(x[:, 2] / 2)])


@pytest.mark.parametrize("is_smooth", [True, False])
def test_the_marginal_likelihoods_gradient_matches_differences(is_smooth):
    x = np.random.default_rng(0).normal(size=(60, 3))
    distances = np.maximum(np.linalg.norm(smooth(x), axis=1) - 20, 0)
    runs, at = (
        process.TrainingSet(x, smooth(x), distances),
        np.log([1.5, 2, 3, 1, 0.01, 0.05, 10, 30]),
    )

    def loss(logarithms, with_gradient=False):
        return process._loss(process.Settings(is_smooth, logarithms), runs, with_gradient)

    differences = [(loss(at + step)[0] - loss(at - step)[0]) / 0.1 for step in 0.05 * np.eye(8)]
    np.testing.assert_allclose(loss(at, True)[1], differences, rtol=0.01, atol=0.06)


def fitted(x, outputs, inside=None):
    inside = np.ones(len(x), dtype=bool) if inside is None else inside
    return Regression.fit([Runs(x, outputs, inside)], np.ones(outputs.shape[1]), None)


def test_the_stated_error_covers_the_real_one():
    x, fresh = np.random.default_rng(1).uniform(-2, 2, (2, 80, 3))
    regression = fitted(x, smooth(x))
    mean, sds, gains = regression(fresh, np)
    stated = np.sqrt(sds**2 @ regression.error_shape.T**2) * (1 if gains is None else gains)
    assert np.sqrt(np.mean((mean - smooth(fresh)) ** 2)) < 0.5
    assert np.mean(abs(mean - smooth(fresh)) < 3 * stated + 0.003) > 0.9


def test_a_solvers_own_noise_is_measured_and_averaged():
    rng = np.random.default_rng(2)
    x = rng.normal(size=(300, 2))
    regression = fitted(x, rng.normal(100 + x, 0.3))
    np.testing.assert_allclose(regression.roughness, 0.3, rtol=0.2)
    assert np.std(regression(x, np)[0] - x) < 0.08


def test_flags_and_stray_runs_do_not_spoil_the_fit():
    rng = np.random.default_rng(3)
    x = np.vstack([rng.normal(0, 0.3, (60, 3)), rng.normal(2, 0.2, (5, 3)), [[1e4, 0, 0]]])
    outputs = np.where(np.arange(66)[:, None] < 60, smooth(x), -1e30)
    regression, fresh = fitted(x, outputs, np.arange(66) < 60), rng.normal(0, 0.3, (100, 3))
    assert np.median(abs(regression(fresh, np)[0] - smooth(fresh))) < 0.02


def test_outputs_over_many_decades_are_fitted_by_their_logarithm():
    x = np.random.default_rng(4).uniform(-1, 1, (30, 2))
    assert fitted(x, 1e5 * np.exp(4 * x @ [[1, 0.8], [1, -1]])).transform.logarithmic
