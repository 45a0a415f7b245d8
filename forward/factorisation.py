"""Repeated sparse factorisations on one sparsity pattern, through PETSc."""

import contextlib
from typing import Any, Protocol

import numpy as np

from forward.arrays import Array
from forward.outcomes import SolveFailed
from forward.threads import one_thread

_RESIDUAL_LIMIT = 1e-5
_ROUND_OFF = 1e-13
# Rows this full, in a matrix this large, come from a solid mesh or from high-order elements.
_FULL_ROW, _LARGE = 11, 3000


class Solve(Protocol):
    """Solves with one factorised matrix."""

    def __call__(self, right_sides: Array, transposed: bool = False) -> Array:
        """The solution for a vector, or for each row of a matrix."""


class SparseSolver:
    """Factorises matrices that share a CSR pattern. The symbolic analysis is done once.

    Attributes:
        matrix: the last one that was factorised.
    """

    def __init__(self, pattern: Any) -> None:
        from petsc4py import PETSc
        from scipy import sparse

        self.matrix = sparse.csr_array(pattern, copy=True)
        self.matrix.data = np.arange(1.0, self.matrix.nnz + 1)
        size = self.matrix.shape[0]
        full = size > _LARGE and self.matrix.nnz > _FULL_ROW * size
        self._always_pivoting = full or not self.matrix.diagonal().all()
        mirrored = self.matrix.T.tocsr()
        same = np.array_equal(mirrored.indices, self.matrix.indices)
        self._mirror = mirrored.data.astype(np.intp) - 1 if same else None
        self._pattern = [a.astype(PETSc.IntType) for a in (self.matrix.indptr, self.matrix.indices)]
        self._operator = PETSc.Mat().createAIJ(
            self.matrix.shape, csr=(*self._pattern, self.matrix.data), comm=PETSc.COMM_SELF
        )
        self._unknown, self._right_side = self._operator.createVecs()
        self._solvers: dict[tuple[bool, bool], Any] = {}

    def factorise(self, entries: Array) -> Solve:
        """A solver for the matrix with these entries, valid until the next call."""
        if not np.isfinite(largest := abs(entries).max()):
            raise SolveFailed("the matrix has entries that are not finite.")
        self.matrix.data = entries
        self._operator.setValuesCSR(*self._pattern, entries)
        self._operator.assemble()
        self._symmetric = self._mirror is not None and bool(
            abs(entries - entries[self._mirror]).max() <= _ROUND_OFF * largest
        )
        self._pivoting = self._always_pivoting
        return self._solve

    def _solve(self, right_sides: Array, transposed: bool = False) -> Array:
        if right_sides.ndim == 2:
            return np.stack([self._solve(row, transposed) for row in right_sides])
        transposed = transposed and not self._symmetric
        solver = self._solver()
        self._right_side.array[:] = right_sides
        # MUMPS fails if the number of threads has changed since its analysis.
        with one_thread() if self._pivoting else contextlib.nullcontext():
            (solver.solveTranspose if transposed else solver.solve)(self._right_side, self._unknown)
        solution: Array = self._unknown.array.copy()
        residual = (self.matrix.T if transposed else self.matrix) @ solution - right_sides
        # PETSc reports a failed factorisation only through this code, and an inaccurate one never.
        reason = solver.getConvergedReason()
        if reason > 0 and abs(residual).max() <= _RESIDUAL_LIMIT * abs(right_sides).max():
            return solution
        if not self._pivoting:
            self._pivoting = True  # an indefinite matrix may need it
            return self._solve(right_sides, transposed)
        raise SolveFailed(
            f"the linear solve did not converge (PETSc reason {reason}): the matrix is "
            "singular or nearly so. Check the boundary conditions and the parameters' range."
        )

    def _solver(self) -> Any:
        from petsc4py import PETSc

        if (kind := (self._symmetric, self._pivoting)) not in self._solvers:
            self._solvers[kind] = solver = PETSc.KSP().create(PETSc.COMM_SELF)
            solver.setOperators(self._operator)
            solver.setType("preonly")
            solver.getPC().setType("cholesky" if self._symmetric else "lu")
            # On plane meshes PETSc's own beats CHOLMOD and MUMPS.
            solver.getPC().setFactorSolverType("mumps" if self._pivoting else "petsc")
            if not self._pivoting:
                solver.getPC().setFactorOrdering("amd")
        return self._solvers[kind]
