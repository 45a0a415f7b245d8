"""Time stamps, as moments in UTC."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from forward.table import Cell

_MONTH = r"(?:\d\d?|[a-z]{3,9})"
DATE = re.compile(
    rf"(?:\d{{4}}([-/.])\d\d?\1\d\d?|\d\d?([-/. ]){_MONTH}\2(?:\d{{4}}|\d\d)"
    r"|[a-z]{3,9} \d\d?, \d{4})(?:[T ,]+\d\d?:\d\d.*)?",
    re.IGNORECASE,
)
CLOCK = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?", re.IGNORECASE)
_TWO_NUMBERS = re.compile(r"(\d\d?)([-/. ])(\d\d?)\2")
_HOURS = {
    **{"UTC": 0, "GMT": 0, "Z": 0, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2, "BST": 1},
    **{"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7},
    **{"AST": -4, "AKST": -9, "AKDT": -8, "HST": -10},
}


def zone_named(name: str) -> tzinfo:
    """An IANA name such as ``Europe/Berlin``, or a fixed offset such as ``+01:00``."""
    try:
        if name[:1] in "+-":
            return datetime.strptime(name, "%z").tzinfo or UTC
        return ZoneInfo(name)
    except (ValueError, LookupError) as error:
        raise ValueError(
            f"zone is {name!r}; expected 'UTC', '+01:00' or 'Europe/Paris'."
        ) from error


def day_comes_first(cells: Sequence[Cell], given: bool | None) -> bool:
    """As the user says, or as some date in the file shows."""
    pairs = [(match, cell) for cell in cells if (match := _TWO_NUMBERS.match(cell.text))]
    day, month = (any(int(match[at]) > 12 for match, _ in pairs) for at in (1, 3))
    if (day and (month or given is False)) or (month and given):
        raise ValueError(f"{cells[0].place} and below: the day is not always where it should be.")
    if given is not None or day or month:
        return bool(day or given)
    for match, cell in pairs:
        if match[2] != "." and int(match[1]) != int(match[3]):
            raise ValueError(
                f"{cell.place}: {cell.text!r} may begin with the day or the month. "
                "Pass dayfirst=True or dayfirst=False."
            )
    return True


def moments(cells: Sequence[Cell], zone: tzinfo | None, dayfirst: bool) -> list[datetime]:
    """One gauge's stamps. Their order tells the two passes of a repeated hour apart."""
    written = [_parsed(cell, dayfirst) for cell in cells]
    ascending = written[0].replace(tzinfo=None) <= written[-1].replace(tzinfo=None)
    found: dict[int, datetime] = {}
    latest, doubtful = None, {}
    for at in range(len(cells))[:: 1 if ascending else -1]:
        stamp, cell = written[at], cells[at]
        if stamp.tzinfo is None and zone is None:
            raise ValueError(
                f"{cell.place}: {cell.text!r} has no time zone. Pass zone='UTC', a fixed offset "
                "such as '+01:00', or a name such as 'Europe/Paris' if it follows summer time."
            )
        first, second = (
            stamp.replace(tzinfo=stamp.tzinfo or zone, fold=fold).astimezone(UTC) for fold in (0, 1)
        )
        if first > second:
            raise ValueError(
                f"{cell.place}: clocks in {zone} skipped {cell.text!r}. Is the zone right?"
            )
        again = first < second and latest is not None and first <= latest
        if first < second:
            doubtful[stamp.date()] = None if again else cell
        found[at] = latest = second if again else first
    for cell in filter(None, doubtful.values()):
        raise ValueError(
            f"{cell.place}: {cell.text!r} came twice in {zone}, and the file does not show which "
            "is meant. Add the offset to it."
        )
    return [found[at] for at in range(len(cells))]


def _parsed(cell: Cell, dayfirst: bool) -> datetime:
    from dateutil import parser

    try:
        return datetime.fromisoformat(cell.text)
    except ValueError:
        pass
    # dateutil would read UTC+1 as POSIX does, an hour behind.
    text = re.sub(r"(?i)(UTC|GMT)\s*(?=[+-]\d)", "", cell.text)
    text, midnights = re.subn(r"(?<=[ T])24(?=:00)", "00", text)
    try:
        year_first = text[:4].isdigit()
        stamp = parser.parse(text, dayfirst=dayfirst and not year_first, tzinfos=_fixed_zone)
    except (ValueError, LookupError, OverflowError) as error:
        raise ValueError(
            f"{cell.place}: {cell.text!r} is not a time. Write it as 2024-03-31 14:00+01:00."
        ) from error
    return stamp + timedelta(days=midnights)


def _fixed_zone(name: str | None, seconds: int | None) -> tzinfo | None:
    if name is None and seconds is None:
        return None
    return timezone(timedelta(seconds=3600 * _HOURS[str(name)] if seconds is None else seconds))
