"""Sensors: linear readings of a field, at a place and a time."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from forward.arrays import Array

# In barycentric coordinates, so that round-off cannot push a sensor off the boundary.
_SLACK = 1e-9


@dataclass(frozen=True, eq=False)
class Sensor:
    """One reading of a field. Give one of `at`, `node` and `weights`.

    Args:
        at: coordinates. Between nodes this needs a line of points, or triangles.
        node: an index into the field.
        weights: one per node, for any other linear reading, such as a mean.
        time: needed if the field has times.
        offset: added to the reading, such as the bed below a depth.
    """

    field: str
    _: KW_ONLY
    at: Any = None
    node: int | None = None
    weights: Any = None
    time: float | None = None
    offset: float = 0.0

    def row(self, name: str, size: int, points: Array | None, cells: Any) -> Any:
        """The sensor's weights on a field of this size, as a sparse row."""
        from scipy import sparse

        if sum(place is not None for place in (self.at, self.node, self.weights)) != 1:
            raise ValueError(f"sensor {name!r} needs exactly one of at=, node= and weights=.")
        if self.node is not None:
            if not 0 <= self.node < size:
                raise ValueError(f"sensor {name!r} is at node {self.node} of {size}.")
            return sparse.csr_array(([1.0], ([0], [self.node])), shape=(1, size))
        if self.weights is not None:
            weights = self.weights if sparse.issparse(self.weights) else np.asarray(self.weights)
            if np.prod(weights.shape) != size:
                raise ValueError(f"sensor {name!r} has {weights.shape} weights for {size} nodes.")
            return sparse.csr_array(weights.reshape(1, size))
        if points is None or len(points) != size:
            raise ValueError(
                f"sensor {name!r} has coordinates, but the nodes of {self.field!r} have none. "
                "Give the snapshots their points, or place the sensor with node=."
            )
        return _row_at(name, np.atleast_1d(np.asarray(self.at, dtype=np.float64)), points, cells)


def _row_at(name: str, at: Array, points: Array, cells: Any) -> Any:
    from scipy import sparse

    if at.shape != points.shape[1:]:
        raise ValueError(f"sensor {name!r} is at {at}; expected {points.shape[1]} coordinates.")
    if points.shape[1] == 2 and cells is not None and cells.shape[1] == 3:
        return interpolation(points, cells, {name: tuple(at)})
    if points.shape[1] == 1:
        order = np.argsort(points[:, 0])
        nodes, weights = along_line(f"sensor {name!r}", points[order, 0], at[0])
        return sparse.csr_array((weights, ([0, 0], order[nodes])), shape=(1, len(points)))
    distances = np.linalg.norm(points - at, axis=1)
    nearest = int(distances.argmin())
    if not distances[nearest] <= _SLACK * np.ptp(points, axis=0).max():
        raise ValueError(
            f"sensor {name!r} at {at} is on no node, and only lines and triangles are "
            f"interpolated. The nearest is node={nearest}, at {points[nearest]}."
        )
    return Sensor("", node=nearest).row(name, len(points), None, None)


def along_line(what: str, grid: Array, at: float) -> tuple[NDArray[np.intp], Array]:
    """The two entries of an ascending grid around a position, and their linear weights."""
    if not grid[0] <= at <= grid[-1]:
        raise ValueError(f"{what} at {at:g} lies outside the range {grid[0]:g} to {grid[-1]:g}.")
    if len(grid) == 1:
        return np.zeros(2, np.intp), np.array([1.0, 0.0])
    right = int(np.clip(np.searchsorted(grid, at), 1, len(grid) - 1))
    share = (at - grid[right - 1]) / (grid[right] - grid[right - 1])
    return np.array([right - 1, right]), np.array([1 - share, share])


def interpolation(
    points: Array, triangles: NDArray[np.integer], sensors: Mapping[str, tuple[float, float]]
) -> Any:
    """The sparse matrix that takes nodal values to the value at each sensor."""
    from scipy import sparse

    cells, weights = locate(points, triangles, sensors)
    entries = weights.ravel(), (np.arange(len(cells)).repeat(3), triangles[cells].ravel())
    return sparse.csr_array(entries, shape=(len(sensors), len(points)))


def locate(
    points: Array, triangles: NDArray[np.integer], sensors: Mapping[str, tuple[float, float]]
) -> tuple[NDArray[np.intp], Array]:
    """The triangle around each sensor, and the sensor's barycentric coordinates there."""
    corners = points[triangles]
    margin = _SLACK * np.ptp(corners, axis=1).max()
    low, high = corners.min(axis=1) - margin, corners.max(axis=1) + margin
    cells, coordinates = np.zeros(len(sensors), np.intp), np.zeros((len(sensors), 3))
    for row, (name, place) in enumerate(sensors.items()):
        at = np.asarray(place, dtype=np.float64)
        if at.shape != (2,) or not np.isfinite(at).all():
            raise ValueError(f"sensor {name!r} is at {place}; expected two finite numbers (x, y).")
        nearby = np.flatnonzero(((low <= at) & (at <= high)).all(axis=1))
        weights = _barycentric(corners[nearby] - at)
        inside = np.flatnonzero(weights.min(axis=1) >= -_SLACK)
        if not inside.size:
            x, y = _nearest_point(corners, at)
            raise ValueError(
                f"sensor {name!r} at ({at[0]:.10g}, {at[1]:.10g}) lies outside the mesh; "
                f"the nearest point is ({x:.10g}, {y:.10g})."
            )
        cells[row], coordinates[row] = nearby[inside[0]], weights[inside[0]]
    return cells, coordinates


def _barycentric(corners: Array) -> Array:
    """The origin's coordinates in each triangle."""
    first, second = np.roll(corners, -1, axis=1), np.roll(corners, -2, axis=1)
    areas: Array = first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]
    return areas / areas.sum(axis=1, keepdims=True)


def _nearest_point(corners: Array, at: Array) -> Array:
    starts = corners.reshape(-1, 2)
    edges = np.roll(corners, -1, axis=1).reshape(-1, 2) - starts
    along = np.clip(((at - starts) * edges).sum(axis=1) / (edges**2).sum(axis=1), 0, 1)
    feet = starts + along[:, None] * edges
    return feet[np.linalg.norm(feet - at, axis=1).argmin()]
