"""A residual form with its boundary conditions and parameters."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from forward.arrays import Array, Batch, side_by_side
from forward.forms.assembly import Assembler
from forward.forms.fenics import fem, ufl
from forward.forms.parameters import Binding, values_of
from forward.forms.symbolic import derivative, holds, one_sided, with_fixed_quadrature


class Equation:
    """Private copies of the user's forms, which later changes to their objects cannot reach.

    Attributes:
        state: the unknown's values, at which everything is assembled.
        start: those that the user left in it.
        fixed: the entries that boundary conditions set.
    """

    def __init__(
        self,
        residual: Any,
        unknown: Any,
        conditions: Sequence[Any],
        bindings: Mapping[str, Binding],
    ) -> None:
        self.space, self.bindings = unknown.function_space, bindings
        self._copies: dict[Any, Any] = {}
        self._sources: list[object] = []
        self.unknown = self._copy(unknown)
        self.state, self.start = self.unknown.x.array, unknown.x.array.copy()
        self.carriers = list(dict.fromkeys(each.carrier for each in bindings.values()))
        self._values = {each: values_of(self._copy(each)) for each in self.carriers}
        self.residual = Integral(self, residual)
        self.fixed, self._boundary, self.boundary_slopes = self._boundary_values(conditions)

    def own(self, form: Any) -> Any:
        """The form on our copies, with its quadrature fixed so that its derivatives are exact."""
        form = ufl.replace(
            form, {c: self._copy(c) for c in (*form.coefficients(), *form.constants())}
        )
        tags = [t for kinds in form.subdomain_data().values() for ts in kinds.values() for t in ts]
        marked = [(t.indices, t.values) if hasattr(t, "indices") else t for t in tags]
        self._sources.append((form.signature(), marked))
        return with_fixed_quadrature(form)

    def set(self, point: Batch) -> None:
        """Take these parameters, and return to the starting state."""
        for name, binding in self.bindings.items():
            binding.fill(self._values[binding.carrier], point[name])
        self.state[:] = self.start
        self.state[self.fixed] = self._boundary
        if self.boundary_slopes.nnz:
            self.state[self.fixed] += self.boundary_slopes @ side_by_side(point, self.bindings)

    def typical(self) -> Batch:
        """The parameters as the user left them; those that are all zero, as ones."""
        point = {}
        for name, binding in self.bindings.items():
            value = np.zeros(binding.size)
            value[binding.entries] = values_of(binding.carrier)[binding.filled]
            point[name] = (value if value.any() else value + 1).reshape(binding.shape)
        return point

    def spread(self, carrier: Any) -> Any:
        """The derivative of a carrier's values in all the parameters' entries."""
        nothing = sparse.csr_array((values_of(carrier).size, 1))
        parts = (
            each.spread if each.carrier is carrier else nothing[:, [0] * each.size]
            for each in self.bindings.values()
        )
        return sparse.hstack(list(parts), format="csr")

    def varied(self, form: Any, carrier: Any) -> tuple[Any, Any]:
        """A form's derivative in a carrier, and the matrix from the parameters to its argument."""
        own, spread = self._copies[carrier], self.spread(carrier)
        if isinstance(own, fem.Function):
            return derivative(one_sided(form), own), spread
        # UFL differentiates only by functions.
        offset = fem.Function(fem.functionspace(self.space.mesh, ("Lagrange", 1, own.ufl_shape)))
        everywhere = np.ones((offset.x.array.size // spread.shape[0], 1))
        moved = derivative(one_sided(ufl.replace(form, {own: own + offset})), offset)
        return moved, sparse.kron(everywhere, spread, format="csr")

    def uses(self, form: Any, carrier: Any) -> bool:
        """Whether a carrier stands in one of our forms."""
        return holds(form, self._copies[carrier])

    def identity(self) -> dict[str, object]:
        """All that decides the solution, as arrays."""
        self.set({name: np.zeros(each.shape) for name, each in self.bindings.items()})
        return {
            "the mesh": (self.space.mesh.geometry.x.copy(), self.space.dofmap.list.copy()),
            "a form": self._sources,
            "a coefficient": [values_of(each).copy() for each in self._copies.values()],
            "a boundary condition": (self.fixed, self._boundary, *self.boundary_slopes.nonzero()),
            "a parameter's place": [(each.filled, each.entries) for each in self.bindings.values()],
        }

    def _copy(self, original: Any) -> Any:
        if original not in self._copies:
            if isinstance(original, fem.Constant):
                copy = fem.Constant(original.ufl_domain(), original.value.copy())
            else:
                copy = original.copy()
            self._copies[original] = copy
        return self._copies[original]

    def _boundary_values(self, conditions: Sequence[Any]) -> tuple[Any, Array, Any]:
        """The entries that are set, their values without the parameters, and their slopes."""

        def applied() -> Array:
            values = np.full(len(self.state), np.nan)
            for condition in conditions:
                condition.set(values)
            return values

        fixed = np.flatnonzero(~np.isnan(whole := applied()))
        values, slopes = (
            whole[fixed],
            sparse.csr_array((len(fixed), self.spread(self.carriers[0]).shape[1])),
        )
        for carrier in self.carriers:
            # A condition copies its values, so numbering a carrier's tells which goes where.
            given, spread = values_of(carrier), self.spread(carrier)
            kept = given.copy()
            given[:] = 0
            without = applied()[fixed]
            given[:] = np.arange(1, len(given) + 1)
            source = np.rint(applied()[fixed] - without).astype(int)
            given[:] = kept
            rows = np.flatnonzero(source)
            picks = np.ones(len(rows)), (rows, source[rows] - 1)
            slopes += sparse.csr_array(picks, shape=(len(fixed), len(given))) @ spread
        values[slopes.nonzero()[0]] = 0
        return fixed, values, slopes


class Integral:
    """A functional or the residual, and its derivatives. Each is compiled when first assembled."""

    def __init__(self, equation: Equation, form: Any) -> None:
        self._equation, self.form = equation, equation.own(form)
        self.tangent = derivative(self.form, equation.unknown)
        self.carriers = [each for each in equation.carriers if equation.uses(self.form, each)]
        self.value, self.in_state = Assembler(self.form), Assembler(self.tangent)

    @property
    def is_linear(self) -> bool:
        """In the state, though perhaps with a term that is free of it."""
        unknown = self._equation.unknown
        return not any(holds(each, unknown) for each in (self.tangent, *self._switches))

    @property
    def is_affine(self) -> bool:
        """In all the parameters together."""
        parts = [slope.form for slope, _ in self._slopes] + self._switches
        return not any(self._equation.uses(part, each) for part in parts for each in self.carriers)

    @property
    def _switches(self) -> list[Any]:
        """The form's conditions. What they depend on need leave no trace in a derivative."""
        return list(ufl.algorithms.extract_type(self.form, ufl.classes.Condition))

    def in_parameters(self, left: Array | None = None) -> Any:
        """The gradient in the parameters' entries; of ``left @ value`` where that is a vector."""
        if left is None:
            return sum(spread @ slope() for slope, spread in self._slopes)
        return sum((spread @ (slope().T @ left.T)).T for slope, spread in self._slopes)

    @functools.cached_property
    def _slopes(self) -> list[tuple[Assembler, Any]]:
        pairs = (self._equation.varied(self.form, carrier) for carrier in self.carriers)
        return [(Assembler(form), spread.T.tocsr()) for form, spread in pairs if not form.empty()]
