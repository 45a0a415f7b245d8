"""Model-constrained adaptive sampling: solve where the reduced model is worst, and repeat."""

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from forward import progress
from forward.affine import AffineModel
from forward.arrays import Array, Bounds
from forward.model import Model
from forward.names import require_exactly
from forward.threads import one_thread
from surrogates.reduced.model import ReducedModel
from surrogates.reduced.projection import Projection

_DEFAULT_SIZE = 20
_MAX_SIZE = 200
_CANDIDATES = 64
_STARTS = 3
# A search can miss the error's peak, so three in a row must beat a tolerance by this factor.
_MARGIN = 4
_SOLVES_PER_START = 6

type Objective = Callable[[Array], tuple[float, Array]]
"""The logarithm of an error and its gradient, as a function of the parameters' logarithms."""


class _Trial(NamedTuple):
    """A full solve, and the reduced model's output error there."""

    error: float
    values: Array
    state: Array


@one_thread()
def greedy_basis(
    model: Model,
    bounds: Bounds,
    *,
    seed: int,
    size: int | None = None,
    tolerance: float | None = None,
    objective: Literal["residual", "error"] = "residual",
) -> ReducedModel:
    """A reduced model, built by adding the solution at the worst parameter value in a box.

    Args:
        bounds: ``{name: (low, high)}``, such as ``prior.bounds()``.
        size: the most basis vectors; 20 unless a tolerance is given, and then 200.
        tolerance: the largest output error to allow in the box, as a Euclidean length.
        objective: what to maximise. ``"residual"`` is a bound on the error, and spends one full
            solve per basis vector. ``"error"`` is the true output error, and spends a full and
            an adjoint solve on every step of the optimiser.
    """
    if not isinstance(model, AffineModel):
        raise TypeError(
            f"a reduced basis needs the model's operators, and {type(model).__name__} exposes "
            "none. Sweep it, and train pod_gp or pod_ensemble on the runs."
        )
    if objective not in ("residual", "error"):
        raise ValueError(f"objective is {objective!r}; expected 'residual' or 'error'.")
    if size is None:
        size = _DEFAULT_SIZE if tolerance is None else _MAX_SIZE
    if not 1 <= size <= _MAX_SIZE:
        raise ValueError(f"size is {size}; expected 1 to {_MAX_SIZE} basis vectors.")
    box = _log_box(model, bounds)
    rng = np.random.default_rng(seed)
    projection = Projection.at(model, np.exp(box.mean(axis=1)))
    solves, errors = 1, [np.inf]
    with progress.bar("reduced basis", size, unit="vector") as bar:
        while projection.size < size:
            trials = _search(projection, box, objective, rng)
            solves += len(trials)
            worst = max(trials, key=lambda trial: trial.error)
            errors.append(worst.error)
            before, projection = projection, projection.extended(worst.values, worst.state)
            bar.update()
            if projection is before or _MARGIN * max(errors[-3:]) < (tolerance or 0):
                break
    if tolerance is not None and errors[-1] >= tolerance:
        progress.say(
            f"The basis stopped at {projection.size} vectors with an error of "
            f"{errors[-1]:.2g}, above the tolerance of {tolerance:.2g}."
        )
    return ReducedModel.of(projection, bounds, solves, (solves - 1) * (objective == "error"))


def _log_box(model: AffineModel, bounds: Bounds) -> Array:
    require_exactly(bounds, model.parameters, given_in="the bounds")
    box = np.array([bounds[name] for name in model.parameters], dtype=np.float64)
    for name, (low, high) in zip(model.parameters, box, strict=True):
        if not (0 <= low <= high < np.inf and high > 0):
            raise ValueError(
                f"{name!r} has bounds ({low:g}, {high:g}); expected 0 <= low <= high < inf."
            )
    # The matrix is singular at zero itself.
    return np.log(np.where(box > 0, box, 1e-3 * box[:, 1:]))


def _search(
    projection: Projection, box: Array, objective: str, rng: np.random.Generator
) -> list[_Trial]:
    """The full solves that one search of the box makes."""
    bound = functools.partial(_residual_bound, projection)
    candidates = rng.uniform(*box.T, size=(_CANDIDATES, len(box)))
    starts = sorted(candidates, key=lambda start: -bound(start)[0])[:_STARTS]
    if objective == "residual":
        _, peak = max((_maximise(bound, start, box, 30) for start in starts), key=lambda p: p[0])
        values, model = np.exp(peak), projection.model
        state = model.factorise(values)(model.system.load)
        error = np.linalg.norm(model.system.readout @ state - projection.outputs_at(values))
        return [_Trial(float(error), values, state)]
    trials: list[_Trial] = []
    for start in starts:
        _maximise(functools.partial(_true_error, projection, trials), start, box, _SOLVES_PER_START)
    return trials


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
    solve = projection.factorise(values)
    coordinates = solve(projection.system.load)
    residual = projection.residual_at(values, coordinates)
    square = residual @ residual + 1e-300
    functional = residual @ projection.residual.matrix(values)
    through_state = projection.system.gradients(solve, coordinates, functional[None])[0]
    direct = np.array([residual @ term @ coordinates for term in projection.residual.terms[1:]])
    gradient = -(direct + through_state) * values / square

    log_ratios = logarithms - np.log(projection.reference)
    gradient[log_ratios.argmin()] -= float(log_ratios.min() < 0)
    return float(np.log(square)) / 2 - min(log_ratios.min(), 0), gradient


def _true_error(
    projection: Projection, trials: list[_Trial], logarithms: Array
) -> tuple[float, Array]:
    """The length of the output error, for one full solve, which is added to `trials`."""
    values, full, reduced = np.exp(logarithms), projection.model.system, projection.system
    solve_full, solve_reduced = projection.model.factorise(values), projection.factorise(values)
    state, coordinates = solve_full(full.load), solve_reduced(reduced.load)
    error = full.readout @ state - reduced.readout @ coordinates
    square = error @ error + 1e-300
    trials.append(_Trial(np.sqrt(square), values, state))
    gradient = full.gradients(solve_full, state, error[None] @ full.readout)
    gradient -= reduced.gradients(solve_reduced, coordinates, error[None] @ reduced.readout)
    return 0.5 * np.log(square), gradient[0] * values / square
