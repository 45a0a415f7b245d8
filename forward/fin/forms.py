"""The fin's weak form."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from forward.arrays import Array
from forward.fin.geometry import CONDUCTIVITY_OF_REGION, REGIONS, region_at
from forward.forms.fenics import MPI, basix, fem, mesh, ufl
from forward.forms.interface import Regions, from_forms
from forward.forms.spaces import midpoints


def fin_on(
    points: Array,
    triangles: NDArray[np.integer],
    biot: float,
    sensors: Mapping[str, Any],
    field: bool = False,
) -> Any:
    """The fin on any mesh of it, with five conductivities or a field of their logarithm."""
    element = basix.ufl.element("Lagrange", "triangle", 1, shape=(2,))
    domain = mesh.create_mesh(MPI.COMM_SELF, triangles, ufl.Mesh(element), points)
    space, per_cell = (fem.functionspace(domain, kind) for kind in (("Lagrange", 1), ("DG", 0)))
    w, v, k = (
        fem.Function(space, name="temperature"),
        ufl.TestFunction(space),
        fem.Function(per_cell),
    )
    region = region_at(midpoints(domain)[:, :2])
    root = ufl.conditional(ufl.SpatialCoordinate(domain)[1] < 1e-9, 1, 0)

    conduction = (ufl.exp(k) if field else k) * ufl.dot(ufl.grad(w), ufl.grad(v)) * ufl.dx
    residual = conduction + ((1 - root) * biot * w - root) * v * ufl.ds

    def mean(cells: Any, area: float) -> Any:
        weight = fem.Function(per_cell)
        weight.x.array[:] = cells / area
        return weight * w * ufl.dx

    areas = [0.625] * 8 + [4.0]
    means = {name: mean(region == r, areas[r]) for r, name in enumerate(REGIONS)}
    means |= {"mean": mean(1, sum(areas)), "root": root * w * ufl.ds}
    zones = {f"k{q + 1}": Regions(k, CONDUCTIVITY_OF_REGION[region] == q) for q in range(5)}
    parameters = {"log_k": k} if field else zones
    return from_forms(residual, w, parameters=parameters, observations=means | dict(sensors))
