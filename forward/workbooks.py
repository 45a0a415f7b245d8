"""A sheet of an Excel workbook, as the lines of a CSV file."""

import csv
import datetime
import io
import warnings
import zipfile
from pathlib import Path
from typing import Any

from forward.names import listing, require_known

_MOST_BYTES, _MOST_CELLS = 500_000_000, 5_000_000


def sheet_lines(path: Path, name: str | None) -> list[str]:
    """Of the named sheet, or of the only visible one that holds any number."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
        if size > _MOST_BYTES:
            raise OverflowError
        # It warns of styles and validations that it ignores, as we do.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            titles, visible = (
                book.sheetnames,
                (s for s in book.worksheets if s.sheet_state == "visible"),
            )
            chosen = [s for s in book.worksheets if s.title == name] if name else visible
            sheets = {sheet.title: _rows(sheet) for sheet in chosen}
    except OverflowError:
        raise ValueError(
            f"{path} is too large: the limits are {_MOST_CELLS:,} cells and "
            f"{_MOST_BYTES:,} unpacked bytes."
        ) from None
    except Exception as error:
        raise ValueError(f"{path} cannot be read ({error!r}). Save it again as .xlsx.") from error
    require_known([name] if name else [], titles, "sheet", given_in=f"{path}#")
    filled = [title for title, rows in sheets.items() if any(map(_has_number, rows))] or [*sheets]
    if len(filled) != 1:
        raise ValueError(
            f"{path} has several sheets ({listing(filled or titles)}). Name one after the file, "
            f"as in '{path.name}#{(filled or titles)[0]}'."
        )
    rows, text = sheets[filled[0]], io.StringIO(newline=None)
    # Excel has no dates without times, so a column of midnights is one of plain dates.
    timed = {at for row in rows for at, cell in enumerate(row) if _has_time(cell)}
    csv.writer(text).writerows([_text(c, at in timed) for at, c in enumerate(row)] for row in rows)
    return text.getvalue().splitlines(keepends=True)


def _rows(sheet: Any) -> list[tuple[Any, ...]]:
    sheet.reset_dimensions()  # some programs state them wrongly
    rows, cells = [], 0
    for row in sheet.iter_rows(values_only=True):
        rows.append(row)
        if (cells := cells + len(row)) > _MOST_CELLS:
            raise OverflowError
    return rows


def _has_number(row: tuple[Any, ...]) -> bool:
    return any(isinstance(cell, int | float) for cell in row)


def _has_time(cell: object) -> bool:
    return isinstance(cell, datetime.datetime) and cell.time() != datetime.time()


def _text(cell: object, timed: bool) -> str:
    if isinstance(cell, datetime.datetime):
        # Excel keeps days as floats, so a series that was filled down drifts by microseconds.
        return (cell + datetime.timedelta(seconds=0.5)).strftime("%Y-%m-%d" + " %H:%M:%S" * timed)
    return "" if cell is None else " ".join(str(cell).split())
