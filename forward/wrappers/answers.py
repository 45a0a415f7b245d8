"""What a user's solver answers, as outputs in order."""

import contextlib
import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from forward.arrays import Array
from forward.names import listing
from forward.outcomes import WrongOutputs
from forward.running.optional import any_optional

_NUMBER = r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:[ed][+-]?\d+)?|nan|inf(?:inity)?|\*{3,})"
_NUMBERS = re.compile(rf"{_NUMBER}(?:[\s,;|]+{_NUMBER})*", re.IGNORECASE)
_NAMED = re.compile(rf"[\"']?(.*?[^\s\"'])[\"']?[\s=:,;|]+({_NUMBER})", re.IGNORECASE)


def as_outputs(answer: Any, outputs: Sequence[str]) -> Array:
    """A new array, from numbers in order or from a mapping by name."""
    if hasattr(answer, "keys") and any(isinstance(key, str) for key in answer.keys()):  # noqa: SIM118
        if missing := [name for name in outputs if name not in answer]:
            raise WrongOutputs(f"it gave no value for {listing(missing)}")
        answer = [answer[name] for name in outputs]
    try:
        values = np.array(answer, ndmin=1)
        if values.dtype == object and values.ndim == 1 and answer is not None and any_optional():
            values = np.array([np.nan if each is None else each for each in values])
    except ValueError:
        values = np.array(None)
    if values.dtype.kind not in "fiub":
        raise WrongOutputs(f"it gave {answer!r:.80}; expected {len(outputs)} real numbers")
    if values.shape != (len(outputs),):
        raise WrongOutputs(
            f"it gave shape {values.shape}; expected ({len(outputs)},), "
            f"for the outputs {listing(outputs)}"
        )
    return values.astype(np.float64)


def parsed(text: str, outputs: Sequence[str]) -> Any:
    """JSON; or lines such as ``name = 1.5``; or else every line that is only numbers."""
    with contextlib.suppress(ValueError):
        return json.loads(text)
    spelling = {name.casefold(): name for name in outputs} | {name: name for name in outputs}
    bare = text.replace('"', "").replace("\u2212", "-")
    lines = [line.partition("#")[0].strip(" \t,;|[]{}\ufeff") for line in bare.splitlines()]
    named = {
        name: _number(match[2])
        for match in map(_NAMED.fullmatch, lines)
        if match and (name := spelling.get(match[1]) or spelling.get(match[1].casefold()))
        if not _NUMBERS.fullmatch(match[0])
    }
    if named:
        return named
    rows = [re.split(r"[\s,;|]+", line) for line in lines if line]
    # A header that names the outputs says which column is which. NumPy writes it as a comment.
    comments = [line.strip("# \t") for line in bare.splitlines() if line.lstrip().startswith("#")]
    commented = (re.split(r"[\s,;|]+", line) for line in comments)
    for header in rows[:-1] + [each for each in commented if rows and len(each) == len(rows[-1])]:
        titles = [spelling.get(cell) or spelling.get(cell.casefold()) for cell in header]
        if set(titles) >= set(outputs):
            cells = dict(zip(titles, rows[-1], strict=False))
            if len(rows[-1]) != len(titles) or not all(
                _NUMBERS.fullmatch(cells[n]) for n in outputs
            ):
                raise WrongOutputs(
                    f"it gave the row {rows[-1]!s:.80} below the header {header!s:.80}"
                )
            return {name: _number(cells[name]) for name in outputs}
    return [_number(cell) for row in rows if all(map(_NUMBERS.fullmatch, row)) for cell in row]


def _number(text: str) -> float:
    """Fortran writes exponents with a D, and stars for a number too wide for its field."""
    return np.nan if "*" in text else float(text.lower().replace("d", "e"))
