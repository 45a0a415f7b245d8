"""The fin's weak form, assembled term by term in DOLFINx."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from forward.affine import AffineSystem
from forward.arrays import Array
from forward.fenics import MPI, basix, fem, jit_options, mesh, ufl
from forward.fin.geometry import CONDUCTIVITY_OF_REGION, REGIONS, region_at

_ROOT, _COOLED = 1, 2


def assemble(
    points: Array, triangles: NDArray[np.integer], biot: float
) -> tuple[AffineSystem, Array, NDArray[np.integer]]:
    """The system on any mesh of the fin, and that mesh numbered as the unknowns are.

    The readout gives the mean over each region, over the whole fin, and over the root.
    """
    element = basix.ufl.element("Lagrange", "triangle", 1, shape=(2,))
    domain = mesh.create_mesh(MPI.COMM_SELF, triangles, ufl.Mesh(element), points)
    space = fem.functionspace(domain, ("Lagrange", 1))
    points, triangles = space.tabulate_dof_coordinates()[:, :2], space.dofmap.list.copy()
    region = region_at(points[triangles].mean(axis=1))

    # Both forms are linear in these two, which switch on one term at a time.
    per_cell = fem.Function(fem.functionspace(domain, ("DG", 0)))
    on_edge = fem.Constant(domain, 0.0)
    w, v = ufl.TrialFunction(space), ufl.TestFunction(space)
    ds = ufl.Measure("ds", domain, subdomain_data=_edge_tags(domain))
    bilinear = fem.form(
        per_cell * ufl.dot(ufl.grad(w), ufl.grad(v)) * ufl.dx + on_edge * w * v * ds(_COOLED),
        jit_options=jit_options(),
    )
    linear = fem.form(per_cell * v * ufl.dx + on_edge * v * ds(_ROOT), jit_options=jit_options())

    def term(cells: Any, edge: float = 0.0) -> Any:
        per_cell.x.array[:], on_edge.value = cells, edge
        matrix = sparse.csr_array(fem.assemble_matrix(bilinear).to_scipy(), copy=True)
        matrix.eliminate_zeros()
        return matrix

    def integral(cells: Any, edge: float = 0.0) -> Array:
        per_cell.x.array[:], on_edge.value = cells, edge
        return np.array(fem.assemble_vector(linear).array)

    terms = [term(0, edge=biot), *(term(CONDUCTIVITY_OF_REGION[region] == q) for q in range(5))]
    root = integral(0, edge=1)
    integrals = np.stack([*(integral(region == r) for r in range(len(REGIONS))), integral(1), root])
    means = sparse.csr_array(integrals / integrals.sum(axis=1, keepdims=True))
    return AffineSystem(terms, root, means), points, triangles


def _edge_tags(domain: Any) -> Any:
    domain.topology.create_connectivity(1, 2)
    edges = mesh.exterior_facet_indices(domain.topology)
    at_root = np.isclose(mesh.compute_midpoints(domain, 1, edges)[:, 1], 0)
    return mesh.meshtags(domain, 1, edges, np.where(at_root, _ROOT, _COOLED).astype(np.int32))
