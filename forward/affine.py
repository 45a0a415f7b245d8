"""Linear models whose matrix is A(z) = A₀ + Σ z_q A_q: the kind that has reduced bases."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from forward.arrays import Array, Batch, rows
from forward.cholesky import SparseCholesky
from forward.model import Solver, valid_batch
from forward.outcomes import Run, SolveFailed
from forward.running.executors import Dispatcher
from forward.running.pool import Lost
from forward.sensors import Sensor

type Matrix = Any
"""A dense array or a SciPy sparse one."""
type Solve = Callable[[Array], Array]

_ROUND_OFF = 1e-12


@dataclass(frozen=True, eq=False)
class AffineSystem:
    """A(z) u = load and y = readout u, with A(z) symmetric positive definite for positive z.

    `terms` holds A₀, then one matrix per parameter. Full and reduced systems are both of this type.
    """

    terms: Sequence[Matrix]
    load: Array
    readout: Matrix

    def matrix(self, values: Array) -> Matrix:
        """A(z)."""
        return sum(w * term for w, term in zip(coefficients(values), self.terms, strict=True))

    def gradients(self, solve: Solve, state: Array, functionals: Array) -> Array:
        """The gradient in z of each row of ``functionals @ u``, for one adjoint solve per row."""
        adjoints = np.stack([solve(functional) for functional in functionals])
        return -adjoints @ np.stack([term @ state for term in self.terms[1:]], axis=1)


def coefficients(values: Array) -> Array:
    """The weight of each term: one for A₀, then the parameters, along the last axis."""
    return np.concatenate([np.ones_like(values[..., :1]), values], axis=-1)


class AffineModel(Solver):
    """A model that exposes its operators. Its parameters are positive scalars.

    Args:
        system: the operators, as SciPy sparse matrices.
        field: the name under which sweeps keep the state.
    """

    def __init__(
        self, system: AffineSystem, parameters: Sequence[str], outputs: Sequence[str], field: str
    ) -> None:
        self.system = system
        self.parameters = tuple(parameters)
        self.outputs = tuple(outputs)
        self.field = field
        self.domain = dict.fromkeys(self.parameters, (0.0, np.inf))

    def factorise(self, values: Array, *, keep: bool = False) -> Solve:
        """A solver for A(z): one full solve. Unless kept, it is valid until the next call."""
        cholesky = SparseCholesky(self.system.terms) if keep else self._cholesky
        return cholesky.factorise(coefficients(values))

    @functools.cached_property
    def semidefinite(self) -> bool:
        """Whether every term is symmetric and positive semidefinite, as a certified bound needs."""
        return all(map(_is_semidefinite, self.system.terms))

    def solve(self, point: Batch) -> Run:
        state = self.factorise(self._values(point))(self.system.load)
        return Run(self.system.readout @ state, {self.field: state})

    def identity(self) -> dict[str, object]:
        system = self.system
        matrices = [each.tocoo() for each in (*system.terms, system.readout)]
        return {"an operator": (system.load, [(m.shape, *m.coords, m.data) for m in matrices])}

    def layout(self) -> dict[str, Any]:
        readout = self.system.readout
        sensors = (Sensor(self.field, weights=readout[[row]]) for row in range(len(self.outputs)))
        return {"sensors": dict(zip(self.outputs, sensors, strict=True))}

    def linearise(
        self, parameters: Mapping[str, ArrayLike], weights: ArrayLike | None = None
    ) -> tuple[Array, Array]:
        """The outputs y, shape (n, outputs), and the adjoint gradients of ``weights @ y``.

        The gradients have shape (n, rows of weights, parameters), and each row costs one adjoint
        solve on the run's factorisation. Without weights they are the Jacobian.
        """
        weights = np.eye(len(self.outputs)) if weights is None else np.atleast_2d(weights)
        points = rows(valid_batch(self, parameters))
        task = functools.partial(self._linearise_one, weights=weights)
        results = dict(Dispatcher(task).as_finished(points))
        for lost in (each for each in results.values() if isinstance(each, Lost)):
            raise SolveFailed(f"a solve {lost.reason}.")
        outputs, gradients = zip(*(results[index] for index in range(len(points))), strict=True)
        return np.stack(outputs), np.stack(gradients)

    def _linearise_one(self, point: Batch, weights: Array) -> tuple[Array, Array]:
        solve = self.factorise(self._values(point))
        state = solve(self.system.load)
        readout = self.system.readout
        return readout @ state, self.system.gradients(solve, state, weights @ readout)

    def _values(self, point: Batch) -> Array:
        return np.array([point[name] for name in self.parameters])

    @functools.cached_property
    def _cholesky(self) -> SparseCholesky:
        return SparseCholesky(self.system.terms)


def _is_semidefinite(term: Matrix) -> bool:
    from scipy import sparse
    from scipy.sparse.linalg import splu

    slack = _ROUND_OFF * abs(term).max()
    if abs(term - term.T).max() > slack:
        return False
    if (abs(term).sum(axis=1) <= 2 * term.diagonal() + slack).all():
        return True  # by Gershgorin's discs, which spares most meshes a factorisation
    shifted = sparse.csc_array(term + slack * sparse.eye_array(term.shape[0]))
    factors = splu(shifted, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    # Without row exchanges, the pivots have the eigenvalues' signs.
    return bool((factors.perm_r == factors.perm_c).all() and (factors.U.diagonal() > 0).all())
