import arviz as az
import fin_case
import numpy as np
import pytest
import xarray as xr
from posteriors import assert_moments

import forward
import inverse
import surrogates
from forward import factorisation


@pytest.fixture(scope="module")
def problem():
    return fin_case.problem(forward.ThermalFin(resolution=8))


@pytest.fixture
def factorisations(monkeypatch):
    calls, factorise = [], factorisation.SparseSolver.factorise
    monkeypatch.setattr(
        factorisation.SparseSolver, "factorise", lambda *a: calls.append(1) or factorise(*a)
    )
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    return calls


def assert_reference(result):
    draws = fin_case.log_draws(result)
    shifts = (draws.mean(axis=(0, 1)) - fin_case.REFERENCE_MEAN) / fin_case.REFERENCE_SD
    assert abs(shifts).max() < 0.1
    np.testing.assert_allclose(draws.std(axis=(0, 1)), fin_case.REFERENCE_SD, rtol=0.1)


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(0, marks=pytest.mark.both_engines),
        1,
        *(pytest.param(seed, marks=pytest.mark.thorough) for seed in (2, 3, 4)),
    ],
)
def test_the_benchmark_under_default_settings(problem, factorisations, seed):
    result = inverse.sample(problem, seed=seed)
    assert_reference(result)
    assert result.attrs["verdict"] == "audited"
    assert result.attrs["full_solves"] == len(factorisations) <= 100
    assert not result.attrs["misfit"]


def test_exact_draws_cost_little_more_than_a_solve_each(problem, factorisations):
    result = inverse.sample(problem, seed=0, exact=True, sampler=inverse.Emcee())
    assert (result.attrs["verdict"], result.attrs["correction"]) == ("exact", "importance")
    assert result.attrs["full_solves"] == len(factorisations)
    assert len(factorisations) / az.summary(result)["ess_bulk"].min() <= 1.3
    for j, draws in enumerate(np.moveaxis(fin_case.log_draws(result), -1, 0)):
        assert_moments(draws, fin_case.REFERENCE_MEAN[j], fin_case.REFERENCE_SD[j])


@pytest.mark.thorough
def test_a_basis_trained_elsewhere_is_refined_at_the_posterior(problem):
    elsewhere = dict.fromkeys(problem.model.parameters, (5, 6))
    reduced = surrogates.greedy_basis(problem.model, elsewhere, size=2, seed=0)
    result = inverse.sample(problem, surrogate=reduced, sampler=inverse.Emcee(), seed=0)
    assert result.attrs["verdict"] == "audited"
    assert_reference(result)


def test_hmc_on_the_solvers_own_adjoint_gradients_matches_quadrature(factorisations):
    fin = forward.ThermalFin(1)
    system = fin.system
    one = forward.affine.AffineSystem(
        [sum(system.terms[:5]), system.terms[5]], system.load, system.readout
    )
    model = forward.affine.AffineModel(one, {"k": ()}, fin.outputs, "w")
    prior, data = (
        inverse.Prior({"k": inverse.Uniform(0.5, 4)}),
        inverse.Observations({"root": 1.2}, 0.1),
    )
    factorisations.clear()  # building a fin checks that it is not singular
    result = inverse.sample(inverse.Problem(model, prior, data), surrogate=None, seed=0)
    assert result.attrs["verdict"] == "exact"
    assert result.attrs["full_solves"] == len(factorisations) > result.attrs["adjoint_solves"] > 0
    assert result.sample_stats["acceptance_rate"].mean() > 0.6
    k = np.linspace(0.5, 4, 400)
    weights = np.exp(-0.5 * ((model.evaluate({"k": k})[:, -1] - 1.2) / 0.1) ** 2)
    mean = np.average(k, weights=weights)
    assert_moments(
        result.posterior["k"], mean, np.sqrt(np.average((k - mean) ** 2, weights=weights))
    )


def test_data_that_nothing_fits_are_reported_as_a_misfit(fin, capsys):
    prior = inverse.Prior({k: inverse.LogUniform(0.1, 10) for k in fin.parameters})
    data = inverse.Observations(fin_case.OBSERVED | {"fin3_left": 0.4, "post": 0.5}, noise=0.005)
    with pytest.warns(inverse.MisfitWarning, match="misses 'fin3_left' by"):
        result = inverse.sample(inverse.Problem(fin, prior, data), seed=0)
    assert result.attrs["misfit"] in capsys.readouterr().err


@pytest.mark.parametrize("limit", [5, 20])
def test_the_budget_is_hard_and_the_partial_result_is_kept(fin, factorisations, limit, tmp_path):
    with pytest.raises(inverse.NotConverged, match=f"Raise max_solves above {limit}") as raised:
        inverse.sample(
            fin_case.problem(fin), sampler=inverse.Emcee(), exact=True, max_solves=limit, seed=0
        )
    raised.value.result.to_netcdf(tmp_path / "partial.nc")
    partial = xr.load_datatree(tmp_path / "partial.nc")
    assert partial.attrs["full_solves"] == len(factorisations) <= limit
    assert partial.attrs["verdict"] == "not converged"
    assert partial.posterior["k1"].size > 100


@pytest.mark.parametrize("limit", [100, 300])
def test_a_budget_too_short_for_exact_draws_keeps_converged_ones(fin, factorisations, limit):
    with pytest.warns(inverse.ApproximateWarning):
        attrs = inverse.sample(
            fin_case.problem(fin), sampler=inverse.Emcee(), exact=True, max_solves=limit, seed=0
        ).attrs
    assert attrs["full_solves"] == len(factorisations) <= limit
    assert (attrs["verdict"], attrs["ess"] >= 1000) == ("approximate", True)


def test_without_a_solver_the_verdict_is_unverified_or_a_refusal(fin):
    def sample(box, size, noise=fin_case.NOISE, **settings):
        reduced = surrogates.greedy_basis(
            fin, dict.fromkeys(fin.parameters, box), size=size, seed=0
        )
        data = inverse.Observations(fin_case.OBSERVED, noise)
        problem = inverse.Problem(reduced, fin_case.problem(fin).prior, data)
        return inverse.sample(problem, sampler=inverse.Emcee(), seed=0, **settings)

    result = sample((0.05, 20), 20)
    assert (result.attrs["verdict"], result.attrs["full_solves"]) == ("unverified", 0)
    with pytest.raises(inverse.NotConverged, match="'k1' lies outside the surrogate's training"):
        sample((1, 20), 20)
    with pytest.raises(inverse.NotConverged, match="times the inferred noise"):
        sample((0.05, 20), 8, noise=inverse.HalfNormal(0.01))
    with pytest.raises(ValueError, match="itself a surrogate"):
        sample((0.05, 20), 2, exact=True)


@pytest.mark.thorough
def test_one_seed_gives_the_same_draws_in_fresh_processes_with_any_workers(run_script):
    script = """
import hashlib, os, sys
os.environ["LOKY_MAX_CPU_COUNT"] = sys.argv[1]
import forward, inverse
forward.running.executors._WORTH_STARTING_SECONDS = 0
fin = forward.ThermalFin(2)
prior = inverse.Prior({k: inverse.LogUniform(0.1, 10) for k in fin.parameters})
data = inverse.Observations({"post": 0.5, "fin1_left": 0.2}, noise=0.05)
result = inverse.sample(inverse.Problem(fin, prior, data), seed=7)
print(hashlib.sha256(result.posterior["k1"].values.tobytes()).hexdigest())
"""
    # Emcee's draws are compared across processes by the tests of a killed run and of a cluster.
    assert len(alone := run_script(script, 1).strip()) == 64
    assert run_script(script, 2).strip() == alone
