"""Tuples that Numba reads and writes at a fixed stride, which lets LLVM vectorise around them."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from forward.arrays import Array
from forward.shallow_water.geometry import BLOCK


def _pointers(context: Any, builder: Any, kind: Any, array: Any, at: Any, count: int) -> list[Any]:
    first = builder.gep(context.make_array(kind)(context, builder, array).data, [at], inbounds=True)
    offsets = (context.get_constant(types.intp, row * BLOCK) for row in range(count))
    return [builder.gep(first, [offset], inbounds=True) for offset in offsets]


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def load(_: Any, array: Any, at: Any, count: Any) -> Any:
    """``array[at::BLOCK][:count]``, for a constant count."""
    kind = types.UniTuple(types.float64, count.literal_value)

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        pointers = _pointers(context, builder, array, values[0], values[1], len(kind))
        return context.make_tuple(builder, kind, [builder.load(each) for each in pointers])

    return kind(array, types.intp, count), build


@intrinsic  # type: ignore[untyped-decorator]
def store(_: Any, array: Any, at: Any, numbers: Any) -> Any:
    """The inverse of `load`."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        for row, pointer in enumerate(
            _pointers(context, builder, array, values[0], values[1], len(numbers))
        ):
            builder.store(builder.extract_value(values[2], row), pointer)

    return types.void(array, types.intp, numbers), build


def blocked(rows: Array) -> Array:
    """(rows, cells) as one array, block after block, with the last cell repeated to fill up."""
    padded = np.pad(rows, ((0, 0), (0, -rows.shape[1] % BLOCK)), mode="edge")
    return padded.reshape(len(rows), -1, BLOCK).swapaxes(0, 1).ravel()


def unblocked(flat: Array, rows: int, cells: int) -> Array:
    """The inverse of `blocked`."""
    return flat.reshape(-1, rows, BLOCK).swapaxes(0, 1).reshape(rows, -1)[:, :cells]


def address(cells: Any, rows: int) -> Any:
    """Where each cell's first row lies in a blocked array."""
    return cells // BLOCK * rows * BLOCK + cells % BLOCK
