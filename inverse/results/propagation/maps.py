"""Propagated fields as a flood map, and as a file for ParaView."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np

from forward.arrays import Array
from forward.meshes.mesh import Mesh
from forward.names import require_known
from forward.shallow_water.model import FLOODED
from inverse.results import verdicts

if TYPE_CHECKING:
    from xarray import DataTree

_GROUPS = ("mean", "sd_ups", "sd_up", "exceedance")


def flood_map(
    result: "DataTree", field: str = "depth", *, time: float | None = None, line: float = FLOODED
) -> Any:
    """A Matplotlib figure of the mean depth, its flood line, and that line at ±2 σ_up.

    Args:
        result: of `propagate`. Any verdict but ``exact`` or ``audited`` becomes the title.
        time: the nearest is drawn; by default the last.
    """
    from matplotlib import pyplot
    from matplotlib.lines import Line2D
    from matplotlib.tri import Triangulation

    mesh = Mesh(*_mesh_of(result))
    require_known([field], [*map(str, result["mean"].data_vars)], "field", given_in="the map")
    mean, sd = (_at(result[group][field], time).values for group in ("mean", "sd_up"))
    width, height = np.ptp(mesh.points, axis=0)
    size = (11, np.clip(10 * height / width, 2, 10) + 1.2)
    figure, axes = pyplot.subplots(figsize=size, layout="constrained")
    triangulation = Triangulation(mesh.points[:, 0], mesh.points[:, 1], mesh.triangles)
    colours = pyplot.get_cmap("Blues").with_extremes(under="#e8e0cf")
    filled = axes.tripcolor(triangulation, mean, cmap=colours, vmin=line, rasterized=True)
    lines = {"−2σ": (-2, "tab:green"), f"h = {line:g} m": (0, "black"), "+2σ": (2, "tab:red")}
    for sds, colour in lines.values():
        nodal = _at_nodes(mean + sds * sd, mesh)
        axes.tricontour(triangulation, nodal, [line], colors=colour, linewidths=0.9)
    keys = [Line2D([], [], color=colour, label=label) for label, (_, colour) in lines.items()]
    figure.legend(handles=keys, loc="outside lower center", ncols=3, title="Flood line")
    axes.set(aspect="equal", xlabel="x (m)", ylabel="y (m)")
    figure.colorbar(filled, label=f"mean {field.replace('_', ' ')} (m)", shrink=0.8)
    verdicts.add_caveat(figure, verdicts.inherited(result))
    return figure


def write_vtu(
    result: "DataTree", path: str | os.PathLike[str], *, time: float | None = None
) -> None:
    """Every statistic of every field of a `propagate` result, as ``depth_mean`` and the like."""
    import meshio

    points, cells = _mesh_of(result)
    arrays: dict[str, Any] = {}
    for group in (each for each in (*_GROUPS, "quantiles") if each in result.children):
        for name, values in result[group].data_vars.items():
            if group == "quantiles":
                arrays |= {
                    f"{name}_q{q:g}": values.sel(quantile=q) for q in values["quantile"].values
                }
            else:
                arrays[f"{name}_{group}"] = values
    found = {name: _at(values, time).values for name, values in arrays.items()}
    found |= verdicts.caveat_array(verdicts.inherited(result), len(cells))
    meshio.Mesh(
        np.pad(points, ((0, 0), (0, 1))),
        [("triangle", cells)],
        {name: each for name, each in found.items() if each.shape == (len(points),)},
        {name: [each] for name, each in found.items() if each.shape == (len(cells),)},
    ).write(path, file_format="vtu")


def _mesh_of(result: Any) -> tuple[Array, Any]:
    sizes = result["mesh"].sizes if "mesh" in result.children else {}
    if (sizes.get("axis"), sizes.get("corner")) != (2, 3):
        raise ValueError("a map needs triangles in the plane: give the snapshots points and cells.")
    return result["mesh"]["points"].values, result["mesh"]["cells"].values


def _at(values: Any, time: float | None) -> Any:
    if "time" not in values.dims:
        return values
    return values.isel(time=-1) if time is None else values.sel(time=time, method="nearest")


def _at_nodes(values: Array, mesh: Mesh) -> Array:
    if len(values) != len(mesh.areas):
        return values
    corners, count = mesh.triangles.ravel(), len(mesh.points)
    total, area = (
        np.bincount(corners, w.repeat(3), count) for w in (values * mesh.areas, mesh.areas)
    )
    return total / np.maximum(area, 1e-300)
