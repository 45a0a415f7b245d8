import numpy as np
import pytest
from posteriors import assert_moments

import forward
import inverse
import surrogates
from forward import engine
from forward.engine import tfp

RANGE = {"viscosity": (0.002, 0.01)}
AT = {"viscosity": np.array([0.0021, 0.0037, 0.0093])}


@pytest.fixture(scope="module")
def model():
    return forward.Burgers(resolution=1)


@pytest.fixture(scope="module")
def reduced(model):
    return surrogates.greedy_basis(model, RANGE, size=18, seed=0)


def field_error(reduced, runs):
    truth = runs.fields["u"]
    misses = reduced.fields(runs.parameters)["u"] - truth
    return (np.linalg.norm(misses, axis=2) / np.linalg.norm(truth, axis=2)).mean(axis=1).max()


@pytest.mark.both_engines
def test_follows_the_full_model_with_gradients_and_after_saving(model, reduced, tmp_path):
    runs = forward.sweep(model, AT)
    assert field_error(reduced, runs) < 0.005
    assert reduced.full_solves == 9
    outputs = reduced.evaluate(AT)
    np.testing.assert_allclose(outputs, np.column_stack([*runs.outputs.values()]), atol=2e-3)

    def reading(viscosity):
        return reduced.moments({"viscosity": viscosity}).mean[:, 2]

    _, slope = engine.compiled(lambda v: tfp.math.value_and_gradient(reading, v))(AT["viscosity"])
    moved = reduced.evaluate({"viscosity": AT["viscosity"] + 1e-9})
    np.testing.assert_allclose(slope, (moved - outputs)[:, 2] / 1e-9, rtol=1e-3)
    surrogates.save(reduced, tmp_path / "rom.npz")
    np.testing.assert_array_equal(surrogates.load(tmp_path / "rom.npz").evaluate(AT), outputs)


def test_the_online_terms_do_not_grow_with_the_mesh():
    def shapes(resolution):
        reduced = surrogates.greedy_basis(forward.Burgers(resolution), RANGE, size=2, seed=0)
        return [np.shape(each) for each in (*reduced.terms, *reduced.sketch, reduced.series)]

    assert shapes(4) == shapes(6)


def test_an_inflow_is_followed_too():
    model = forward.Burgers(resolution=1, inflow=True)
    box = {"viscosity": (0.005, 0.01), "inflow": (0.05, 0.2)}
    reduced = surrogates.greedy_basis(model, box, size=24, seed=0)
    runs = forward.sweep(model, {"viscosity": [0.006, 0.009], "inflow": [0.17, 0.08]})
    assert field_error(reduced, runs) < 0.005


@pytest.mark.thorough
def test_its_error_can_be_learnt(model):
    rough = surrogates.greedy_basis(model, RANGE, size=8, seed=0)
    runs = forward.sweep(model, {"viscosity": np.geomspace(*RANGE["viscosity"], 30)})
    training = surrogates.Training(steps=500, depth=2, width=16)
    corrected, truth = (
        surrogates.learn_error(rough, runs, seed=0, training=training),
        model.evaluate(AT),
    )
    assert abs(corrected.evaluate(AT) - truth).max() < abs(rough.evaluate(AT) - truth).max() / 10


def test_sample_uses_it_for_the_viscosity(model):
    prior = inverse.Prior({"viscosity": inverse.Uniform(*RANGE["viscosity"])})
    readings = np.random.default_rng(0).normal(model.evaluate({"viscosity": 0.005})[0], 0.01)
    data = inverse.Observations(dict(zip(model.outputs, readings, strict=True)), noise=0.01)
    result = inverse.sample(inverse.Problem(model, prior, data), seed=0)
    assert result.attrs["surrogate"] == "Emulator on ReducedBurgers"
    assert (result.attrs["verdict"], result.attrs["full_solves"] < 120) == ("audited", True)
    grid = np.linspace(*RANGE["viscosity"], 61)
    weights = np.exp(-0.5 * ((model.evaluate({"viscosity": grid}) - readings) ** 2).sum(1) / 1e-4)
    mean = np.average(grid, weights=weights)
    sd = np.sqrt(np.average((grid - mean) ** 2, weights=weights))
    assert_moments(result.posterior["viscosity"], mean, sd)
