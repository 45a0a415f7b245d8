"""Where an affine model's basis is worst: by its residual, or by its true error."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from forward.arrays import Array, Bounds, split
from surrogates.reduced.model import ReducedModel
from surrogates.reduced.projection import Projection
from surrogates.reduced.reduction import FullSolve, Trial

_CANDIDATES = 64
_STARTS = 3
_SOLVES_PER_START = 6

type Objective = Callable[[Array], tuple[float, Array]]
"""The logarithm of an error and its gradient, as a function of the parameters' logarithms."""


@dataclass(frozen=True, eq=False)
class AffineReduction:
    """A projection, and the objective by which it grows."""

    projection: Projection
    by_true_error: bool

    @property
    def size(self) -> int:
        return self.projection.size

    def search(self, box: Array, solve: FullSolve, rng: np.random.Generator) -> list[Trial]:
        projection = self.projection
        bound = functools.partial(_residual_bound, projection)
        candidates = rng.uniform(*box.T, size=(_CANDIDATES, len(box)))
        starts = sorted(candidates, key=lambda start: -bound(start)[0])[:_STARTS]
        if self.by_true_error:
            trials: list[Trial] = []
            error = functools.partial(_true_error, projection, trials)
            for start in starts:
                _maximise(error, start, box, _SOLVES_PER_START)
            return trials
        _, peak = max((_maximise(bound, start, box, 30) for start in starts), key=lambda p: p[0])
        run = solve(values := np.exp(peak))
        miss = np.linalg.norm(run.outputs - projection.outputs_at(values[None]))
        return [Trial(float(miss), values, run.fields[projection.model.field])]

    def extended(self, trial: Trial, most: int) -> "AffineReduction":
        projection = self.projection.extended(trial.values, trial.state)
        unchanged = projection is self.projection
        return self if unchanged else dataclasses.replace(self, projection=projection)

    def online(self, bounds: Bounds, full_solves: int) -> ReducedModel:
        adjoint_solves = (full_solves - 1) * self.by_true_error
        return ReducedModel.of(self.projection, bounds, full_solves, adjoint_solves)


def _maximise(objective: Objective, start: Array, box: Array, calls: int) -> tuple[float, Array]:
    from scipy.optimize import minimize

    def negated(at: Array) -> tuple[float, Array]:
        value, gradient = objective(at)
        return -value, -gradient

    options = {"maxfun": calls, "maxls": 5, "ftol": 1e-3}
    found = minimize(negated, start, jac=True, method="L-BFGS-B", bounds=box, options=options)
    return -found.fun, found.x


def _residual_bound(projection: Projection, logarithms: Array) -> tuple[float, Array]:
    """The residual's dual norm over a lower bound of the coercivity constant."""
    values = np.exp(logarithms)
    coordinates, slopes = projection.equations.linearised(values)
    matrix = projection.residual.matrix(values)
    residual = projection.residual.right_side(values) - matrix @ coordinates
    square = residual @ residual + 1e-300
    direct = np.array([residual @ term @ coordinates for term in projection.residual.terms[1:]])
    direct -= projection.residual.loads[1:] @ residual
    gradient = -(direct + residual @ matrix @ slopes) * values / square

    log_ratios = logarithms - np.log(projection.reference)
    gradient[log_ratios.argmin()] -= float(log_ratios.min() < 0)
    return float(np.log(square)) / 2 - min(log_ratios.min(), 0), gradient


def _true_error(
    projection: Projection, trials: list[Trial], logarithms: Array
) -> tuple[float, Array]:
    """The length of the output error, for one full solve, which is added to `trials`."""
    values, model, readout = np.exp(logarithms), projection.model, projection.system.readout
    run, gradients = model.linearised(split(values, model.shapes))
    coordinates, slopes = projection.equations.linearised(values)
    error = run.outputs - readout @ coordinates
    square = error @ error + 1e-300
    trials.append(Trial(np.sqrt(square), values, run.fields[model.field]))
    gradient = gradients(error[None])[0]
    return 0.5 * np.log(square), (gradient - error @ readout @ slopes) * values / square
