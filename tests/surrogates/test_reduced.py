import numpy as np
import pytest
from scipy import optimize, sparse

import forward
import surrogates
from forward import engine, factorisation
from surrogates.reduced import objectives

BOX = {f"k{j}": (0.1, 10) for j in range(1, 6)}


def draws(count, seed, centre=1.0, width=2.3):
    logarithms = np.random.default_rng(seed).uniform(-width, width, (5, count))
    return dict(zip(BOX, centre * np.exp(logarithms), strict=True))


def errors(reduced, fin, k):
    return np.linalg.norm(reduced.evaluate(k) - fin.evaluate(k), axis=1)


@pytest.fixture(scope="module")
def reduced(fin):
    return surrogates.greedy_basis(fin, BOX, size=16, seed=0)


@pytest.mark.both_engines
def test_is_the_galerkin_projection_and_knows_its_residual(fin, reduced):
    k, projection, full = draws(5, 1), reduced.projection, fin.system
    basis = projection.basis
    np.testing.assert_allclose(basis @ projection.energy @ basis.T, np.eye(16), atol=1e-11)
    mean, factor = engine.batched(reduced.moments)(k)
    residuals = []
    for values, outputs in zip(np.column_stack(list(k.values())), mean, strict=True):
        matrix = full.matrix(values)
        state = np.linalg.solve(basis @ matrix @ basis.T, basis @ full.load) @ basis
        np.testing.assert_allclose(outputs, full.readout @ state, rtol=1e-9)
        residual = full.load - matrix @ state
        residuals.append(np.sqrt(residual @ sparse.linalg.spsolve(projection.energy, residual)))
        short = projection.residual_at(values, basis @ projection.energy @ state)
        assert np.linalg.norm(short) == pytest.approx(residuals[-1], rel=1e-7)
    assert np.ptp(np.log(np.linalg.norm(factor, axis=(1, 2)) / residuals)) < 1e-7


@pytest.mark.parametrize("objective", ["residual", "error"])
def test_the_error_falls_fast_and_every_solve_is_counted(fin, objective, monkeypatch):
    k, worst, calls = draws(200, 2), [], []
    factorise = factorisation.SparseSolver.factorise
    for size in (8, 16, 28):
        with monkeypatch.context() as patch:
            patch.setattr(
                factorisation.SparseSolver, "factorise", lambda *a: calls.append(1) or factorise(*a)
            )
            calls.clear()
            reduced = surrogates.greedy_basis(fin, BOX, size=size, seed=0, objective=objective)
        assert reduced.full_solves == len(calls)
        assert (len(calls) == size) == (objective == "residual")
        worst.append(errors(reduced, fin, k).max())
    assert worst[0] > 5 * worst[1] > 50 * worst[2]
    assert worst[2] < 1e-3


def test_both_objectives_have_the_right_gradient(reduced):
    at = np.array([0.3, -1.2, 1.9, 0.1, -0.4])
    for objective in (
        lambda x: objectives._residual_bound(reduced.projection, x),
        lambda x: objectives._true_error(reduced.projection, [], x),
    ):
        numerical = optimize.approx_fprime(at, lambda x, f=objective: f(x)[0], 1e-6)
        np.testing.assert_allclose(objective(at)[1], numerical, atol=1e-3)


@pytest.mark.parametrize("objective", ["residual", "error"])
def test_a_tolerance_holds_at_unseen_parameters(fin, objective):
    reduced = surrogates.greedy_basis(fin, BOX, tolerance=1e-3, seed=3, objective=objective)
    assert reduced.size < 40
    assert errors(reduced, fin, draws(300, 4)).max() < 1e-3


def test_an_unreachable_tolerance_ends_with_the_best_basis(capsys):
    fin = forward.ThermalFin(1)
    line = dict.fromkeys(BOX, (1, 1)) | {"k2": (0, 10)}
    reduced = surrogates.greedy_basis(fin, line, tolerance=1e-30, seed=0)
    assert "above the tolerance" in capsys.readouterr().err
    assert errors(reduced, fin, dict.fromkeys(BOX, 1) | {"k2": [0.3, 7]}).max() < 1e-9


def test_held_out_errors_match_rebuilding_without_each_snapshot(fin, reduced):
    projection, full = reduced.projection, fin.system
    states = projection.snapshots.T @ projection.basis
    for index in (0, 7, 15):
        others = np.linalg.qr(np.delete(states, index, axis=0).T)[0]
        matrix = full.matrix(projection.trained_at[index])
        state = others @ np.linalg.solve(others.T @ matrix @ others, others.T @ full.load)
        residual = full.load - matrix @ state
        norm = np.sqrt(residual @ sparse.linalg.spsolve(projection.energy, residual))
        expected = full.readout @ (states[index] - state) / norm
        np.testing.assert_allclose(projection.held_out_errors()[index], expected, atol=1e-7)


def test_the_stated_error_has_the_size_of_the_real_one(fin, reduced):
    k = draws(300, 5)
    _, factor = engine.batched(reduced.moments)(k)
    ratios = errors(reduced, fin, k) / np.linalg.norm(factor, axis=(1, 2))
    assert 0.1 < np.median(ratios) < 1.5
    assert (ratios < 3).mean() > 0.97


def test_refinement_helps_nearby_and_leaves_the_original_alone(fin, reduced):
    test = draws(50, 7, centre=30, width=0.3)
    before = errors(reduced, fin, test)
    runs = forward.sweep(fin, draws(14, 6, centre=30, width=0.3))
    refined = reduced.refined(runs)
    assert errors(refined, fin, test).max() < before.max() / 30
    np.testing.assert_array_equal(errors(reduced, fin, test), before)
    assert refined.bounds["k1"][1] > 30


def test_a_snapshot_in_the_span_changes_nothing(fin, reduced):
    known = dict(zip(BOX, reduced.projection.trained_at.T, strict=True))
    assert reduced.refined(forward.sweep(fin, known)).size == reduced.size


def test_bad_input_is_refused_by_name(fin):
    with pytest.raises(ValueError, match=r"'k2' has bounds \(-1, 3\)"):
        surrogates.greedy_basis(fin, BOX | {"k2": (-1, 3)}, seed=0)
    with pytest.raises(TypeError, match="operators"):
        surrogates.greedy_basis(forward.from_function(abs, ["x"], ["y"]), {"x": (1, 2)}, seed=0)
