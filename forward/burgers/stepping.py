"""Linear finite elements and the implicit midpoint rule, with PETSc's SNES at every step."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from forward.arrays import Array
from forward.burgers import exact
from forward.forms.fenics import MPI, fem, jit_options, mesh, ufl
from forward.outcomes import SolveFailed


class Stepper:
    """The discrete problem on equally spaced points and times, compiled once for all runs."""

    def __init__(self, points: Array, times: Array) -> None:
        self._points, self._times = points, times
        line = mesh.create_interval(MPI.COMM_SELF, len(points) - 1, points[[0, -1]])
        space = fem.functionspace(line, ("Lagrange", 1))
        self._order = np.argsort(space.tabulate_dof_coordinates()[:, 0])
        self._new, self._old = fem.Function(space), fem.Function(space)
        self._viscosity, self._inflow, self._end_slope = (fem.Constant(line, 0.0) for _ in range(3))

        u, v = (self._new + self._old) / 2, ufl.TestFunction(space)
        rate = (self._new - self._old) / fem.Constant(line, times[1] - times[0])
        residual = (rate * v + u * u.dx(0) * v + self._viscosity * u.dx(0) * v.dx(0)) * ufl.dx
        # The inflow end's row is replaced by its condition, so this acts at the far end alone.
        residual -= self._viscosity * self._end_slope * v * ufl.ds
        self._problem = fem.petsc.NonlinearProblem(
            residual,
            self._new,
            bcs=[fem.dirichletbc(self._inflow, self._order[:1].astype(np.int32), space)],
            petsc_options_prefix="burgers_",
            petsc_options={
                "snes_linesearch_type": "none",
                "snes_rtol": 1e-9,
                "snes_atol": 1e-9,
                "ksp_type": "preonly",
                "pc_type": "lu",
                "pc_factor_mat_ordering_type": "rcm",
            },
            jit_options=jit_options(),
        )

    def jacobian(self, state: Array, viscosity: float) -> Any:
        """Newton's matrix about a state, without the inflow's condition, as a SciPy array.

        It is the mass matrix over the time step, plus half the derivative of the other terms.
        """
        self._viscosity.value = viscosity
        self._new.x.array[self._order] = self._old.x.array[self._order] = state
        matrix = sparse.csr_array(fem.assemble_matrix(self._problem.J).to_scipy(), copy=True)
        return matrix[self._order][:, self._order]

    def states(self, viscosity: float, inflow: float) -> Iterator[Array]:
        """u at the points, for each time."""
        new, old, solver = self._new.x.array, self._old.x.array, self._problem.solver
        self._viscosity.value = viscosity
        new[self._order] = exact.solution(self._points, self._times[0], viscosity)
        old[:] = new
        yield new[self._order]
        for before, time in zip(self._times[:-1], self._times[1:], strict=True):
            old[:], new[:] = new.copy(), 2 * new - old  # extrapolating saves a Newton iteration
            self._inflow.value = inflow * exact.inflow_share(time - self._times[0])
            self._end_slope.value = exact.slope(self._points[-1], (before + time) / 2, viscosity)
            self._problem.solve()
            if (reason := solver.getConvergedReason()) <= 0:
                raise SolveFailed(
                    f"Newton's method did not converge at t = {time:g} (PETSc reason {reason}). "
                    "Raise the resolution or the viscosity."
                )
            yield new[self._order]
