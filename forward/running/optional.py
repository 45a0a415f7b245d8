"""Outputs that a run may leave undefined, as the code inside one solve sees them."""

import contextlib
import contextvars
from collections.abc import Iterable, Iterator

_names: contextvars.ContextVar[tuple[str, ...]] = contextvars.ContextVar("optional", default=())


@contextlib.contextmanager
def allowing(outputs: Iterable[str]) -> Iterator[None]:
    """For the length of a solve. It reaches the solver through any models that wrap it."""
    token = _names.set(tuple(outputs))
    try:
        yield
    finally:
        _names.reset(token)


def any_optional() -> bool:
    """Whether this solve has such outputs."""
    return bool(_names.get())


def is_optional(output: str) -> bool:
    """Whether the solver's output is one, under its own name or an event's ``event:output``."""
    return any(name == output or name.endswith(f":{output}") for name in _names.get())
