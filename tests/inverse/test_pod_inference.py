import numpy as np
import pytest
from posteriors import assert_moments

import forward
import inverse
import surrogates

BRIEF = surrogates.Training(steps=1000, depth=3, width=32)


def quadrature(model, grid, readings, noise):
    misfit = ((model.evaluate({model.parameters[0]: grid}) - readings) / noise) ** 2
    weights = np.exp(-0.5 * misfit.sum(axis=1))
    mean = np.average(grid, weights=weights)
    return mean, np.sqrt(np.average((grid - mean) ** 2, weights=weights))


@pytest.mark.thorough
def test_burgers_viscosity_matches_quadrature_on_the_full_model():
    # The study's test does the same for an ensemble under HMC.
    model = forward.Burgers(resolution=1)
    prior = inverse.Prior({"viscosity": inverse.Uniform(0.002, 0.01)})
    readings = np.random.default_rng(0).normal(model.evaluate({"viscosity": 0.005})[0], 0.01)
    data = inverse.Observations(dict(zip(model.outputs, readings, strict=True)), noise=0.01)
    runs = forward.sweep(model, prior.draw(24, seed=1))
    surrogate = surrogates.pod_bnn(runs, seed=2, training=BRIEF)
    result = inverse.sample(
        inverse.Problem(model, prior, data),
        surrogate=surrogate,
        sampler=inverse.Emcee(),
        exact=True,
        ess=500,
        seed=3,
    )
    assert (result.attrs["verdict"], result.attrs["surrogate"]) == ("exact", "PodModel")
    assert_moments(
        result.posterior["viscosity"],
        *quadrature(model, np.linspace(0.002, 0.01, 81), readings, 0.01),
    )


@pytest.fixture(scope="module")
def decay():
    times = np.array([0.3, 0.6, 1.0])
    model = forward.from_function(lambda rate: np.exp(-rate * times), ["rate"], ["a", "b", "c"])
    readings = np.exp(-2.5 * times)
    data = inverse.Observations(dict(zip(model.outputs, readings, strict=True)), noise=0.01)
    truth = quadrature(model, np.linspace(0.1, 4, 400), readings, 0.01)
    return model, inverse.Prior({"rate": inverse.Uniform(0.1, 4)}), data, truth


def gp_up_to(model, most):
    return surrogates.pod_gp(forward.sweep(model, {"rate": np.linspace(0.1, most, 12)}), seed=0)


@pytest.mark.both_engines
def test_snapshots_without_a_solver_give_an_unverified_posterior(decay):
    model, prior, data, truth = decay
    result = inverse.sample(inverse.Problem(gp_up_to(model, 4), prior, data), seed=0)
    assert result.attrs["verdict"] == "unverified"
    assert_moments(result.posterior["rate"], *truth)


def test_a_posterior_outside_the_training_range_is_refined_there_or_refused(decay, tmp_path):
    model, prior, data, truth = decay
    short, settings = gp_up_to(model, 0.4), {"sampler": inverse.Emcee(), "seed": 0}
    with pytest.raises(inverse.NotConverged, match="'rate' lies outside the surrogate's training"):
        inverse.sample(inverse.Problem(short, prior, data), **settings)
    result = inverse.sample(inverse.Problem(model, prior, data), surrogate=short, **settings)
    assert result.attrs["verdict"] == "audited"
    assert result.attrs["full_solves"] < 300
    assert_moments(result.posterior["rate"], *truth)

    surrogates.save(short, tmp_path / "gp.npz")
    loaded = surrogates.load(tmp_path / "gp.npz")
    result = inverse.sample(inverse.Problem(model, prior, data), surrogate=loaded, **settings)
    assert_moments(result.posterior["rate"], *truth)
