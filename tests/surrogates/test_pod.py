import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import forward
import surrogates
from surrogates.modal import basis as basis_module
from surrogates.modal import decompositions


def pulses(x, runs=30, times=8, **settings):
    s, t = np.linspace(0.5, 1.5, runs), np.linspace(0, 1, times)
    u = 1 / (1 + 40 * (x - 0.5 * s[:, None, None] * t[:, None]) ** 2)
    return forward.Snapshots({"s": s}, {"u": u}, t, **settings)


@pytest.mark.parametrize("gram", [False, True])
@pytest.mark.parametrize("nodes", [100, 700])
@pytest.mark.parametrize("method", decompositions.METHODS)
def test_every_method_matches_the_svd_at_the_smallest_rank(method, nodes, gram, monkeypatch):
    monkeypatch.setattr(basis_module, "_BLOCK_BYTES", 20_000)
    monkeypatch.setattr(decompositions, "_STACK_GROWTH_BYTES", 40_000)
    monkeypatch.setattr(decompositions, "_SVD_WORK", 0 if gram else np.inf)
    runs = pulses(np.linspace(0, 1, nodes))
    u = runs.fields["u"].reshape(-1, nodes)
    squares = np.linalg.svd(u - u.mean(axis=0), compute_uv=False) ** 2
    shares = np.cumsum(squares[::-1])[::-1] / squares.sum()
    for tolerance in (1e-3, 1e-11):
        basis = surrogates.pod(runs, tolerance=tolerance, method=method, seed=1)
        assert 0 <= basis.rank - (shares > tolerance).sum() <= (method != "direct")
        missed = u - basis.expand(basis.project(u))
        assert (missed**2).sum() / squares.sum() <= tolerance
        np.testing.assert_allclose(
            basis.modes * basis.scale**2 @ basis.modes.T, np.eye(basis.rank), atol=1e-9
        )
        np.testing.assert_allclose(
            basis.singular_values[:3] ** 2 / len(u), squares[:3] / squares.sum(), rtol=1e-2
        )
    assert surrogates.pod(runs, rank=3, method=method).rank == 3


def test_refining_half_the_mesh_leaves_the_singular_values_alone():
    even, uneven = (
        np.linspace(0, 1, 201),
        np.r_[np.linspace(0, 0.5, 801)[:-1], np.linspace(0.5, 1, 101)],
    )
    plain, weighted = (
        surrogates.pod(pulses(x, points=x), rank=6).singular_values for x in (even, uneven)
    )
    np.testing.assert_allclose(weighted, plain, rtol=2e-3)
    assert not np.allclose(surrogates.pod(pulses(uneven), rank=6).singular_values, plain, rtol=0.05)


@given(st.integers(-6, 6), st.floats(-1500, 1500))
def test_neither_units_nor_a_datum_nor_a_constant_field_matter(decades, datum):
    runs = pulses(np.linspace(0, 1, 40))
    u = runs.fields["u"]
    plain = forward.Snapshots(runs.parameters, {"u": u, "v": u**2}, runs.times)
    fields = {
        "u": u,
        "bed": np.full_like(u, 0.1),
        "v": 10.0**decades * (u**2 + datum),
        "zero": 0 * u,
    }
    changed = forward.Snapshots(runs.parameters, fields, runs.times)
    expected, received = (
        surrogates.pod(each, tolerance=1e-6).singular_values for each in (plain, changed)
    )
    np.testing.assert_allclose(received, expected, rtol=1e-6)


def test_a_memory_map_is_streamed_and_checked(tmp_path, monkeypatch):
    monkeypatch.setattr(basis_module, "_BLOCK_BYTES", 2**20)
    monkeypatch.setattr(basis_module, "_DIRECT_BYTES", 2**20)
    s = np.linspace(1, 2, 1000)
    u = np.sin(np.outer(s, np.linspace(0, 3, 10_000)))
    np.save(tmp_path / "u.npy", u)
    runs = forward.Snapshots({"s": s}, {"u": np.load(tmp_path / "u.npy", mmap_mode="r")})
    surrogates.pod(runs.take(range(50)))  # so that no import is counted below
    tracemalloc.start()
    basis = surrogates.pod(runs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < u.nbytes / 5
    np.testing.assert_allclose(basis.expand(basis.project(u)), u, atol=1e-4)
    u[700, 5] = np.nan
    np.save(tmp_path / "bad.npy", u)
    with pytest.raises(ValueError, match="run '700' has nan"):
        surrogates.pod(
            forward.Snapshots({"s": s}, {"u": np.load(tmp_path / "bad.npy", mmap_mode="r")})
        )
