"""Gauges: the level at a point, from the water in the cells around it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from forward.arrays import Array, Indices
from forward.meshes.mesh import Mesh
from forward.sensors import Sensor, locate

_FILM = 1e-7


def timed_name(gauge: str, seconds: float) -> str:
    """The output of a gauge at a time."""
    return f"{gauge}@{seconds:.10g}"


@dataclass(frozen=True, eq=False)
class Gauges:
    """Points, each with the triangles that touch its own. Arrays have a row per gauge."""

    cells: Indices
    weights: Array
    """They add up to one, and reproduce a plane as far as positive weights can."""
    beds: Array
    floors: Array
    """The bed at each point itself, which a dry gauge reads."""

    @classmethod
    def at(cls, places: Mapping[str, tuple[float, float]], mesh: Mesh) -> "Gauges":
        """Refuses a place outside the mesh."""
        triangles, coordinates = locate(mesh.points, mesh.triangles, places)
        nodes = mesh.triangles[triangles]
        patches = [np.flatnonzero(np.isin(mesh.triangles, own).any(axis=1)) for own in nodes]
        cells = np.zeros((len(patches), max(map(len, patches), default=1)), np.intp)
        weights = np.zeros(cells.shape)
        for row, (patch, at) in enumerate(zip(patches, places.values(), strict=True)):
            offsets = (mesh.centres[patch] - at) / np.sqrt(mesh.areas[triangles[row]])
            nearness = (1 + (offsets**2).sum(axis=1)) ** -3
            plane = np.column_stack([np.ones(len(patch)), offsets]) * nearness[:, None] ** 0.5
            own = np.maximum(np.linalg.pinv(plane)[0] * nearness**0.5, nearness / 100)
            cells[row], cells[row, : len(patch)] = patch[0], patch
            weights[row, : len(patch)] = own / own.sum()
        beds = mesh.bed[mesh.triangles[cells]].mean(axis=2)
        return cls(cells, weights, beds, (mesh.bed[nodes] * coordinates).sum(axis=1))

    def levels(self, depths: Array) -> Array:
        """(runs, gauges), from depths (runs, triangles)."""
        levels = self.mean(self.beds + depths[:, self.cells], depths, self.floors)
        return np.maximum(levels, self.floors)

    def mean(self, values: Array, depths: Array, dry: Array | float) -> Array:
        """Of values around each gauge. A bank has no say, and shallow water little."""
        around = depths[:, self.cells]
        weights = self.weights * np.minimum(around, around.max(axis=2, keepdims=True) / 2)
        total = weights.sum(axis=2)
        return np.where(total > _FILM, (weights * values).sum(axis=2) / (total + 1e-300), dry)

    def sensors(self, field: str, size: int, times: Iterable[float | None]) -> list[Sensor]:
        """The levels as linear readings of the depth or the level, which they are in open water."""
        from scipy import sparse

        count, width = self.cells.shape
        entries = self.weights.ravel(), (np.arange(count).repeat(width), self.cells.ravel())
        rows = sparse.csr_array(entries, shape=(count, size))
        offsets = (self.weights * self.beds).sum(axis=1) * (field == "depth")
        return [
            Sensor(field, weights=rows[[gauge]], time=time, offset=offset)
            for time in times
            for gauge, offset in enumerate(offsets)
        ]
