"""The inputs of everything.py. Each case prepares one at a scale, and returns the work to time."""

import contextlib
import functools
import socket
import subprocess
import sys
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import forward
import inverse
import surrogates
from forward.engine import tf

type Work = Callable[[], object]
type Prepare = Callable[[int, Path], Work]

# Records of settings, protocols, errors, and kinds of result that other calls return.
UNTIMED = {
    *("Hydrograph", "Inflow", "Level", "Outflow", "Source", "Sensor", "Regions", "Training"),
    "Plan",
    *("GaussianNoise", "LogNormalNoise", "StudentNoise", "Moments", "Model", "Surrogate"),
    *("Refinable", "CorrectedModel", "PodModel", "ReducedBurgers", "ReducedModel"),
    *("SolveFailed", "NotConverged", "MisfitWarning", "TruncationWarning"),
    *("ApproximateWarning", "VerdictWarning"),
}
SHORT = surrogates.Training(steps=500)


class Case(NamedTuple):
    """The public names that it times, and its smaller input in words."""

    names: list[str]
    size: str
    prepare: Prepare


CASES: list[Case] = []


def case(names: str, size: str, **settings: Any) -> Callable[[Any], Any]:
    """Register a case."""

    def register(prepare: Any) -> Any:
        CASES.append(Case(names.split(), size, functools.partial(prepare, **settings)))
        return prepare

    return register


def _side(small: int, scale: int) -> int:
    return round(small * scale**0.5)


def _valley(scale: int) -> forward.Mesh:
    x, y = np.linspace(0, 3000, _side(61, scale)), np.linspace(-300, 300, _side(21, scale))
    return forward.Mesh.grid(x, y, bed=lambda x, y: 3 - x / 1000 + (y / 200) ** 2)


def _plumes(runs: int, mesh: forward.Mesh) -> forward.Snapshots:
    at, width = np.random.default_rng(0).uniform([1000, 400], [2000, 900], (runs, 2)).T
    depth = np.exp(-(((mesh.centres[:, 0] - at[:, None]) / width[:, None]) ** 2))
    return forward.Snapshots(
        {"at": at, "width": width}, {"depth": depth}, points=mesh.points, cells=mesh.triangles
    )


def _plume_prior() -> inverse.Prior:
    return inverse.Prior({"at": inverse.Uniform(1200, 1800), "width": inverse.Uniform(500, 800)})


def _decay(readings: int, tensors: bool = True, candidates: int = 0) -> inverse.Problem:
    times = np.linspace(0.1, 4, readings + candidates)
    names = [f"t{at}" for at in range(len(times))]
    model: Any = forward.from_function(lambda a, b, c: a * np.exp(-b * times) + c, [*"abc"], names)
    if tensors:
        model = forward.from_tensor_function(
            lambda a, b, c: a[:, None] * tf.exp(-b[:, None] * times) + c[:, None], [*"abc"], names
        )
    rng = np.random.default_rng(0)
    measured = rng.normal(2 * np.exp(-0.8 * times) + 0.5, 0.05)
    data = {names[at]: measured[at] for at in sorted(rng.permutation(len(times))[:readings])}
    prior = inverse.Prior({name: inverse.LogNormal(0, 0.7) for name in "abc"})
    return inverse.Problem(model, prior, inverse.Observations(data, 0.05))


def beam_model(scale: int = 1) -> Any:
    """A cantilever under its own weight, whose stiffness is a field."""
    import ufl
    from dolfinx import fem, mesh
    from mpi4py import MPI

    beam = mesh.create_rectangle(
        MPI.COMM_SELF, [(0, 0), (4, 1)], (_side(48, scale), _side(12, scale))
    )
    space = fem.functionspace(beam, ("Lagrange", 1, (2,)))
    u, v, m = (
        fem.Function(space),
        ufl.TestFunction(space),
        fem.Function(fem.functionspace(beam, ("DG", 0))),
    )
    work = 2 * ufl.inner(ufl.sym(ufl.grad(u)), ufl.grad(v)) + ufl.div(u) * ufl.div(v)
    wall = fem.locate_dofs_geometrical(space, lambda x: x[0] < 1e-9)
    return forward.from_forms(
        (ufl.exp(m) * work + 0.01 * v[1]) * ufl.dx,
        u,
        bcs=[fem.dirichletbc(np.zeros(2), wall, space)],
        parameters={"m": m},
        observations={f"p{at}": (at / 2, 1) for at in range(1, 9)},
    )


def _beam_problem(scale: int) -> inverse.Problem:
    model = beam_model(scale)
    prior = inverse.Prior(
        {"m": inverse.GaussianField(model.nodes("m"), sd=0.3, length=1, modes=30)}
    )
    (measured,) = model.evaluate(prior.draw(1, seed=0))
    return inverse.Problem(
        model, prior, inverse.Observations(dict(zip(model.outputs, measured, strict=True)), 0.005)
    )


def _fin_basis() -> tuple[Any, Any, inverse.Prior]:
    fin = forward.ThermalFin(2, biot=0.3)
    prior = inverse.Prior({k: inverse.LogUniform(0.2, 5) for k in fin.parameters})
    return fin, surrogates.greedy_basis(fin, prior.bounds(), size=8, seed=0), prior


@case("ThermalFin greedy_basis", "25 vectors on 4,100 unknowns")
def _basis(scale: int, folder: Path) -> Work:
    bounds = {f"k{j}": (0.3, 3.0) for j in range(1, 6)}
    return lambda: surrogates.greedy_basis(
        forward.ThermalFin(_side(5, scale)), bounds, size=25, seed=0
    )


@case("Burgers", "5 runs")
def _burgers(scale: int, folder: Path) -> Work:
    return lambda: forward.sweep(
        forward.Burgers(2), {"viscosity": np.linspace(0.003, 0.02, 5 * scale)}
    )


@case("from_forms built_by", "An elastic beam of 1,200 unknowns, and 20 solves")
def _forms(scale: int, folder: Path) -> Work:
    def work() -> object:
        model = forward.built_by(functools.partial(beam_model, scale))
        return model.evaluate({"m": np.zeros((20, *model.shapes["m"]))})

    return work


@case("ShallowWater Events Mesh", "Two dam breaks on 2,400 triangles; steps shrink as they do")
def _floods(scale: int, folder: Path) -> Work:
    def work() -> object:
        settings = {"manning": "n", "until": 300, "peaks": {"town": (2000, 0)}}
        floods = {
            str(level): forward.ShallowWater(
                _valley(scale), initial_level=lambda x, y, h=level: h * (x < 900), **settings
            )
            for level in (5, 7)
        }
        return forward.Events(floods).evaluate({"n": 0.03})

    work()  # Numba's first compilation is kept on disk
    return work


@case("from_function sweep read_store", "1,000 runs into a store")
def _stored(scale: int, folder: Path) -> Work:
    model = forward.from_function(lambda a: [a, a**2], ["a"], ["x", "y"])
    return lambda: (
        forward.sweep(model, {"a": np.arange(1000 * scale)}, folder),
        forward.read_store(folder),
    )


@case("from_command", "100 runs")
def _command(scale: int, folder: Path) -> Work:
    return lambda: forward.from_command(["echo", "{{a}}"], ["a"], ["y"]).evaluate(
        {"a": np.arange(100 * scale)}
    )


@case("from_umbridge", "100 runs")
def _server(scale: int, folder: Path) -> Work:
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [sys.executable, "-u", Path(__file__).parents[1] / "wave_server.py", str(port)]
    server = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    server.stdout.readline()

    def work() -> object:
        with contextlib.closing(server.stdout):
            model = forward.from_umbridge(
                f"http://127.0.0.1:{port}", ["depth", "distance"], ["arrival"]
            )
            return model.evaluate({"depth": np.linspace(1, 9, 100 * scale), "distance": 500})

    weakref.finalize(work, server.kill)
    return work


@case("read_mesh", "72,000 triangles in a 2DM file")
def _mesh(scale: int, folder: Path) -> Work:
    mesh = _valley(30 * scale)
    nodes = (
        f"ND {n} {x} {y} {z}"
        for n, (x, y, z) in enumerate(np.column_stack([mesh.points, mesh.bed]), 1)
    )
    cells = (f"E3T {n} {a} {b} {c} 1" for n, (a, b, c) in enumerate(mesh.triangles + 1, 1))
    (folder / "valley.2dm").write_text("\n".join(["MESH2D", *cells, *nodes]))
    return lambda: forward.read_mesh(folder / "valley.2dm")


@case("Snapshots.read", "200 files of 2,400 values")
def _files(scale: int, folder: Path) -> Work:
    runs = _plumes(200 * scale, _valley(1))
    for run, depth in enumerate(runs.fields["depth"]):
        np.save(folder / f"{run}.npy", depth)
    (folder / "runs.csv").write_text("run,a\n" + "\n".join(f"{n},{n}" for n in range(len(runs))))
    return lambda: forward.Snapshots.read(folder, folder / "runs.csv", fields="depth")


@case("Observations.read", "5,000 rows of a workbook", suffix=".xlsx")
@case("Observations.read Marks.read", "5,000 rows of text", suffix=".csv")
def _table(scale: int, folder: Path, suffix: str) -> Work:
    import pandas as pd

    table = pd.DataFrame(
        np.random.default_rng(0).random((5000 * scale, 4)), columns=["value", "x", "y", "level"]
    )
    path = folder / f"table{suffix}"
    (table.to_csv if suffix == ".csv" else table.to_excel)(path, index_label="name")
    return lambda: (
        inverse.Observations.read(path, 0.1),
        suffix == ".csv" and inverse.Marks.read(path),
    )


@case("GaugeSeries.read", "20,000 readings")
def _gauges(scale: int, folder: Path) -> Work:
    import pandas as pd

    times = pd.date_range("2015-01-01", periods=5000 * scale, freq="15min", name="time")
    levels = np.random.default_rng(0).random((len(times), 4)).round(4)
    pd.DataFrame(levels, times, [*"ABCD"]).to_csv(
        folder / "levels.csv", date_format="%d.%m.%Y %H:%M"
    )
    return lambda: inverse.GaugeSeries.read(folder / "levels.csv", unit="m", zone="UTC")


@case("correlated Observations", "500 readings, whose matrix grows as the square")
def _correlated(scale: int, folder: Path) -> Work:
    readings = {f"r{at}": 1.0 for at in range(500 * scale)}
    return lambda: inverse.Observations(
        readings, inverse.correlated(range(len(readings)), sd=0.1, length=5)
    )


@case(
    "Prior Normal LogNormal Uniform LogUniform HalfNormal HalfCauchy TruncatedNormal",
    "100,000 draws",
)
def _priors(scale: int, folder: Path) -> Work:
    two = (
        inverse.Normal,
        inverse.LogNormal,
        inverse.Uniform,
        inverse.LogUniform,
        inverse.TruncatedNormal,
    )
    kinds = [*(functools.partial(kind, 1) for kind in two), inverse.HalfNormal, inverse.HalfCauchy]
    return lambda: inverse.Prior({f"p{at}": kind(2) for at, kind in enumerate(kinds)}).draw(
        100_000 * scale, 0
    )


@case("GaussianField", "100 modes on 13,000 nodes")
def _field(scale: int, folder: Path) -> Work:
    mesh = _valley(10 * scale)
    return lambda: inverse.GaussianField(mesh, sd=1, length=400, modes=100)


@case("pod", "200 runs of 24,000 values; more values")
def _pod(scale: int, folder: Path) -> Work:
    return functools.partial(surrogates.pod, _plumes(200, _valley(10 * scale)))


@case("pod_bnn", "100 runs, 500 steps", build=functools.partial(surrogates.pod_bnn, training=SHORT))
@case("pod_ensemble", "The same", build=functools.partial(surrogates.pod_ensemble, training=SHORT))
@case(
    "pod_network",
    "100 runs, 500 steps",
    build=functools.partial(surrogates.pod_network, training=SHORT),
)
@case("pod_gp", "100 runs; its work grows as the cube", build=surrogates.pod_gp)
def _regression(scale: int, folder: Path, build: Any) -> Work:
    return functools.partial(build, _plumes(100 * scale, _valley(1)), seed=0)


@case("validate save load", "200 runs of 2,400 values")
def _validation(scale: int, folder: Path) -> Work:
    model, runs = (
        surrogates.pod_gp(_plumes(40, _valley(1)), seed=0),
        _plumes(200 * scale, _valley(1)),
    )
    path = folder / "model.npz"
    return lambda: (surrogates.save(model, path), surrogates.validate(surrogates.load(path), runs))


@case("learn_error", "200 runs, 500 steps")
def _learned(scale: int, folder: Path) -> Work:
    fin, basis, prior = _fin_basis()
    runs = forward.sweep(fin, prior.draw(200 * scale, seed=0))
    return lambda: surrogates.learn_error(basis, runs, seed=0, training=SHORT)


@case("tune", "Three trials on 100 runs")
def _tuning(scale: int, folder: Path) -> Work:
    return functools.partial(surrogates.tune, _plumes(100 * scale, _valley(1)), seed=0, trials=3)


@case("sample PCN", "The same", sampler=inverse.PCN())
@case("sample Emcee", "The same", sampler=inverse.Emcee())
@case("sample HMC Problem from_tensor_function", "200 readings", sampler=inverse.HMC())
@case("sample plan", "A black box with 200 readings", sampler=inverse.HMC(), tensors=False)
def _sampling(scale: int, folder: Path, sampler: Any, tensors: bool = True) -> Work:
    return lambda: inverse.sample(_decay(200 * scale, tensors), seed=0, sampler=sampler)


@case("find_map laplace", "30 modes on the beam")
def _peak(scale: int, folder: Path) -> Work:
    problem = _beam_problem(scale)
    return lambda: (inverse.find_map(problem, seed=0), inverse.laplace(problem, seed=0))


@case("field_draws plot_field write_field", "The beam's field")
def _field_outputs(scale: int, folder: Path) -> Work:
    result = inverse.laplace(_beam_problem(scale), seed=0, starts=1)
    return lambda: (
        inverse.field_draws(result, "m"),
        inverse.plot_field(result, "m").savefig(folder / "m.png"),
        inverse.write_field(result, "m", folder / "m.vtu"),
    )


@case("propagate flood_map write_vtu", "2,400 triangles")
def _maps(scale: int, folder: Path) -> Work:
    model = surrogates.pod_gp(_plumes(40, _valley(scale)), seed=0)

    def work() -> None:
        spread = inverse.propagate(model, _plume_prior(), seed=0)
        inverse.flood_map(spread).savefig(folder / "map.png")
        inverse.write_vtu(spread, folder / "map.vtu")

    return work


@case("report write_summary", "200 readings")
def _report(scale: int, folder: Path) -> Work:
    result = inverse.sample(_decay(200 * scale), seed=0)
    return lambda: (inverse.report(result, folder), inverse.write_summary(result, folder / "a.csv"))


@case("emulator_of", "A black box with 200 readings")
def _kept(scale: int, folder: Path) -> Work:
    result = inverse.sample(_decay(200 * scale, tensors=False), seed=0)
    return functools.partial(inverse.emulator_of, result)


@case("rank_sensors", "100 candidates")
def _ranking(scale: int, folder: Path) -> Work:
    return functools.partial(
        inverse.rank_sensors, inverse.sample(_decay(5, candidates=100 * scale), seed=0), 0.05
    )


@case("sensitivity", "A black box with 50 outputs")
def _sobol(scale: int, folder: Path) -> Work:
    problem = _decay(50 * scale, tensors=False)
    return lambda: inverse.sensitivity(problem.model, problem.prior, seed=0)


@case("check_calibration", "20 simulations")
def _calibration(scale: int, folder: Path) -> Work:
    return lambda: inverse.check_calibration(_decay(10), seed=0, simulations=20 * scale)
