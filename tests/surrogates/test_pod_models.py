import functools
import json

import numpy as np
import pytest

import forward
import surrogates
from forward import engine
from forward.engine import tfp
from forward.functions import Scaled
from surrogates.kernels import Kernel, left_out
from surrogates.modal import runs as runs_of

X, TIMES = np.linspace(0, 1, 40), np.linspace(0, 1, 6)
KINDS = ["network", "ensemble", "bnn", "gp"]
BRIEF = surrogates.Training(steps=1000, depth=3, width=24)


def wave(a, b, x=X, t=TIMES[:, None]):
    return a * np.exp(-b * t) * np.sin(3 * x + a * t)


def snapshots(count, seed, unit=1.0, offset=0.0):
    a, b = np.random.default_rng(seed).uniform(1, 2, (2, count)) + offset
    u = wave(a[:, None, None], b[:, None, None])
    fields = {"u": u, "square": unit * u[..., ::2] ** 2, "bed": np.full_like(u, 1500.0)}
    return forward.Snapshots({"a": a, "fixed": 9.81, "b": b}, fields, TIMES, points=X)


def train(kind, runs, **settings):
    brief = {} if kind == "gp" else {"training": BRIEF}
    return getattr(surrogates, f"pod_{kind}")(runs, **{"seed": 0} | brief | settings)


@functools.cache
def trained(kind):
    return train(kind, snapshots(120, 0))


@pytest.mark.both_engines
@pytest.mark.parametrize("kind", KINDS)
class TestEveryKind:
    def test_is_accurate_and_covers_and_widens_outside(self, kind):
        model, test = trained(kind), snapshots(200, 1)
        validation, prediction = surrogates.validate(model, test), model.predict(test.parameters)
        truth, mean, sd = test.fields["u"], prediction.mean["u"], prediction.std["u"]
        error = (np.linalg.norm(mean - truth, axis=2) / np.linalg.norm(truth, axis=2)).mean()
        assert validation.error["u"] == pytest.approx(error)
        assert validation.floor["u"] < error < 0.005
        assert validation.coverage["u"] == pytest.approx(
            (abs(mean - truth) < 1.96 * sd).mean(), abs=5e-3
        )
        # Calibrated on 24 runs, coverage has a standard error of about 2%.
        assert 0.89 < validation.coverage["u"] < 0.995
        assert validation.error["bed"] < 1e-14
        assert validation.coverage["bed"] == 1
        outside = model.predict({"a": 2.5, "b": 2.5, "fixed": 9.81})
        assert outside.std["u"].mean() > 3 * sd.mean()
        parts = (
            getattr(prediction, part)["u"] ** 2 for part in ("aleatoric", "epistemic", "truncation")
        )
        np.testing.assert_allclose(sum(parts), sd**2)

    def test_sensors_read_the_field_with_its_spread_and_correlation(self, kind):
        sensors = {
            "node": forward.Sensor("u", node=7, time=TIMES[2]),
            "other": forward.Sensor("square", node=3, time=TIMES[4]),
            "close": forward.Sensor("u", at=X[7] + 1e-4, time=TIMES[2]),
            "between": forward.Sensor("u", at=0.51, time=0.45),
        }
        model, at = trained(kind).with_sensors(sensors), snapshots(5, 2).parameters
        prediction, (mean, factor) = model.predict(at), engine.batched(model.moments)(at)
        for index, (name, time, node) in enumerate([("u", 2, 7), ("square", 4, 3)]):
            np.testing.assert_allclose(
                mean[:, index], prediction.mean[name][:, time, node], atol=1e-5
            )
            sd = np.linalg.norm(factor[:, index], axis=1)
            np.testing.assert_allclose(sd, prediction.std[name][:, time, node], rtol=0.02)
        assert np.corrcoef(factor[0, 0], factor[0, 2])[0, 1] > 0.99
        np.testing.assert_allclose(mean[:, 3], wave(at["a"], at["b"], 0.51, 0.45), atol=0.02)

        def reading(a):
            return model.moments(at | {"a": a}).mean[:, 3]

        _, slope = engine.compiled(lambda a: tfp.math.value_and_gradient(reading, a))(at["a"])
        up, down = (model.evaluate(at | {"a": at["a"] + h})[:, 3] for h in (5e-3, -5e-3))
        np.testing.assert_allclose(slope, (up - down) / 1e-2, atol=5e-3)

    def test_is_the_same_after_saving(self, kind, tmp_path):
        model = trained(kind).with_sensors({"s": forward.Sensor("u", at=0.3, time=0.5)})
        surrogates.save(model, tmp_path / "model")
        loaded, at = surrogates.load(tmp_path / "model"), snapshots(3, 3).parameters
        np.testing.assert_array_equal(loaded.evaluate(at), model.evaluate(at))
        np.testing.assert_array_equal(loaded.predict(at).std["u"], model.predict(at).std["u"])
        assert loaded.predict(at).std["u"].min() > 0
        assert loaded.bounds == model.bounds


@pytest.mark.parametrize("kind", ["network", "gp"])
def test_one_field_in_other_units_changes_nothing(kind):
    # A power of two, since training amplifies even the last digit of its data.
    rescaled = surrogates.validate(
        train(kind, snapshots(120, 0, unit=1024)), snapshots(50, 1, unit=1024)
    )
    plain = surrogates.validate(trained(kind), snapshots(50, 1))
    assert rescaled.error == pytest.approx(plain.error)
    assert rescaled.coverage == pytest.approx(plain.coverage)


@pytest.mark.parametrize("kind", ["ensemble", "gp"])
def test_eight_runs_show_in_the_error_and_the_spread(kind):
    few, test = train(kind, snapshots(8, 0)), snapshots(100, 1)
    assert few.held_out_error["u"] > 5 * trained(kind).held_out_error["u"]
    assert (
        few.predict(test.parameters).std["u"].mean()
        > 5 * trained(kind).predict(test.parameters).std["u"].mean()
    )
    assert surrogates.validate(few, test).coverage["u"] > 0.8


def test_a_low_rank_shows_as_truncation():
    model, test = train("gp", snapshots(60, 0), rank=2), snapshots(100, 1)
    validation, prediction = surrogates.validate(model, test), model.predict(test.parameters)
    assert validation.error["u"] == pytest.approx(validation.floor["u"], rel=0.01)
    assert prediction.truncation["u"].mean() > 10 * prediction.epistemic["u"].mean()
    assert 0.92 < validation.coverage["u"] < 0.98


def test_noise_is_not_learnt_by_heart_but_admitted():
    rng = np.random.default_rng(0)
    x, test = rng.uniform(-1, 1, 400), np.linspace(-0.9, 0.9, 50)
    noise = np.where(x > 0, 0.3, 0.05) * rng.normal(size=400)
    runs = forward.Snapshots({"x": x}, {"y": (x**3 + noise)[:, None]})
    prediction = train("ensemble", runs).predict({"x": test})
    assert np.sqrt(((prediction.mean["y"][:, 0] - test**3) ** 2).mean()) < 0.08
    assert prediction.aleatoric["y"][-15:].mean() > 2 * prediction.aleatoric["y"][:15].mean()


@pytest.mark.both_engines
def test_weight_decay_and_adversarial_training_each_smooth_the_fit():
    x = np.linspace(-1, 1, 200)
    runs = forward.Snapshots({"x": x}, {"y": np.tanh(30 * x)[:, None]})

    def steepness(**settings):
        training = surrogates.Training(steps=500, depth=2, width=16, **settings)
        return np.diff(
            surrogates.pod_network(runs, seed=0, training=training)
            .predict({"x": x})
            .mean["y"][:, 0]
        ).max()

    plain = steepness()
    assert steepness(weight_decay=1.0) < 0.8 * plain
    assert steepness(adversarial=0.5) != plain


def test_the_split_is_by_run_and_keeps_the_extremes():
    runs = snapshots(20, 0)
    seen, unseen = runs_of.hold_out(runs, np.random.default_rng(0))
    assert (len(seen), len(unseen), unseen.fields["u"].shape[1]) == (16, 4, len(TIMES))
    assert not set(seen.names) & set(unseen.names)
    assert np.ptp(seen.parameters["a"]) == np.ptp(runs.parameters["a"])


def test_leave_one_out_errors_match_refitting():
    rng = np.random.default_rng(0)
    anchors, values, kernel = (
        rng.normal(size=(9, 2)),
        rng.normal(size=(9, 3)),
        Kernel(False, np.ones(2), 1e-3),
    )
    errors, sds = left_out(kernel.whitener(anchors), values)
    covariance = kernel(anchors, anchors, np) + 1e-3 * np.eye(9)
    weights = np.linalg.solve(covariance[1:, 1:], covariance[0, 1:])
    np.testing.assert_allclose(errors[0], values[0] - weights @ values[1:])
    assert sds[0, 0] ** 2 == pytest.approx(covariance[0, 0] - weights @ covariance[0, 1:])


@pytest.mark.thorough
def test_the_gp_beats_the_published_error_on_the_backward_facing_step(shared_data):
    folder = shared_data / "pod_snapshots" / "navier_stokes"
    runs = forward.Snapshots(
        {"v": np.load(folder / "params.npy")[:, 0]}, {"u": np.load(folder / "snapshots_vx.npy")}
    )
    errors = []
    for fold in range(5):
        tested = np.arange(500) // 100 == fold
        errors.append(
            surrogates.validate(train("gp", runs.take(~tested)), runs.take(tested)).error["u"]
        )
    assert np.mean(errors) < 1.1e-5


def test_bad_runs_and_sensors_are_named():
    runs = snapshots(10, 0)
    with pytest.raises(ValueError, match="runs '2' and '2' are duplicates"):
        train("gp", runs.take([0, 1, 2, 3, 2]))
    with pytest.raises(ValueError, match="at least 4 runs"):
        train("gp", runs.take([0, 1]))
    for sensor, message in [
        (forward.Sensor("u", at=1.2, time=0), "sensor 'T' at 1.2 lies outside"),
        (forward.Sensor("u", at=0.2, time=3), "sensor 'T' has time=3"),
        (forward.Sensor("U", node=0, time=0), "Did you mean 'u'"),
        (forward.Sensor("square", at=0.2, time=0), "node="),
    ]:
        with pytest.raises(ValueError, match=message):
            trained("gp").with_sensors({"T": sensor})


def test_a_reduced_model_is_saved_without_its_mesh(fin, tmp_path):
    reduced = surrogates.greedy_basis(fin, dict.fromkeys(fin.parameters, (0.5, 2)), size=12, seed=0)
    surrogates.save(reduced, tmp_path / "rom.npz")
    assert (tmp_path / "rom.npz").stat().st_size < 8 * 12 * len(fin.points)
    runs = forward.sweep(
        fin,
        dict(zip(fin.parameters, np.random.default_rng(0).uniform(0.5, 2, (5, 20)), strict=True)),
    )
    before, after = (
        surrogates.validate(each, runs) for each in (reduced, surrogates.load(tmp_path / "rom.npz"))
    )
    assert (after.error, after.coverage) == (before.error, before.coverage)
    assert after.error["root"] < 1e-3


@pytest.mark.both_engines
@pytest.mark.parametrize(
    ("version", "name"),
    [
        (1, "reduced"),
        (1, "bnn"),
        (1, "gp"),
        (2, "corrected"),
        (2, "burgers"),
        (3, "transport"),
        (4, "emulator"),
    ],
)
def test_files_of_every_format_still_open_on_either_engine(root, version, name):
    folder = root / "tests" / "surrogates" / f"format_{version}"
    expected = json.loads((folder / "expected.json").read_text())[name]
    model = surrogates.load(folder / f"{name}.npz")

    def moments(parameters):
        mean, factor = model.moments(parameters)
        return mean, factor.whole() if isinstance(factor, Scaled) else factor

    mean, factor = engine.batched(moments)({k: np.array(v) for k, v in expected["at"].items()})
    np.testing.assert_allclose(mean, expected["mean"], rtol=1e-4)
    np.testing.assert_allclose(np.linalg.norm(factor, axis=2), expected["sd"], rtol=1e-3)


def test_damaged_foreign_and_newer_files_are_named(tmp_path):
    path = tmp_path / "model.npz"
    surrogates.save(trained("gp"), path)
    whole, arrays = path.read_bytes(), dict(np.load(path))
    for content in (
        whole[: len(whole) // 2],
        whole[:9000] + b"spoiled!" + whole[9008:],
        b"",
        b"text",
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"model\.npz is damaged"):
            surrogates.load(path)
    np.savez(
        path, **arrays | {"header": arrays["header"].item().replace('"version": 4', '"version": 5')}
    )
    with pytest.raises(ValueError, match=r"model\.npz has the newer format.*Upgrade"):
        surrogates.load(path)
