"""Point values of a piecewise linear field on triangles."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from forward.arrays import Array

# In barycentric coordinates, so that round-off cannot push a sensor off the boundary.
_SLACK = 1e-9


def interpolation(
    points: Array, triangles: NDArray[np.integer], sensors: Mapping[str, tuple[float, float]]
) -> Any:
    """The sparse matrix that takes nodal values to the value at each sensor."""
    from scipy import sparse

    corners = points[triangles]
    margin = _SLACK * np.ptp(corners, axis=1).max()
    low, high = corners.min(axis=1) - margin, corners.max(axis=1) + margin
    matrix = sparse.lil_array((len(sensors), len(points)))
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
        matrix[row, triangles[nearby[inside[0]]]] = weights[inside[0]]
    return matrix.tocsr()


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
