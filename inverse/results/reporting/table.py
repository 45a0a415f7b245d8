"""A result's parameters as a table."""

import csv
import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from inverse.results import verdicts

if TYPE_CHECKING:
    from pandas import DataFrame
    from xarray import DataTree

# A spreadsheet runs a cell that starts with one of these.
_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n")


def entries(result: "DataTree", group: str) -> dict[str, np.ndarray]:
    """The draws (chain, draw) of each scalar, and of each vector's entries as ``name[i]``."""
    found = {}
    for name, variable in result[group].data_vars.items():
        values = variable.values
        if values.ndim == 2:
            found[str(name)] = values
        else:
            found |= {f"{name}[{at}]": values[..., at] for at in range(values.shape[2])}
    return found


def summary(result: "DataTree") -> "DataFrame":
    """A row per unknown. `narrowing` is the prior's 90% interval over the posterior's."""
    from arviz_base import rcParams
    from arviz_stats.base import array_stats
    from pandas import DataFrame

    named = entries(result, "posterior")
    draws, prior = (np.stack(list(each.values())) for each in (named, entries(result, "prior")))
    low, median, high = np.quantile(draws, [0.05, 0.5, 0.95], axis=(1, 2))
    logarithmic = spans_decades(prior)
    before, after = (
        np.ptp(np.log(ends, out=ends, where=logarithmic), axis=0)
        for ends in (np.quantile(prior, [0.05, 0.95], axis=(1, 2)), np.array([low, high]))
    )
    with np.errstate(all="ignore"):
        columns = {
            **{"mean": draws.mean(axis=(1, 2)), "sd": draws.std(axis=(1, 2))},
            **{"5%": low, "median": median, "95%": high, "narrowing": before / after},
            "bulk ESS": array_stats.ess(draws, method="bulk"),
            "tail ESS": array_stats.ess(draws, method="tail", prob=rcParams["stats.ci_prob"]),
            "R-hat": array_stats.rhat(draws),
        }
    return DataFrame(columns, index=list(named))


def spans_decades(prior: np.ndarray) -> np.ndarray:
    """Which rows of a prior's draws are positive and so skewed that logarithms show them better."""
    low, middle, high = np.quantile(prior.reshape(len(prior), -1), [0.02, 0.5, 0.98], axis=1)
    return (prior.reshape(len(prior), -1).min(axis=1) > 0) & (high - middle > 3 * (middle - low))


def write_summary(result: "DataTree", path: str | os.PathLike[str]) -> None:
    """Each unknown's mean, sd, quantiles and diagnostics, as a CSV file for a spreadsheet.

    A name that a spreadsheet would run as a formula gets an apostrophe before it. Any verdict
    but ``exact`` or ``audited`` is stated in a last column.
    """
    verdicts.require_draws(result)
    table = summary(result)
    if caveat := verdicts.caveat(verdicts.inherited(result)):
        table["verdict"] = caveat
    with Path(path).open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(["parameter", *table.columns])
        for name, *values in table.itertuples():
            writer.writerow(["'" * name.lstrip(" ").startswith(_FORMULA) + name, *values])
