"""The scheme's driver for the tensor engine: many runs at once, as the last axis."""

from typing import Any

import numpy as np

from forward import engine
from forward.arrays import Array
from forward.engine import Tensor, tf
from forward.shallow_water import scheme
from forward.shallow_water.geometry import Geometry
from forward.shallow_water.marching import PEAK, STEP, Forcing


class Tensors:
    """A `March` whose steps all run in one compiled program."""

    def __init__(self, geometry: Geometry) -> None:
        count, edges = len(geometry.order), (geometry.left, geometry.right, geometry.outer)
        # Here the sides are stacked by their number within the cell.
        sides = tuple((each % 3 * count + each // 3).astype(np.int32) for each in edges)
        normals = (geometry.normals[each].T for each in edges[::2])
        mesh = (
            geometry.neighbours.astype(np.int32),
            sides,
            np.argsort(np.concatenate(sides)).astype(np.int32).reshape(3, count),
            *(each[..., None] for each in (geometry.shapes, geometry.sizes, *normals)),
        )
        self._mesh, self._program = engine.resident(mesh), engine.compiled(_march)

    def __call__(
        self, states: Array, forcing: Forcing, times: Array, ends: Array, steps: int, local: bool
    ) -> tuple[Array, Array]:
        # Each number of runs would be compiled anew, so the last is repeated up to a power of two.
        count = len(states)
        runs = np.minimum(np.arange(1 << (count - 1).bit_length()), count - 1)
        arrays = (each[runs] for each in (states, *forcing, times, ends))
        states, times = self._program(
            self._mesh, *arrays, np.array(steps, np.int32), np.array(local)
        )
        return np.array(states[:count]), times[:count]


def _march(
    mesh: Any,
    states: Tensor,
    cells: Tensor,
    boundary: Tensor,
    start: Tensor,
    end: Tensor,
    steps: Tensor,
    local: Tensor,
) -> tuple[Tensor, Tensor]:
    states, cells, boundary = (tf.transpose(x, (1, 2, 0)) for x in (states, cells, boundary))
    neighbours, (left, right, outer), slots, *arrays = mesh
    shape, sizes, inner_normals, outer_normals = (tuple(tf.unstack(each)) for each in arrays)
    given, (kind, value, rate) = (*sizes, *tf.unstack(cells)), tf.unstack(boundary)

    def at(rows: Any, indices: Tensor) -> tuple[Tensor, ...]:
        return tuple(tf.gather(row, indices) for row in rows)

    def advance(taken: Tensor, water: Any, time: Tensor) -> tuple[Tensor, Any, Tensor]:
        shared = tf.where(local, 0 * time, tf.minimum(tf.reduce_min(water[STEP], 0), end - time))
        step, elapsed = tf.where(local, np.inf + time, shared), time - start + shared / 2
        later = tf.where(shared == end - time, end, time + shared)
        around = sum((at(water[:4], neighbours[k]) for k in range(3)), ())
        found = scheme.reconstruct(water, around, shape, tf.minimum(step, water[STEP]))
        sides = [tf.concat(found[row:15:5], axis=0) for row in range(5)]
        inner = scheme.flux(at(sides, left), at(sides, right), inner_normals)
        edge = scheme.boundary_flux(at(sides, outer), outer_normals, kind, value + elapsed * rate)
        every = [tf.concat([inner[row], inner[5 + row], edge[row]], axis=0) for row in range(5)]
        fluxes = sum((at(every, slots[k]) for k in range(3)), ()) + found[15:]
        share = scheme.supply(water[0], fluxes, step, given)
        shares = (share, *(tf.gather(share, neighbours[k]) for k in range(3)))
        new = scheme.update(water, fluxes, shares, step, given, elapsed)
        new += (*scheme.watch(new[0], water[PEAK:], later), water[-1])
        kept = tuple(tf.where(time < end, *pair) for pair in zip(new, water, strict=True))
        return taken + 1, kept, later

    _, rows, time = tf.while_loop(
        lambda taken, _, time: (taken < steps) & tf.reduce_any(time < end),
        advance,
        (np.int32(0), tuple(tf.unstack(states)), start),
    )
    return tf.transpose(tf.stack(rows), (2, 0, 1)), time
