"""The fin's shape: a post, [-0.5, 0.5] x [0, 4], and four sub-fins that reach to x = ±3."""

import numpy as np
from numpy.typing import NDArray

from forward.arrays import Array

REGIONS = (*(f"fin{j}_{side}" for side in ("left", "right") for j in (1, 2, 3, 4)), "post")
CONDUCTIVITY_OF_REGION = np.array([0, 1, 2, 3, 0, 1, 2, 3, 4])


def triangulate(resolution: int) -> tuple[Array, NDArray[np.integer]]:
    """Points and triangles: squares of side 0.25 / resolution, each split in two."""
    side = 0.25 / resolution
    column, row = np.mgrid[: 24 * resolution, : 16 * resolution]
    solid = (abs((column + 0.5) * side - 3) < 0.5) | ((row + 0.5) * side % 1 > 0.75)
    height = 16 * resolution + 1
    lower_left = column[solid] * height + row[solid]
    corners = lower_left[:, None] + np.array([0, height, height + 1, 0, height + 1, 1])
    used, triangles = np.unique(corners, return_inverse=True)
    return np.column_stack([used // height * side - 3, used % height * side]), triangles.reshape(
        -1, 3
    )


def region_at(points: Array) -> NDArray[np.integer]:
    """The index into `REGIONS` of each interior point."""
    x, y = points.T
    return np.where(abs(x) < 0.5, REGIONS.index("post"), y.astype(int) + 4 * (x > 0))
