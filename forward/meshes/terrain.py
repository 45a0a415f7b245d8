"""Elevations from a raster terrain model."""

import numpy as np

from forward.arrays import Array
from forward.meshes.mesh import place
from forward.running.store import Location

_MAX_PIXELS = 400_000_000


def elevations(path: Location, points: Array) -> Array:
    """Bilinear between the pixels' centres, and NaN on a pixel that has no data."""
    try:
        import rasterio
    except ImportError as error:
        raise ImportError("a terrain needs rasterio: run pip install '.[terrain]'.") from error
    from scipy.ndimage import map_coordinates

    with rasterio.open(path) as raster:
        columns, rows = np.reshape(~raster.transform, (3, 3))[:2] @ [
            *points.T,
            np.ones(len(points)),
        ]
        pixels, shape = np.array([rows, columns]), np.array(raster.shape)[:, None]
        for node in np.flatnonzero((abs(pixels - shape / 2) > shape / 2 + 1e-6).any(axis=0))[:1]:
            raise ValueError(
                f"the node at {place(points[node])} lies outside {path}, which reaches from "
                f"{place(raster.bounds[:2])} to {place(raster.bounds[2:])}. Are both in the same "
                "coordinate system?"
            )
        low = np.maximum(pixels.min(axis=1) - 1, 0).astype(int)
        high = np.minimum(pixels.max(axis=1) + 2, raster.shape).astype(int)
        if (count := np.prod(high - low)) > _MAX_PIXELS:
            raise ValueError(
                f"{path} has {count:,} pixels under the mesh; at most {_MAX_PIXELS:,}."
            )
        heights = raster.read(1, window=tuple(zip(low, high, strict=True)), masked=True)
        scale, offset = raster.scales[0], raster.offsets[0]
    known, at = (
        np.isfinite(heights.data) & ~np.ma.getmaskarray(heights),
        pixels - low[:, None] - 0.5,
    )
    total, weight = (
        map_coordinates(each, at, np.float64, order=1, mode="nearest")
        for each in (np.where(known, heights.data, 0), known.view(np.uint8))
    )
    return offset + scale * total / np.where(weight > 0.2, weight, np.nan)
