"""Gauge series, and the observations and hydrographs that they make."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

import numpy as np

from forward.arrays import Array
from forward.names import require_known
from forward.shallow_water.conditions import Hydrograph
from forward.shallow_water.readings import timed_name
from forward.table import numbers
from inverse.problem.gauges import stamps
from inverse.problem.gauges.layout import Reading, readings
from inverse.problem.gauges.units import in_si
from inverse.problem.noise import correlated
from inverse.problem.observations import Observations

if TYPE_CHECKING:
    from pandas import DataFrame

_MOST_READINGS = 5000


@dataclass(frozen=True, eq=False)
class GaugeSeries:
    """Readings in metres or m³/s. Any `start` is the model's time zero, with its zone."""

    frame: "DataFrame"
    """A column per gauge, on ascending times in UTC. Cut or thin it, and make a new series."""

    @classmethod
    def read(
        cls,
        path: str | os.PathLike[str],
        *,
        unit: str | None = None,
        zone: str | None = None,
        dayfirst: bool | None = None,
        column: str | None = None,
        datums: Mapping[str, float] | None = None,
    ) -> "GaugeSeries":
        """A long or a wide table, or a USGS RDB file. Give what the file itself does not state.

        Args:
            column: the quantity to read; by default the level, or in a wide table every column.
            datums: the elevation in metres of each gauge's zero.
        """
        import pandas as pd

        found, separator = readings(path, column)
        dayfirst = stamps.day_comes_first([each.stamp for each in found], dayfirst)
        by_gauge: dict[str, list[tuple[Reading, float]]] = defaultdict(list)
        spellings: dict[str, str] = {}
        for reading, value in zip(found, numbers([r.value for r in found], separator), strict=True):
            if not reading.gauge:
                raise ValueError(f"{reading.value.place} names no gauge; fill it in.")
            key = unicodedata.normalize("NFKC", reading.gauge).casefold()
            by_gauge[spellings.setdefault(key, reading.gauge)].append((reading, value))
        require_known(datums or {}, by_gauge, "gauge", given_in="the datums")
        columns = {}
        for gauge, pairs in by_gauge.items():
            clock = stamps.zone_named(zone) if zone else None
            moments = stamps.moments([each.stamp for each, _ in pairs], clock, dayfirst)
            own: dict[datetime, float] = {}
            for moment, (reading, value) in zip(moments, pairs, strict=True):
                if not np.isnan(value):
                    value *= in_si(reading.unit, unit, f"{reading.value.place}: {gauge!r}")
                    if own.setdefault(moment, value) != value:
                        raise ValueError(
                            f"{reading.value.place} gives {gauge!r} a second value at {moment}. "
                            "Remove one, or check the time zone."
                        )
            if own:
                columns[gauge] = pd.Series(own) + (datums or {}).get(gauge, 0.0)
        if not columns:
            raise ValueError(f"{path} has dates, but no readings.")
        return cls(pd.DataFrame(columns).sort_index())

    def seconds(self, start: str | datetime) -> Array:
        """The times of the readings, for a model's ``times=``."""
        import pandas as pd

        if (zero := pd.Timestamp(start)).tzinfo is None:
            raise ValueError(f"the start {start!r} has no time zone; write it as {zero}+00:00.")
        return (self.frame.index - zero).total_seconds().to_numpy()

    def hydrograph(self, gauge: str, start: str | datetime, scale: float | str = 1.0) -> Hydrograph:
        """One gauge's readings, for a boundary."""
        require_known([gauge], self.frame.columns, "gauge", given_in="the hydrograph")
        values = self.frame[gauge].to_numpy()
        return Hydrograph(self.seconds(start)[~np.isnan(values)], values[~np.isnan(values)], scale)

    def observations(
        self, start: str | datetime, *, sd: float, memory: float = 0.0, independent: float = 0.0
    ) -> Observations:
        """Named as `ShallowWater` names its outputs.

        Args:
            memory: the seconds over which a gauge's errors are correlated.
            independent: the sd of a further error that is not.
        """
        values, seconds = self.frame.to_numpy(), self.seconds(start)
        times, gauges = np.nonzero(~np.isnan(values))
        if len(times) > _MOST_READINGS:
            raise ValueError(
                f"the series has {len(times):,} readings; the limit is {_MOST_READINGS:,}. "
                "Thin it, as in GaugeSeries(series.frame.iloc[::4])."
            )
        names = map(timed_name, self.frame.columns[gauges], seconds[times])
        noise: Array | float = float(np.hypot(sd, independent))
        if memory:
            noise = correlated(seconds[times], sd=sd, length=memory, independent=independent)
            noise *= gauges[:, None] == gauges
        return Observations(dict(zip(names, values[times, gauges], strict=True)), noise)
