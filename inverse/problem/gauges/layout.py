"""Which cells of a gauge file are its readings: long or wide tables, and the USGS's RDB."""

import csv
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from forward.names import listing, require_known
from forward.table import Cell, read_lines
from inverse.problem.gauges.stamps import CLOCK, DATE
from inverse.problem.gauges.units import is_unit, without_unit

_SAMPLED_LINES = 2000
_TITLES = {
    "name": r"(gau?ge|station|site)([ _](no|id|name))?|location|name|id|meetpunt_.*",
    "value": r"value|(water[ _]?)?level|stage|gau?ge[ _]h(eigh)?t|numeriekewaarde|.*_00065(_\d+)?",
    "unit": r"units?|eenheid_code",
    "zone": r"tz(_cd)?|time[ _]?zone",
}
_REMARKS = re.compile(r"|.*_cd|flags?|quality|status|comments?|notes?|remarks?", re.IGNORECASE)
_NO_TITLE = re.compile(r"-*|[(\[].*[)\]]")
_RDB_WIDTH = re.compile(r"\d+[sdn]")
_RDB_UNITS = {r".*_00065(_\d+)?|gage_ht": "ft", r".*_00060(_\d+)?|peak_va": "cfs"}


class Reading(NamedTuple):
    """One gauge at one time, as text."""

    gauge: str
    stamp: Cell
    value: Cell
    unit: str


def readings(path: str | os.PathLike[str], column: str | None) -> tuple[list[Reading], str]:
    """Every reading, and the file's separator. `column` chooses among several quantities."""
    lines = read_lines(path)
    separator, dated = _shape(path, lines[:_SAMPLED_LINES])
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    above, rows, titles = list[list[str]](), list[tuple[str, list[str]]](), list[str]()
    for raw in reader:
        cells, place = [cell.strip("\ufeff \t") for cell in raw], f"{path}, line {reader.line_num}"
        if not any(cells) or (titles and cells[0].startswith("#")):
            continue
        if above and DATE.fullmatch("".join(cells[dated : dated + 1])) and "#" not in cells[0]:
            titles = titles or _titles(above)
            if any(cells[len(titles) :]):
                raise ValueError(f"{place} has more cells than the header; quote decimal commas.")
            rows.append((place, cells + [""] * (len(titles) - len(cells))))
        elif not titles:
            above += [cells] if len(cells) > 1 else []
        elif cells not in above:
            raise ValueError(f"{place} has no date in column {dated + 1}. Mend it, or remove it.")
    if not rows:
        raise ValueError(f"{path} needs a header above its dated rows.")
    return list(_of_rows(path, titles, rows, dated, column)), separator


def _shape(path: str | os.PathLike[str], lines: Sequence[str]) -> tuple[str, int]:
    """The separator and the column under which most lines have a date."""
    votes: Counter[tuple[str, int]] = Counter()
    for separator in "\t;|,":
        for line in lines:
            cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))
            dated = [at for at, cell in enumerate(cells) if DATE.fullmatch(cell.strip())]
            votes.update((separator, at) for at in dated[: len(cells) > 1])
    if not votes:
        raise ValueError(f"{path} has no column of dates, such as 2024-03-31 14:00, beside others.")
    return votes.most_common(1)[0][0]


def _titles(above: list[list[str]]) -> list[str]:
    """The last row of words, with any row of units below it."""
    *earlier, last = [row for row in above if not all(map(_RDB_WIDTH.fullmatch, row))]
    if earlier and (any(map(is_unit, last)) or all(map(_NO_TITLE.fullmatch, last))):
        units = last + [""] * len(earlier[-1])
        last = [
            f"{t} [{u.strip('()[]')}]" if is_unit(u) else t
            for t, u in zip(earlier[-1], units, strict=False)
        ]
    return [title.strip("# ") for title in last]


def _of_rows(
    path: str | os.PathLike[str],
    titles: list[str],
    rows: list[tuple[str, list[str]]],
    dated: int,
    column: str | None,
) -> Iterator[Reading]:
    names, units = zip(*map(without_unit, titles), strict=True)
    role = {
        kind: [at for at, name in enumerate(names) if re.fullmatch(pattern, name, re.IGNORECASE)]
        for kind, pattern in _TITLES.items()
    }
    clocks = [at for at in range(len(titles)) if any(CLOCK.fullmatch(r[at]) for _, r in rows[:50])]
    stamped = [dated, *clocks[:1], *role["zone"][:1]]
    taken = {*stamped, *role["name"], *role["unit"]}
    values = [at for at, t in enumerate(titles) if at not in taken and not _REMARKS.fullmatch(t)]
    if column is not None:
        require_known([column], [*titles, *names], "column", given_in="column=")
        values = [at for at in values if column in (titles[at], names[at])]
    elif role["name"] and len(values) > 1:
        if len(role["value"]) != 1:
            choices = listing([titles[at] for at in values])
            raise ValueError(f"{path} has several quantities ({choices}); choose one with column=.")
        values = role["value"]
    universal = " UTC" * any(
        re.search(r"(?i)(\b|_)(UTC|GMT)\b(?!\s*[+-])", titles[at]) for at in stamped
    )
    for at in values:
        coded = (unit for code, unit in _RDB_UNITS.items() if re.fullmatch(code, titles[at]))
        unit = units[at] or next(coded, "")
        for place, row in rows:
            stamp = " ".join(filter(None, (row[each] for each in stamped)))
            naive = ":" in stamp and CLOCK.fullmatch(re.split("[ T]", stamp)[-1])
            yield Reading(
                row[role["name"][0]] if role["name"] else names[at],
                Cell(stamp + (universal if naive or ":" not in stamp else ""), place),
                Cell(row[at], place),
                row[role["unit"][0]] if role["unit"] else unit,
            )
