"""The online side of a reduced basis: tensor code whose cost does not depend on the mesh."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from forward import engine
from forward.affine import AffineSystem
from forward.arrays import Array, Bounds, Shapes, columns
from forward.engine import Tensor
from forward.functions import Moments, TensorModel
from forward.model import Shaped, valid_batch
from forward.snapshots.container import Snapshots
from forward.threads import one_thread
from surrogates.protocol import Program, Programmed, ReducedState
from surrogates.recalibrated import compact_factor
from surrogates.reduced.certificate import Certificate
from surrogates.reduced.equations import Equations
from surrogates.reduced.online import Online, Operators
from surrogates.reduced.projection import Projection

# Refinement stops adding runs once it has cut their worst error this much.
_REFINEMENT_GAIN = 1000
_ROOM = 48


@dataclass(eq=False)
class ReducedModel(Shaped, Programmed, TensorModel):
    """The projection of a model onto a few of its solutions.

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
    least_squares: Equations | None = field(default=None, repr=False)
    certificate: Certificate | None = field(default=None, repr=False)
    projection: Projection | None = field(default=None, repr=False, metadata={"saved": False})
    """The mesh-sized part, which only refinement needs."""
    shapes: Shapes = field(default_factory=dict, repr=False)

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
            bounds,
            full_solves,
            adjoint_solves,
            projection.least_squares,
            Certificate.of(projection),
            projection,
            projection.model.shapes,
        )

    @property
    def size(self) -> int:
        """The number of basis vectors."""
        return len(self.system.load)

    @property
    def fixed(self) -> bool:
        """Whether it was loaded, and so cannot be refined."""
        return self.projection is None

    @property
    def domain(self) -> Bounds:
        """A basis is built on the parameters' logarithms."""
        return dict.fromkeys(self.parameters, (0.0, np.inf))

    def state(self, parameters: Mapping[str, Tensor]) -> ReducedState:
        return self._online.state(self._operators, parameters)

    def moments(self, parameters: Mapping[str, Tensor]) -> Moments:
        return self._online(self._operators, parameters)

    def program(self, growing: bool) -> Program:
        operators = self._operators
        # On a CPU, the arithmetic on empty rows would cost more than compiling again.
        if growing and not self.fixed and engine.device().is_gpu:
            operators = operators.padded(self.size + -self.size % _ROOM)
        return Program(self._online, self._online, operators)

    @property
    def _online(self) -> Online:
        return Online(self.parameters, self._equations.symmetric)

    @functools.cached_property
    def _operators(self) -> Operators:
        equations, residual = self._equations, self.residual
        images = np.stack(residual.terms, axis=1)
        return Operators(
            equations.terms,
            equations.loads,
            images,
            residual.loads.T,
            self.system.readout,
            self.error_shape,
        )

    @one_thread()
    def evaluate(self, parameters: Mapping[str, ArrayLike]) -> Array:
        """The outputs, shape (n, outputs). With no gradient to keep, LAPACK beats the engine."""
        return self._equations.solve(self._values(parameters)) @ self.system.readout.T

    @one_thread()
    def bound(self, parameters: Mapping[str, ArrayLike]) -> Array:
        """A guaranteed bound on each output's distance from the full model's, (n, outputs)."""
        if self.certificate is None:
            raise ValueError(
                "this reduced model has no certificate: its model has a term that is not "
                "symmetric and semidefinite, or its file is of format 1. Build it again."
            )
        values = self._values(parameters)
        return self.certificate.bound(self.system, self.residual, self._equations, values)

    def _values(self, parameters: Mapping[str, ArrayLike]) -> Array:
        return np.column_stack(list(valid_batch(self, parameters).values()))

    @functools.cached_property
    def _equations(self) -> Equations:
        return self.least_squares or Equations.galerkin(self.system)

    @one_thread()
    def refined(self, runs: Snapshots) -> "ReducedModel":
        """A copy enriched with those of the runs that it predicts worst, one at a time."""
        projection = self.projection
        if projection is None or projection.model.field not in runs.fields:
            return self
        values = columns(runs.parameters, self.parameters)
        states = runs.fields[projection.model.field]
        truth = (projection.model.system.readout @ states.T).T

        def errors(of: Projection) -> Array:
            return np.linalg.norm(of.outputs_at(values) - truth, axis=1)

        goal = max(errors(projection)) / _REFINEMENT_GAIN
        for _ in range(min(len(runs), max(self.size, 20))):
            remaining = errors(projection)
            if max(remaining) <= goal:
                break
            worst = np.argmax(remaining)
            projection = projection.extended(values[worst], states[worst])
        bounds = {
            name: (min(low, float(at.min())), max(high, float(at.max())))
            for name, (low, high) in self.bounds.items()
            for at in [runs.parameters[name]]
        }
        return ReducedModel.of(
            projection, bounds, self.full_solves + len(runs), self.adjoint_solves
        )
