"""Text with places for parameters: ``{{k}}``, ``{{k:10.4f}}``, ``{{x[2]}}``."""

import re
from collections.abc import Collection

import numpy as np

from forward.arrays import Batch
from forward.names import require_known

# Single braces and dollar signs are left alone, for input decks are full of them.
_PLACE = re.compile(r"\{\{ *([^{}\[\]:\n]+?) *(?:\[(\d+)\])? *(?::([^{}\n]*?))? *\}\}")


def names_in(text: str, parameters: Collection[str], where: str) -> set[str]:
    """The parameters that a text uses. A misspelt name or a format for no number is refused."""
    places = list(_PLACE.finditer(text))
    require_known((place[1] for place in places), parameters, "parameter", given_in=where)
    for place in places:
        try:
            format(1.0, place[3] or "")
        except ValueError as error:
            raise ValueError(
                f"{place[0]} in {where} has no format of a number, such as :.6e."
            ) from error
    return {place[1] for place in places}


def filled(text: str, point: Batch) -> str:
    """The text with the values, to every digit unless a format says otherwise."""

    def value(place: re.Match[str]) -> str:
        values = np.ravel(point[place[1]])
        chosen = values if place[2] is None else [values[int(place[2])]]
        return " ".join(format(float(each), place[3] or "") for each in chosen)

    return _PLACE.sub(value, text)
