"""Runs of a model: their parameters, fields and outputs."""

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from forward.arrays import Array, as_batch
from forward.names import distinct, require_known
from forward.outcomes import Failure
from forward.running.store import Location
from forward.sensors import Sensor, along_line
from forward.snapshots.streamed import Streamed


class Snapshots:
    """Runs of a model, with the run as the first axis of every array.

    Args:
        parameters: ``{name: (runs,)}``.
        fields: ``{name: (runs, nodes)}``, or ``(runs, times, nodes)`` where `times` is given.
            A memory-mapped array is streamed from disk.
        times: ascending.
        names: of the runs, for messages; by default their indices.
        outputs: ``{name: (runs,)}``.
        points: the nodes' coordinates, (nodes,) or (nodes, dimension).
        cells: lines, triangles or tetrahedra, as indices into `points`.
        weights: ``{field: (nodes,)}``, the length, area or volume that each value stands for. By
            default they follow from `points` and `cells`, or are equal.
        sensors: the outputs that a surrogate of these runs is to have.
    """

    failures: tuple[Failure, ...] = ()
    """The runs of a sweep that failed, and are left out."""

    def __init__(
        self,
        parameters: Mapping[str, ArrayLike],
        fields: Mapping[str, Any],
        times: ArrayLike | None = None,
        *,
        names: Sequence[str] | None = None,
        outputs: Mapping[str, ArrayLike] | None = None,
        points: ArrayLike | None = None,
        cells: ArrayLike | None = None,
        weights: Mapping[str, ArrayLike] | None = None,
        sensors: Mapping[str, Sensor] | None = None,
    ) -> None:
        self.parameters = as_batch(parameters, distinct(parameters.keys(), "parameter"))
        self.names = distinct(map(str, range(len(self))) if names is None else names, "run")
        if len(self.names) != len(self):
            raise ValueError(f"there are {len(self.names)} names for {len(self)} runs.")
        self.times = None if times is None else _ascending(times)
        self.fields = {name: self._field(name, values) for name, values in fields.items()}
        self.outputs = as_batch(outputs, list(outputs)) if outputs else {}
        if any(values.shape != (len(self),) for values in self.outputs.values()):
            raise ValueError(f"every output needs shape ({len(self)},), one value per run.")
        self.points = None if points is None else np.column_stack([np.asarray(points, np.float64)])
        self.cells = None if cells is None else np.asarray(cells)
        require_known(weights or {}, self.fields, "field", given_in="the weights")
        self._weights = {name: self._valid_weights(name, w) for name, w in (weights or {}).items()}
        self.sensors = dict(sensors or {})

    @classmethod
    def read(
        cls,
        files: Location | Iterable[Location],
        parameters: Location | Mapping[str, Mapping[str, float]] | None = None,
        *,
        fields: Sequence[str] | None = None,
        times: ArrayLike | None = None,
    ) -> "Snapshots":
        """Snapshots from one file per run, joined to a table of parameters by the run's name.

        Sets above a gigabyte stay on disk and are streamed.

        Args:
            files: a folder, a pattern such as ``"runs/*/u.pvd"``, or a list of .npy, .npz, .nc,
                .vtu, .pvd or .xdmf files; or one NetCDF file with a dimension ``run``.
            parameters: a text table with a column ``run`` and one per parameter, or
                ``{run: {parameter: value}}``. A NetCDF file of all runs may hold its own.
            fields: the fields to read; by default all. It names the one field of .npy files.
            times: for files that do not hold their own.
        """
        from forward.snapshots.joining import read_snapshots

        return read_snapshots(files, parameters, fields, times)

    def __len__(self) -> int:
        return len(next(iter(self.parameters.values())))

    def take(self, runs: ArrayLike) -> "Snapshots":
        """The runs at these indices, or where this mask is true."""
        chosen, taken = np.arange(len(self))[np.asarray(runs)], copy.copy(self)
        taken.names = tuple(self.names[run] for run in chosen)
        taken.parameters, taken.fields, taken.outputs = (
            {name: values.take(chosen, axis=0) for name, values in group.items()}
            for group in (self.parameters, self.fields, self.outputs)
        )
        return taken

    def split(self, fraction: float, seed: int) -> tuple["Snapshots", "Snapshots"]:
        """This fraction of the runs, chosen at random, and the rest."""
        count = round(fraction * len(self))
        if not 0 < count < len(self):
            raise ValueError(f"a fraction of {fraction} leaves one side of {len(self)} runs empty.")
        chosen = np.random.default_rng(seed).permutation(len(self)) < count
        return self.take(chosen), self.take(~chosen)

    def reading(self, name: str, sensor: Sensor | None = None) -> Array:
        """An output in every run; or where the runs have none of that name, the sensor's value."""
        if name in self.outputs or sensor is None:
            require_known([name], self.outputs, "runs' output", given_in="the observations")
            return self.outputs[name]
        require_known([sensor.field], self.fields, "runs' field", given_in=f"sensor {name!r}")
        if (sensor.time is None) != (self.times is None):
            raise ValueError(f"sensor {name!r} needs a time if the runs have times, and only then.")
        values = self.fields[sensor.field]
        row = sensor.row(name, values.shape[-1], self.points, self.cells)
        read = np.stack([values[run][..., row.indices] for run in range(len(self))]) @ row.data
        if self.times is not None and sensor.time is not None:
            slots, shares = along_line(f"sensor {name!r}", self.times, sensor.time)
            read = read[:, slots] @ shares
        return read + sensor.offset

    def weights(self, field: str) -> Array:
        """The length, area or volume that each of the field's values stands for."""
        size, points, cells = self.fields[field].shape[-1], self.points, self.cells
        if field in self._weights:
            return self._weights[field]
        if points is not None and cells is None and points.shape[1] == 1 and len(points) > 1:
            cells = np.lib.stride_tricks.sliding_window_view(np.argsort(points[:, 0]), 2)
        if points is None or cells is None or size not in (len(points), len(cells)):
            return np.ones(size)
        edges = points[cells[:, 1:]] - points[cells[:, :1]]
        corners = cells.shape[1]
        volumes = np.sqrt(abs(np.linalg.det(edges @ edges.mT))) / math.factorial(corners - 1)
        if size != len(points):
            return volumes
        return np.bincount(cells.ravel(), np.repeat(volumes / corners, corners), size)

    def _field(self, name: str, values: Any) -> Any:
        if isinstance(values, np.memmap):
            values = Streamed.from_memory_map(values)
        elif isinstance(values, list | tuple):
            for run, each in zip(self.names, values, strict=False):
                if np.shape(each) != np.shape(values[0]):
                    raise ValueError(
                        f"run {run!r} has shape {np.shape(each)} in {name!r}, and run "
                        f"{self.names[0]!r} {np.shape(values[0])}. All runs need the same mesh."
                    )
        if not isinstance(values, Streamed):
            values = np.asarray(values, dtype=np.float64)
        leading = (len(self),) if self.times is None else (len(self), len(self.times))
        if values.shape[:-1] != leading:
            hint = (
                " Give times= for a field in time." if len(values.shape) > len(leading) + 1 else ""
            )
            expected = ", ".join(map(str, leading))
            raise ValueError(
                f"{name!r} has shape {values.shape}; expected ({expected}, nodes).{hint}"
            )
        if not isinstance(values, Streamed):
            for run, each in zip(self.names, values, strict=True):
                require_finite(each, name, run)
        return values

    def _valid_weights(self, field: str, weights: ArrayLike) -> Array:
        array, size = np.asarray(weights, dtype=np.float64), self.fields[field].shape[-1]
        if array.shape != (size,) or not ((array > 0) & (array < np.inf)).all():
            raise ValueError(f"the weights of {field!r} must be {size} positive numbers.")
        return array


def require_finite(values: Array, field: str, run: str) -> None:
    """Refuse one run's field if it holds a NaN or an infinity."""
    if not np.isfinite(values).all():
        place = np.argwhere(~np.isfinite(values))[0]
        raise ValueError(
            f"run {run!r} has {values[*place]} in {field!r} at node {place[-1]}. "
            "Repeat that run, or leave it out."
        )


def same_times(times: Array | None, others: Array | None) -> bool:
    """Whether both are steady, or have the same times to a millionth of a step."""
    if times is None or others is None:
        return times is others
    slack = 1e-6 * np.diff(others).min(initial=np.inf)
    return times.shape == others.shape and bool((abs(times - others) <= slack).all())


def _ascending(times: ArrayLike) -> Array:
    array = np.asarray(times, dtype=np.float64)
    if array.ndim != 1 or not np.isfinite(array).all() or (np.diff(array) <= 0).any():
        raise ValueError(f"times must be finite and strictly ascending; received {array}.")
    return array
