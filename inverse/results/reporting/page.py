"""`report`: a result as one page that needs no other file."""

import base64
import functools
import io
import math
import os
import warnings
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from forward import progress
from forward.running.files import replacing
from inverse.problem.fields.expansion import weights_name
from inverse.problem.fields.summaries import field_names
from inverse.results import verdicts
from inverse.results.cautions import percentage
from inverse.results.propagation.maps import flood_map
from inverse.results.reporting import pictures
from inverse.results.reporting.fields import plot_field
from inverse.results.reporting.table import entries, summary

if TYPE_CHECKING:
    from xarray import DataTree

_MOST_PLOTTED, _MOST_PAIRED, _MOST_LISTED = 12, 6, 40
_HARDLY_NARROWER = 1.1


def report(
    result: "DataTree",
    path: str | os.PathLike[str],
    *,
    title: str = "Posterior report",
    floods: "DataTree | None" = None,
) -> Path:
    """Write a self-contained HTML page on a result, for a colleague, and return its path.

    Args:
        result: of `sample` or `laplace`, or the one that a `NotConverged` carries.
        floods: a result of `propagate` with a field ``depth``, whose flood map is added.
    """
    import jinja2

    if "verdict" not in getattr(result, "attrs", {}) or "mean" in result.children:
        raise TypeError("report needs the result of inverse.sample; pass a flood as floods=.")
    path = Path(path).expanduser().absolute()
    if path.is_dir():
        path /= "report.html"
    facts = {"title": title, "attrs": result.attrs, "figures": {}, "fields": {}, **_records(result)}
    own = verdicts.caveat(verdicts.inherited(result))
    if floods is not None and verdicts.caveat(verdicts.carried(floods)) != own:
        facts["flood_caveat"] = verdicts.caveat(verdicts.inherited(floods))
    if "posterior" in result.children:
        facts |= _findings(result, floods)
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(within=_within, percentage=percentage, duration=progress.duration)
    template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    page = environment.from_string(template).render(facts)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(page.encode())
    progress.say(f"The report is {path}")
    return path


def _records(result: "DataTree") -> dict[str, Any]:
    """Results of earlier releases, and Laplace's, have none."""
    if "diagnostics" not in result.children:
        return {}
    found = result["diagnostics"].dataset
    stages = zip(*(found[key].values for key in ("stage", "solves", "seconds")), strict=True)
    error = found["surrogate_error"].max().item() if "surrogate_error" in found else None
    lists = {key: found[key].values.tolist() for key in ("failure", "missing")}
    return {"stages": list(stages), "error": error, **lists}


def _findings(result: "DataTree", floods: "DataTree | None") -> dict[str, Any]:
    table, fields = summary(result), field_names(result)
    modes = table.index.str.startswith(tuple(f"{weights_name(name)}[" for name in fields))
    # Where they are too many to show: first the named parameters, then what the data changed most.
    order = table.assign(mode=modes).sort_values(["mode", "narrowing"], ascending=[True, False])

    named = int((~modes).sum())

    def leading(count: int) -> list[str]:
        return [name for name in table.index if name in order.index[:count]]

    def plotted(draw: Callable[..., Any], count: int) -> Callable[[], Any]:
        return lambda: draw(pictures.for_plots(result, leading(count)))

    wanted = {}
    if named:
        wanted["marginals"] = plotted(pictures.prior_and_posterior, min(named, _MOST_PLOTTED))
    if named > 1:
        wanted["pairs"] = plotted(pictures.pairs, min(named, _MOST_PAIRED))
    if "posterior_predictive" in result.children:
        wanted["fit"] = functools.partial(pictures.fit, result)
        wanted["traces"] = plotted(pictures.traces, min(named + 3, _MOST_PLOTTED))
    if _records(result).get("error") is not None:
        wanted["error"] = functools.partial(pictures.surrogate_error, result)
    if floods is not None:
        wanted["flood"] = functools.partial(flood_map, floods)
    maps = {name: functools.partial(plot_field, result, name) for name in fields}
    with progress.bar("report", len(wanted) + len(maps), unit="figure") as bar:
        figures, drawn = ({n: _embedded(f, bar) for n, f in d.items()} for d in (wanted, maps))
    unchanged = (
        ~modes
        & (table["narrowing"] < _HARDLY_NARROWER)
        & (table["narrowing"] > 1 / _HARDLY_NARROWER)
    )
    return {
        "rows": table.loc[leading(min(named, _MOST_LISTED))].to_dict("index"),
        "named": named,
        "predictions": _predictions(result),
        "uninformed": list(table.index[unchanged]),
        "informed_modes": (int((table["narrowing"][modes] >= _HARDLY_NARROWER).sum()), modes.sum()),
        "figures": figures,
        "fields": drawn,
    }


def _predictions(result: "DataTree") -> dict[str, Any]:
    """Of the first unmeasured outputs: the defined draws' quantiles, and the others' share."""
    found = entries(result, "predictions") if "predictions" in result.children else {}
    rows = {}
    for name in [*found][:_MOST_LISTED]:
        defined = found[name][np.isfinite(found[name])]
        levels = np.quantile(defined, [0.05, 0.5, 0.95]) if defined.size else [np.nan] * 3
        rows[name] = (*levels, 1 - defined.size / found[name].size)
    return rows


def _embedded(draw: Callable[[], Any], bar: Any) -> str:
    from matplotlib import pyplot

    # A name with dollar signs is text, not mathematics.
    with (
        pyplot.rc_context({"text.parse_math": False, "text.usetex": False}),
        pyplot.ioff(),
        warnings.catch_warnings(action="ignore", category=FutureWarning),  # ArviZ's own
        warnings.catch_warnings(action="ignore", category=verdicts.VerdictWarning),  # given once
        progress.silenced(),
    ):
        figure, image = draw(), io.BytesIO()
        figure.savefig(image, format="png", dpi=110)
        pyplot.close(figure)
    bar.update()
    return f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"


def _within(value: float, sd: float) -> str:
    """A number with as many digits as its sd justifies."""
    if not (sd > 0 and math.isfinite(value) and value):
        return f"{value:.3g}"
    digits = math.floor(math.log10(abs(value))) - math.floor(math.log10(sd)) + 2
    return f"{float(f'{value:.{min(max(digits, 2), 15)}g}'):.15g}"
