"""A field's posterior, as a result holds it."""

from typing import TYPE_CHECKING, Any

import numpy as np

from forward.arrays import Array
from forward.names import require_known
from inverse.problem.fields.expansion import weights_name
from inverse.problem.fields.gaussian import GaussianField

if TYPE_CHECKING:
    from xarray import Dataset, DataTree

_STORED_DRAWS = 8
# Not one that a user would give to `sample`, whose draws it must not repeat.
_SEED = 2**63


def summarise(field: GaussianField, weights: Array) -> "Dataset":
    """From draws (n, modes) of the weights, with what the modes leave out at its prior.

    The field is linear in the weights, so its moments need no draw to be expanded.
    """
    from xarray import Dataset

    nodes, centre = field.nodes, weights.mean(axis=0)
    factor = np.linalg.qr((weights - centre) / np.sqrt(max(len(weights) - 1, 1)), mode="r")
    apart = np.linspace(0, len(weights) - 1, _STORED_DRAWS).astype(int)
    left_out = np.linalg.norm(field.remainder, axis=0)
    variables = {
        "mean": ("node", field.expand(centre)),
        "sd": ("node", np.hypot(np.linalg.norm(factor @ field.basis, axis=0), left_out)),
        "draws": (("sample", "node"), _completed(field.expand(weights[apart]), field.remainder)),
        "prior_mean": ("node", field.mean),
        "prior_sd": ("node", np.hypot(field.sd, left_out)),
        "basis": (("mode", "node"), field.basis),
        "remainder": (("next_mode", "node"), field.remainder),
        "points": (("node", "axis"), nodes.points),
        "vertices": (("vertex", "axis"), nodes.vertices),
        "cells": (("cell", "corner"), nodes.cells),
        "shown": ("cell" if nodes.per_cell else "vertex", nodes.shown),
    }
    return Dataset(variables, attrs={"cell_kind": nodes.kind, "variance_kept": field.kept})


def field_names(result: "DataTree") -> list[str]:
    """The fields that a result of `sample` holds."""
    return list(result["fields"].children) if "fields" in result.children else []


def field_draws(result: "DataTree", name: str, count: int = 100) -> Array:
    """Up to `count` posterior draws of a field, spread over all chains, shape (count, nodes).

    Each includes a draw from the prior of what the modes leave out.
    """
    field = field_of(result, name)
    weights = result.posterior[weights_name(name)].values.reshape(-1, field.sizes["mode"])
    rows = np.unique(np.linspace(0, len(weights) - 1, count).astype(int))
    draws = expanded(result, name, weights[rows])
    # Results of earlier releases have no remainder.
    return _completed(draws, field["remainder"].values) if "remainder" in field else draws


def _completed(draws: Array, remainder: Array) -> Array:
    # A fixed seed, so that a result always gives the same draws.
    weights = np.random.default_rng(_SEED).standard_normal((len(draws), len(remainder)))
    return draws + weights @ remainder


def expanded(result: "DataTree", name: str, weights: Array) -> Array:
    """The field for each row of weights."""
    field = field_of(result, name)
    return field["prior_mean"].values + weights @ field["basis"].values


def field_of(result: "DataTree", name: str) -> Any:
    """The result's group for this field."""
    if not hasattr(result, "children"):
        raise TypeError("expected a result of sample or laplace, whose mean is the peak's field.")
    require_known([name], field_names(result), "field", given_in="the call")
    return result["fields"][name]
