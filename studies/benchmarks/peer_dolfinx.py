"""The fin as DOLFINx's demos would solve it: `LinearProblem`, with PETSc's LU."""

from collections.abc import Callable

import basix.ufl
import numpy as np
import ufl
from dolfinx import fem, mesh
from dolfinx.fem.petsc import LinearProblem
from mpi4py import MPI

from forward.fin import geometry


def region_means(resolution: int) -> Callable[[np.ndarray], np.ndarray]:
    """A function from the five conductivities to the nine regions' mean temperatures."""
    points, triangles = geometry.triangulate(resolution)
    element = basix.ufl.element("Lagrange", "triangle", 1, shape=(2,))
    domain = mesh.create_mesh(MPI.COMM_SELF, triangles, ufl.Mesh(element), points)
    space, cells = (fem.functionspace(domain, kind) for kind in (("Lagrange", 1), ("DG", 0)))
    region = geometry.region_at(cells.tabulate_dof_coordinates()[:, :2])
    k, w, v = fem.Function(cells), ufl.TrialFunction(space), ufl.TestFunction(space)
    root = ufl.conditional(ufl.SpatialCoordinate(domain)[1] < 1e-12, 1, 0)
    problem = LinearProblem(
        k * ufl.dot(ufl.grad(w), ufl.grad(v)) * ufl.dx + 0.1 * (1 - root) * w * v * ufl.ds,
        root * v * ufl.ds,
        petsc_options={"ksp_type": "preonly", "pc_type": "lu"},
        petsc_options_prefix="fin_",
    )
    corners = space.dofmap.list

    def solve(conductivities: np.ndarray) -> np.ndarray:
        k.x.array[:] = conductivities[geometry.CONDUCTIVITY_OF_REGION[region]]
        in_cells = problem.solve().x.array[corners].mean(axis=1)
        return np.bincount(region, in_cells) / np.bincount(region)  # the cells have one area

    return solve
