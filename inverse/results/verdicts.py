"""A result's verdict, carried into whatever is made from its draws."""

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from forward import progress
from forward.arrays import Array

if TYPE_CHECKING:
    from xarray import DataTree

_CARRIED = ("verdict", "audit_bound", "tolerance", "sampler", "reason")
_VERDICTS = ("exact", "audited", "approximate", "unverified")


class VerdictWarning(UserWarning):
    """Something was made from draws that reached no verdict, and is not to be trusted."""


def inherited(result: "DataTree") -> dict[str, Any]:
    """The ``attrs`` for what a public function makes from these draws. Its caller is told too."""
    attrs = carried(result)
    if attrs and attrs["verdict"] not in _VERDICTS:
        warnings.warn(caveat(attrs) + _reason(attrs), VerdictWarning, stacklevel=3)
    elif line := caveat(attrs):
        progress.say(line)
    return attrs


def carried(result: "DataTree") -> dict[str, Any]:
    """The verdict and what explains it. What was propagated from a prior needs none."""
    attrs = result.attrs
    if "verdict" in attrs:
        return {key: attrs[key] for key in _CARRIED if key in attrs}
    return {} if "format_version" in attrs else {"verdict": "unknown"}


def caveat(attrs: Mapping[str, Any]) -> str:
    """A line for a title, unless the draws are exact, audited or a prior's."""
    match attrs.get("verdict"):
        case None | "exact" | "audited":
            return ""
        case "approximate":
            meaning = f"The posterior's means may be off by {attrs['audit_bound']:.2g} sd."
        case "unverified" if attrs.get("sampler") == "Laplace":
            meaning = "Nothing has checked Laplace's approximation."
        case "unverified":
            meaning = "No solver has checked the posterior."
        case "unknown":
            meaning = "Nothing says that the draws were checked."
        case _:
            meaning = "Do not use these results."
    return f"Verdict: {attrs['verdict']}. {meaning}"


def add_caveat(figure: Any, attrs: Mapping[str, Any]) -> None:
    """As the title of a Matplotlib figure."""
    if line := caveat(attrs):
        colour = "#8a5f00" if attrs["verdict"] in _VERDICTS else "#c2362f"
        figure.suptitle(line, color=colour, fontweight="bold")


def caveat_array(attrs: Mapping[str, Any], size: int) -> dict[str, Array]:
    """For a VTU file, in which a viewer shows no text but the names of the arrays."""
    return {line: np.zeros(size)} if (line := caveat(attrs)) else {}


def require_draws(result: "DataTree") -> None:
    """Refuse the result of a run that ended before it had any."""
    if "posterior" not in result.children:
        raise ValueError(f"the result has no draws.{_reason(result.attrs)}")


def _reason(attrs: Mapping[Any, Any]) -> str:
    return f" The cause: {attrs['reason']}" if attrs.get("reason") else ""
