"""Shallow water as a model."""

import functools
import inspect
import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from forward import engine, progress
from forward.arrays import Array, Batch, as_batch
from forward.device import may_have_gpu
from forward.meshes.mesh import Mesh, place
from forward.model import Solver
from forward.names import distinct, require_known
from forward.outcomes import Run, SolveFailed
from forward.shallow_water.conditions import Condition
from forward.shallow_water.drivers import Drivers
from forward.shallow_water.flow import Flow, Unsettled
from forward.shallow_water.marching import ARRIVAL, DEPTH, MARK, PEAK, ROWS, STEP, March, U, V
from forward.shallow_water.readings import Gauges, timed_name

type Places = Mapping[str, tuple[float, float]]

FLOODED = 0.05
"""The depth in metres from which land counts as flooded, and by which a wave has arrived."""
_ROWS = {"depth": DEPTH, "level": DEPTH, "u": U, "v": V, "peak_depth": PEAK, "arrival": ARRIVAL}
_MOST_STORED = 250_000_000
_BYTES_PER_CELL, _MOST_AT_ONCE = 1000, 256


class ShallowWater(Solver):
    """Depth-averaged flow over a mesh's bed, in metres and seconds.

    Any physical input is a number, or a string that names a parameter.

    Args:
        manning: one value, or ``{zone: value}``, where the key ``...`` stands for the rest.
        boundaries: `Inflow`, `Level`, `Outflow` and `Source`. All other edges are walls.
        initial_level: also an array by node or by triangle, or a function of ``x, y`` whose further
            arguments are parameters. By default, the level that a boundary holds, or dry land.
        initial_velocity: ``(u, v)``, in the same forms.
        until: seconds, or ``"steady"``.
        gauges: ``{name: (x, y)}``. Each outputs its level at the end; or, with `times`, at each of
            them, as ``name@seconds``.
        peaks: places that output their highest level.
        arrivals: places that output when the water had risen by 5 cm, or `until` if it never did.
        times: at which gauges and fields are read.
        fields: what a sweep keeps for each triangle: ``"depth"``, ``"level"``, ``"u"``, ``"v"``,
            ``"peak_depth"`` or ``"arrival"``.
        mixing: the eddy viscosity over the friction velocity times the depth.
        warm_start: typical parameters, from whose steady state every run then starts.
        tolerance: a run is steady when a round of 181 steps changes the depths by this share;
            or by ten times that, if more rounds do not help.
        batch: solve this many runs at once on the tensor engine. By default, as many as fit on
            a GPU, up to 256. Without one, with 0, or with an executor, runs are solved one by one.
    """

    def __init__(
        self,
        mesh: Mesh,
        *,
        manning: Any,
        boundaries: Sequence[Condition] = (),
        initial_level: Any = None,
        initial_velocity: tuple[Any, Any] = (0.0, 0.0),
        until: float | Literal["steady"] = "steady",
        gauges: Places | None = None,
        peaks: Places | None = None,
        arrivals: Places | None = None,
        times: ArrayLike | None = None,
        fields: Sequence[str] = ("depth",),
        mixing: float | str = 0.7,
        warm_start: Mapping[str, float] | None = None,
        tolerance: float = 1e-6,
        batch: int | None = None,
    ) -> None:
        self.mesh, self.until, self.tolerance, self._batch = mesh, until, tolerance, batch
        self.drivers = Drivers(mesh, manning, mixing, boundaries)
        self.fields = (fields,) if isinstance(fields, str) else tuple(fields)
        require_known(self.fields, _ROWS, "field", given_in="fields=")
        self.times = None if times is None else np.array(times, np.float64, ndmin=1)
        self._require_valid_times(
            bool(peaks or arrivals or {"peak_depth", "arrival"} & {*self.fields})
        )

        self._initial = tuple(map(self._on_cells, (initial_level, *initial_velocity)))
        named = [name for each in self._initial for name in _names_in(each)]
        self.parameters = tuple(dict.fromkeys([*self.drivers.parameters, *named]))
        places = [dict(each or {}) for each in (gauges, peaks, arrivals)]
        self._gauges = [Gauges.at(each, mesh) for each in places]
        names = [*places[0]]
        if self.times is not None:
            names = [timed_name(name, time) for time in self.times for name in names]
        beds = [*np.resize(self._gauges[0].floors, len(names)), *self._gauges[1].floors]
        names += [*places[1], *places[2]]
        self.outputs = distinct(names, "gauge") if names else ()
        self.floors = dict(zip(names, beds, strict=False))
        """What each level reads while its place is dry."""

        self._warm: Array | None = None
        self._warm_start = warm_start and as_batch(warm_start, self.parameters)
        if warm_start is not None:
            if named:
                raise ValueError(
                    f"warm_start replaces the initial state, so {named[0]!r} would be idle."
                )
            progress.say("Settling the flow once, for every run to start from.")
            self._warm = self._settled(as_batch(warm_start, self.parameters), 1).states[0]

    def solve(self, point: Batch) -> Run:
        return self.solve_many({name: np.reshape(value, 1) for name, value in point.items()})[0]

    def solve_many(self, batch: Batch) -> list[Run]:
        """Runs side by side."""
        runs, (gauges, peaks, arrivals) = max(map(len, batch.values()), default=1), self._gauges
        flow = (self._settled if self.until == "steady" else self._started)(batch, runs)
        levels, frames = [], []
        for time in [self.until] if self.times is None else self.times:
            if time != "steady":
                flow.run_until(float(time))
            levels.append(gauges.levels(self._field("depth", flow)))
            frames.append([self._field(name, flow) for name in self.fields])
        if self.until != "steady":
            flow.run_until(self.until)
        peak, arrival = (self._field(name, flow) for name in ("peak_depth", "arrival"))
        reached = np.where(arrival < flow.times[:, None], peak, 0)
        arrived = arrivals.mean(arrival[:, arrivals.cells], reached, flow.times[:, None])
        outputs = np.hstack([*levels, peaks.levels(peak), arrived])
        series = [np.stack(each, axis=1) for each in zip(*frames, strict=True)]
        at = 0 if self.times is None else slice(None)
        return [
            Run(row, {name: each[run, at] for name, each in zip(self.fields, series, strict=True)})
            for run, row in enumerate(outputs)
        ]

    def layout(self) -> dict[str, Any]:
        mesh, sensors = self.mesh, {}
        if {"depth", "level"} & set(self.fields):
            field = "level" if "level" in self.fields else "depth"
            times = [None] if self.times is None else self.times
            readings = self._gauges[0].sensors(field, len(mesh.areas), times)
            sensors = dict(zip(self.outputs, readings, strict=False))
        weights = dict.fromkeys(self.fields, mesh.areas)
        shared = {"points": mesh.points, "cells": mesh.triangles, "weights": weights}
        return shared | {"times": self.times, "sensors": sensors}

    def identity(self) -> dict[str, object]:
        geometry, ignored = self.drivers.geometry, ("mesh", "_batch", "_warm")
        settings = {k: v for k, v in self.__getstate__().items() if k not in ignored}
        return {"the mesh": geometry, "a setting": settings}

    @functools.cached_property
    def batch(self) -> int:
        """The runs that are solved at once, or 0."""
        if self._batch is None and may_have_gpu() and (device := engine.device()).is_gpu:
            # The host holds every frame of every run in a batch.
            cells, frames = len(self.mesh.areas), 1 if self.times is None else len(self.times)
            kept = _MOST_STORED // (cells * frames * max(len(self.fields), 1))
            return device.rows(_BYTES_PER_CELL * cells, min(_MOST_AT_ONCE, kept))
        return self._batch or 0

    @functools.cached_property
    def _march(self) -> March:
        if self.batch:
            from forward.shallow_water.tensors import Tensors

            return Tensors(self.drivers.geometry)
        from forward.shallow_water.loops import Loops

        return Loops(self.drivers.geometry)

    def _started(self, batch: Batch, runs: int) -> Flow:
        geometry = self.drivers.geometry
        states = np.zeros((runs, ROWS, len(geometry.order)))
        held = self.drivers.held_level(batch, runs)
        for run, state in enumerate(states):
            if self._warm is not None:
                state[:STEP] = self._warm[:STEP]
                continue
            point = {name: values[run] for name, values in batch.items()}
            level, *velocity = (self._resolved(each, point) for each in self._initial)
            level = held[run] if level is None else level
            state[DEPTH] = np.maximum(level - geometry.datum - geometry.bed, 0)
            state[U], state[V] = (each * (state[DEPTH] > 0) for each in velocity)
        states[:, PEAK], states[:, MARK] = states[:, DEPTH], states[:, DEPTH] + FLOODED
        return Flow(self.drivers, self._march, batch, states)

    def _settled(self, batch: Batch, runs: int) -> Flow:
        flow = self._started(batch, runs)
        try:
            flow.settle(self.tolerance)
        except Unsettled as error:
            cell, change = error.args
            centre = self.mesh.centres[self.drivers.geometry.order[cell]]
            raise SolveFailed(
                f"the flow never settles: the depth at {place(centre)} still changes by "
                f"{change:.2g} m. Check that water can leave; or raise tolerance=; or run it in "
                "time, with until= in seconds."
            ) from None
        return flow

    def _field(self, name: str, flow: Flow) -> Array:
        geometry = self.drivers.geometry
        values = _arrival(flow) if name == "arrival" else flow.states[:, _ROWS[name]]
        ordered = np.empty_like(values)
        ordered[:, geometry.order] = values + (name == "level") * (geometry.bed + geometry.datum)
        return ordered

    def _on_cells(self, given: Any) -> Any:
        """An initial value by cell, unless it depends on the parameters."""
        mesh = self.mesh
        if given is None or _names_in(given):
            return given
        if np.shape(given) == mesh.bed.shape != mesh.areas.shape:
            corners = np.asarray(given, np.float64)[mesh.triangles]
            # A dry node's level is only its bed, and must not tilt a lake's shore.
            wet = corners != mesh.bed[mesh.triangles]
            given = np.average(corners, axis=1, weights=wet | ~wet.any(axis=1, keepdims=True))
        values = mesh.sampled(given, mesh.centres)
        for cell in np.flatnonzero(np.isnan(values) | (values == np.inf))[:1]:
            raise ValueError(f"the initial state is {values[cell]} at {place(mesh.centres[cell])}.")
        return values[self.drivers.geometry.order]

    def _resolved(self, given: Any, point: Batch) -> Any:
        if isinstance(given, str):
            return point[given]
        if callable(given):
            return self._on_cells(
                given(*self.mesh.centres.T, **{n: point[n] for n in _names_in(given)})
            )
        return given

    def _require_valid_times(self, watched: bool) -> None:
        until, times = self.until, self.times
        if until == "steady":
            if times is not None or watched or len(self.drivers.knots) > 1:
                raise ValueError("times, peaks, arrivals and hydrographs need until= in seconds.")
        elif not isinstance(until, Real) or not 0 < until < math.inf:
            raise ValueError(
                f"until is {until!r}; expected a positive number of seconds, or 'steady'."
            )
        elif times is not None:
            if not (
                times.size and times[0] >= 0 and times[-1] <= until and all(np.diff(times) > 0)
            ):
                raise ValueError(f"times must ascend from 0 to at most until={until}: {times}.")
            if (count := len(times) * len(self.fields) * len(self.mesh.areas)) > _MOST_STORED:
                raise ValueError(
                    f"each run would keep {count:,} values; set fields=() or fewer times."
                )


def _names_in(given: Any) -> list[str]:
    """The parameters of an initial value: itself, or a function's arguments after x and y."""
    if not callable(given):
        return [given] if isinstance(given, str) else []
    arguments = list(inspect.signature(given).parameters.values())[2:]
    return [each.name for each in arguments if each.default is each.empty]


def _arrival(flow: Flow) -> Array:
    states = flow.states
    return np.where(states[:, PEAK] > states[:, MARK], states[:, ARRIVAL], flow.times[:, None])
