"""The online side of a reduced basis: tensor code whose cost does not depend on the mesh."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from forward.affine import AffineSystem
from forward.arrays import Array, Bounds
from forward.engine import Tensor, tf
from forward.functions import Moments, TensorModel
from forward.linalg import solve_positive
from forward.snapshots.container import Snapshots
from forward.threads import one_thread
from surrogates.recalibrated import compact_factor
from surrogates.reduced.projection import Projection

# Refinement stops adding runs once it has cut their worst error this much.
_REFINEMENT_GAIN = 1000


@dataclass(eq=False)
class ReducedModel(TensorModel):
    """The Galerkin projection of a model onto a few of its solutions.

    Its error covariance takes its size from the residual at each parameter value, and its shape
    from the errors of leaving out one snapshot at a time.
    """

    parameters: tuple[str, ...]
    outputs: tuple[str, ...]
    system: AffineSystem = field(repr=False)
    residual: AffineSystem = field(repr=False)
    error_shape: Array = field(repr=False)
    bounds: Bounds
    """The box on which it was trained."""
    full_solves: int
    """The runs that its training used."""
    adjoint_solves: int
    projection: Projection | None = field(default=None, repr=False, metadata={"saved": False})
    """The mesh-sized part, which only refinement needs."""

    @classmethod
    def of(
        cls, projection: Projection, bounds: Bounds, full_solves: int, adjoint_solves: int
    ) -> "ReducedModel":
        """The online part of a projection."""
        return cls(
            projection.model.parameters,
            projection.model.outputs,
            projection.system,
            projection.residual,
            compact_factor(projection.held_out_errors() / np.sqrt(projection.size)),
            {name: (float(low), float(high)) for name, (low, high) in bounds.items()},
            full_solves,
            adjoint_solves,
            projection,
        )

    @property
    def size(self) -> int:
        """The number of basis vectors."""
        return len(self.system.load)

    @property
    def domain(self) -> Bounds:
        """Where the matrix is positive definite."""
        return dict.fromkeys(self.parameters, (0.0, np.inf))

    def moments(self, parameters: Mapping[str, Tensor]) -> Moments:
        system, residual, size = self.system, self.residual, self.size
        values = [parameters[name] for name in self.parameters]
        weights = tf.stack([tf.ones_like(values[0]), *values])
        flat_terms = np.stack(system.terms, axis=-1).reshape(size * size, -1)
        matrices = tf.reshape(tf.matmul(flat_terms, weights), (size, size, -1))
        coordinates, _ = solve_positive(matrices, system.load[:, None])

        products = tf.reshape(weights[:, None] * coordinates[None], (len(system.terms) * size, -1))
        misfit = residual.load[:, None] - tf.matmul(np.hstack(residual.terms), products)
        # The tiny term keeps the gradient finite at a snapshot, where the residual vanishes.
        norm = tf.sqrt(tf.reduce_sum(misfit**2, axis=0) + np.float64(1e-300))
        mean = tf.transpose(tf.matmul(system.readout, coordinates))
        return Moments(mean, norm[:, None, None] * self.error_shape)

    @one_thread()
    def refined(self, runs: Snapshots) -> "ReducedModel":
        """A copy enriched with those of the runs that it predicts worst, one at a time."""
        projection = self.projection
        if projection is None or projection.model.field not in runs.fields:
            return self
        values = np.column_stack([runs.parameters[name] for name in self.parameters])
        states = runs.fields[projection.model.field]
        truth = (projection.model.system.readout @ states.T).T

        def errors(of: Projection) -> list[float]:
            pairs = zip(values, truth, strict=True)
            return [float(np.linalg.norm(of.outputs_at(at) - outputs)) for at, outputs in pairs]

        goal = max(errors(projection)) / _REFINEMENT_GAIN
        for _ in range(min(len(runs), max(self.size, 16))):
            remaining = errors(projection)
            if max(remaining) <= goal:
                break
            worst = np.argmax(remaining)
            projection = projection.extended(values[worst], states[worst])
        bounds = {
            name: (min(low, runs.parameters[name].min()), max(high, runs.parameters[name].max()))
            for name, (low, high) in self.bounds.items()
        }
        return ReducedModel.of(
            projection, bounds, self.full_solves + len(runs), self.adjoint_solves
        )
