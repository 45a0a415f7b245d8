"""Where a field's values stand."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from forward.arrays import Array, Indices
from forward.meshes.mesh import Mesh


@dataclass(frozen=True, eq=False)
class Nodes:
    """A field's nodes, and a mesh on which to draw it.

    Attributes:
        points: (nodes, dimension).
        masses: the length, area or volume that each node stands for.
        vertices: of the mesh.
        cells: rows of vertices in VTK's order, of the `kind` that meshio names.
        shown: the node to draw at each vertex, or if `per_cell`, in each cell.
    """

    points: Array
    masses: Array
    vertices: Array
    cells: Indices
    kind: str
    shown: Indices
    per_cell: bool = False

    @classmethod
    def of(cls, where: Any) -> "Nodes":
        """From a DOLFINx function or space, a `Mesh`, or coordinates (nodes,) or (nodes, axes)."""
        if isinstance(where, Nodes):
            return where
        if isinstance(where, Mesh):
            masses = np.bincount(where.triangles.ravel(), where.areas.repeat(3), len(where.points))
            each = np.arange(len(masses))
            return cls(where.points, masses / 3, where.points, where.triangles, "triangle", each)
        if hasattr(where, "ufl_function_space"):
            from forward.forms.spaces import nodes_of

            return nodes_of(getattr(where, "function_space", where))
        return cls._scattered(np.asarray(where, dtype=np.float64))

    @classmethod
    def _scattered(cls, points: Array) -> "Nodes":
        from scipy.spatial import KDTree

        points = points[:, None] if points.ndim == 1 else points
        if points.ndim != 2 or not points.shape[1] <= 3 < len(points) or np.isnan(points).any():
            raise ValueError(
                f"the field's points have shape {points.shape}; expected four or more rows of one "
                "to three coordinates, a forward.Mesh, or a DOLFINx function."
            )
        axes, each = points.shape[1], np.arange(len(points))
        # On a regular grid, this neighbour is one spacing away from all but the outermost nodes.
        spacing = KDTree(points).query(points, [axes + 1])[0][:, 0]
        return cls(points, spacing**axes, points, each[:, None], "vertex", each)

    @property
    def spacing(self) -> float:
        """The distance between neighbouring nodes, in the coarser parts of the mesh."""
        from scipy.spatial import KDTree

        distinct = np.unique(self.points, axis=0)
        return float(np.quantile(KDTree(distinct).query(distinct, [2])[0], 0.9))
