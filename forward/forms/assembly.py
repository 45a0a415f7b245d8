"""Forms, assembled into SciPy's arrays."""

import functools
from typing import Any

from scipy import sparse

from forward.forms.fenics import compiled, fem


class Assembler:
    """A form's value as a number, a vector, or a CSR matrix that the next call overwrites."""

    def __init__(self, form: Any) -> None:
        self.form, self._rank = form, len(form.arguments())

    def __call__(self) -> Any:
        if self._rank == 0:
            return fem.assemble_scalar(self._compiled)
        if self._rank == 1:
            return fem.assemble_vector(self._compiled).array
        if len({space.dofmap.bs for space in self._compiled.function_spaces}) > 1:
            return self._through_petsc()  # DOLFINx's own matrices need square blocks
        matrix, view = self._matrix
        matrix.set_value(0.0)
        fem.assemble_matrix(matrix, self._compiled)
        return view

    def _through_petsc(self) -> Any:
        matrix = fem.petsc.assemble_matrix(self._compiled)
        matrix.assemble()
        found = sparse.csr_array(matrix.getValuesCSR()[::-1], shape=matrix.size)
        matrix.destroy()
        return found

    @functools.cached_property
    def _compiled(self) -> Any:
        return compiled(self.form)

    @functools.cached_property
    def _matrix(self) -> tuple[Any, Any]:
        from dolfinx.la import BlockMode

        matrix = fem.create_matrix(self._compiled, BlockMode.expanded)
        view = sparse.csr_array(matrix.to_scipy())
        view.data = matrix.data
        return matrix, view
