"""A guaranteed bound on a reduced model's output error.

With r the residual and ψ an output's adjoint solution, the error is r(ψ). For the Galerkin
approximation ψₙ in the same basis, with residual s, that is at most |r(ψₙ)| + ‖r‖‖s‖/α. The
coercivity α is at least the smallest ratio of a coefficient θ to its reference value, provided
that every θ is positive and every term semidefinite.
"""

from dataclasses import dataclass

import numpy as np

from forward import progress
from forward.affine import AffineSystem, coefficients
from forward.arrays import Array
from surrogates.reduced.equations import Equations
from surrogates.reduced.projection import IN_SPAN, Projection

# A difference of squares keeps half the digits.
_CANCELLATION = 1e-7
_ENTRIES_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class Certificate:
    """What the bound needs besides the reduced system and its residual."""

    reference: Array
    functionals: Array
    """The outputs in the residual basis, (residual size, outputs)."""
    remainders: Array
    """The dual norm of each output's part outside that basis."""

    @classmethod
    def of(cls, projection: Projection) -> "Certificate | None":
        """The certificate, if the model's terms allow one."""
        if not projection.model.semidefinite:
            progress.say("A term is not symmetric and semidefinite, so no bound is certified.")
            return None
        readout = projection.model.system.readout
        functionals = np.stack([readout @ row for row in projection.residual_basis])
        norms = projection.output_norms
        outside = np.sqrt(np.maximum(norms**2 - (functionals**2).sum(axis=0), 0))
        return cls(projection.reference, functionals, outside + _CANCELLATION * norms)

    def bound(
        self, system: AffineSystem, residual: AffineSystem, equations: Equations, values: Array
    ) -> Array:
        """The most that each output can be off, (n, outputs), at rows of positive parameters."""
        galerkin, terms = Equations.galerkin(system), np.stack(residual.terms)
        rows = max(1, _ENTRIES_AT_ONCE // max(terms[0].size, self.functionals.size))
        bounds = []
        for block in np.split(values, range(rows, len(values), rows)):
            theta, coordinates = coefficients(block), equations.solve(block)[..., None]
            matrices, images = galerkin.assembled(theta.T)[0].T, np.tensordot(theta, terms, 1)
            load = residual.right_side(block)[..., None]
            adjoints = np.linalg.solve(matrices, system.readout.T)
            primal = np.linalg.norm(load - images @ coordinates, axis=1)
            dual = np.linalg.norm(self.functionals - images @ adjoints, axis=1)
            seen = (system.right_side(block)[..., None] - matrices @ coordinates).mT @ adjoints
            ratios = theta / coefficients(self.reference)
            low, high = ratios.min(axis=1, keepdims=True), ratios.max(axis=1, keepdims=True)
            # The residual basis drops directions that it cannot tell from round-off.
            slack = 10 * IN_SPAN * high / low * np.linalg.norm(load, axis=-2)
            product = (primal + slack) * np.hypot(dual, self.remainders)
            rounding = slack * np.linalg.norm(self.functionals, axis=0)
            bounds.append(abs(seen[:, 0]) + (product + rounding) / low)
        return np.concatenate(bounds)
