"""The offline side of a reduced basis: everything whose size depends on the mesh."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from forward.affine import AffineModel, AffineSystem, Matrix, Solve
from forward.arrays import Array

# What is left of a vector below this share of its length is round-off, not a new direction.
_IN_SPAN = 1e-11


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

    @classmethod
    def at(cls, model: AffineModel, reference: Array) -> "Projection":
        """The one-vector basis from the solution at `reference`, for one full solve."""
        full = model.system
        energy, riesz = full.matrix(reference), model.factorise(reference, keep=True)
        state = riesz(full.load)
        nothing = np.empty((0, len(state)))
        residual_basis, load = _extend(nothing, state, energy)
        no_outputs = np.empty((len(model.outputs), 0))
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
            residual=AffineSystem([np.empty((1, 0))] * len(full.terms), load, None),
        ).extended(reference, state)

    @property
    def size(self) -> int:
        """The number of basis vectors."""
        return len(self.basis)

    def extended(self, values: Array, state: Array) -> "Projection":
        """With one more snapshot; unchanged if the basis already spans it."""
        basis, coordinates = _extend(self.basis, state, self.energy)
        if len(basis) == self.size:
            return self
        full = self.model.system
        terms, columns, residual_basis = [], [], self.residual_basis
        for full_term, term in zip(full.terms, self.system.terms, strict=True):
            image = full_term @ basis[-1]
            terms.append(_with_column(term, basis @ image))
            terms[-1][-1] = terms[-1][:, -1]
            residual_basis, column = _extend(residual_basis, self.riesz(image), self.energy)
            columns.append(column)
        rank = len(residual_basis)
        residual_terms = [
            _with_column(term, _padded(column, rank))
            for term, column in zip(self.residual.terms, columns, strict=True)
        ]
        readout = np.column_stack([self.system.readout, full.readout @ basis[-1]])
        return dataclasses.replace(
            self,
            basis=basis,
            system=AffineSystem(terms, basis @ full.load, readout),
            trained_at=np.vstack([self.trained_at, values]),
            snapshots=_with_column(self.snapshots, coordinates),
            residual_basis=residual_basis,
            residual=AffineSystem(residual_terms, _padded(self.residual.load, rank), None),
        )

    def factorise(self, values: Array) -> Solve:
        """A solver for the reduced system."""
        matrix = self.system.matrix(values)
        return lambda right_side: np.linalg.solve(matrix, right_side)

    def outputs_at(self, values: Array) -> Array:
        """The reduced model's outputs at one parameter value."""
        outputs: Array = self.system.readout @ self.factorise(values)(self.system.load)
        return outputs

    def residual_at(self, values: Array, coordinates: Array) -> Array:
        """A short vector whose length is the dual norm of the full residual."""
        residual: Array = self.residual.load - self.residual.matrix(values) @ coordinates
        return residual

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
            direction = self.factorise(values)(normal)
            error = direction / (normal @ direction)
            residual = np.linalg.norm(self.residual_at(values, exact - error))
            errors.append(self.system.readout @ error / residual)
        return np.array(errors)


def _extend(rows: Array, vector: Array, energy: Matrix) -> tuple[Array, Array]:
    """Orthonormal rows that also span `vector`, and its coordinates in them."""
    coordinates = np.zeros(len(rows))
    for _ in range(2):  # once is not enough for a vector that is nearly in the span
        overlap = rows @ (energy @ vector)
        vector = vector - overlap @ rows
        coordinates += overlap
    length = np.sqrt(abs(vector @ (energy @ vector)))
    if length <= _IN_SPAN * np.linalg.norm(coordinates):
        return rows, coordinates
    return np.vstack([rows, vector / length]), np.append(coordinates, length)


def _padded(array: Array, length: int) -> Array:
    return np.concatenate([array, np.zeros((length - len(array), *array.shape[1:]))])


def _with_column(matrix: Array, column: Array) -> Array:
    return np.column_stack([_padded(matrix, len(column)), column])
