"""What the scheme needs to know of a mesh, with neighbours close together in memory."""

from dataclasses import dataclass

import numpy as np

from forward.arrays import Array, Indices, Mask
from forward.meshes.mesh import Mesh

BLOCK = 32
"""Cells that are computed side by side, and skipped together while they are dry."""


@dataclass(frozen=True, eq=False)
class Geometry:
    """Cells are in their own `order`, and side 3c + k is the k-th of cell c."""

    order: Indices
    """The mesh's triangle for each cell."""
    datum: float
    """Levels count from here, so that a high valley costs no digits."""
    neighbours: Indices
    """(3, cells); at the boundary, the cell itself."""
    shapes: Array
    """(21, cells): the bed and its slope; then by side, the neighbour's bed above it, the weights
    of a gradient, the way to the middle, and the length over the neighbour's distance."""
    sizes: Array
    """(2, cells): one over the area, and the perimeter."""
    left: Indices
    """A side of each interior edge, ascending."""
    right: Indices
    outer: Indices
    """The boundary's sides, in the order of the mesh's."""
    normals: Array
    """(sides, 3): the outward unit normal, and the length."""

    @classmethod
    def of(cls, mesh: Mesh, walls: Mask) -> "Geometry":
        """For a mesh, and which of its boundary edges are walls."""
        order, edges = _bisected(mesh.centres, np.arange(len(mesh.centres))), mesh.edges
        renumbered = (3 * np.argsort(order)[:, None] + np.arange(3)).ravel()
        inner = np.sort(renumbered[np.array([edges.left[: len(edges.right)], edges.right])], axis=0)
        (left, right), outer = inner[:, inner[0].argsort()], renumbered[edges.outer]
        neighbours: Indices = np.arange(len(renumbered)) // 3
        neighbours[left], neighbours[right] = right // 3, left // 3
        neighbours = neighbours.reshape(-1, 3)

        triangles, centres = mesh.triangles[order], mesh.centres[order]
        corners, heights = mesh.points[triangles], mesh.bed[triangles] - mesh.bed.min()
        corners -= corners[:, :1]
        along = np.roll(corners, -1, axis=1) - corners
        middles = corners + along / 2 - corners.mean(axis=1, keepdims=True)
        scaled, lengths = along[..., ::-1] * [1, -1], np.linalg.norm(along, axis=2, keepdims=True)
        unit = scaled / lengths

        # A wall mirrors its cell. An open edge has no say, so the slope there is one-sided.
        ways: Array = (centres[neighbours] - centres[:, None]).reshape(-1, 2)
        mirrored = outer[walls]
        ways[mirrored] = (2 * unit * (middles * unit).sum(2, keepdims=True)).reshape(-1, 2)[
            mirrored
        ]
        ways = ways.reshape(-1, 3, 2)
        near = 1 / np.maximum(np.linalg.norm(ways, axis=2), 1e-300) * ways.any(axis=2)
        weights = np.linalg.pinv(ways * near[..., None], rtol=0.1) * near[:, None]

        links = lengths[..., 0] * near * (neighbours != np.arange(len(order))[:, None])
        bed = heights.mean(axis=1)
        slope = np.linalg.solve(corners[:, 1:], (heights[:, 1:] - heights[:, :1])[..., None])
        columns = [
            bed[:, None],
            slope,
            bed[neighbours] - bed[:, None],
            weights,
            middles.mT,
            links,
        ]
        return cls(
            order,
            float(mesh.bed.min()),
            neighbours.T,
            np.hstack([each.reshape(len(bed), -1) for each in columns]).T,
            np.array([1 / mesh.areas[order], lengths.sum(axis=(1, 2))]),
            left,
            right,
            outer,
            np.concatenate([unit, lengths], axis=2).reshape(-1, 3),
        )

    @property
    def bed(self) -> Array:
        """Each cell's mean bed, above the datum."""
        return self.shapes[0]


def _bisected(centres: Array, cells: Indices) -> Indices:
    """Halved along the longer axis, again and again, into compact blocks."""
    if len(cells) <= BLOCK:
        return cells
    own = centres[cells]
    cells = cells[own[:, np.ptp(own, axis=0).argmax()].argsort(kind="stable")]
    half = BLOCK * -(-len(cells) // (2 * BLOCK))
    return np.concatenate([_bisected(centres, cells[:half]), _bisected(centres, cells[half:])])
