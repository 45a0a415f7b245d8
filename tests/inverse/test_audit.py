import audit_bounds
import numpy as np
import pytest
import wrong_surrogates
from posteriors import SAMPLERS, LinearGaussian, assert_moments, check_case

import forward
import inverse
from inverse.checks import correction
from inverse.problem.budget import Stalled
from inverse.samplers.draws import by_group
from surrogates import Moments


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize(
    ("family", "seed"), list(zip(wrong_surrogates.FAMILIES, [4, 5, 6, 7], strict=True))
)
def test_a_wrong_surrogate_fails_and_still_ends_in_the_right_posterior(family, seed, sampler):
    case = family(np.random.default_rng(seed))
    (wrong, _), (mean, sd) = case.moments(of_surrogate=True), case.moments()
    assert (abs(wrong - mean) / sd).max() > 0.15
    result = inverse.sample(
        case.problem(), surrogate=case.surrogate(), sampler=SAMPLERS[sampler], seed=0
    )
    assert result.attrs["verdict"] == "exact" or result.attrs["surrogate"] == "Emulator"
    check_case(result, case)


@pytest.mark.thorough
def test_a_constant_bias_is_removed_without_giving_up_the_surrogate():
    case = LinearGaussian()
    result = inverse.sample(
        case.problem(case.black_box()), surrogate=case.tensor_model(3.0), exact=True, seed=0
    )
    assert (result.attrs["verdict"], result.attrs["correction"]) == ("exact", "importance")
    assert result.attrs["full_solves"] < 2000
    case.check(result)


def test_a_wrong_slope_is_removed_too():
    model = forward.from_function(lambda angle: [np.sin(angle)], ["angle"], ["height"])
    linear = forward.from_tensor_function(lambda angle: [angle], ["angle"], ["height"])
    prior = inverse.Prior({"angle": inverse.Uniform(0, 1)})
    problem = inverse.Problem(model, prior, inverse.Observations({"height": 0.5}, noise=0.05))
    result = inverse.sample(problem, surrogate=linear, seed=3)
    assert result.attrs["full_solves"] < 2000
    angle = np.linspace(0, 1, 2001)
    weights = np.exp(-0.5 * ((np.sin(angle) - 0.5) / 0.05) ** 2)
    mean = np.average(angle, weights=weights)
    sd = np.sqrt(np.average((angle - mean) ** 2, weights=weights))
    assert_moments(result.posterior["angle"], mean, sd)


def test_an_error_far_from_any_mass_is_searched_and_forgiven(capsys):
    case = wrong_surrogates.Case(
        wrong_surrogates.curved, lambda xp, x, y: [0.0, 0.0, 5 + 5 * xp.tanh(20 * (y - 1))]
    )
    result = inverse.sample(case.problem(), surrogate=case.surrogate(), seed=0)
    assert result.attrs["verdict"] == "audited"
    assert "The search found 1 mode" in capsys.readouterr().err
    assert result.attrs["full_solves"] < 200
    check_case(result, case)


def test_an_inferred_noise_scale_does_not_absorb_the_surrogates_error():
    names, pattern = [f"y{i}" for i in range(8)], np.resize([1.0, -1.0], 8)
    values = 1 + 0.01 * np.random.default_rng(0).normal(size=8)
    model = forward.from_function(lambda x: [x] * 8, ["x"], names)
    rough = forward.from_tensor_function(lambda x: x[:, None] + 0.2 * pattern, ["x"], names)
    data = inverse.Observations(dict(zip(names, values, strict=True)), inverse.LogUniform(1e-4, 10))
    problem = inverse.Problem(model, inverse.Prior({"x": inverse.Uniform(0, 2)}), data)
    result = inverse.sample(problem, surrogate=rough, seed=0)
    assert result.attrs["surrogate"] == "Emulator"
    # Under these flat priors the mean has Student's t distribution, with seven degrees of freedom.
    assert_moments(result.posterior["x"], values.mean(), values.std(ddof=1) * np.sqrt(7 / 5 / 8))


def test_a_wrong_prediction_fails_though_the_likelihood_is_right():
    model = forward.from_function(lambda x: [x, 3 * x], ["x"], ["seen", "unseen"])
    surrogate = forward.from_tensor_function(lambda x: [3 * x + 1, x], ["x"], ["unseen", "seen"])
    prior, data = inverse.Prior({"x": inverse.Normal(0, 1)}), inverse.Observations({"seen": 0}, 1)
    result = inverse.sample(inverse.Problem(model, prior, data), surrogate=surrogate, seed=0)
    assert result.attrs["surrogate"] == "Emulator"
    np.testing.assert_allclose(result.predictions["unseen"], 3 * result.posterior["x"], atol=1e-3)


def test_a_users_refinable_surrogate_is_refined_and_audited_afresh():
    case, batches = LinearGaussian(), []

    class Learner:
        parameters, outputs = ("x",), tuple(case.outputs)

        def __init__(self, matrix):
            self.matrix = matrix

        def moments(self, parameters):
            return Moments(parameters["x"] @ self.matrix.T)

        def refined(self, runs):
            outputs = np.column_stack(list(runs.outputs.values()))
            return Learner(np.linalg.lstsq(runs.parameters["x"], outputs)[0].T)

    class Counted:
        parameters, outputs = Learner.parameters, Learner.outputs

        def evaluate(self, parameters):
            batches.append(len(parameters["x"]))
            return parameters["x"] @ case.matrix.T

    result = inverse.sample(case.problem(Counted()), surrogate=Learner(1.5 * case.matrix), seed=0)
    assert (result.attrs["verdict"], result.attrs["audits"]) == ("audited", 2)
    assert result.attrs["full_solves"] == sum(batches)
    case.check(result)


@pytest.mark.parametrize("kind", audit_bounds.KINDS)
def test_the_true_shift_seldom_exceeds_the_bound(kind):
    rng = np.random.default_rng(1)
    trials = [audit_bounds.trial(kind, size, rng, 20_000) for size in (2, 8) * 30]
    shifts, bounds, _ = np.transpose(trials)
    assert np.mean(shifts > bounds) <= 0.05
    # Nor is it of no use: nearly all small shifts pass.
    assert np.mean(bounds[shifts < 0.03] <= 0.1) > 0.8


def test_a_tighter_tolerance_refuses_what_the_default_passes():
    case = LinearGaussian(size=1)
    shifted = case.tensor_model(0.04 * np.sqrt(case.covariance[0, 0]) * case.matrix[:, 0])
    settings = {"surrogate": shifted, "sampler": inverse.Emcee(), "seed": 0, "executor": 0}
    usual, tight = (
        inverse.sample(case.problem(case.black_box()), tolerance=tolerance, **settings).attrs
        for tolerance in (0.1, 0.03)
    )
    assert (usual["surrogate"], tight["surrogate"]) == ("TensorFunction", "Emulator")
    assert tight["audit_bound"] <= 0.03
    assert 0.04 < usual["audit_bound"] <= 0.1


def test_repeated_draws_do_not_count_as_new_ones():
    from inverse.problem.points import Points

    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 1))
    draws = correction._resampled(None, Points(x, x, x[:, 0], x[:, 0], x, x), x[:, 0], rng)
    assert draws.ess < 1.2 * 4000 / np.e  # the weights' own efficiency is 1/e
    assert_moments(by_group(draws.points.values[:, 0]), 1, 1)


def test_heavy_tailed_weights_are_refused():
    rng = np.random.default_rng(0)
    correction._require_light_tail(0.3 * rng.exponential(size=4000))
    with pytest.raises(Stalled, match="Pareto k"):
        correction._require_light_tail(1.0 * rng.exponential(size=4000))
