"""Diffusion with 20 modes. Run as ``field_cases.py SEED OUT``, it samples from a cold start."""

import sys
import warnings
from typing import Any

import numpy as np
import ufl
from dolfinx import fem, mesh
from mpi4py import MPI

import forward
import inverse
from forward.factorisation import SparseSolver

NOISE = 0.01


def diffusion_parts() -> tuple[Any, inverse.GaussianField, np.ndarray]:
    """−∇·(eᵍ∇u) = 0 on [−1, 1]², the prior of g, and 16 noisy readings."""
    square = mesh.create_rectangle(
        MPI.COMM_SELF, [(-1, -1), (1, 1)], (20, 20), mesh.CellType.quadrilateral
    )
    space = fem.functionspace(square, ("Lagrange", 1))
    u, v, g = (
        fem.Function(space),
        ufl.TestFunction(space),
        fem.Function(fem.functionspace(square, ("DG", 0))),
    )

    def side(x: float, value: float) -> Any:
        return fem.dirichletbc(
            value, fem.locate_dofs_geometrical(space, lambda p: np.isclose(p[0], x)), space
        )

    places = np.linspace(-0.6, 0.6, 4)
    model = forward.from_forms(
        ufl.exp(g) * ufl.dot(ufl.grad(u), ufl.grad(v)) * ufl.dx,
        u,
        bcs=[side(-1, 1.0), side(1, 0.0)],
        parameters={"g": g},
        observations={f"u({x:.1f}, {y:.1f})": (x, y) for x in places for y in places},
    )
    with warnings.catch_warnings(action="ignore", category=inverse.TruncationWarning):
        field = inverse.GaussianField(g, sd=1, length=0.2, kernel="squared_exponential", modes=20)
    rng = np.random.default_rng(0)
    (clean,) = model.evaluate({"g": field.expand(rng.normal(size=(1, 20)))})
    return model, field, rng.normal(clean, NOISE)


def diffusion() -> inverse.Problem:
    """The same as a problem."""
    model, field, measured = diffusion_parts()
    data = inverse.Observations(dict(zip(model.outputs, measured, strict=True)), NOISE)
    return inverse.Problem(model, inverse.Prior({"g": field}), data)


def count_factorisations() -> list[None]:
    """A list that grows with each one in this process."""
    calls, factorise = [], SparseSolver.factorise
    SparseSolver.factorise = lambda *given: calls.append(None) or factorise(*given)
    return calls


if __name__ == "__main__":
    factorisations = count_factorisations()
    result = inverse.sample(diffusion(), seed=int(sys.argv[1]))
    case = {"basis": result["fields/g/basis"], "measured": result.observed_data["observed"]}
    case["seconds"] = result.attrs["seconds"]
    np.savez(sys.argv[2], draws=result.posterior["g_modes"], solves=len(factorisations), **case)
