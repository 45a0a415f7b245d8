import numpy as np
import pytest

import forward
import inverse
import surrogates
from forward import engine
from forward.engine import tfp

BRIEF = surrogates.Training(steps=2000, depth=3, width=48)


@pytest.fixture(scope="module")
def case():
    fin = forward.ThermalFin(resolution=1)
    prior = inverse.Prior({k: inverse.LogUniform(0.1, 10) for k in fin.parameters})
    reduced = surrogates.greedy_basis(fin, prior.bounds(), size=10, seed=0)
    runs, test = (forward.sweep(fin, prior.draw(n, seed=n), executor=0) for n in (2000, 300))
    return reduced, runs, test, np.column_stack([*test.outputs.values()])


@pytest.mark.both_engines
def test_the_corrected_model_is_an_ordinary_and_far_better_surrogate(case, tmp_path):
    reduced, runs, test, truth = case
    corrected, at = (
        surrogates.learn_error(reduced, runs, seed=0, members=1, training=BRIEF),
        test.parameters,
    )
    before, after = (abs(each.evaluate(at) - truth).sum() for each in (reduced, corrected))
    assert after < before / 30
    assert 0.9 < np.mean([*surrogates.validate(corrected, test).coverage.values()]) < 0.99

    def root(k5):
        return corrected.moments(at | {"k5": k5}).mean[:, -1]

    _, slope = engine.compiled(lambda k5: tfp.math.value_and_gradient(root, k5))(at["k5"])
    up, down = (corrected.evaluate(at | {"k5": at["k5"] * f})[:, -1] for f in (1.001, 0.999))
    np.testing.assert_allclose(slope, (up - down) / (0.002 * at["k5"]), rtol=1e-3)

    surrogates.save(corrected, tmp_path / "corrected.npz")
    loaded = surrogates.load(tmp_path / "corrected.npz")
    for ours, theirs in zip(
        *(engine.batched(m.moments)(at) for m in (corrected, loaded)), strict=True
    ):
        np.testing.assert_array_equal(ours, theirs)


def test_an_ensemble_on_the_residual_too(case):
    reduced, runs, test, truth = case
    training, inputs = surrogates.Training(steps=300, depth=2), ["coordinates", "residual"]
    corrected = surrogates.learn_error(
        reduced, runs, seed=0, members=2, inputs=inputs, training=training
    )
    before, after = (abs(m.evaluate(test.parameters) - truth).sum() for m in (reduced, corrected))
    assert after < before / 3


def test_bad_input_is_refused_by_name(case):
    reduced, runs, _, _ = case
    with pytest.raises(ValueError, match="Did you mean 'residual'"):
        surrogates.learn_error(reduced, runs, seed=0, inputs=["residuals"])
    with pytest.raises(TypeError, match="result of greedy_basis"):
        surrogates.learn_error(forward.ThermalFin(1), runs, seed=0)
    with pytest.raises(ValueError, match="leave out either"):
        surrogates.learn_error(reduced, runs, seed=0, trials=3, training=BRIEF)
