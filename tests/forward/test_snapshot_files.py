import shutil

import meshio
import numpy as np
import pytest
import xarray as xr

import forward
from forward.snapshots import joining
from forward.snapshots.streamed import Streamed

POINTS = np.array([[0, 0, 0], [2, 0, 0], [0, 1, 0], [2, 1, 0.0]])
CELLS = [("triangle", np.array([[0, 1, 2], [1, 3, 2]]))]
TIMES = np.array([0, 0.5, 10])
# Neither the table's order, nor the alphabet's, nor the numbers'.
SPEEDS = {"run2": 5.0, "run10": 1.0, "Run1": 3.0}


def field(speed):
    return speed * np.outer(1 + TIMES, np.arange(1, 5))


def write_pvd(path, u, points=POINTS):
    entries = []
    for step in (2, 0, 1):
        name = f"{path.stem}_{step}.vtu"
        meshio.Mesh(points, CELLS, {"u": u[step]}).write(path.with_name(name))
        entries.append(f'<DataSet timestep="{TIMES[step]}" file="{name}"/>')
    path.write_text(f"<VTKFile><Collection>{''.join(entries)}</Collection></VTKFile>")


def write_xdmf(path, u):
    with meshio.xdmf.TimeSeriesWriter(path, data_format="XML") as writer:
        writer.write_points_cells(POINTS, CELLS)
        for time, values in zip(TIMES, u, strict=True):
            writer.write_data(time, point_data={"u": values})


WRITERS = {
    ".npy": np.save,
    ".npz": lambda path, u: np.savez(path, u=u, times=TIMES, note="text"),
    ".nc": lambda path, u: xr.Dataset({"u": (("x", "time"), u.T)}, {"time": TIMES}).to_netcdf(path),
    ".pvd": write_pvd,
    ".xdmf": write_xdmf,
}


def write(folder, suffix=".npz", table=None):
    for name, speed in SPEEDS.items():
        WRITERS[suffix](folder / f"{name}{suffix}", field(speed))
    rows = "".join(
        f"{name.lower()};{speed:.1f};ok\n".replace(".", ",") for name, speed in SPEEDS.items()
    )
    (folder / "runs.csv").write_text(table or "My runs\nRun;Speed;Remark\n" + rows)
    return folder, folder / "runs.csv"


def assert_joined(runs, name="Speed"):
    assert dict(zip(runs.names, runs.parameters[name], strict=True)) == SPEEDS
    np.testing.assert_array_equal(runs.times, TIMES)
    np.testing.assert_allclose(runs.fields["u"], [field(speed) for speed in runs.parameters[name]])


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("suffix", WRITERS)
def test_files_are_joined_to_their_parameters_by_name(tmp_path, suffix, streamed, monkeypatch):
    if streamed:
        monkeypatch.setattr(joining, "_IN_MEMORY_BYTES", 0)
    extras = {"fields": ["u"], "times": TIMES} if suffix == ".npy" else {}
    runs = forward.Snapshots.read(*write(tmp_path, suffix), **extras)
    assert_joined(runs)
    assert isinstance(runs.fields["u"], Streamed) == streamed
    np.testing.assert_array_equal(runs.take([2, 0]).fields["u"][1], runs.fields["u"][0])


def test_a_folder_per_run_and_one_file_of_all_runs(tmp_path):
    for name, speed in SPEEDS.items():
        (tmp_path / name).mkdir()
        write_pvd(tmp_path / name / "solution.pvd", field(speed))
    table = {name: {"Speed": speed} for name, speed in SPEEDS.items()}
    assert_joined(forward.Snapshots.read(tmp_path, table))
    assert_joined(forward.Snapshots.read(tmp_path / "*" / "solution.pvd", table))
    variables = {
        "u": (("run", "t", "x"), [field(s) for s in SPEEDS.values()]),
        "v": ("run", [*SPEEDS.values()]),
    }
    xr.Dataset(variables, {"run": list(SPEEDS), "t": TIMES}).to_netcdf(tmp_path / "all.nc")
    assert_joined(forward.Snapshots.read(tmp_path / "all.nc"), "v")


def test_steady_vectors_and_cell_values_with_their_areas(tmp_path):
    for name, speed in SPEEDS.items():
        meshio.Mesh(POINTS, CELLS, {"v": speed * POINTS}, {"p": [[speed, 0]]}).write(
            tmp_path / f"{name}.vtu"
        )
    runs = forward.Snapshots.read(tmp_path, {name: {"s": s} for name, s in SPEEDS.items()})
    assert (set(runs.fields), runs.times) == ({"p", "v_0", "v_1", "v_2"}, None)
    np.testing.assert_allclose(runs.weights("p"), [1, 1])
    np.testing.assert_allclose(runs.weights("v_0"), np.array([1, 2, 2, 1]) / 3)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda p: WRITERS[".npz"](p / "run10.npz", np.where(field(1) == 3, np.nan, 1)),
            "'run10' has nan in 'u'",
        ),
        (lambda p: WRITERS[".npz"](p / "run10.npz", field(1)[:, :3]), "'run10' is on another mesh"),
        (
            lambda p: np.savez(p / "run10.npz", u=field(1)[:2], times=TIMES[:2]),
            "'run10' has other times",
        ),
        (lambda p: np.savez(p / "run10.npz", w=field(1), times=TIMES), "'run10' has no field 'u'"),
        (lambda p: WRITERS[".npz"](p / "run7.npz", field(1)), "'run7' has no parameters"),
        (lambda p: (p / "run10.npz").write_bytes(b"PK\3\4"), "run10.npz cannot be read"),
        (
            lambda p: (p / "runs.csv").write_text("run,s\nrun1,1\nrun2,\nrun10,3"),
            "'run2' has no value for 's'",
        ),
        (
            lambda p: (p / "runs.csv").write_text("run,s\nrun1,1\nRUN1.npz,2"),
            "'RUN1.npz' has more than one row",
        ),
    ],
)
def test_a_bad_run_is_named(tmp_path, spoil, message):
    arguments = write(tmp_path)
    spoil(tmp_path)
    with pytest.raises(ValueError, match=message):
        forward.Snapshots.read(*arguments)


def test_a_moved_mesh_of_the_same_size_is_refused(tmp_path):
    arguments = write(tmp_path, ".pvd")
    write_pvd(tmp_path / "run2.pvd", field(5), POINTS[::-1])
    with pytest.raises(ValueError, match="'run2' is on another mesh"):
        forward.Snapshots.read(*arguments)


def test_arrays_with_a_bad_run_name_it():
    with pytest.raises(ValueError, match="run '1' has nan in 'u' at node 2"):
        forward.Snapshots({"s": [1, 2]}, {"u": [[1, 2, 3], [1, 2, np.nan]]})
    with pytest.raises(ValueError, match=r"run '1' has shape \(2,\)"):
        forward.Snapshots({"s": [1, 2]}, {"u": [[1, 2, 3], [1, 2]]})


def test_dolfinxs_own_series_with_two_functions(tmp_path):
    from dolfinx import io

    from forward.forms.fenics import MPI, fem, mesh

    square = mesh.create_unit_square(MPI.COMM_SELF, 2, 2)
    u, w = (fem.Function(fem.functionspace(square, ("Lagrange", 1)), name=name) for name in "uw")
    with io.XDMFFile(MPI.COMM_SELF, tmp_path / "a.xdmf", "w") as file:
        file.write_mesh(square)
        for time in (1.0, 2.0):
            for function, axis in ((u, 0), (w, 1)):
                function.interpolate(lambda x, t=time, axis=axis: t * x[axis])
                file.write_function(function, time)
    runs = forward.Snapshots.read(tmp_path, {"a": {"s": 1}})
    np.testing.assert_allclose(
        [runs.fields[name][0, 1] for name in "uw"], 2 * runs.points.T, atol=1e-14
    )


def test_other_programs_files(shared_data, tmp_path):
    for kind in ("vtu", "xdmf"):
        shutil.copytree(shared_data / "formats" / kind, tmp_path / kind)
    runs = forward.Snapshots.read(tmp_path / "vtu", {"mesh": {"s": 1}})
    assert (list(runs.times), len(runs.points)) == ([0, 1], 58)
    runs = forward.Snapshots.read(tmp_path / "xdmf/no_checkpoint.xdmf", {"no_checkpoint": {"s": 1}})
    assert runs.fields["f_5"].shape == (1, 5, 729)
    assert runs.weights("f_5").sum() == pytest.approx(np.ptp(runs.points, axis=0).prod())
    with pytest.raises(ValueError, match=r"SimpleChannel\.xdmf cannot be read.*version 2"):
        forward.Snapshots.read(tmp_path / "xdmf/SimpleChannel.xdmf", {"SimpleChannel": {"s": 1}})
