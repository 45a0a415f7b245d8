"""Model-constrained adaptive sampling: solve where the reduced model is worst, and repeat."""

import math
from typing import Any, Literal

import numpy as np

from forward import progress
from forward.affine import AffineModel
from forward.arrays import Array, Bounds, split
from forward.burgers.model import Burgers
from forward.model import Model, shapes_of
from forward.names import require_exactly
from forward.outcomes import Run
from forward.running.runner import Runner
from forward.running.store import Location
from forward.threads import one_thread
from surrogates.reduced.objectives import AffineReduction
from surrogates.reduced.projection import Projection
from surrogates.reduced.reduction import Reduction
from surrogates.reduced.windows import Windows

_DEFAULT_SIZE = 20
_MAX_SIZE, _MAX_SIZE_IN_TIME = 200, 40
# A search can miss the error's peak, so three in a row must beat a tolerance by this factor.
_MARGIN = 4


@one_thread()
def greedy_basis(
    model: Model,
    bounds: Bounds,
    *,
    seed: int,
    size: int | None = None,
    tolerance: float | None = None,
    objective: Literal["residual", "error"] = "residual",
    projection: Literal["galerkin", "least_squares"] = "galerkin",
    store: Location | Runner | None = None,
) -> Any:
    """A reduced model, built by adding the solution at the worst parameter value in a box.

    Args:
        bounds: ``{name: (low, high)}``, such as ``prior.bounds()``.
        size: the most basis vectors; 20 unless a tolerance is given, and then 200. For Burgers it
            counts those of one window in time, up to 40.
        tolerance: the largest output error to allow in the box, as a Euclidean length.
        objective: what to maximise. ``"residual"`` spends one full solve per step. ``"error"`` is
            the true output error, and spends a full and an adjoint solve on every move of the
            optimiser.
        projection: ``"least_squares"`` minimises the Euclidean length of the residual, which is
            far less accurate than Galerkin's projection on a symmetric problem.
        store: a folder that keeps the solves of the objective ``"residual"``.

    Returns:
        A `ReducedModel`, or a `ReducedBurgers`.
    """
    if not isinstance(model, AffineModel | Burgers):
        raise TypeError(
            f"a reduced basis needs the model's operators, and {type(model).__name__} exposes "
            "none. Sweep it, and train pod_gp or pod_ensemble on the runs; or leave the choice "
            "to inverse.sample."
        )
    steady = isinstance(model, AffineModel)
    _require_choice("objective", objective, ("residual", "error")[: 1 + steady])
    _require_choice("projection", projection, ("galerkin", "least_squares")[: 1 + steady])
    most = _MAX_SIZE if steady else _MAX_SIZE_IN_TIME
    if size is None:
        size = _DEFAULT_SIZE if tolerance is None else most
    if not 1 <= size <= most:
        raise ValueError(f"size is {size}; expected 1 to {most} basis vectors.")

    runner = store if isinstance(store, Runner) else Runner(model, store)

    def solve(values: Array) -> Run:
        return runner.runs(split(values[None], shapes_of(model)), fields=True)[0]

    box, rng = _log_box(model, bounds), np.random.default_rng(seed)
    centre = np.exp(box.mean(axis=1))
    reduction: Reduction
    if isinstance(model, AffineModel):
        first = Projection.at(model, centre, least_squares=projection == "least_squares")
        reduction = AffineReduction(first, by_true_error=objective == "error")
    else:
        reduction = Windows.at(model, solve(centre), size)
    solves, errors = 1, [np.inf]
    with progress.bar("reduced basis", size, unit="vector") as bar:
        while reduction.size < size:
            trials = reduction.search(box, solve, rng)
            solves += len(trials)
            worst = max(trials, key=lambda trial: trial.error)
            errors.append(worst.error)
            before, reduction = reduction, reduction.extended(worst, size - reduction.size)
            bar.update(reduction.size - before.size)
            if reduction is before or _MARGIN * max(errors[-3:]) < (tolerance or 0):
                break
    if tolerance is not None and errors[-1] >= tolerance:
        progress.say(
            f"The basis stopped at {reduction.size} vectors with an error of "
            f"{errors[-1]:.2g}, above the tolerance of {tolerance:.2g}."
        )
    plain = {name: (float(low), float(high)) for name, (low, high) in bounds.items()}
    return reduction.online(plain, solves)


def is_reducible(model: Model, bounds: Bounds) -> bool:
    """Whether a steady model has a reduced basis in this box of positive parameters."""
    if not isinstance(model, AffineModel):
        return False
    return model.energy(np.exp(_log_box(model, bounds).mean(axis=1))) is not None


def _require_choice(name: str, given: str, choices: tuple[str, ...]) -> None:
    if given not in choices:
        expected = " or ".join(map(repr, choices))
        raise ValueError(f"{name} is {given!r}; for this model, expected {expected}.")


def _log_box(model: Model, bounds: Bounds) -> Array:
    require_exactly(bounds, model.parameters, given_in="the bounds")
    box = np.array([bounds[name] for name in model.parameters], dtype=np.float64)
    for name, (low, high) in zip(model.parameters, box, strict=True):
        if not (0 <= low <= high < np.inf and high > 0):
            raise ValueError(
                f"{name!r} has bounds ({low:g}, {high:g}); expected 0 <= low <= high < inf."
            )
    box = box.repeat([math.prod(shapes_of(model)[name]) for name in model.parameters], axis=0)
    # The matrix is singular at zero itself.
    return np.log(np.where(box > 0, box, 1e-3 * box[:, 1:]))
