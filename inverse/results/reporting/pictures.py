"""The report's figures."""

from typing import TYPE_CHECKING, Any

import numpy as np

from inverse.results.reporting.table import entries, spans_decades

if TYPE_CHECKING:
    from xarray import DataTree

_MOST_DRAWS = 500
_MOST_LABELLED = 40
_COLUMNS = 3
_BLUE, _GREY = "#1f6fb2", "#8a8f98"


def for_plots(result: "DataTree", names: list[str]) -> "DataTree":
    """Some unknowns' prior and posterior, thinned, and in logarithms where those are clearer."""
    from arviz_base import from_dict

    prior, posterior = entries(result, "prior"), entries(result, "posterior")
    groups: dict[str, Any] = {"prior": {}, "posterior": {}}
    for name in names:
        logarithmic = spans_decades(prior[name][None])[0]
        for group, values in (("prior", prior[name]), ("posterior", posterior[name])):
            values = values[:, :: values.size // (4 * _MOST_DRAWS) + 1]
            label = f"log10 {name}" if logarithmic else name
            groups[group][label] = np.log10(values) if logarithmic else values
    return from_dict(groups)


def prior_and_posterior(tree: "DataTree") -> Any:
    """Each panel spans the prior, whose height is scaled to fit."""
    import arviz as az

    count = len(tree["posterior"].data_vars)
    plot = az.plot_dist(
        tree,
        visuals={"credible_interval": False, "point_estimate": False, "point_estimate_text": False},
        **_grid(count),
    )
    for name, values in tree["prior"].data_vars.items():
        axes = plot.viz["plot"][name].item()
        low, high = np.quantile(values, [0.005, 0.995])
        heights, edges = np.histogram(values, 24, (low, high))
        top = axes.set_ylim(bottom=0)[1]
        axes.stairs(0.6 * top * heights / heights.max(), edges, fill=True, color=_GREY, alpha=0.3)
    return plot.viz["figure"].item()


def pairs(tree: "DataTree") -> Any:
    """Each pair of unknowns."""
    import arviz as az

    side = 1.5 + 1.4 * len(tree["posterior"].data_vars)
    plot = az.plot_pair(
        tree,
        visuals={"scatter": {"alpha": 0.2, "size": 5, "color": _BLUE}},
        figure_kwargs={"figsize": (side, side), "layout": "constrained"},
        backend="matplotlib",
    )
    return plot.viz["figure"].item()


def traces(tree: "DataTree") -> Any:
    """The draws in order."""
    import arviz as az

    style = {"trace": {"width": 0.5, "alpha": 0.7}, "xlabel": False}
    plot = az.plot_trace(tree, visuals=style, **_grid(len(tree["posterior"].data_vars)))
    return plot.viz["figure"].item()


def fit(result: "DataTree") -> Any:
    """The readings in their predictive intervals, and what is left, in those intervals' sds."""
    from matplotlib import pyplot

    measured, simulated = (result[g]["observed"] for g in ("observed_data", "posterior_predictive"))
    low, middle, high = np.quantile(simulated, [0.05, 0.5, 0.95], axis=(0, 1))
    at = np.arange(len(middle))
    figure, (top, bottom) = pyplot.subplots(
        2, 1, figsize=(10, 6), sharex=True, layout="constrained"
    )
    top.vlines(
        at,
        low,
        high,
        color=_BLUE,
        linewidth=min(6, 400 / len(at)),
        alpha=0.5,
        label="predicted, 90%",
    )
    top.plot(at, measured, ".", color="black", label="measured")
    top.legend()
    bottom.axhspan(-2, 2, color=_GREY, alpha=0.15)
    bottom.axhline(0, color=_GREY, linewidth=1)
    bottom.plot(at, (measured.values - middle) / ((high - low) / 3.29), ".", color="black")
    bottom.set_ylabel("measured less predicted, in sds")
    _label(bottom, measured["output"].values)
    return figure


def surrogate_error(result: "DataTree") -> Any:
    """For each reading, over its noise."""
    from matplotlib import pyplot

    ratios = result["diagnostics"]["surrogate_error"]
    figure, axes = pyplot.subplots(figsize=(10, 3.2), layout="constrained")
    axes.vlines(
        np.arange(len(ratios)), 0, ratios, color=_BLUE, linewidth=min(12, 400 / len(ratios))
    )
    axes.set(ylabel="RMS error / noise sd", ylim=(0, None))
    _label(axes, ratios["output"].values)
    return figure


def _label(axes: Any, names: Any) -> None:
    step = -(-len(names) // _MOST_LABELLED)
    axes.set_xticks(
        range(0, len(names), step), [name[:24] for name in names[::step]], rotation=60, ha="right"
    )


def _grid(count: int) -> dict[str, Any]:
    size = 2.6 * min(count, _COLUMNS) + 1, 2.2 * -(-count // _COLUMNS) + 0.2
    return {
        "col_wrap": _COLUMNS,
        "figure_kwargs": {"figsize": size, "layout": "constrained"},
        "backend": "matplotlib",
    }
