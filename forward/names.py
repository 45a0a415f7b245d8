"""Checks on names that users type, with messages that point at the likely slip."""

import difflib
from collections import Counter
from collections.abc import Collection, Iterable


def distinct(names: Iterable[str], kind: str) -> tuple[str, ...]:
    """The names as a tuple, refused unless they are one or more different strings."""
    listed = (names,) if isinstance(names, str) else tuple(names)
    if not listed or not all(isinstance(name, str) and name for name in listed):
        raise ValueError(f"expected one or more {kind} names, as strings; received {listed}.")
    for name, count in Counter(listed).items():
        if count > 1:
            raise ValueError(f"the {kind} name {name!r} is used {count} times; rename one.")
    return listed


def require_known(names: Iterable[str], known: Collection[str], kind: str, given_in: str) -> None:
    """Refuse the first name that the model does not have."""
    lookup = {name.casefold(): name for name in known}
    members = set(known)
    for name in names:
        if name not in members:
            typed = str(name).casefold()
            close = [each for each in lookup if each.startswith((f"{typed}_", f"{typed}@"))]
            close = close or difflib.get_close_matches(typed, lookup, n=1, cutoff=0.5)
            hint = f" Did you mean {lookup[close[0]]!r}?" if close else ""
            raise ValueError(
                f"{name!r} in {given_in} is not one of the {kind}s ({listing(known)}).{hint}"
            )


def require_exactly(names: Collection[str], parameters: Collection[str], given_in: str) -> None:
    """Refuse a name that is not a parameter, and a parameter that is not named."""
    missing = [name for name in parameters if name not in names]
    require_known(names, parameters, "parameter", given_in)
    if missing:
        raise ValueError(
            f"{listing(missing)} must be added to {given_in}: the model needs them all."
        )


def positions(names: Iterable[str], among: Iterable[str]) -> list[int]:
    """Where each of the names stands."""
    place = {name: index for index, name in enumerate(among)}
    return [place[name] for name in names]


def listing(names: Collection[str], most: int = 12) -> str:
    """Quoted names for a message, cut short when they are many."""
    shown = ", ".join(repr(name) for name in list(names)[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
