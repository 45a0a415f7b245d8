"""Small text tables of named numbers, as people and spreadsheets save them."""

import csv
import io
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

_MAX_BYTES = 50_000_000
_HEADER_WITHIN_LINES = 1000
_SENTINELS = {-9999.0, -99999.0, -999999.0}
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
_LIKE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_NO_READING = re.compile(r"(?![+-]?inf(inity)?$)\D*|#DIV/0!", re.IGNORECASE)


class _Cell(NamedTuple):
    text: str
    place: str


def read_table(
    path: str | os.PathLike[str], key: str, required: Sequence[str], optional: Sequence[str] = ()
) -> list[dict[str, float]]:
    """Each required, then each optional column, as ``{key: number}``, with NaN where missing."""
    import ftfy

    if (size := Path(path).stat().st_size) > _MAX_BYTES:
        raise ValueError(f"{path} has {size:,} bytes; tables are read up to {_MAX_BYTES:,}.")
    text, _ = ftfy.guess_bytes(Path(path).read_bytes())
    lines = io.StringIO(text, newline=None).readlines()
    start, separator, header = _find_header(path, lines, [key, *required])
    columns = [*required, *optional]
    if repeated := [name for name in (key, *columns) if header.count(name) > 1]:
        raise ValueError(f"{path} has more than one column {repeated[0]!r}; keep one.")

    rows: dict[str, list[_Cell]] = {}
    reader = csv.reader(lines[start + 1 :], delimiter=separator, skipinitialspace=True)
    for cells in reader:
        place = f"{path}, line {start + 1 + reader.line_num}"
        cells = [cell.strip() for cell in cells]
        if not any(cells) or cells[0].startswith("#") or _titles(cells) == header:
            continue
        if any(cells[len(header) :]):
            raise ValueError(
                f"{place} has more cells than the header. If its numbers have decimal commas, "
                "quote them or separate the columns with semicolons."
            )
        row = dict(zip(header, cells, strict=False))
        name = row.get(key, "")
        if not rows and not name and _NO_READING.fullmatch("".join(cells)):
            continue  # a row of units
        if not name or name in rows:
            fault = f"repeats the {key} {name!r}" if name else f"has no {key}"
            raise ValueError(f"{place} {fault}; give each row its own.")
        rows[name] = [
            _Cell(row.get(column, "").replace("\u2212", "-"), place) for column in columns
        ]
    if not rows:
        raise ValueError(f"{path} has no rows below its header.")
    _require_plain_decimal_mark([cell for row in rows.values() for cell in row], separator)
    return [{name: _number(row[at]) for name, row in rows.items()} for at in range(len(columns))]


def _titles(cells: Sequence[str]) -> list[str]:
    titles = [cell.strip("#\ufeff ").strip().casefold() for cell in cells]
    while titles and not titles[-1]:
        titles.pop()
    return titles


def _find_header(
    path: str | os.PathLike[str], lines: Sequence[str], wanted: Sequence[str]
) -> tuple[int, str, list[str]]:
    """The header's line, the separator that it uses, and its titles."""
    for separator in ",;\t| ":
        for number, line in enumerate(lines[:_HEADER_WITHIN_LINES]):
            cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))
            if set(wanted) <= set(header := _titles(cells)):
                return number, separator, header
    raise ValueError(
        f"{path} has no header row with the columns {' and '.join(map(repr, wanted))}. "
        "Add one, and save the table as CSV."
    )


def _require_plain_decimal_mark(cells: Sequence[_Cell], separator: str) -> None:
    """Refuse a table in which a point or a comma could be a thousands separator."""
    numbers = [cell for cell in cells if _NUMBER.fullmatch(cell.text.replace(",", "."))]
    commas = [cell for cell in numbers if "," in cell.text]
    points = [cell for cell in numbers if "." in cell.text]
    # Semicolons come with decimal commas, and any other separator with decimal points.
    usual, unusual = (commas, points) if separator == ";" else (points, commas)
    doubtful = [cell for cell in unusual if _LIKE_THOUSANDS.fullmatch(cell.text)]
    if usual and unusual:
        doubtful += [cell for cell in usual if _LIKE_THOUSANDS.fullmatch(cell.text)]
    if doubtful and (usual or len(doubtful) == len(unusual)):
        raise ValueError(
            f"{doubtful[0].place}: {doubtful[0].text!r} may have a decimal mark or a thousands "
            "separator. Save the table with commas between columns, decimal points, and no "
            "thousands separators."
        )


def _number(cell: _Cell) -> float:
    text = cell.text.replace(",", ".")
    if _NUMBER.fullmatch(text):
        return math.nan if float(text) in _SENTINELS else float(text)
    if _NO_READING.fullmatch(text):
        return math.nan
    raise ValueError(
        f"{cell.place}: {cell.text!r} is not a number. Write it without units or thousands "
        "separators, or leave it blank if there is no reading."
    )
