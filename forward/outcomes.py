"""How one run of a model can end."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from forward.arrays import Array, Batch, describe

_LOG_LINES_SHOWN = 16


class SolveFailed(RuntimeError):
    """A run of the model gave no usable result."""


class WrongOutputs(ValueError):
    """The solver's answer has the wrong length or type."""


class Unreachable(ConnectionError):
    """The solver cannot be asked at all, which says nothing about the parameters."""


class Run(NamedTuple):
    """The result of one full solve."""

    outputs: Array
    fields: Mapping[str, Array] = {}


@dataclass(frozen=True, eq=False)
class Failure:
    """A run that raised, gave no finite outputs, hung or crashed."""

    parameters: Batch
    reason: str
    log: str = field(default="", repr=False)
    """The end of what it printed, with any traceback."""
    malformed: bool = field(default=False, repr=False)
    """Whether its outputs had the wrong length or type."""

    def __str__(self) -> str:
        return f"the solve at {describe(self.parameters)} {self.reason}"

    def error(self, remedy: str = "") -> SolveFailed:
        """The exception that stops a run for this failure."""
        lines = self.log.strip().splitlines()[-_LOG_LINES_SHOWN:]
        log = "".join(f"\n  | {line}" for line in lines)
        return SolveFailed(f"{str(self).rstrip('.')}. {remedy}".strip() + log)
