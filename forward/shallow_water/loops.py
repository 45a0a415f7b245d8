"""The scheme's driver for a CPU: one run at a time, in loops that Numba compiles."""

import inspect
import math
from typing import Any

import numba
import numpy as np
from numba.extending import overload, register_jitable

from forward.arrays import Array
from forward.running.fingerprint import digest
from forward.shallow_water import lanes, scheme
from forward.shallow_water.geometry import BLOCK, Geometry
from forward.shallow_water.lanes import address, blocked, load, store, unblocked
from forward.shallow_water.marching import PEAK, ROWS, STEP, Forcing

_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
_INLINED = _OPTIONS | {"forceinline": True}
_STATE, _GIVEN, _SHAPE, _SIDES = ROWS, 7, 21, 17  # rows of each blocked array
_OPERATIONS: dict[Any, Any] = {
    scheme.where: lambda condition, yes, no: yes if condition else no,
    scheme.larger: lambda a, b: a if a > b else b,
    scheme.smaller: lambda a, b: a if a < b else b,
    scheme.root: lambda a: math.sqrt(a),
}

for _, _function in inspect.getmembers(scheme, inspect.isfunction):
    if _own := _OPERATIONS.get(_function):
        overload(_function, _INLINED, strict=False)(lambda *_, own=_own: own)
    else:
        register_jitable(**_INLINED)(_function)


class Loops:
    """A `March` that skips the blocks which no water has reached."""

    def __init__(self, geometry: Geometry) -> None:
        from scipy import sparse

        self._geometry, self._cells = geometry, len(geometry.order)
        count = -(-self._cells // BLOCK)
        own = np.tile(np.arange(count * BLOCK), (3, 1))
        neighbours = np.hstack([geometry.neighbours, own[:, self._cells :]])
        touching = sparse.csr_array(
            (np.ones(own.size), (own.ravel() // BLOCK, neighbours.ravel() // BLOCK))
        )
        left, right, outer = (
            (address(sides // 3, _SIDES) + 5 * BLOCK * (sides % 3)).astype(np.uint32)
            for sides in (geometry.left, geometry.right, geometry.outer)
        )
        first_edges = np.searchsorted(geometry.left // 3, BLOCK * np.arange(count + 1))
        self._mesh = (
            (blocked(geometry.shapes), address(neighbours.T, _STATE).astype(np.uint32, "C")),
            (first_edges, left, right, geometry.normals[geometry.left]),
            (outer, geometry.normals[geometry.outer]),
            neighbours.T.astype(np.uint32, "C"),
            (touching.indptr, touching.indices),
        )

    def __call__(
        self, states: Array, forcing: Forcing, times: Array, ends: Array, steps: int, local: bool
    ) -> tuple[Array, Array]:
        states, times = states.copy(), times.copy()
        for run in np.flatnonzero(times < ends):
            water = blocked(states[run])
            given = blocked(np.vstack([self._geometry.sizes, forcing.cells[run]]))
            count = len(water) // _STATE
            scratch = tuple(map(np.zeros, (_SIDES * count, _SIDES * count, count, 23 * BLOCK)))
            flags = tuple(np.repeat([[True], [False], [False]], count // BLOCK, axis=1))
            plan = float(times[run]), float(ends[run]), steps, local
            driving = given, np.ascontiguousarray(forcing.boundary[run].T)
            times[run] = _march(water, driving, self._mesh, scratch, flags, plan)
            states[run] = unblocked(water, _STATE, self._cells)
        return states, times


@register_jitable(**_OPTIONS)  # type: ignore[untyped-decorator]
def _reconstruct(block: int, water: Any, cells: Any, sides: Any, buffer: Any, step: float) -> None:
    shapes, neighbours = cells
    for lane in range(BLOCK):
        for k in range(3):
            store(buffer, 4 * k * BLOCK + lane, load(water, neighbours[block * BLOCK + lane, k], 4))
    for lane in range(BLOCK):
        own, around = load(water, _STATE * block * BLOCK + lane, _STATE), load(buffer, lane, 12)
        shape = load(shapes, _SHAPE * block * BLOCK + lane, _SHAPE)
        found = scheme.reconstruct(own, around, shape, scheme.smaller(step, own[STEP]))
        store(sides, _SIDES * block * BLOCK + lane, found)


@register_jitable(**_OPTIONS)  # type: ignore[untyped-decorator]
def _inner_fluxes(first: int, last: int, edges: Any, sides: Any, fluxes: Any, buffer: Any) -> None:
    _, left, right, normals = edges
    for start in range(first, last, BLOCK):
        count = min(BLOCK, last - start)
        for lane in range(count):
            edge = np.uint64(start + lane)
            normal = normals[edge, 0], normals[edge, 1], normals[edge, 2]
            store(buffer, lane, load(sides, left[edge], 5) + load(sides, right[edge], 5) + normal)
        for lane in range(BLOCK):
            both = load(buffer, lane, 13)
            store(buffer, 13 * BLOCK + lane, scheme.flux(both[:5], both[5:10], both[10:]))
        for lane in range(count):
            edge, found = np.uint64(start + lane), load(buffer, 13 * BLOCK + lane, 10)
            store(fluxes, left[edge], found[:5])
            store(fluxes, right[edge], found[5:])


@register_jitable(**_OPTIONS)  # type: ignore[untyped-decorator]
def _supply(block: int, water: Any, given: Any, scratch: Any, step: float) -> None:
    _, fluxes, shares, _ = scratch
    at = block * BLOCK
    for lane in range(BLOCK):
        own, sizes = load(water, _STATE * at + lane, 1), load(given, _GIVEN * at + lane, 3)
        share = scheme.supply(own[0], load(fluxes, _SIDES * at + lane, _SIDES), step, sizes)
        store(shares, at + lane, (share,))


@register_jitable(**_OPTIONS)  # type: ignore[untyped-decorator]
def _update(block: int, water: Any, given: Any, neighbours: Any, scratch: Any, clock: Any) -> None:
    (sides, fluxes, shares, buffer), (step, elapsed, time), at = scratch, clock, block * BLOCK
    for lane in range(BLOCK):
        a, b, c = neighbours[at + lane, 0], neighbours[at + lane, 1], neighbours[at + lane, 2]
        store(buffer, lane, (shares[at + lane], shares[a], shares[b], shares[c]))
        store(buffer, 4 * BLOCK + lane, load(sides, _SIDES * at + 15 * BLOCK + lane, 2))
    for lane in range(BLOCK):
        own, gathered = load(water, _STATE * at + lane, _STATE), load(buffer, lane, 6)
        passed = load(fluxes, _SIDES * at + lane, 15) + gathered[4:]
        drivers = load(given, _GIVEN * at + lane, _GIVEN)
        new = scheme.update(own, passed, gathered, step, drivers, elapsed)
        store(water, _STATE * at + lane, new + scheme.watch(new[0], own[PEAK:], time))


@register_jitable(**_OPTIONS)  # type: ignore[untyped-decorator]
def _outer_fluxes(mesh: Any, boundary: Any, scratch: Any, awake: Any, elapsed: float) -> None:
    (outer, normals), (sides, fluxes, _, _) = mesh[2], scratch
    for edge in range(len(outer)):
        block, kind = outer[edge] // (_SIDES * BLOCK), boundary[edge, 0]
        awake[block] |= kind != scheme.WALL
        if awake[block]:
            normal = normals[edge, 0], normals[edge, 1], normals[edge, 2]
            value = boundary[edge, 1] + elapsed * boundary[edge, 2]
            found = scheme.boundary_flux(load(sides, outer[edge], 5), normal, kind, value)
            store(fluxes, outer[edge], found)


@register_jitable(**_OPTIONS)  # type: ignore[untyped-decorator]
def _survey(water: Any, given: Any, mesh: Any, seen: Any, wet: Any, awake: Any) -> float:
    """Wake the blocks around those that have become wet, and return the longest stable step."""
    (first_touching, touching), longest = mesh[4], np.inf
    for block in range(len(wet)):
        at, damp = block * BLOCK, False
        for lane in range(BLOCK * seen[block]):
            longest = scheme.smaller(longest, load(water, _STATE * at + lane, _STATE)[STEP])
        for lane in range(BLOCK * (seen[block] and not wet[block])):
            depth, drivers = water[_STATE * at + lane], load(given, _GIVEN * at + lane, _GIVEN)
            damp |= (depth > scheme.DRY) | (drivers[-2] != 0) | (drivers[-1] != 0)
        if damp:
            wet[block] = True
            for other in touching[first_touching[block] : first_touching[block + 1]]:
                awake[other] = True
    return longest


@register_jitable(**_OPTIONS)  # type: ignore[untyped-decorator]
def _step(water: Any, forcing: Any, mesh: Any, scratch: Any, flags: Any, clock: Any) -> None:
    (given, boundary), (wet, awake), (step, elapsed, _) = forcing, flags, clock
    (sides, fluxes, _, buffer), edges, first = scratch, mesh[1], 0
    for block in range(len(wet)):
        if wet[block]:
            _reconstruct(block, water, mesh[0], sides, buffer, step)
    for block in range(len(wet) + 1):
        if block == len(wet) or not awake[block]:
            _inner_fluxes(edges[0][first], edges[0][block], edges, sides, fluxes, buffer)
            first = block + 1
    _outer_fluxes(mesh, boundary, scratch, awake, elapsed)
    for block in range(len(wet)):
        if wet[block]:
            _supply(block, water, given, scratch, step)
    for block in range(len(wet)):
        if awake[block]:
            _update(block, water, given, mesh[3], scratch, clock)


def _compile(source: str) -> Any:
    """Numba's cache watches this file and a function's closure, so the scheme goes in there."""

    @numba.njit(cache=True, nogil=True, **_OPTIONS)  # type: ignore[untyped-decorator]
    def march(water: Any, forcing: Any, mesh: Any, scratch: Any, flags: Any, plan: Any) -> float:
        len(source)
        (start, end, steps, local), (every, wet, awake) = plan, flags
        time, longest = start, _survey(water, forcing[0], mesh, every, wet, awake)
        for taken in range(steps):
            step, elapsed = np.inf, 0.0
            if not local:
                step = min(longest, end - time)
                time, elapsed = end if step == end - time else time + step, time - start + step / 2
            # The first step fills in the dry blocks' sides too.
            active = (wet, awake) if taken else (every, every)
            _step(water, forcing, mesh, scratch, active, (step, elapsed, time))
            longest = _survey(water, forcing[0], mesh, active[1], wet, awake)
            if time >= end:
                break
        return time

    return march


_march = _compile(digest([inspect.getsource(each) for each in (scheme, lanes)] + [BLOCK]))
