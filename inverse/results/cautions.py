"""Readings, parameters and predictions that a posterior can say nothing about."""

from collections.abc import Mapping

import numpy as np

from forward.arrays import Array
from forward.names import listing
from inverse.problem.problem import Problem
from inverse.samplers.draws import Draws

_LEVELS = np.linspace(0.05, 0.95, 10)
# Monte Carlo error stays below this at an ESS of 1,000.
_LIKE_THE_PRIOR = 0.05
_ROUND_OFF = 1e-9
_DAMP = 0.005
_MOST_NAMED = 3


def below_the_bed(problem: Problem) -> str:
    """Levels that the model cannot reach with any parameters."""
    floors = getattr(problem.model, "floors", {})
    pairs = zip(problem.observed, problem.observations.values, strict=True)
    names = [name for name, value in pairs if value < floors.get(name, -np.inf)]
    advice = "Check their datum and place, or leave them out."
    return f"The levels {listing(names)} lie below the mesh's bed. {advice}" if names else ""


def never_wet(problem: Problem, draws: Draws) -> str:
    """Levels at places that are dry in nearly all draws."""
    floors = [getattr(problem.model, "floors", {}).get(name, -np.inf) for name in problem.observed]
    levels = np.quantile(draws.points.outputs[:, draws.target.observed], 0.95, axis=0)
    names = np.array(problem.observed)[levels < np.add(floors, _DAMP)].tolist()
    return f"No water reaches {listing(names)}, where the model reads its bed." if names else ""


def uninformed(problem: Problem, draws: Draws) -> str:
    """Parameters whose posterior is their prior."""
    unknowns = problem.unknowns
    quantiles = unknowns.coordinates(np.outer(_LEVELS, np.ones(unknowns.dimension)))
    shares = np.array([(draws.points.z < row).mean(axis=0) for row in quantiles])
    alike = unknowns.by_name(abs(shares - _LEVELS[:, None]).max(axis=0) < _LIKE_THE_PRIOR)
    names = [name for name, flags in alike.items() if flags.all()]
    return f"The data have not informed {listing(names)}: its prior stands." if names else ""


def undefined(predictions: Mapping[str, Array]) -> str:
    """Predicted outputs that are NaN at some draws, the most often so first."""
    shares = {name: float(np.isnan(values).mean()) for name, values in predictions.items()}
    names = sorted(filter(shares.__getitem__, shares), key=lambda name: -shares[name])
    sentences = [
        f"{name!r} is undefined for {percentage(shares[name])} of the draws."
        for name in names[:_MOST_NAMED]
    ]
    if others := names[_MOST_NAMED:]:
        sentences.append(f"Also undefined for some: {listing(others)}.")
    return " ".join(sentences)


def constant(predictions: Mapping[str, Array]) -> str:
    """Predicted outputs whose spread, if they have any, comes from events that no solve has met."""
    names = [name for name, y in predictions.items() if np.ptp(y) <= _ROUND_OFF * abs(y).max()]
    if not names:
        return ""
    return (
        f"No solve in the posterior changed {listing(names)}. A change in a few percent of the "
        "draws could go unseen: pass exact=True if that would matter."
    )


def percentage(share: float) -> str:
    """A share that is never rounded to none or to all."""
    if 0 < share < 0.01:
        return "under 1%"
    return "over 99%" if 0.99 < share < 1 else f"{share:.0%}"
