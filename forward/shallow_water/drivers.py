"""Roughness, boundaries and sources, placed on a mesh and turned into each run's forcing."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from forward.arrays import Array, Batch, Indices
from forward.meshes.mesh import Mesh, place
from forward.shallow_water import scheme
from forward.shallow_water.conditions import Condition, Hydrograph, Inflow, Level, Outflow, Source
from forward.shallow_water.geometry import Geometry
from forward.shallow_water.marching import DEPTH, Forcing

_KINDS = {Inflow: scheme.INFLOW, Level: scheme.LEVEL, Outflow: scheme.OUTFLOW}
_MOST_MANNING = 2.0


class _Placed(NamedTuple):
    at: Indices
    value: Hydrograph


class Drivers:
    """The physical inputs of one model.

    Attributes:
        parameters: the names that they use.
        knots: the times at which a hydrograph bends.
    """

    def __init__(
        self, mesh: Mesh, manning: Any, mixing: Any, conditions: Sequence[Condition]
    ) -> None:
        self.kinds = np.full(len(mesh.edges.outer), scheme.WALL)
        self._inflows: list[_Placed] = []
        self._levels: list[_Placed] = []
        self._sources: list[_Placed] = []
        for condition in conditions:
            self._place(condition, mesh)
        self.geometry = Geometry.of(mesh, self.kinds == scheme.WALL)
        self._cell_of = np.argsort(self.geometry.order)
        self._zones, self._mixing = _zones(mesh, manning), Hydrograph.of(mixing)
        if any(len(each.times) > 1 for each in (self._mixing, *(z.value for z in self._zones))):
            raise ValueError("manning and mixing cannot change in time; give numbers or names.")
        placed = (*self._zones, *self._inflows, *self._levels, *self._sources)
        scales = [each.value.scale for each in placed] + [self._mixing.scale]
        self.parameters = [name for name in scales if isinstance(name, str)]
        self.knots = np.unique(np.concatenate([each.value.times for each in placed]))

    def _place(self, condition: Condition, mesh: Mesh) -> None:
        if not isinstance(condition, (*_KINDS, Source)):
            raise TypeError(f"boundaries= holds {condition!r}; expected Inflow, Level or the like.")
        inner = isinstance(condition, Source)
        at = (mesh.cells_in if inner else mesh.boundary_at)(condition.where)
        if not len(at):
            what = "triangle's centre" if inner else "boundary edge's middle"
            raise ValueError(
                f"the {type(condition).__name__} at {condition.where!r} lies on no {what}; "
                f"{mesh.extent}, and has the tags {[*mesh.tags]}."
            )
        if isinstance(condition, Source):
            self._sources.append(_Placed(at, Hydrograph.of(condition.discharge)))
            return
        for edge in at[self.kinds[at] != scheme.WALL][:1]:
            middle = mesh.points[mesh.ends(mesh.edges.outer[[edge]])[0]].mean(axis=0)
            raise ValueError(f"the edge at {place(middle)} is in two boundaries; narrow one.")
        self.kinds[at] = _KINDS[type(condition)]
        if isinstance(condition, Inflow):
            self._inflows.append(_Placed(at, Hydrograph.of(condition.discharge)))
        elif isinstance(condition, Level):
            self._levels.append(_Placed(at, Hydrograph.of(condition.level)))

    def held_level(self, batch: Batch, runs: int) -> Array:
        """The lowest level that a boundary holds at the start, if any does."""
        levels = [each.value.at(np.zeros(runs), batch)[0] for each in self._levels]
        return np.min(levels, axis=0) if levels else np.full(runs, -np.inf)

    @property
    def has_inflow(self) -> bool:
        """Whether the forcing depends on the state."""
        return bool(self._inflows)

    def forcing(self, batch: Batch, states: Array, times: Array, paces: Array) -> Forcing:
        """For each run's parameters, state and time."""
        geometry = self.geometry
        cells = np.zeros((len(times), 5, len(self._cell_of)))
        boundary = np.zeros((len(times), 3, len(self.kinds)))
        cells[:, 0], cells[:, 2] = paces, np.maximum(self._mixing.at(times, batch)[0, :, None], 0)
        for at, manning in self._zones:
            cells[:, 1, self._cell_of[at]] = (n := manning.at(times, batch)[0])[:, None]
            for value in n[(n < 0) | (n > _MOST_MANNING)][:1]:
                raise ValueError(
                    f"Manning's n is {value:g}; expected about 0.03, not Strickler's K."
                )
        for at, discharge in self._sources:
            area = (1 / geometry.sizes[0, self._cell_of[at]]).sum()
            cells[:, 3:, self._cell_of[at]] += discharge.at(times, batch).T[..., None] / area
        boundary[:, 0] = self.kinds
        for at, level in self._levels:
            boundary[:, 1:, at] = (level.at(times, batch).T - [geometry.datum, 0])[..., None]
        for at, discharge in self._inflows:
            value = discharge.at(times, batch).T
            if value[:, 0].min() < 0:
                raise ValueError(f"an inflow is {value[:, 0].min():g} m³/s; it cannot be negative.")
            boundary[:, 1:, at] = value[..., None] * self._shares(at, states)[:, None]
        return Forcing(cells, boundary)

    def _shares(self, edges: Indices, states: Array) -> Array:
        """Per unit of length. One level serves the section, or a deep edge would feed itself."""
        sides = self.geometry.outer[edges]
        bed, depth = self.geometry.bed[sides // 3], states[:, DEPTH, sides // 3]
        lengths = self.geometry.normals[sides, 2]
        weights = depth * lengths
        level = (weights * (bed + depth)).sum(axis=1) / (weights.sum(axis=1) + 1e-300)
        least = bed.min() + 0.05 * np.ptp(bed) + 1e-3
        conveyance = np.maximum(np.maximum(level, least)[:, None] - bed, 0) ** (5 / 3)
        return conveyance / (conveyance @ lengths)[:, None]


def _zones(mesh: Mesh, manning: Any) -> list[_Placed]:
    """Where zones overlap, the later one holds. The key ``...`` stands for all the rest."""
    everywhere = np.arange(len(mesh.triangles))
    named: dict[Any, Any] = dict(manning) if isinstance(manning, Mapping) else {...: manning}
    zones = [_Placed(everywhere, Hydrograph.of(named.pop(...)))] if ... in named else []
    zones += [_Placed(mesh.cells_in(zone), Hydrograph.of(n)) for zone, n in named.items()]
    bare = np.ones(len(everywhere), dtype=bool)
    for zone in zones:
        bare[zone.at] = False
    for cell in np.flatnonzero(bare)[:1]:
        raise ValueError(
            f"the triangle at {place(mesh.centres[cell])} has no roughness. Add its zone to "
            "manning=, or give the rest a value under the key `...`."
        )
    return zones
