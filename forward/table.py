"""Small text tables of named numbers, as people and spreadsheets save them."""

import csv
import io
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from forward.workbooks import sheet_lines

_MAX_BYTES = 50_000_000
_HEADER_WITHIN_LINES = 1000
_SENTINELS = {-9999.0, -99999.0, -999999.0, -999999999.0, 999999999.0}
_WORKBOOK = re.compile(r"(?P<file>.*\.xls[xm])(#(?P<sheet>[^/\\]+))?", re.IGNORECASE)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
_LIKE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_NO_READING = re.compile(r"(?![+-]?inf(inity)?$)\D*|#DIV/0!", re.IGNORECASE)


class Cell(NamedTuple):
    """Some text, and where it stands, for a message."""

    text: str
    place: str


def read_table(
    path: str | os.PathLike[str], keys: Sequence[str], columns: Sequence[str] | None = None
) -> dict[str, dict[str, float]]:
    """``{column: {key: number}}``, with NaN for a missing number.

    Args:
        keys: the titles that the column of row names may have, in lower case.
        columns: the columns to read, of which the first is required; by default all.
    """
    lines = read_lines(path)
    start, separator, titles = _find_header(path, lines, keys, (columns or [])[:1])
    header = [title.casefold() for title in titles]
    key = next(key for key in keys if key in header)
    columns = columns or [title for title in titles if title and title.casefold() != key]
    # Where the file names the columns, `T` and `t` may be two of them.
    header = [title if title in columns else title.casefold() for title in titles]
    if repeated := [name for name in (key, *columns) if header.count(name) > 1]:
        raise ValueError(f"{path} has more than one column {repeated[0]!r}; keep one.")

    rows: dict[str, list[Cell]] = {}
    reader = csv.reader(lines[start + 1 :], delimiter=separator, skipinitialspace=True)
    for cells in reader:
        place = f"{path}, line {start + 1 + reader.line_num}"
        cells = [cell.strip() for cell in cells]
        if not any(cells) or cells[0].startswith("#") or _titles(cells) == titles:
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
        rows[name] = [Cell(row.get(column, ""), place) for column in columns]
    if not rows:
        raise ValueError(f"{path} has no rows below its header.")
    values = numbers([cell for row in rows.values() for cell in row], separator)
    return {
        column: dict(zip(rows, values[at :: len(columns)], strict=True))
        for at, column in enumerate(columns)
    }


def read_lines(path: str | os.PathLike[str]) -> list[str]:
    """In any usual encoding and line ends; or of a workbook, perhaps as ``book.xlsx#Sheet``."""
    import ftfy

    if book := _WORKBOOK.fullmatch(os.fspath(path)):
        Path(book["file"]).stat()  # a missing file is named as such
        return sheet_lines(Path(book["file"]), book["sheet"])
    if Path(path).suffix.lower() in (".xls", ".xlsb", ".ods", ".numbers"):
        raise ValueError(f"{path} is a kind of workbook that is not read; save it as .xlsx or CSV.")
    if (size := Path(path).stat().st_size) > _MAX_BYTES:
        raise ValueError(f"{path} has {size:,} bytes; tables are read up to {_MAX_BYTES:,}.")
    return io.StringIO(ftfy.guess_bytes(Path(path).read_bytes())[0], newline=None).readlines()


def numbers(cells: Sequence[Cell], separator: str) -> list[float]:
    """All the numeric cells of a table with this separator; NaN where a reading is missing."""
    plain = [Cell(text.replace("\u2212", "-"), place) for text, place in cells]
    _require_plain_decimal_mark(plain, separator)
    return list(map(_number, plain))


def _titles(cells: Sequence[str]) -> list[str]:
    titles = [cell.strip("#\ufeff ").strip() for cell in cells]
    while titles and not titles[-1]:
        titles.pop()
    return titles


def _find_header(
    path: str | os.PathLike[str], lines: Sequence[str], keys: Sequence[str], required: Sequence[str]
) -> tuple[int, str, list[str]]:
    """The header's line, the separator that it uses, and its titles."""
    for separator in ",;\t| ":
        for number, line in enumerate(lines[:_HEADER_WITHIN_LINES]):
            cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))
            found = {title.casefold() for title in _titles(cells)}
            if len(found) > 1 and found & set(keys) and found >= set(required):
                return number, separator, _titles(cells)
    wanted = " and ".join(map(repr, [keys[0], *required])) + ("" if required else " and others")
    raise ValueError(f"{path} has no header row with the columns {wanted}. Add one.")


def _require_plain_decimal_mark(cells: Sequence[Cell], separator: str) -> None:
    """Refuse a table in which a point or a comma could be a thousands separator."""
    numeric = [cell for cell in cells if _NUMBER.fullmatch(cell.text.replace(",", "."))]
    commas = [cell for cell in numeric if "," in cell.text]
    points = [cell for cell in numeric if "." in cell.text]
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


def _number(cell: Cell) -> float:
    text = cell.text.replace(",", ".")
    if _NUMBER.fullmatch(text):
        return math.nan if float(text) in _SENTINELS else float(text)
    if _NO_READING.fullmatch(text):
        return math.nan
    raise ValueError(
        f"{cell.place}: {cell.text!r} is not a number. Write it without units or thousands "
        "separators, or leave it blank if there is no reading."
    )
