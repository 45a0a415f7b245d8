"""Units of level and discharge, and where a column's title states one."""

import re

_FOOT = 0.3048
_SIZES = {
    **dict.fromkeys(("m", "metre", "metres", "meter", "meters"), 1.0),
    **{"cm": 0.01, "mm": 0.001},
    **dict.fromkeys(("ft", "foot", "feet"), _FOOT),
    **dict.fromkeys(("m3/s", "m³/s", "m^3/s", "m**3/s", "cumecs"), 1.0),
    **dict.fromkeys(
        ("cfs", "ft3/s", "ft³/s", "ft^3/s", "ft**3/s", "cubic feet per second"), _FOOT**3
    ),
}
_UNIT = "|".join(map(re.escape, sorted(_SIZES, key=len, reverse=True)))
_IN_TITLE = re.compile(
    rf"(.*?)(?:\s*[(\[]\s*({_UNIT})\b(?![/^*])[^()\[\]]*[)\]]|[,_ ]+({_UNIT}))", re.I
)


def without_unit(title: str) -> tuple[str, str]:
    """``Level [ft]``, ``level_ft`` and ``level, feet`` as a name and a unit, which may be empty."""
    match = _IN_TITLE.fullmatch(title)
    return (match[1], match[2] or match[3]) if match else (title, "")


def is_unit(text: str) -> bool:
    """Whether a cell is only a unit."""
    return text.strip("()[] ").casefold() in _SIZES


def in_si(stated: str, given: str | None, where: str) -> float:
    """The factor to metres or m³/s, from what a file states and what its user does."""
    units = [each.strip("()[] ").casefold() for each in (stated, given) if each]
    if not units:
        raise ValueError(f"{where} does not state its unit; pass unit='m', 'cm' or 'ft'.")
    for unit in (each for each in units if each not in _SIZES):
        raise ValueError(f"{where} has the unit {unit!r}; expected one of {[*_SIZES]}.")
    if len({_SIZES[unit] for unit in units}) > 1:
        raise ValueError(f"{where} is in {stated!r}, but unit={given!r} says otherwise.")
    return _SIZES[units[0]]
