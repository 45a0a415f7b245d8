"""Least squares and the certified bound."""

import fin_case
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import forward
import inverse
import surrogates
from forward import engine
from forward.affine import AffineModel, AffineSystem

BOX = {f"k{j}": (0.1, 10) for j in range(1, 6)}


def draws(count, width=2.3):
    logarithms = np.random.default_rng(0).uniform(-width, width, (5, count))
    return dict(zip(BOX, np.exp(logarithms), strict=True))


@pytest.fixture(scope="module")
def truth():
    """A third of the values lie outside the box, where the bound must hold too."""
    fin, k = forward.ThermalFin(1), draws(10_000, width=3.5)
    return fin, k, np.column_stack(list(forward.sweep(fin, k, executor=0).outputs.values()))


@pytest.mark.parametrize(
    ("size", "projection"),
    [(1, "galerkin"), (10, "galerkin"), (60, "galerkin"), (10, "least_squares")],
)
def test_the_bound_holds_at_ten_thousand_parameters_and_is_not_idle(truth, size, projection):
    fin, k, outputs = truth
    reduced = surrogates.greedy_basis(fin, BOX, size=size, seed=0, projection=projection)
    errors, bounds = abs(reduced.evaluate(k) - outputs), reduced.bound(k)
    assert (errors <= bounds).all()
    assert np.median(bounds[:, -1] / errors[:, -1].clip(1e-7)) < 30


@given(st.integers(0, 1000), st.integers(1, 5))
def test_the_bound_holds_for_random_semidefinite_operators(seed, size):
    rng = np.random.default_rng(seed)
    roots = [rng.normal(size=(8, rank)) for rank in (8, 3, 4)]
    terms = [sparse.csr_array(root @ root.T) for root in roots]
    system = AffineSystem(terms, rng.normal(size=8), sparse.csr_array(rng.normal(size=(2, 8))))
    model = AffineModel(system, {"a": (), "b": ()}, ["y", "z"], "u")
    reduced = surrogates.greedy_basis(model, dict.fromkeys("ab", (0.1, 10)), size=size, seed=0)
    values = rng.lognormal(0, 2, (20, 2))
    true = [
        system.readout @ np.linalg.solve(system.matrix(v).toarray(), system.load) for v in values
    ]
    bounds = reduced.bound(dict(zip("ab", values.T, strict=True)))
    assert (abs(reduced.projection.outputs_at(values) - true) <= bounds).all()


def test_an_indefinite_term_gets_no_certificate():
    terms = [sparse.diags_array(each).tocsr() for each in ([5.0, 5, 5], [1.0, -1, 2])]
    model = AffineModel(AffineSystem(terms, np.ones(3), terms[0][:1]), {"a": ()}, ["y"], "u")
    reduced = surrogates.greedy_basis(model, {"a": (0.1, 1)}, size=2, seed=0)
    with pytest.raises(ValueError, match="no certificate"):
        reduced.bound({"a": 0.5})


@pytest.mark.both_engines
def test_least_squares_minimises_the_residual(fin):
    reduced = surrogates.greedy_basis(fin, BOX, size=10, seed=0, projection="least_squares")
    k, basis, full = draws(4), reduced.projection.basis, fin.system
    for values, outputs in zip(np.column_stack([*k.values()]), reduced.evaluate(k), strict=True):
        state = np.linalg.lstsq(full.matrix(values) @ basis.T, full.load)[0] @ basis
        np.testing.assert_allclose(outputs, full.readout @ state, rtol=1e-6)
    np.testing.assert_allclose(engine.batched(reduced.moments)(k)[0], reduced.evaluate(k))


def test_sample_bounds_the_likelihoods_error_at_every_draw():
    fin = forward.ThermalFin(1)
    result = inverse.sample(fin_case.problem(fin), sampler=inverse.Emcee(), seed=0)
    k = {name: result.posterior[name].values.ravel() for name in fin.parameters}
    outputs = forward.sweep(fin, k, executor=0).outputs
    misfits = [
        (outputs[name] - value) / fin_case.NOISE for name, value in fin_case.OBSERVED.items()
    ]
    true = -0.5 * np.square(misfits).sum(axis=0) - 9 * np.log(fin_case.NOISE * np.sqrt(2 * np.pi))
    sampled = result.log_likelihood["observed"].sum("output").values.ravel()
    bounds = result.sample_stats["log_likelihood_error_bound"].values.ravel()
    assert (abs(true - sampled) <= bounds).all()
    assert result.attrs["certified_bound"] == bounds.max()
    assert np.median(bounds) < 5
