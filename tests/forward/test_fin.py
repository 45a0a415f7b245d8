import csv
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import forward
from forward.affine import AffineModel, AffineSystem
from forward.fin.forms import fin_on

K = {"k1": 0.4, "k2": 0.6, "k3": 0.8, "k4": 1.2, "k5": 1.0}
conductivities = st.lists(st.floats(0.01, 100), min_size=5, max_size=5)


def outputs(model, k):
    return dict(zip(model.outputs, model.evaluate(k)[0], strict=True))


def test_names_and_size(fin):
    assert fin.parameters == ("k1", "k2", "k3", "k4", "k5")
    assert fin.outputs[:5] == ("fin1_left", "fin2_left", "fin3_left", "fin4_left", "fin1_right")
    assert fin.outputs[8:] == ("post", "mean", "root")
    assert len(fin.points) == 1597


@pytest.mark.parametrize(
    ("k", "root", "mean"), [(dict.fromkeys(K, 1.0), 1.600, 0.3276), (K, 1.7353, 0.3593)]
)
def test_converges_at_the_rate_of_its_corners_to_the_known_limit(k, root, mean):
    runs = [outputs(forward.ThermalFin(resolution), k) for resolution in (4, 8, 16)]
    for name, limit in (("root", root), ("mean", mean)):
        coarse, middle, fine = (run[name] for run in runs)
        order = np.log2((middle - coarse) / (fine - middle))
        # Re-entrant corners of 270 degrees allow 4/3, and the smooth part 2.
        assert 1.2 < order < 1.7
        assert fine + (fine - middle) / (2**order - 1) == pytest.approx(limit, rel=3e-4)


def test_published_root_temperatures(shared_data):
    folder = shared_data / "thermal_fin"
    rows = list(csv.DictReader((folder / "t_root.csv").read_text().splitlines()))
    assert sum(row["status"] == "published" for row in rows) == 2
    for row in rows:
        k = {name: float(row.get(name, row["k_post"])) for name in K}
        biot, expected = float(row["Bi"]), float(row["T_root"])
        if row["mesh"] == "extrapolated":
            assert outputs(forward.ThermalFin(16, biot), k)["root"] == pytest.approx(expected, 1e-3)
        else:
            mesh = np.load(folder / f"mesh_{row['mesh']}.npz")
            fin = fin_on(mesh["xy"], mesh["triangles"].astype(np.int64), biot, {})
            root = fin.evaluate(k)[0, -1]
            assert root == pytest.approx(expected, abs=1e-5)


@given(conductivities)
def test_matches_a_plain_sparse_solve_and_loses_the_heat_that_enters(fin, k):
    run = forward.sweep(fin, dict(zip(fin.parameters, k, strict=True)))
    (state,) = run.fields["temperature"]
    plain = sparse.linalg.spsolve(fin.system.matrix(np.array(k)).tocsc(), fin.system.load)
    np.testing.assert_allclose(state, plain, rtol=1e-7, atol=1e-12)
    assert (fin.system.terms[0] @ state).sum() == pytest.approx(1, abs=1e-8)


@given(conductivities)
def test_adjoint_gradients_match_central_differences(fin, k):
    k = np.array(k)
    values, (jacobian,) = fin.linearise(dict(zip(fin.parameters, k, strict=True)))
    steps = np.diag(1e-3 * k)
    up, down = (fin.evaluate(dict(zip(K, (k + s).T, strict=True))) for s in (steps, -steps))
    np.testing.assert_allclose(jacobian * k, (up - down).T / 2e-3, rtol=1e-4, atol=1e-6)
    weights = np.arange(11.0)
    _, gradient = fin.linearise(dict(zip(fin.parameters, k, strict=True)), weights)
    np.testing.assert_allclose(gradient[0, 0], weights @ jacobian, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(values[0], (up + down)[0] / 2, rtol=1e-5)


def test_sensors_interpolate_the_field_inside_and_on_the_boundary():
    from matplotlib.tri import LinearTriInterpolator, Triangulation

    places = {"in": (0.13, 2.21), "tip": (3, 4), "edge": (-1.7, 0.75), "corner": (0.5, 1.75)}
    fin = forward.ThermalFin(3, sensors=places)
    assert fin.outputs[11:] == tuple(places)
    run = forward.sweep(fin, K)
    mesh = Triangulation(*fin.points.round(12).T, fin.triangles)
    field = LinearTriInterpolator(mesh, run.fields["temperature"][0])
    for name, place in places.items():
        assert run.outputs[name][0] == pytest.approx(float(field(*place)), rel=1e-9)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sensors": {"T7": (1.2, 0.5)}}, r"'T7' at \(1.2, 0.5\) lies outside.*\(1.2, 0.75\)"),
        ({"sensors": {"T8": (2, 1.0001)}}, "'T8'.*outside"),
        ({"sensors": {"T9": (np.nan, 1)}}, "'T9'.*finite"),
        ({"sensors": {"root": (0, 0)}}, "'root' is used 2 times"),
        ({"resolution": 0}, "resolution"),
        ({"resolution": 10_000}, "resolution"),
        ({"biot": 0}, "biot"),
    ],
)
def test_bad_settings_are_refused_by_name(settings, message):
    with pytest.raises(ValueError, match=message):
        forward.ThermalFin(**{"resolution": 1} | settings)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"k3": -1}, "'k3' is -1"),
        ({"k3": np.nan}, "'k3' holds nan"),
        ({"k6": 1}, "'k6'"),
        ({"k1": [1, 2], "k2": [1, 2, 3]}, "same number"),
    ],
)
def test_bad_parameters_are_refused_by_name(fin, change, message):
    with pytest.raises(ValueError, match=message):
        fin.evaluate(K | change)


def test_a_singular_system_is_an_error_and_not_a_result(fin):
    insulated = AffineSystem(
        [0 * fin.system.terms[0], *fin.system.terms[1:]], fin.system.load, fin.system.readout
    )
    with pytest.raises(forward.SolveFailed, match=r"k1=0.4.*did not converge"):
        AffineModel(insulated, fin.shapes, fin.outputs, "w").evaluate(K)


def test_a_failed_solve_does_not_spoil_the_next(fin):
    before = fin.evaluate(K)
    with pytest.raises(forward.SolveFailed):
        fin.evaluate(dict.fromkeys(K, 1e18))
    np.testing.assert_array_equal(fin.evaluate(K), before)


def test_a_used_fin_holds_no_mesh_or_communicator(fin):
    before = fin.evaluate(K)
    packed = pickle.dumps(fin)
    assert b"dolfinx" not in packed
    np.testing.assert_array_equal(pickle.loads(packed).evaluate(K), before)
