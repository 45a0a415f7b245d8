"""Any weak form as a model: Newton's method, and adjoints on its last factorisation."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from forward.adjoint import Differentiable, Linearised
from forward.arrays import Array, Batch
from forward.factorisation import Solve, SparseSolver
from forward.forms.equation import Equation, Integral
from forward.forms.spaces import layout_of, nodes_of
from forward.nodes import Nodes
from forward.outcomes import Run, SolveFailed

_MOST_STEPS, _MOST_HALVINGS = 50, 20
_TOLERANCE, _ROUND_OFF = 1e-10, 1e-7


class FormModel(Differentiable):
    """What `from_forms` returns unless the forms are affine.

    Args:
        observations: a sparse row on the state, or a functional, for each output.
        field: the name under which sweeps keep the state.
    """

    travels = False

    def __init__(self, equation: Equation, observations: Mapping[str, Any], field: str) -> None:
        self.equation, self.field, self.outputs = equation, field, tuple(observations)
        self.shapes = {name: each.shape for name, each in equation.bindings.items()}
        self.parameters = tuple(self.shapes)
        given, nothing = list(observations.values()), sparse.csr_array((1, len(equation.state)))
        self.functionals = {at: f for at, f in enumerate(given) if isinstance(f, Integral)}
        rows = [nothing if at in self.functionals else row for at, row in enumerate(given)]
        self.readout = sparse.vstack(rows, format="csr")
        self.free = np.setdiff1d(np.arange(len(equation.state)), equation.fixed)
        self._is_linear, self._readings = equation.residual.is_linear, self.readout.T.tocsr()

    def nodes(self, parameter: str) -> Nodes:
        """Where the values of a parameter that is a field stand, for `GaussianField`."""
        return nodes_of(self.equation.bindings[parameter].carrier.function_space)

    def factorise(self) -> Solve:
        """A solver on the free entries, for the residual's derivative at the present state."""
        solver, kept = self._solver
        return solver.factorise(self.equation.residual.in_state().data[kept])

    def linearised(self, point: Batch) -> Linearised:
        equation = self.equation
        equation.set(point)
        solve = self._newton()
        outputs = self.readout @ equation.state
        for at, functional in self.functionals.items():
            outputs[at] = functional.value()
        run = Run(outputs, {self.field: equation.state.copy()})
        return Linearised(run, functools.partial(self._gradients, solve))

    def identity(self) -> dict[str, object]:
        return self.equation.identity() | {"a sensor": (self.readout.indices, self.readout.data)}

    def layout(self) -> dict[str, Any]:
        return layout_of(self.equation.space)

    def _newton(self) -> Solve:
        """Damped until the next step would be shorter, which no scaling of the equations alters."""
        state, free, residual = self.equation.state, self.free, self.equation.residual.value
        for _ in range(_MOST_STEPS):
            solve, before = self.factorise(), state[free]
            step = solve(residual()[free])
            length = np.linalg.norm(step)
            if self._is_linear or length <= _TOLERANCE * np.linalg.norm(state):
                state[free] -= step
                return solve
            for damping in 0.5 ** np.arange(_MOST_HALVINGS):
                state[free] = before - damping * step
                finite = np.isfinite(misfit := residual()[free]).all()
                if finite and np.linalg.norm(solve(misfit)) < (1 - damping / 4) * length:
                    break
            else:
                if length > _ROUND_OFF * np.linalg.norm(state):
                    break
                return solve  # in a stiff problem, round-off alone keeps the step this long
        raise SolveFailed(
            f"Newton's method diverged (its last step had length {length:.3g}): there may be no "
            "solution at these parameters. Narrow the prior, or put a better first guess into the "
            "unknown before from_forms."
        )

    def _gradients(self, solve: Solve, weights: Array) -> Array:
        equation, sources = self.equation, (self._readings @ weights.T).T
        gradients = np.zeros((len(weights), equation.boundary_slopes.shape[1]))
        for at, functional in self.functionals.items():
            if weights[:, at].any():
                if not functional.tangent.empty():
                    sources += np.outer(weights[:, at], functional.in_state())
                gradients += np.outer(weights[:, at], functional.in_parameters())
        adjoints = np.zeros_like(sources)
        adjoints[:, self.free] = solve(sources[:, self.free], transposed=True)
        if equation.boundary_slopes.nnz:
            reactions = sources - adjoints @ equation.residual.in_state()
            gradients += reactions[:, equation.fixed] @ equation.boundary_slopes
        return gradients - equation.residual.in_parameters(adjoints)

    @functools.cached_property
    def _solver(self) -> tuple[SparseSolver, Any]:
        """With the places of the free rows and columns among the whole matrix's entries."""
        numbered = self.equation.residual.in_state().copy()
        numbered.data = np.arange(1.0, numbered.nnz + 1)
        part = numbered[self.free][:, self.free].sorted_indices()
        return SparseSolver(part), part.data.astype(np.intp) - 1

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        raise TypeError("DOLFINx's forms cannot be pickled; see forward.built_by")
