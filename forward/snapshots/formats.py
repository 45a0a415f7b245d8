"""One run from one file."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from forward.arrays import Array
from forward.meshes.vtu import read_vtu

_SIMPLICES = ("tetra", "triangle", "line")


class FileRun(NamedTuple):
    """Fields of shape (nodes,), or (times, nodes) where there are times, and their mesh."""

    fields: dict[str, Array]
    times: Array | None = None
    points: Array | None = None
    cells: Any = None


def read_run(path: Path, times: Array | None) -> FileRun:
    """Any of the known formats. `times` serves a file that has none of its own."""
    reader = READERS.get(path.suffix.lower())
    if reader is None:
        raise ValueError(f"{path} is not a snapshot file; expected one of {', '.join(READERS)}.")
    try:
        run = reader(path)
    except (Exception, SystemExit) as error:  # meshio exits where it cannot read
        raise ValueError(
            f"{path} cannot be read ({error!r}). Write it again, or leave that run out."
        ) from error
    return flattened(run, times)


def flattened(run: FileRun, times: Array | None = None) -> FileRun:
    """The fields as (nodes,) or (times, nodes). Those without a row per time are left out."""
    if run.times is not None:
        times = run.times
    leading = () if times is None else (len(times),)
    fields = {
        name: np.asarray(values, dtype=np.float64).reshape(*leading, -1)
        for name, values in run.fields.items()
        if values.shape[: len(leading)] == leading and values.ndim > len(leading)
    }
    return run._replace(fields=fields, times=times)


def _is_time(name: str) -> bool:
    return name == "t" or name.lower() in ("time", "times")  # T is a temperature


def _npy(path: Path) -> FileRun:
    return FileRun({"field": np.load(path)})


def _npz(path: Path) -> FileRun:
    with np.load(path) as archive:
        arrays = {name: values for name, values in archive.items() if values.dtype.kind in "fiu"}
    points = arrays.pop("points", None)
    cells = arrays.pop("cells", arrays.pop("triangles", None))
    times = [arrays.pop(name) for name in list(arrays) if _is_time(name)]
    return FileRun(arrays, times[0] if times and times[0].ndim else None, points, cells)


def _netcdf(path: Path) -> FileRun:
    with open_netcdf(path) as dataset:
        return from_dataset(dataset)


def open_netcdf(path: Path) -> Any:
    """The file as a lazy xarray dataset, with times as plain numbers."""
    import xarray

    return xarray.open_dataset(path, decode_times=False, decode_timedelta=False, cache=False)


def from_dataset(dataset: Any) -> FileRun:
    """One run from an xarray dataset, whatever the order of its dimensions."""
    time = next((name for name in dataset.dims if _is_time(name)), None)
    dataset = dataset.transpose(*([time] if time else []), ...)
    variables = {
        name: variable
        for name, variable in dataset.data_vars.items()
        if variable.dtype.kind in "fiu"
        and set(variable.dims) - {time}
        and (not time or time in variable.dims)
    }
    if not variables:
        return FileRun({})
    # Every field's nodes are flattened in one order, which is also that of the coordinates.
    space = sorted({name for variable in variables.values() for name in variable.dims} - {time})
    order = [name for name in (time, *space) if name]
    fields = {
        name: v.transpose(*order, missing_dims="ignore").values for name, v in variables.items()
    }
    points = None
    if all(name in dataset.coords for name in space):
        grid = np.meshgrid(*(dataset[name].values for name in space), indexing="ij")
        points = np.stack(grid, axis=-1).reshape(-1, len(space))
    return FileRun(fields, dataset[time].values if time else None, points)


def _vtu(path: Path) -> FileRun:
    return _steady(read_vtu(path))


def _steady(mesh: Any) -> FileRun:
    fields = _components(mesh.point_data, mesh.cell_data)
    return FileRun(fields, None, *_geometry(mesh.points, mesh.cells))


def _pvd(path: Path) -> FileRun:
    entries = ElementTree.parse(path).iter("DataSet")
    steps = [(float(e.attrib["timestep"]), _vtu(path.parent / e.attrib["file"])) for e in entries]
    return _series(steps)


def _xdmf(path: Path) -> FileRun:
    import meshio

    if ElementTree.parse(path).find(".//Grid[@CollectionType='Temporal']") is None:
        return _steady(meshio.xdmf.read(path))
    with meshio.xdmf.TimeSeriesReader(path) as reader:
        geometry, steps = _geometry(*reader.read_points_cells()), []
        # meshio reads only the last series in a file, and FEniCS writes one for each function.
        for series in reader.domain.findall("Grid[@CollectionType='Temporal']"):
            reader.collection = series.findall("Grid")
            for index in range(len(reader.collection)):
                time, *data = reader.read_data(index)
                steps.append((time, FileRun(_components(*data), None, *geometry)))
    return _series(steps)


def _series(steps: Iterable[tuple[float, FileRun]]) -> FileRun:
    """The fields that every time has. A series of one time is a steady run."""
    by_time: dict[float, dict[str, Array]] = {}
    steps = sorted(steps, key=lambda step: step[0])
    first = steps[0][1]
    for time, run in steps:
        if not same_mesh(run, first):
            raise ValueError(f"its mesh changes at time {time:g}")
        if by_time.setdefault(time, {}).keys() & run.fields:
            raise ValueError(f"it has time {time:g} more than once")
        by_time[time] |= run.fields
    frames = list(by_time.values())
    if len(frames) == 1:
        return first._replace(fields=frames[0])
    common = [name for name in frames[0] if all(name in frame for frame in frames)]
    fields = {name: np.stack([frame[name] for frame in frames]) for name in common}
    return first._replace(fields=fields, times=np.array(list(by_time)))


def same_mesh(run: FileRun, other: FileRun) -> bool:
    """Whether the nodes and the cells are the same ones, in the same order."""
    if run.points is None or other.points is None:
        return run.points is other.points
    slack = 1e-7 * np.ptp(other.points, axis=0).max()
    return (
        run.points.shape == other.points.shape
        and np.allclose(run.points, other.points, rtol=0, atol=slack)
        and np.array_equal(run.cells, other.cells)
    )


def _components(
    at_points: Mapping[str, Array], in_cells: Mapping[str, Sequence[Array]]
) -> dict[str, Array]:
    """Scalar fields: a vector ``v`` becomes ``v_0``, ``v_1`` and so on."""
    joined = {name: np.concatenate(blocks) for name, blocks in in_cells.items()}
    fields: dict[str, Array] = {}
    for name, values in (joined | dict(at_points)).items():
        columns = values.reshape(len(values), -1).T
        labels = [name] if len(columns) == 1 else [f"{name}_{i}" for i in range(len(columns))]
        fields |= zip(labels, columns, strict=True)
    return fields


def _geometry(points: Array, blocks: Sequence[Any]) -> tuple[Array, Any]:
    """Points without their unused axes, and the cells if they are all simplices of one kind."""
    used = 1 + np.flatnonzero(np.ptp(points, axis=0)).max(initial=0)
    kinds = {block.type for block in blocks}
    simple = len(kinds) == 1 and kinds <= set(_SIMPLICES)
    return points[:, :used], np.concatenate([block.data for block in blocks]) if simple else None


# In a folder, the first of these that is present counts: a .pvd stands for its .vtu files.
READERS: dict[str, Callable[[Path], FileRun]] = {
    ".pvd": _pvd,
    ".xdmf": _xdmf,
    ".vtu": _vtu,
    ".nc": _netcdf,
    ".npz": _npz,
    ".npy": _npy,
}
