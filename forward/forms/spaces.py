"""DOLFINx function spaces, as plain arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from forward.arrays import Array
from forward.forms.fenics import compiled, fem, geometry, mesh, ufl
from forward.nodes import Nodes

# meshio's name for each kind of cell, and DOLFINx's vertices in VTK's order.
_CELLS = {
    "interval": ("line", [0, 1]),
    "triangle": ("triangle", [0, 1, 2]),
    "quadrilateral": ("quad", [0, 1, 3, 2]),
    "tetrahedron": ("tetra", [0, 1, 2, 3]),
    "hexahedron": ("hexahedron", [0, 1, 3, 2, 4, 5, 7, 6]),
}
_SLACK = 1e-9


def midpoints(domain: Any) -> Array:
    """Of all cells, shape (cells, 3)."""
    return mesh.compute_midpoints(domain, domain.topology.dim, _all_cells(domain))


def nodes_of(space: Any) -> Nodes:
    """The degrees of freedom of a scalar Lagrange space, continuous or not."""
    if space.value_shape or not space.element.interpolation_ident:
        raise ValueError(f"a field needs a scalar Lagrange space, not {space.ufl_element()}.")
    domain, axes = space.mesh, space.mesh.geometry.dim
    points = space.tabulate_dof_coordinates()[:, :axes]
    # The mass matrix's diagonal: its row sums vanish at the corners of quadratic elements.
    form = ufl.TrialFunction(space) * ufl.TestFunction(space) * ufl.dx
    matrix = fem.assemble_matrix(compiled(form)).to_scipy()
    masses = matrix.diagonal() * matrix.sum() / matrix.trace()
    kind, order = _CELLS[domain.topology.cell_name()]
    vertices, cells = domain.geometry.x[:, :axes].copy(), _cell_nodes(domain)[:, order]
    per_cell = space.dofmap.list.shape[1] == 1
    shown = space.dofmap.list[:, 0].copy() if per_cell else KDTree(points).query(vertices)[1]
    return Nodes(points, masses, vertices, cells, kind, shown, per_cell)


def layout_of(space: Any) -> dict[str, Any]:
    """The points of a scalar state for `Snapshots`, and its cells if it is linear on simplices."""
    if space.value_shape or not space.element.interpolation_ident:
        return {}
    points, cells = (
        space.tabulate_dof_coordinates()[:, : space.mesh.geometry.dim],
        space.dofmap.list,
    )
    linear = cells.shape[1] == space.mesh.topology.dim + 1
    return {"points": points} | ({"cells": cells.copy()} if linear else {})


def readings(space: Any, places: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """For each place, a named sparse row that reads each component of the state there."""
    probe, found = fem.Function(space), {}
    mixed = type(space.ufl_element()).__name__ == "_MixedElement"
    parts = [probe.sub(index) for index in range(space.num_sub_spaces)] if mixed else [probe]
    entries, block = probe.x.array, space.dofmap.bs
    for name, (point, cell) in _located(space.mesh, places).items():
        dofs = (space.dofmap.cell_dofs(cell)[:, None] * block + np.arange(block)).ravel()
        weights = []
        for dof in dofs:
            entries[dof] = 1
            weights.append(np.hstack([part.eval(point, cell[None]).ravel() for part in parts]))
            entries[dof] = 0
        rows = np.transpose(weights)
        keys = [name] if len(rows) == 1 else [f"{name}_{index}" for index in range(len(rows))]
        found[name] = {
            key: sparse.csr_array((row, dofs, [0, len(dofs)]), shape=(1, len(entries)))
            for key, row in zip(keys, rows, strict=True)
        }
    return found


def _located(domain: Any, places: Mapping[str, Any]) -> dict[str, tuple[Array, Any]]:
    """Each place with three coordinates, and its cell."""
    if not places:
        return {}
    axes, depth, corners = domain.geometry.dim, domain.topology.dim, domain.geometry.x
    points = np.zeros((len(places), 3))
    for point, (name, place) in zip(points, places.items(), strict=True):
        if np.size(place) != axes or not np.isfinite(np.asarray(place, dtype=np.float64)).all():
            raise ValueError(f"sensor {name!r} is at {place}; expected {axes} finite coordinates.")
        point[:axes] = place
    centres = geometry.create_midpoint_tree(domain, depth, _all_cells(domain))
    boxes = geometry.bb_tree(domain, depth, padding=0.0)
    cells = geometry.compute_closest_entity(boxes, centres, domain, points)
    for name, point, nodes in zip(places, points, _cell_nodes(domain)[cells], strict=True):
        gap = geometry.compute_distance_gjk(corners[nodes] - point, np.zeros((1, 3)))
        if np.linalg.norm(gap) > _SLACK * np.ptp(corners[nodes], axis=0).max():
            at, nearest = (", ".join(f"{x:.10g}" for x in p[:axes]) for p in (point, point + gap))
            raise ValueError(
                f"sensor {name!r} at ({at}) lies outside the mesh; "
                f"the nearest point is ({nearest})."
            )
    return dict(zip(places, zip(points, cells, strict=True), strict=True))


def _all_cells(domain: Any) -> Any:
    return np.arange(len(_cell_nodes(domain)), dtype=np.int32)


def _cell_nodes(domain: Any) -> Any:
    return domain.geometry.dofmaps[0]
