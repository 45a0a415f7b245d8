"""A triangle mesh, checked once so that no solver needs to."""

import copy
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from forward.arrays import Array, Indices
from forward.names import require_known

MAX_TRIANGLES = 5_000_000
# An area below this share of the longest side's square is a line.
_DEGENERATE = 1e-9

type Where = str | int | Callable[[Array, Array], Any]
"""A tag, or a function of x and y that is true at the places meant."""


class Edges(NamedTuple):
    """Side 3c + k of the mesh runs from corner k of triangle c to the next."""

    left: Indices
    """One side for each edge, those of the interior first."""
    right: Indices
    """The other side of each interior edge."""

    @property
    def outer(self) -> Indices:
        """The sides on the boundary."""
        return self.left[len(self.right) :]


class Mesh:
    """Triangles in the plane, in metres. Clockwise ones are turned round.

    Args:
        points: (nodes, 2).
        triangles: (cells, 3), counted from zero.
        bed: the elevation of each node, one number, or a function of x and y; by default zero.
        zones: ``{name: indices of triangles}``.
        tags: ``{name: (edges, 2) pairs of nodes}``, for parts of the boundary.
    """

    def __init__(
        self,
        points: ArrayLike,
        triangles: ArrayLike,
        bed: Any = None,
        *,
        zones: Mapping[Any, ArrayLike] | None = None,
        tags: Mapping[Any, ArrayLike] | None = None,
    ) -> None:
        self.points, self.triangles = np.array(points, np.float64), np.array(triangles, np.intp)
        self._require_well_formed()
        corners = self.points[self.triangles]
        sides = np.roll(corners, -1, axis=1) - corners
        signed = (sides[:, 0, 0] * sides[:, 1, 1] - sides[:, 0, 1] * sides[:, 1, 0]) / 2
        self.areas, self.centres = abs(signed), corners.mean(axis=1)
        for cell in np.flatnonzero(self.areas <= _DEGENERATE * (sides**2).sum(2).max(1))[:1]:
            raise ValueError(
                f"triangle {cell} at {place(self.centres[cell])} is degenerate: it has no area. "
                "Merge its nodes, or remove it."
            )
        self.triangles[signed < 0] = self.triangles[signed < 0, ::-1]
        self.bed = self._valid_bed(0.0 if bed is None else bed)
        self.zones = {str(k): np.asarray(v, np.intp) for k, v in (zones or {}).items()}
        self.tags = {str(k): np.asarray(v, np.intp).reshape(-1, 2) for k, v in (tags or {}).items()}

    def __repr__(self) -> str:
        return (
            f"Mesh({len(self.triangles):,} triangles, zones {[*self.zones]}, tags {[*self.tags]})"
        )

    @classmethod
    def grid(cls, x: ArrayLike, y: ArrayLike, bed: Any = None) -> "Mesh":
        """The rectangles between these lines, halved, with the tags left, right, bottom and top."""
        points = np.stack(np.meshgrid(x, y, indexing="ij"), axis=-1)
        nodes = np.arange(points.size // 2).reshape(points.shape[:2])
        corners = np.stack([nodes[:-1, :-1], nodes[1:, :-1], nodes[1:, 1:], nodes[:-1, 1:]], -1)
        lines = {"left": nodes[0], "right": nodes[-1], "bottom": nodes[:, 0], "top": nodes[:, -1]}
        tags = {name: pairs_along(line) for name, line in lines.items()}
        return cls(points.reshape(-1, 2), halved(corners.reshape(-1, 4)), bed, tags=tags)

    def with_zones(self, zones: Mapping[str, Any]) -> "Mesh":
        """A copy with more zones, each a polygon's corners or a function of x and y."""
        from matplotlib.path import Path

        mesh = copy.copy(self)
        mesh.zones = dict(self.zones)
        for name, outline in zones.items():
            if callable(outline):
                inside = outline(*self.centres.T)
            else:
                inside = Path(np.asarray(outline, np.float64)).contains_points(self.centres)
            if not np.any(inside):
                raise ValueError(f"the zone {name!r} holds no triangle; {self.extent}.")
            mesh.zones[name] = np.flatnonzero(inside)
        return mesh

    def cells_in(self, where: Where) -> Indices:
        """The triangles of a zone, or those whose centres a function accepts."""
        if callable(where):
            return np.flatnonzero(where(*self.centres.T))
        require_known([str(where)], self.zones, "mesh's zone", given_in="the model")
        return self.zones[str(where)]

    def boundary_at(self, where: Where) -> Indices:
        """Among `Edges.outer`, the edges of a tag, or those whose middles a function accepts."""
        ends = self.ends(self.edges.outer)
        if callable(where):
            return np.flatnonzero(where(*self.points[ends].mean(axis=1).T))
        require_known([str(where)], self.tags, "mesh's tag", given_in="the boundaries")
        return np.flatnonzero(np.isin(self._keys(ends), self._keys(self.tags[str(where)])))

    def ends(self, sides: Indices) -> Indices:
        """The two nodes of each side, anticlockwise."""
        cells, corners = np.divmod(sides, 3)
        return self.triangles[cells[:, None], (corners[:, None] + [0, 1]) % 3]

    @functools.cached_property
    def edges(self) -> Edges:
        """Which sides meet."""
        ends = self.ends(np.arange(self.triangles.size))
        order = np.argsort(keys := self._keys(ends), kind="stable")
        first = np.flatnonzero(np.diff(keys[order]) == 0)
        left, right = order[first], order[first + 1]
        # Neighbours run along their edge in opposite directions.
        overlapping = (ends[left, 0] == ends[right, 0]) | np.isin(left, right)
        for side in left[overlapping][:1]:
            raise ValueError(
                f"triangles overlap at {place(self.points[ends[side]].mean(axis=0))}. "
                "Remove the one that is repeated or folded over."
            )
        return Edges(np.concatenate([left, np.setdiff1d(order, [left, right])]), right)

    @property
    def extent(self) -> str:
        """For a message."""
        return f"the mesh reaches from {place(self.points.min(0))} to {place(self.points.max(0))}"

    def sampled(self, values: Any, at: Array) -> Array:
        """A number, an array or a function of x and y, as one value for each place."""
        given = np.asarray(values(*at.T) if callable(values) else values, np.float64)
        if given.shape not in ((), (len(at),)):
            raise ValueError(f"expected {len(at)} values on the mesh; received {given.shape}.")
        return np.broadcast_to(given, len(at)).copy()

    def _keys(self, pairs: Indices) -> Indices:
        return pairs.min(axis=1) * len(self.points) + pairs.max(axis=1)

    def _valid_bed(self, bed: Any) -> Array:
        values = self.sampled(bed, self.points)
        for node in np.flatnonzero(~np.isfinite(values) | (values <= -9999))[:1]:
            raise ValueError(
                f"the bed has a hole at {place(self.points[node])}, where it is {values[node]:g}. "
                "Fill the terrain there, or shrink the mesh."
            )
        return values

    def _require_well_formed(self) -> None:
        points, triangles = self.points, self.triangles
        if points.shape[1:] != (2,) or triangles.shape[1:] != (3,) or not np.isfinite(points).all():
            raise ValueError(
                "a mesh needs finite points of shape (nodes, 2) and triangles of shape (cells, 3); "
                f"received {points.shape} and {triangles.shape}."
            )
        if not 0 < len(triangles) <= MAX_TRIANGLES:
            raise ValueError(f"expected 1 to {MAX_TRIANGLES:,} triangles, not {len(triangles):,}.")
        if triangles.min() < 0 or triangles.max() >= len(points):
            raise ValueError(
                f"the triangles use nodes {triangles.min()} to {triangles.max()}, but there are "
                f"{len(points)}, counted from zero."
            )


def halved(quadrilaterals: Indices, points: Array | None = None) -> Indices:
    """Two triangles for each in turn. Given the points, a dented one is cut through its dent."""
    if points is not None:
        sides = points[np.roll(quadrilaterals, -1, axis=1)] - points[quadrilaterals]
        turns = np.linalg.det(np.stack([sides[:, [0, 2]], sides[:, [1, 3]]], axis=2))
        dented = turns.prod(axis=1, keepdims=True) <= 0
        quadrilaterals = np.where(dented, np.roll(quadrilaterals, 1, axis=1), quadrilaterals)
    return quadrilaterals[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)


def pairs_along(nodes: ArrayLike) -> Indices:
    """The edges of a string of nodes."""
    return np.lib.stride_tricks.sliding_window_view(np.asarray(nodes, np.intp), 2)


def place(point: ArrayLike) -> str:
    """Coordinates for a message, with every digit of a projected grid."""
    return "({:.10g}, {:.10g})".format(*np.asarray(point))
