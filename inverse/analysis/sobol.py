"""Which parameters explain each output's variance."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from forward import progress
from forward.arrays import Array, Batch
from forward.functions import TensorModel
from forward.model import Model
from forward.names import positions, require_exactly
from forward.running.executors import Executor
from forward.running.store import Location
from forward.snapshots.container import Snapshots
from forward.sweeps import sweep
from inverse.problem.fields.expansion import Expansion, on_weights
from inverse.problem.prior import Prior
from inverse.results import reach
from surrogates.emulator.model import Emulator
from surrogates.modal.builders import pod_ensemble, pod_gp

if TYPE_CHECKING:
    from xarray import Dataset

_GROUPS = 16
_LEVEL = 0.95
_MOST_VALUES = 500_000_000
_MOST_FOR_A_PROCESS = 600
_HELD_OUT = 0.2
_MOST_UNEXPLAINED = 0.05


def sensitivity(
    model: Model,
    prior: Prior,
    *,
    seed: int,
    draws: int = 16_384,
    runs: int | None = None,
    store: Location | None = None,
    executor: Executor = None,
) -> "Dataset":
    """Sobol's indices of every output under the prior. A vector or a field counts as one parameter.

    Args:
        model: a surrogate or tensor function is used as it is. For a solver, one is trained.
            That of `emulator_of` is judged over the prior: outputs of whose variance it may miss 5%
            are left out, with a warning.
        draws: the surrogate is run at this many, times two more than the parameters.
        runs: of a solver, with its `store` and `executor`; by default 100, and 30 per unknown.

    Returns:
        ``first_order`` and ``total``, by output and parameter, each with a 95% interval as
        ``_low`` and ``_high``. For a solver or an emulator, ``unexplained`` is the share of each
        output's variance that is missed, and the intervals are widened by what that can do.
    """
    from scipy import stats
    from xarray import Dataset

    require_exactly(prior.names, model.parameters, given_in="the prior")
    names, rng = model.parameters, np.random.default_rng(seed)
    # SciPy needs a power of two.
    count = 1 << max(int(draws / _GROUPS) - 1, 7).bit_length()
    if count * len(names) * max(len(model.outputs), prior.dimension) > _MOST_VALUES:
        raise ValueError(f"draws={draws:,} would take too much memory here; ask for fewer.")
    unknowns, expanded = Expansion(names, prior.fields).unknowns, on_weights(model, prior.fields)
    marginals = dict(zip(unknowns, (prior.marginals[name] for name in names), strict=True))
    evaluate, unexplained, solves = expanded.evaluate, np.zeros(len(model.outputs)), 0
    outputs = model.outputs
    if isinstance(model, Emulator):
        shares = reach.reliable_outputs(model, prior.draw(reach.DRAWS, rng), _MOST_UNEXPLAINED)
        outputs, unexplained = tuple(shares), np.array([*shares.values()])
        evaluate = functools.partial(_in_order, expanded, outputs)
    elif not isinstance(expanded, TensorModel):
        solves = runs or 100 + 30 * prior.dimension
        evaluate, unexplained = _stand_in(
            expanded, sweep(expanded, Prior(marginals).draw(solves, rng), store, executor), seed
        )

    twice = Prior({f"{side}{name}": each for side in "AB" for name, each in marginals.items()})
    found = []
    with progress.bar("sensitivity", _GROUPS, unit="design") as bar:
        for _ in range(_GROUPS):
            both = twice.draw(count, rng)
            found.append(_indices(evaluate, *({n: both[s + n] for n in unknowns} for s in "AB")))
            bar.update()
    # Points of one Sobol design are not independent, so whole designs are compared.
    means, errors = np.mean(found, axis=0), stats.sem(found, axis=0)
    halves = stats.t.ppf((1 + _LEVEL) / 2, _GROUPS - 1) * errors
    halves += 2 * np.sqrt(unexplained[:, None] * abs(means * (1 - means))) + unexplained[:, None]
    variables: dict[str, Any] = {"unexplained": ("output", unexplained)}
    for kind, mean, half in zip(("first_order", "total"), means, halves, strict=True):
        for suffix, values in (("", mean), ("_low", mean - half), ("_high", mean + half)):
            variables[kind + suffix] = ("output", "parameter"), values.clip(0, 1)
    coords = {"output": list(outputs), "parameter": list(names)}
    return Dataset(variables, coords, {"full_solves": solves, "seed": seed})


def _indices(evaluate: Callable[[Batch], Array], first: Batch, second: Batch) -> Array:
    """First-order and total indices (2, outputs, parameters), from two independent designs."""
    from scipy.stats import sobol_indices

    mixed = [evaluate(first | {name: second[name]}).T for name in first]
    values = {"f_A": evaluate(first).T, "f_B": evaluate(second).T, "f_AB": np.stack(mixed)}
    if not all(np.isfinite(each).all() for each in values.values()):
        raise ValueError("the model is not finite everywhere in the prior; narrow the prior.")
    with np.errstate(invalid="ignore", divide="ignore"):  # a constant output has no indices
        result = sobol_indices(func=values, n=mixed[0].shape[1])
    return np.reshape([result.first_order, result.total_order], (2, -1, len(first)))


def _stand_in(model: Model, runs: Snapshots, seed: int) -> tuple[Callable[[Batch], Array], Array]:
    """A regression of the outputs, and the share of each one's variance that it misses."""
    unseen, seen = Snapshots(runs.parameters, {}, outputs=runs.outputs).split(_HELD_OUT, seed)
    progress.say(f"Training a surrogate on {len(seen)} of those runs.")
    with progress.silenced():  # its relative error says nothing of a share of the variance
        fitted = (pod_gp if len(seen) <= _MOST_FOR_A_PROCESS else pod_ensemble)(seen, seed=seed)
    evaluate = functools.partial(_in_order, fitted, model.outputs)
    truth = np.column_stack([unseen.outputs[name] for name in model.outputs])
    variances = np.array([runs.outputs[name].var() for name in model.outputs])
    shares = (evaluate(unseen.parameters) - truth).var(axis=0) / np.where(variances, variances, 1)
    if shares.max() > _MOST_UNEXPLAINED:
        progress.say(
            f"The surrogate misses {shares.max():.0%} of the variance of "
            f"{model.outputs[shares.argmax()]!r}, so its intervals are wide. Raise runs=."
        )
    return evaluate, shares


def _in_order(surrogate: Model, outputs: tuple[str, ...], batch: Batch) -> Array:
    return surrogate.evaluate(batch)[:, positions(outputs, surrogate.outputs)]
