"""Repeated sparse Cholesky factorisations on one sparsity pattern, through PETSc."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from forward.arrays import Array
from forward.outcomes import SolveFailed

_RESIDUAL_LIMIT = 1e-5


class SparseCholesky:
    """Factorises weighted sums of fixed symmetric matrices. The symbolic analysis is done once."""

    def __init__(self, terms: Sequence[Any]) -> None:
        from petsc4py import PETSc
        from scipy import sparse

        self._matrix = sparse.csr_array(sum(abs(term) for term in terms))
        self._matrix.sort_indices()
        at = self._matrix.nonzero()
        # Column q holds term q on the common pattern, so that assembly is one product.
        self._entries = sparse.csc_array(np.stack([term[at] for term in terms], axis=1))
        self._pattern = [a.astype(PETSc.IntType) for a in (self._matrix.indptr, at[1])]
        self._operator = PETSc.Mat().createAIJ(
            self._matrix.shape, csr=(*self._pattern, self._matrix.data), comm=PETSc.COMM_SELF
        )
        self._operator.setOption(PETSc.Mat.Option.SPD, True)
        self._unknown, self._right_side = self._operator.createVecs()
        self._solver = PETSc.KSP().create(PETSc.COMM_SELF)
        self._solver.setOperators(self._operator)
        self._solver.setType("preonly")
        # On 2D meshes this beats CHOLMOD and MUMPS, and no thread count changes its last digits.
        self._solver.getPC().setType("cholesky")
        self._solver.getPC().setFactorSolverType("petsc")
        self._solver.getPC().setFactorOrdering("amd")

    def factorise(self, weights: Array) -> Callable[[Array], Array]:
        """A solver for the weighted sum of the terms, valid until the next call."""
        self._matrix.data = self._entries @ weights
        self._operator.setValuesCSR(*self._pattern, self._matrix.data)
        self._operator.assemble()
        return self._solve

    def _solve(self, right_side: Array) -> Array:
        self._right_side.array[:] = right_side
        self._solver.solve(self._right_side, self._unknown)
        solution: Array = self._unknown.array.copy()
        # PETSc reports a failed factorisation only through this code, and an inaccurate one never.
        reason = self._solver.getConvergedReason()
        if reason <= 0 or not self._is_accurate(solution, right_side):
            raise SolveFailed(
                f"the linear solve did not converge (PETSc reason {reason}): the matrix is "
                "singular or nearly so. Check the boundary conditions and the parameters' range."
            )
        return solution

    def _is_accurate(self, solution: Array, right_side: Array) -> bool:
        residual = abs(self._matrix @ solution - right_side).max()
        return bool(residual <= _RESIDUAL_LIMIT * abs(right_side).max())
