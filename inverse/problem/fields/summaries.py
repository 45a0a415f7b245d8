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


def summarise(field: GaussianField, weights: Array) -> "Dataset":
    """From draws (n, modes) of the weights. The field is linear in them, so no draw is expanded."""
    from xarray import Dataset

    nodes, centre = field.nodes, weights.mean(axis=0)
    factor = np.linalg.qr((weights - centre) / np.sqrt(max(len(weights) - 1, 1)), mode="r")
    apart = np.linspace(0, len(weights) - 1, _STORED_DRAWS).astype(int)
    variables = {
        "mean": ("node", field.expand(centre)),
        "sd": ("node", np.linalg.norm(factor @ field.basis, axis=0)),
        "draws": (("sample", "node"), field.expand(weights[apart])),
        "prior_mean": ("node", field.mean),
        "prior_sd": ("node", field.sd),
        "basis": (("mode", "node"), field.basis),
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
    """Up to `count` posterior draws of a field, spread over all chains, shape (count, nodes)."""
    size = field_of(result, name).sizes["mode"]
    weights = result.posterior[weights_name(name)].values.reshape(-1, size)
    rows = np.unique(np.linspace(0, len(weights) - 1, count).astype(int))
    return expanded(result, name, weights[rows])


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
