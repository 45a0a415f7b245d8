import warnings

import arviz as az
import numpy as np
import pytest
from posteriors import LinearGaussian
from scipy import stats

import forward
import inverse
import surrogates
from forward.engine import tf

FIRST = np.array([(1 + 0.1 * np.pi**4 / 5) ** 2 / 2, 49 / 8, 0])
SHARED = 0.01 * np.pi**8 * (1 / 18 - 1 / 50) * np.array([1, 0, 1])
ISHIGAMI = np.array([FIRST, FIRST + SHARED]) / (FIRST.sum() + SHARED[0])


@pytest.mark.parametrize(
    ("make", "xp", "settings", "width"),
    [
        (forward.from_tensor_function, tf, {}, 0.04),
        (forward.from_function, np, {"runs": 300, "executor": 0}, 0.1),
    ],
)
def test_sobol_indices_are_ishigamis(make, xp, settings, width):
    def ishigami(a, b, c):
        return [xp.sin(a) * (1 + 0.1 * c**4) + 7 * xp.sin(b) ** 2, 0 * a + 3]

    prior = inverse.Prior({name: inverse.Uniform(-np.pi, np.pi) for name in "abc"})
    found = inverse.sensitivity(
        make(ishigami, ["a", "b", "c"], ["y", "fixed"]), prior, seed=0, **settings
    )
    assert found.attrs["full_solves"] == settings.get("runs", 0)
    assert not found["total"].sel(output="fixed").any()
    for kind, expected in zip(("first_order", "total"), ISHIGAMI, strict=True):
        low, middle, high = (found[kind + end].sel(output="y") for end in ("_low", "", "_high"))
        assert (high - low < width).all()
        assert (abs(middle - expected) <= 0.75 * (high - low) + 1e-9).all()


def test_a_field_counts_as_one_parameter():
    field = inverse.GaussianField(np.linspace(0, 1, 30), sd=1, length=0.5, variance=0.999)
    model = forward.from_tensor_function(lambda m, a: [m[:, 10] + 2 * a], ["m", "a"], ["y"])
    found = inverse.sensitivity(
        model, inverse.Prior({"a": inverse.Normal(0, 1), "m": field}), seed=0
    )
    np.testing.assert_allclose(
        found["total"].sel(output="y", parameter=["m", "a"]), [0.2, 0.8], atol=0.01
    )


def test_the_sensor_ranking_is_the_closed_forms():
    case = LinearGaussian()
    rows = np.random.default_rng(1).normal(size=(6, 3)) * np.logspace(-1.5, 3, 6)[::-1, None]
    names, matrix = [f"candidate {at}" for at in range(6)], np.vstack([case.matrix, rows])
    model = forward.from_tensor_function(lambda x: x @ matrix.T, ["x"], case.outputs + names)
    table = inverse.rank_sensors(inverse.sample(case.problem(model), seed=0, ess=4000), noise=0.1)
    expected = np.log1p(np.diag(rows @ case.covariance @ rows.T) / 0.1**2) / 2
    assert list(table.index) == [names[at] for at in np.argsort(-expected)]
    # Half the logarithm of a variance from 4,000 draws has an sd of 0.011.
    np.testing.assert_allclose(table["information_gain"][names], expected, atol=0.05)


def test_a_sensor_that_reads_only_a_sign_teaches_one_bit_whatever_its_variance():
    model = forward.from_tensor_function(lambda a: [100 * tf.sign(a), a], ["a"], ["sign", "a"])
    table = inverse.rank_sensors(
        inverse.propagate(model, inverse.Prior({"a": inverse.Normal(0, 1)}), seed=0), noise=0.2
    )
    np.testing.assert_allclose(table["information_gain"], [np.log(26) / 2, np.log(2)], atol=0.06)


def test_relative_noise_ranks_by_relative_spread():
    model = forward.from_tensor_function(lambda a: [100 + a, a / 100], ["a"], ["large", "small"])
    spread = inverse.propagate(model, inverse.Prior({"a": inverse.LogNormal(0, 0.5)}), seed=0)
    assert inverse.rank_sensors(spread, 0.05).index[0] == "large"
    best = inverse.rank_sensors(spread, inverse.LogNormalNoise(0.05)).iloc[0]
    assert (best.name, best["information_gain"]) == (
        "small",
        pytest.approx(np.log(101) / 2, abs=0.05),
    )


@pytest.fixture
def closed_form(monkeypatch):
    """Stands in for `sample` on a linear model, with its exact posterior times `width`."""

    def install(case, width=1.0, learning=True, verdict="audited"):
        def sample(problem, seed, **_):
            measured, rng = problem.observations.values, np.random.default_rng(seed)
            with forward.engine.interpreted():
                offset = problem.model.function(x=np.zeros(3))
            mean, covariance = (
                case.covariance @ case.matrix.T @ (measured - offset) / 0.3**2,
                case.covariance,
            )
            x = rng.multivariate_normal(
                *((mean, width**2 * covariance) if learning else (0 * mean, np.eye(3))), (4, 100)
            )
            fit = stats.norm(x @ case.matrix.T + offset, 0.3).logpdf(measured)
            result = az.from_dict({"posterior": {"x": x}, "log_likelihood": {"observed": fit}})
            result.attrs.update(full_solves=1, verdict=verdict)
            if verdict == "approximate":
                warnings.warn("The budget ended.", stacklevel=2)
            return result

        monkeypatch.setattr("inverse.analysis.calibration.sample", sample)

    return install


@pytest.mark.parametrize(
    ("fault", "calibrated"),
    [({}, 1), ({"width": 0.7}, 0), ({"width": 1.5}, 0), ({"learning": False}, 0)],
)
def test_calibration_passes_the_true_posterior_and_no_other(closed_form, fault, calibrated):
    closed_form(case := LinearGaussian(), **fault)
    result = inverse.check_calibration(case.problem(case.tensor_model()), seed=0, executor=0)
    assert (result.attrs["calibrated"], result.attrs["simulations"]) == (calibrated, 200)
    if calibrated:
        assert abs(result["coverage"]["x"] - 0.9).max() < 0.06
        az.plot_ecdf_pit(result)


def test_calibration_ranks_and_counts_approximate_runs_without_their_warnings(closed_form, recwarn):
    closed_form(case := LinearGaussian(), verdict="approximate")
    problem = case.problem(case.tensor_model())
    attrs = inverse.check_calibration(problem, seed=0, simulations=20, executor=0).attrs
    assert [attrs[key] for key in ("simulations", "approximate", "failed")] == [20, 20, 0]
    assert not [each for each in recwarn if "budget" in str(each.message)]


def test_a_biased_surrogate_fails_uncorrected_on_the_full_models_data(closed_form):
    closed_form(case := LinearGaussian())
    settings = {"surrogate": case.tensor_model(bias=0.5), "correct": False, "executor": 0}
    result = inverse.check_calibration(case.problem(case.black_box()), seed=0, **settings)
    assert not result.attrs["calibrated"]
    assert result["coverage"]["x"].min() < 0.85


def test_the_real_pipeline_is_calibrated_in_workers_on_held_out_runs():
    x, prior = np.linspace(0, 1, 20), inverse.Prior({"rate": inverse.Uniform(1, 3)})

    def runs(rates):
        return forward.Snapshots({"rate": rates}, {"u": np.exp(-np.outer(rates, x))}, points=x)

    fit = surrogates.pod_gp(runs(np.linspace(0.9, 3.1, 15)), seed=0)
    fit = fit.with_sensors({"T": forward.Sensor("u", at=0.6)})
    problem = inverse.Problem(fit, prior, inverse.Observations({"T": 0.3}, 0.02))
    with pytest.raises(ValueError, match="would pass on its own data"):
        inverse.check_calibration(problem, seed=0)
    unseen = runs(np.random.default_rng(0).uniform(1, 3, 20))
    result = inverse.check_calibration(problem, seed=0, held_out=unseen, executor=1)
    assert [result.attrs[key] for key in ("calibrated", "simulations", "failed")] == [1, 20, 0]
