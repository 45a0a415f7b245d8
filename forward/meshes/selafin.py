"""TELEMAC's Selafin files, and their boundary conditions."""

from pathlib import Path

import numpy as np

from forward.arrays import Array, Indices

_TITLE_BYTES = 80
_WALL, _DISCHARGE, _VELOCITY, _LEVEL = 2, 5, 6, 5


def read(path: Path) -> tuple[Array, Indices, dict[str, Array]]:
    """The points, the triangles, and the variables of the first frame."""
    from scipy.io import FortranFile

    with path.open("rb") as stream:
        order = ">" if int.from_bytes(stream.read(4)) == _TITLE_BYTES else "<"
    with FortranFile(path, header_dtype=f"{order}u4") as file:

        def integers() -> Indices:
            return file.read_record(f"{order}i4").astype(np.intp)

        def reals() -> Array:
            record = file.read_record(np.uint8)
            return record.view(f"{order}f{len(record) // nodes}").astype(np.float64)

        file.read_record(np.uint8)
        names = [file.read_record("S32")[0][:16] for _ in range(integers().sum())]
        settings = integers()
        if settings[9] == 1:
            integers()  # the date
        _, nodes, corners, _ = integers()
        if corners != 3:
            raise ValueError("it is not a two-dimensional mesh of triangles")
        triangles, _ = integers().reshape(-1, 3) - 1, integers()
        # Single precision cannot hold projected coordinates, so the file may state an origin.
        points = np.column_stack([reals(), reals()]) + settings[2:4]
        if names:
            file.read_record(np.uint8)  # the time
        return points, triangles, {name.decode("latin-1").strip(): reals() for name in names}


def open_boundaries(path: Path) -> dict[str, Indices]:
    """Tags ``inflow``, ``level`` and ``outflow``; and ``open1``, ``open2`` and so on, in order."""
    rows = np.loadtxt(path, usecols=(0, 1, 11), ndmin=2, encoding="latin-1").astype(np.intp)
    depth, velocity, nodes = rows.T
    kinds = np.select(
        [depth == _WALL, np.isin(velocity, (_DISCHARGE, _VELOCITY)), depth == _LEVEL],
        ["", "inflow", "level"],
        "outflow",
    )
    # The list may begin inside a boundary. A pair that is no edge of the mesh is never used.
    pairs = np.column_stack([nodes, np.roll(nodes, -1)]) - 1
    joined = (kinds == np.roll(kinds, -1)) & (kinds != "")
    number = np.cumsum((kinds != "") & (kinds != np.roll(kinds, 1)))
    number[number == 0] = number.max()
    tags = {f"open{n}": pairs[joined & (number == n)] for n in np.unique(number[joined])}
    for kind in np.unique(kinds[joined]):
        tags[str(kind)] = pairs[joined & (kinds == kind)]
    return tags
