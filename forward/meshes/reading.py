"""Meshes from Gmsh, VTU, XDMF, Selafin and 2DM files."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from forward.arrays import Array, Indices
from forward.meshes import selafin
from forward.meshes.mesh import Mesh, halved, pairs_along
from forward.meshes.terrain import elevations
from forward.meshes.vtu import read_vtu
from forward.running.store import Location

_MAX_BYTES = 2_000_000_000
_BED_NAMES = ("bed", "bottom", "fond", "bottom elevation", "elevation", "z")
_ZONE_NAMES = ("gmsh:physical", "zone", "zones", "material", "materialids", "name_to_read")
_CORNERS = {"triangle": 3, "triangle6": 3, "quad": 4, "quad8": 4, "quad9": 4}


class _Contents(NamedTuple):
    points: Array
    """(nodes, 3), with the bed last."""
    blocks: list[tuple[Indices, Any]]
    """Triangles or quadrilaterals, and the zone of each, or ``None``."""
    tags: dict[str, Any]


def read_mesh(path: Location, *, terrain: Location | None = None) -> Mesh:
    """The triangles, bed, zones and boundary tags of a file. Quadrilaterals are halved.

    Args:
        path: .msh, .vtu, .vtk, .xdmf, .2dm, or Selafin (.slf, .ser, .geo) with its .cli beside it.
        terrain: a raster in the mesh's coordinates, such as GeoTIFF or ESRI ASCII, for the bed.
    """
    path = Path(path)
    if (reader := _READERS.get(path.suffix.lower())) is None:
        raise ValueError(f"{path} is not a mesh that can be read; expected one of {[*_READERS]}.")
    if (size := path.stat().st_size) > _MAX_BYTES and reader is not _selafin:
        raise ValueError(f"{path} has {size:,} bytes; meshes are read up to {_MAX_BYTES:,}.")
    try:
        points, blocks, tags = reader(path)
        parts = [
            cells if cells.shape[1] == 3 else halved(cells, points[:, :2]) for cells, _ in blocks
        ]
    except Exception as error:
        cause = str(error) or f"it does not start as a {path.suffix} file does"
        cause = f"it lacks {cause}" if isinstance(error, KeyError) else cause
        cause = cause if size else "it is empty"
        raise ValueError(f"{path} cannot be read ({cause}). Export it again.") from error
    if not blocks:
        raise ValueError(f"{path} has no triangles or quadrilaterals; export a surface mesh.")
    labels = np.concatenate([
        np.full(len(part), "") if own is None else np.repeat(own, len(part) // len(own))
        for part, (_, own) in zip(parts, blocks, strict=True)
    ])  # fmt: skip
    zones = {name: np.flatnonzero(labels == name) for name in np.unique(labels) if name}
    bed = points[:, 2] if terrain is None else elevations(terrain, points[:, :2])
    try:
        return Mesh(points[:, :2], np.vstack(parts), bed, zones=zones, tags=tags)
    except ValueError as error:
        raise ValueError(f"{path}{f' with {terrain}' if terrain else ''}: {error}") from None


def _by_meshio(path: Path) -> _Contents:
    import meshio

    # meshio.read would end the process where it cannot read.
    readers = {".msh": meshio.gmsh.read, ".vtk": meshio.vtk.read, ".xdmf": meshio.xdmf.read}
    mesh = (readers | {".vtu": read_vtu})[path.suffix.lower()](path)
    points = np.pad(mesh.points.astype(np.float64), ((0, 0), (0, 3 - mesh.points.shape[1])))
    if (bed := _named(mesh.point_data, _BED_NAMES)) is not None:
        points[:, 2] = np.ravel(bed)
    physical = mesh.field_data if path.suffix.lower() == ".msh" else {}
    names = {(int(dimension), int(tag)): name for name, (tag, dimension) in physical.items()}
    blocks, tags = [], dict[str, list[Any]]()
    numbers = _named(mesh.cell_data, _ZONE_NAMES) or [None] * len(mesh.cells)
    for block, own in zip(mesh.cells, numbers, strict=True):
        if block.dim == 3:
            raise ValueError("it is a volume mesh")
        if own is not None:
            own = np.array([names.get((block.dim, int(n)), str(int(n))) for n in np.ravel(own)])
        if block.dim == 2:
            if block.type not in _CORNERS:
                raise ValueError(f"it has cells of the kind {block.type!r}")
            blocks.append((block.data[:, : _CORNERS[block.type]], own))
        elif block.dim == 1 and own is not None:
            for name in np.unique(own):
                tags.setdefault(name, []).extend(block.data[own == name, :2])
    return _Contents(points, blocks, tags)


def _named(arrays: dict[str, Any], names: tuple[str, ...]) -> Any:
    lookup = {name.casefold(): values for name, values in arrays.items()}
    return next((lookup[name] for name in names if name in lookup), None)


def _selafin(path: Path) -> _Contents:
    points, triangles, variables = selafin.read(path)
    bed = _named(variables, _BED_NAMES)
    points = np.column_stack([points, np.zeros(len(points)) if bed is None else bed])
    beside = [each for each in path.parent.iterdir() if each.stem == path.stem]
    conditions = [each for each in beside if each.suffix.lower() == ".cli"]
    tags = selafin.open_boundaries(conditions[0]) if conditions else {}
    return _Contents(points, [(triangles, None)], tags)


def _sms(path: Path) -> _Contents:
    cards: dict[str, list[list[str]]] = {}
    for line in path.read_text("utf-8-sig", errors="replace").splitlines():
        if words := line.partition("#")[0].split():
            cards.setdefault(words[0].upper(), []).append(words[1:])
    index = {int(node[0]): at for at, node in enumerate(cards["ND"])}
    materials = {words[0]: " ".join(words[1:]).strip('"') for words in cards.get("MAT", [])}
    blocks = []
    for card, corners in _SMS_CORNERS.items():
        if rows := cards.get(card):
            cells = np.array([[index[int(row[at])] for at in corners] for row in rows])
            numbers = ("".join(row[1 + int(card[1]) :][:1]) for row in rows)
            blocks.append((cells, np.array([materials.get(each, each) for each in numbers])))
    tags, string = dict[str, Any](), []
    for words in cards.get("NS", []):
        last = next((at for at, word in enumerate(words) if word.startswith("-")), len(words))
        string += [index[abs(int(word))] for word in words[: last + 1]]
        if last < len(words):  # a negative node ends a string, and a name may follow
            tags[" ".join(words[last + 1 :]).strip('"') or str(len(tags) + 1)] = pairs_along(string)
            string = []
    return _Contents(np.array([node[1:4] for node in cards["ND"]], np.float64), blocks, tags)


_SMS_CORNERS = {"E3T": (1, 2, 3), "E6T": (1, 3, 5), "E4Q": (1, 2, 3, 4)}
_SMS_CORNERS |= dict.fromkeys(("E8Q", "E9Q"), (1, 3, 5, 7))
_READERS = {
    **dict.fromkeys((".msh", ".vtu", ".vtk", ".xdmf"), _by_meshio),
    **dict.fromkeys((".slf", ".ser", ".geo"), _selafin),
    ".2dm": _sms,
}
