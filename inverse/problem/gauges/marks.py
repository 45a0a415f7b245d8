"""Levels that were surveyed at places, such as high-water marks."""

import os
import re
from dataclasses import dataclass

import numpy as np

from forward.table import read_table
from inverse.problem.gauges.units import in_si, without_unit

_TITLES = {"x": "x|easting", "y": "y|northing", "level": "((max|peak|measured|water)[ _])?level"}
_SUMMARY = re.compile(r"(grand )?total:?|sum:?|mean:?|average:?", re.IGNORECASE)


@dataclass(frozen=True)
class Marks:
    """`places` go to a model's ``peaks=`` or ``gauges=``, and `levels` to `Observations`."""

    places: dict[str, tuple[float, float]]
    levels: dict[str, float]

    @classmethod
    def read(cls, path: str | os.PathLike[str], name: str = "name") -> "Marks":
        """A table of names, x, y and level: in metres, unless a title says ``ft`` or ``cm``."""
        table, columns = read_table(path, [name.casefold(), "id", "mark"]), []
        for kind, pattern in _TITLES.items():
            titles = [t for t in table if re.fullmatch(pattern, without_unit(t)[0], re.IGNORECASE)]
            if len(titles) != 1:
                raise ValueError(f"{path} needs one column {kind!r}; it has {[*table]}.")
            factor = in_si(without_unit(titles[0])[1] or "m", None, str(path))
            columns.append({mark: factor * value for mark, value in table[titles[0]].items()})
        x, y, levels = columns
        levels = {mark: level for mark, level in levels.items() if not np.isnan(level)}
        if not levels:
            raise ValueError(f"{path} has no number in its column {titles[0]!r}; fill it in.")
        for mark in levels:
            if _SUMMARY.fullmatch(mark):
                raise ValueError(f"{path} has a row {mark!r}, which is no mark; remove it.")
            if np.isnan(x[mark] + y[mark]):
                raise ValueError(f"{path} gives {mark!r} a level but no place; fill in x and y.")
        return cls({mark: (x[mark], y[mark]) for mark in levels}, levels)
