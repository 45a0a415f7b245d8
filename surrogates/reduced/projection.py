"""The offline side of a reduced basis: everything whose size depends on the mesh."""

import dataclasses
import functools
from dataclasses import dataclass

import numpy as np

from forward.affine import AffineModel, AffineSystem, Matrix
from forward.arrays import Array
from forward.factorisation import Solve, SparseSolver
from surrogates.reduced.equations import Equations

# What is left of a vector below this share of its length is round-off, not a new direction.
IN_SPAN = 1e-11


@dataclass(frozen=True, eq=False)
class Projection:
    """A basis, the Galerkin system on it, and the means to measure that system's residual.

    Lengths are measured in the energy norm at a reference parameter, residuals in its dual.
    """

    model: AffineModel
    reference: Array
    energy: Matrix
    riesz: Solve
    basis: Array
    """Orthonormal rows, (size, unknowns)."""
    system: AffineSystem
    trained_at: Array
    """The parameters of each snapshot, (size, parameters)."""
    snapshots: Array
    """Their coordinates in the basis, one per column."""
    residual_basis: Array
    """Orthonormal rows. Working in these avoids the expanded square, which stalls at 1e-8."""
    residual: AffineSystem
    """The load, and each term times the basis, in the residual basis."""
    output_norms: Array
    """The dual norm of each output."""
    least_squares: Equations | None
    """The normal equations, if they and not Galerkin's give the coordinates."""

    @classmethod
    def at(cls, model: AffineModel, reference: Array, least_squares: bool) -> "Projection":
        """The one-vector basis from the solution at `reference`, for one full solve."""
        full, energy = model.system, model.energy(reference)
        if energy is None:
            raise TypeError(
                "a reduced basis needs a matrix whose symmetric part is positive, which a saddle "
                "point or a wave has not. Leave the choice of a surrogate to inverse.sample."
            )
        energy = energy.tocsr().sorted_indices()
        riesz = SparseSolver(energy).factorise(energy.data)
        state = (riesz if model.symmetric else model.factorise(reference))(
            full.right_side(reference)
        )
        nothing, varies = np.empty((0, len(state))), full.load_slopes is not None
        representers = riesz(full.loads if varies else full.load[None])
        residual_basis, loads = _extend(nothing, representers, energy)
        empty = [np.empty((len(loads), 0))] * len(full.terms)
        no_outputs = np.empty((len(model.outputs), 0))
        functionals = (unit @ full.readout for unit in np.eye(len(model.outputs)))
        pairs = len(full.terms) ** 2
        normal = Equations(np.empty((pairs, 0, 0)), np.empty((pairs, 0)))
        return cls(
            model=model,
            reference=reference,
            energy=energy,
            riesz=riesz,
            basis=nothing,
            system=AffineSystem([np.empty((0, 0))] * len(full.terms), np.empty(0), no_outputs),
            trained_at=np.empty((0, len(reference))),
            snapshots=np.empty((0, 0)),
            residual_basis=residual_basis,
            residual=AffineSystem(empty, loads[:, 0], None, loads.T[1:] if varies else None),
            output_norms=np.sqrt([functional @ riesz(functional) for functional in functionals]),
            least_squares=normal if least_squares else None,
        ).extended(reference, state)

    @property
    def size(self) -> int:
        """The number of basis vectors."""
        return len(self.basis)

    @functools.cached_property
    def equations(self) -> Equations:
        """Those that give the coordinates."""
        return self.least_squares or Equations.galerkin(self.system)

    def extended(self, values: Array, state: Array) -> "Projection":
        """With one more snapshot; unchanged if the basis already spans it."""
        basis, coordinates = _extend(self.basis, state[None], self.energy)
        if len(basis) == self.size:
            return self
        full = self.model.system
        images = np.stack([term @ basis[-1] for term in full.terms])
        terms = list(map(_with_column, self.system.terms, images @ basis.T))
        for term, whole in zip(terms, full.terms, strict=True):
            term[-1] = term[:, -1] if self.model.symmetric else basis @ (whole.T @ basis[-1])
        residual_basis, columns = _extend(self.residual_basis, self.riesz(images), self.energy)
        slopes = residual_slopes = None
        if full.load_slopes is not None:
            slopes = full.load_slopes @ basis.T
            residual_slopes = _padded(self.residual.loads[1:].T, len(columns)).T
        residual_load = _padded(self.residual.load, len(columns))
        residual_terms = list(map(_with_column, self.residual.terms, columns.T))
        readout = np.column_stack([self.system.readout, full.readout @ basis[-1]])
        return dataclasses.replace(
            self,
            basis=basis,
            system=AffineSystem(terms, basis @ full.load, readout, slopes),
            trained_at=np.vstack([self.trained_at, values]),
            snapshots=_with_column(self.snapshots, coordinates),
            residual_basis=residual_basis,
            residual=AffineSystem(residual_terms, residual_load, None, residual_slopes),
            least_squares=self.least_squares and _bordered(self.least_squares, full, basis, images),
        )

    def outputs_at(self, values: Array) -> Array:
        """The reduced model's outputs at rows of parameter values."""
        return self.equations.solve(values) @ self.system.readout.T

    def residual_at(self, values: Array, coordinates: Array) -> Array:
        """A short vector whose length is the dual norm of the full residual."""
        return self.residual.right_side(values) - self.residual.matrix(values) @ coordinates

    def held_out_errors(self) -> Array:
        """Each snapshot's output error on the span of the others, per unit of residual.

        The basis spans the snapshots, so this needs no full solve: leaving one out is a single
        linear constraint on the reduced solution.
        """
        errors = []
        constraints = np.linalg.inv(self.snapshots)
        for values, exact, normal in zip(
            self.trained_at, self.snapshots.T, constraints, strict=True
        ):
            direction = np.linalg.solve(self.equations.matrix(values), normal)
            error = direction / (normal @ direction)
            residual = np.linalg.norm(self.residual_at(values, exact - error))
            errors.append(self.system.readout @ error / residual)
        return np.array(errors)


def _bordered(normal: Equations, full: AffineSystem, basis: Array, images: Array) -> Equations:
    """The normal equations, whose terms are Φᵀ A_pᵀ A_q Φ, with the last basis vector added."""
    columns = np.stack([basis @ (term.T @ images.T) for term in full.terms]).transpose(0, 2, 1)
    terms = np.pad(normal.terms, ((0, 0), (0, 1), (0, 1)))
    terms[:, :, -1] = columns.reshape(len(terms), -1)
    terms[:, -1] = columns.swapaxes(0, 1).reshape(len(terms), -1)
    return Equations(terms, np.column_stack([normal.loads, (images @ full.loads.T).ravel()]))


def _extend(rows: Array, vectors: Array, energy: Matrix) -> tuple[Array, Array]:
    """Orthonormal rows that also span the given vectors, and their coordinates as columns."""
    fresh = vectors
    for _ in range(2):  # once is not enough for a vector that is nearly in the span
        images = (energy @ fresh.T).T
        floors = IN_SPAN * np.sqrt(np.einsum("ij,ij->i", fresh, images))
        remainders, fresh = fresh - (images @ rows.T) @ rows, fresh[:0]
        for remainder, floor in zip(remainders, floors, strict=True):
            remainder -= (fresh @ (energy @ remainder)) @ fresh
            length = np.sqrt(abs(remainder @ (energy @ remainder)))
            if length > floor:
                fresh = np.vstack([fresh, remainder / length])
    rows = np.vstack([rows, fresh])
    return rows, rows @ (energy @ vectors.T)


def _padded(array: Array, length: int) -> Array:
    return np.concatenate([array, np.zeros((length - len(array), *array.shape[1:]))])


def _with_column(matrix: Array, column: Array) -> Array:
    return np.column_stack([_padded(matrix, len(column)), column])
