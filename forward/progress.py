"""Progress on standard error. Raise the level of the ``retrodict`` logger to silence it."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm


class _AboveTheBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)


_logger = logging.getLogger("retrodict")
_logger.addHandler(_AboveTheBars())
_logger.setLevel(_logger.level or logging.INFO)
_logger.propagate = False


def say(line: str) -> None:
    """Tell the user what is happening."""
    _logger.info(line)


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """For work that is one step of a longer job."""
    level = _logger.level
    _logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        _logger.setLevel(level)


def duration(seconds: float) -> str:
    """A time in the unit that suits it."""
    for unit, size in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 1.6 * size:
            return f"{float(f'{seconds / size:.2g}'):g} {unit}"
    return f"{seconds:.2g} s"


def bar(label: str, total: float | None, unit: str = "step") -> Any:
    """A progress bar that appears only if the work takes more than two seconds."""
    return tqdm(
        desc=label,
        total=total,
        unit=unit,
        delay=2,
        leave=False,
        mininterval=0.2 if sys.stderr.isatty() else 10,
        disable=not _logger.isEnabledFor(logging.INFO),
    )
