"""Linear models that are affine in their parameters: the kind that has reduced bases."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from forward.adjoint import Differentiable, Linearised
from forward.arrays import Array, Batch, Indices, Shapes, side_by_side
from forward.factorisation import Solve, SparseSolver
from forward.outcomes import Run
from forward.sensors import Sensor

type Matrix = Any
"""A dense array or a SciPy sparse one."""

_ROUND_OFF = 1e-12


@dataclass(frozen=True, eq=False)
class AffineSystem:
    """A(z) u = load + z @ load_slopes, and y = readout u, with A(z) = A₀ + Σ z_q A_q.

    `terms` holds A₀, then one matrix per entry of z. Full and reduced systems are both such.
    """

    terms: Sequence[Matrix]
    load: Array
    readout: Matrix
    load_slopes: Matrix | None = None

    def matrix(self, values: Array) -> Matrix:
        """A(z)."""
        return sum(w * term for w, term in zip(coefficients(values), self.terms, strict=True))

    def right_side(self, values: Array) -> Array:
        """For one z, or for each row of several."""
        return self.load if self.load_slopes is None else self.load + values @ self.load_slopes

    @property
    def loads(self) -> Array:
        """The load that goes with each term, as rows."""
        count = len(self.terms) - 1
        slopes = np.zeros((count, len(self.load))) if self.load_slopes is None else self.load_slopes
        return np.vstack([self.load, np.eye(count) @ slopes])


def coefficients(values: Array) -> Array:
    """The weight of each term: one for A₀, then the parameters, along the last axis."""
    return np.concatenate([np.ones_like(values[..., :1]), values], axis=-1)


class AffineModel(Differentiable):
    """A model that exposes its operators.

    Args:
        system: the operators, as SciPy sparse matrices.
        shapes: of the parameters, whose entries stand side by side in z.
        field: the name under which sweeps keep the state.
        mesh: the ``points`` and ``cells`` of that state, where it has them.
    """

    def __init__(
        self,
        system: AffineSystem,
        shapes: Shapes,
        outputs: Sequence[str],
        field: str,
        mesh: Mapping[str, Any] | None = None,
    ) -> None:
        self.system, self.field, self.mesh = system, field, dict(mesh or {})
        self.parameters, self.shapes, self.outputs = tuple(shapes), dict(shapes), tuple(outputs)

    def factorise(self, values: Array) -> Solve:
        """A solver for A(z), valid until the next call: one full solve."""
        solver, entries = self._assembly
        return solver.factorise(entries @ coefficients(values))

    @functools.cached_property
    def symmetric(self) -> bool:
        """Whether every term is."""
        return all(abs(t - t.T).max() <= _ROUND_OFF * abs(t).max() for t in self.system.terms)

    @functools.cached_property
    def semidefinite(self) -> bool:
        """Whether every term is symmetric and positive semidefinite, as a certified bound needs."""
        return self.symmetric and all(map(_is_semidefinite, self.system.terms))

    def energy(self, values: Array) -> Matrix | None:
        """The symmetric part of A(z), if it is positive and so gives a norm."""
        matrix = self.system.matrix(values)
        part = matrix if self.symmetric else (matrix + matrix.T) / 2
        return part if self.semidefinite or _is_semidefinite(part) else None

    def linearised(self, point: Batch) -> Linearised:
        system, values = self.system, side_by_side(point, self.parameters)
        solve = self.factorise(values)
        state = solve(system.right_side(values))

        def gradients(weights: Array) -> Array:
            readings, rows, nodes, sums = self._adjoint_parts
            adjoints = solve((readings @ weights.T).T, transposed=True).T
            found = -(sums @ (adjoints[nodes] * (rows @ state)[:, None]))
            return (
                found if system.load_slopes is None else found + system.load_slopes @ adjoints
            ).T

        return Linearised(Run(system.readout @ state, {self.field: state}), gradients)

    def identity(self) -> dict[str, object]:
        system = self.system
        matrices = [each.tocoo() for each in (*system.terms, system.readout)]
        return {"an operator": (system.loads, [(m.shape, *m.coords, m.data) for m in matrices])}

    def layout(self) -> dict[str, Any]:
        readout = self.system.readout
        sensors = (Sensor(self.field, weights=readout[[row]]) for row in range(len(self.outputs)))
        return {"sensors": dict(zip(self.outputs, sensors, strict=True)), **self.mesh}

    @functools.cached_property
    def _assembly(self) -> tuple[SparseSolver, Matrix]:
        """Column q holds term q on the common pattern, so that assembly is one product."""
        from scipy import sparse

        pattern = sparse.csr_array(sum(abs(t) + abs(t.T) for t in self.system.terms))
        pattern.sort_indices()
        at = pattern.nonzero()
        entries = sparse.hstack([sparse.csc_array(t[at][:, None]) for t in self.system.terms])
        return SparseSolver(pattern), entries.tocsc()

    @functools.cached_property
    def _adjoint_parts(self) -> tuple[Matrix, Matrix, Indices, Matrix]:
        """The readout's transpose; all terms' rows that hold anything, their nodes, and owners."""
        from scipy import sparse

        terms = self.system.terms[1:]
        stacked = sparse.vstack(terms, format="csr")
        used = np.flatnonzero(np.diff(stacked.indptr))
        owners, nodes = np.divmod(used, len(self.system.load))
        at = owners, np.arange(len(used))
        sums = sparse.csr_array((np.ones(len(used)), at), shape=(len(terms), len(used)))
        return self.system.readout.T.tocsr(), stacked[used], nodes, sums


def _is_semidefinite(term: Matrix) -> bool:
    from scipy import sparse
    from scipy.sparse.linalg import splu

    slack = _ROUND_OFF * abs(term).max()
    if (abs(term).sum(axis=1) <= 2 * term.diagonal() + slack).all():
        return True  # by Gershgorin's discs, which spares most meshes a factorisation
    shifted = sparse.csc_array(term + slack * sparse.eye_array(term.shape[0]))
    factors = splu(shifted, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    # Without row exchanges, the pivots have the eigenvalues' signs.
    return bool((factors.perm_r == factors.perm_c).all() and (factors.U.diagonal() > 0).all())
