"""A field's posterior as a picture, and as a file for ParaView."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np

from forward.arrays import Array
from inverse.problem.fields.summaries import field_of
from inverse.results import verdicts

if TYPE_CHECKING:
    from xarray import DataTree


def plot_field(result: "DataTree", name: str, *, truth: Array | None = None) -> Any:
    """A Matplotlib figure of a field's posterior mean and sd, and of two draws.

    Args:
        truth: values to show in place of the second draw.
    """
    from matplotlib import pyplot

    field = field_of(result, name)
    mean, sd, draws = (field[key].values for key in ("mean", "sd", "draws"))
    last = {"another draw": draws[-1]} if truth is None else {"truth": np.asarray(truth)}
    panels = {"mean": mean, "sd": sd, "a draw": draws[0]} | last
    alike = np.concatenate([values for title, values in panels.items() if title != "sd"])
    solid = {"projection": "3d"} if field.sizes["axis"] == 3 else {}
    figure, grid = pyplot.subplots(2, 2, figsize=(10, 7), layout="constrained", subplot_kw=solid)
    for axes, (title, values) in zip(grid.flat, panels.items(), strict=True):
        limits = (0, field["prior_sd"].max()) if title == "sd" else (alike.min(), alike.max())
        if drawn := _draw(axes, field, values, "magma" if title == "sd" else "viridis", limits):
            figure.colorbar(drawn, shrink=0.8)
        axes.set_title(f"{name}: {title}", parse_math=False)
    verdicts.add_caveat(figure, verdicts.inherited(result))
    return figure


def write_field(result: "DataTree", name: str, path: str | os.PathLike[str]) -> None:
    """A field's posterior mean, its sd, the prior's sd and eight draws, as a VTU file."""
    import meshio

    field = field_of(result, name)
    arrays = {key: field[key].values for key in ("mean", "sd", "prior_sd")}
    arrays |= {f"draw_{index}": draw for index, draw in enumerate(field["draws"].values)}
    shown = {key: values[field["shown"].values] for key, values in arrays.items()}
    shown |= verdicts.caveat_array(verdicts.inherited(result), field["shown"].size)
    vertices = np.pad(field["vertices"].values, ((0, 0), (0, 3 - field.sizes["axis"])))
    data = (shown, {}) if _at_vertices(field) else ({}, {k: [v] for k, v in shown.items()})
    cells = [(field.attrs["cell_kind"], field["cells"].values)]
    meshio.Mesh(vertices, cells, *data).write(path, file_format="vtu")


def _at_vertices(field: Any) -> bool:
    return field["shown"].dims == ("vertex",)


def _draw(axes: Any, field: Any, values: Array, colours: str, limits: tuple[Any, Any]) -> Any:
    points, style = field["points"].values, {"cmap": colours, "vmin": limits[0], "vmax": limits[1]}
    if points.shape[1] == 1:
        order = points[:, 0].argsort()
        axes.plot(points[order, 0], values[order])
        axes.set_ylim(*limits)
        return None
    axes.set_aspect("equal")
    if points.shape[1] == 3 or field.attrs["cell_kind"] not in ("triangle", "quad"):
        return axes.scatter(*points.T, c=values, s=12, rasterized=True, **style)
    cells, shown = field["cells"].values, values[field["shown"].values]
    if cells.shape[1] == 4:
        cells = cells[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
        shown = shown if _at_vertices(field) else shown.repeat(2)
    shading = "gouraud" if _at_vertices(field) else "flat"
    x, y = field["vertices"].values.T
    return axes.tripcolor(x, y, cells, shown, shading=shading, rasterized=True, **style)
