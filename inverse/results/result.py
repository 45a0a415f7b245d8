"""Draws as an ArviZ ``DataTree``, and what they say about the fit."""

from importlib import metadata
from typing import TYPE_CHECKING, Any

import numpy as np

from forward import engine
from forward.arrays import Array
from forward.names import listing
from inverse.problem.fields.expansion import weights_name
from inverse.problem.fields.summaries import summarise
from inverse.problem.problem import Problem
from inverse.results import cautions
from inverse.samplers.draws import Draws, by_group

if TYPE_CHECKING:
    from xarray import DataTree

FORMAT_VERSION = 1
_PRIOR_DRAWS = 1024
_MISFIT_PROBABILITY = 0.001
_PRIOR_TAIL = 1e-4


class NotConverged(RuntimeError):
    """The run reached no verdict. `result` holds what it had, which is not to be trusted."""

    def __init__(self, message: str, result: "DataTree | None" = None) -> None:
        super().__init__(message)
        self.result = result


class ApproximateWarning(UserWarning):
    """The budget ended first. The draws are within ``audit_bound`` of the solver's posterior."""


class MisfitWarning(UserWarning):
    """No parameter values that the prior allows explain the data within their noise."""


def build_result(
    problem: Problem, draws: Draws | None, attrs: dict[str, Any], rng: np.random.Generator
) -> "DataTree":
    """Every group that ArviZ knows, from the draws; without draws, the prior and the data.

    Any ``cautions`` in `attrs` come before those that the draws give.
    """
    groups, attrs = _before_sampling(problem, rng), {"cautions": ""} | attrs | {"misfit": ""}
    if draws is not None:
        points, observed = draws.points, draws.target.observed
        likelihood, noise = problem.likelihood, problem.noise(points.values)
        mean = points.outputs[:, observed]
        errors = points.error[:, observed] * rng.standard_normal(mean.shape)
        replicates = likelihood.simulate(likelihood.perturbed(mean, errors), noise, rng)
        each = likelihood.pointwise(problem.readings, mean, noise)
        predictions = {
            draws.target.outputs[at]: _finite_or_nan(points.outputs[:, at])
            for at in np.setdiff1d(np.arange(len(draws.target.outputs)), observed)
        }
        per_draw = {
            "posterior": problem.unknowns.by_name(points.values),
            "sample_stats": {"lp": points.log_density(), **draws.stats},
            "log_likelihood": {"observed": each} if each.shape == mean.shape else {"joint": each},
            "posterior_predictive": {"observed": replicates},
            "predictions": {storable(name): values for name, values in predictions.items()},
        }
        for group, arrays in per_draw.items():
            if arrays:
                groups[group] = {name: by_group(array) for name, array in arrays.items()}
        misfit = _misfit(problem, draws, mean, replicates) or _prior_conflict(problem, draws)
        attrs |= {"ess": draws.ess, "rhat": draws.rhat, "misfit": misfit}
        found = [
            attrs["cautions"],
            cautions.below_the_bed(problem),
            cautions.never_wet(problem, draws),
            cautions.uninformed(problem, draws),
            cautions.undefined(predictions),
            cautions.constant(predictions)
            if attrs["verdict"] in ("audited", "approximate")
            else "",
        ]
        attrs["cautions"] = " ".join(filter(None, found))
    return _as_tree(problem, groups, attrs)


def build_approximation(
    problem: Problem, values: Array, attrs: dict[str, Any], rng: np.random.Generator
) -> "DataTree":
    """The same from values of the unknowns, at which the model was never run."""
    posterior = problem.unknowns.by_name(by_group(values))
    return _as_tree(problem, _before_sampling(problem, rng) | {"posterior": posterior}, attrs)


def _before_sampling(problem: Problem, rng: np.random.Generator) -> dict[str, Any]:
    prior = problem.unknowns.draw(_PRIOR_DRAWS, rng)
    shuffled = rng.permutation(_PRIOR_DRAWS)  # neighbours in a Sobol sequence are not independent
    return {
        "prior": {name: values[None, shuffled] for name, values in prior.items()},
        "observed_data": {"observed": problem.observations.values},
    }


def _as_tree(problem: Problem, groups: dict[str, Any], attrs: dict[str, Any]) -> "DataTree":
    from arviz_base import from_dict

    result: DataTree = from_dict(
        groups, coords={"output": list(problem.observed)}, dims={"observed": ["output"]}
    )
    for name, values in groups.get("predictions", {}).items():
        if share := float(np.isnan(values).mean()):
            result["predictions"][name].attrs["undefined_share"] = share
    for name, field in problem.fields.items() if "posterior" in groups else ():
        weights = groups["posterior"][weights_name(name)]
        result[f"fields/{name}"] = summarise(field, weights.reshape(-1, field.modes))
    result.attrs.update(
        attrs,
        engine=engine.name(),
        device=engine.device().name,
        versions=_versions(),
        format_version=FORMAT_VERSION,
    )
    return result


def _finite_or_nan(values: Array) -> Array:
    return np.where(np.isfinite(values), values, np.nan)


def storable(name: str) -> str:
    """A DataTree takes a slash for a path, and has its own use for two names."""
    return f"{name}_" if name in ("chain", "draw") else name.replace("/", "\N{DIVISION SLASH}")


def _versions() -> str:
    found = []
    for name in ("retrodict", engine.name(), "tfp-nightly", "emcee", "arviz", "numpy", "scipy"):
        found += [f"{name} {each.version}" for each in metadata.distributions(name=name)][:1]
    return ", ".join(found)


def _misfit(problem: Problem, draws: Draws, mean: Array, replicates: Array) -> str:
    """A posterior predictive check: simulated data should sometimes fit as badly as the real."""
    values = draws.points.values
    real, simulated = (
        problem.likelihood.misfit(data, mean, problem.noise(values))
        for data in (problem.readings, replicates)
    )
    if (simulated >= real).mean() >= _MISFIT_PROBABILITY:
        return ""
    distances = abs(np.median(problem.residuals(values, mean), axis=0))
    worst = ", ".join(
        f"{problem.observed[at]!r} by {distances[at]:.3g} sd" for at in np.argsort(-distances)[:3]
    )
    return (
        f"no parameter values fit the data within their noise; it misses {worst}. "
        "Check those readings and their units, the noise, the prior and the model."
    )


def _prior_conflict(problem: Problem, draws: Draws) -> str:
    """Data that are fitted only far outside the prior, an inferred noise scale's included."""
    unknowns = problem.unknowns
    low, high = unknowns.coordinates(
        np.outer([_PRIOR_TAIL, 1 - _PRIOR_TAIL], [1] * unknowns.dimension)
    )
    first, last = np.quantile(draws.points.z, [0.05, 0.95], axis=0)
    outside = unknowns.by_name((last < low) | (first > high))
    if names := [name for name, flags in outside.items() if flags.any()]:
        return (
            f"the data fit only with {listing(names)} at the far edge of the prior. "
            "Check the readings and their units, and the prior."
        )
    return ""
