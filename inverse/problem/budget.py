"""The count of full solves and seconds, and the ways in which a run can fall short."""

import math
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

# A run that has passed its forecast may end at once, or go on for as long again.
_OVERRUN = 1.5


class Stalled(Exception):
    """The run cannot reach a verdict. The message says what to change."""


class OutOfSolves(Stalled):
    """The next step would pass `max_solves`."""


@dataclass
class Budget:
    """Full solves are charged here before they are made, so that the limit is a hard one.

    Attributes:
        batch: the solves that can run at once, if the user has said.
        rounds: the sets of solves that could each run at once.
        expected: the solves in all, as far as can be told; 0 if nothing can.
        solves: by stage.
        seconds: by stage, up to the last call of `enter`.
    """

    limit: float = math.inf
    batch: int | None = None
    adjoint_solves: int = 0
    rounds: int = 0
    solves: Counter[str] = field(default_factory=Counter)
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    expected: float = 0
    _announced: int = 0
    _stage: str = "search"
    _since: float = field(default_factory=time.perf_counter)

    @property
    def full_solves(self) -> int:
        """In all stages."""
        return self.solves.total()

    @property
    def left(self) -> float:
        """The full solves that may still be made."""
        return self.limit - self.full_solves

    def in_batches(self, solves: float, most: float = math.inf) -> int:
        """At least this many, so that no worker is idle; but no more than can be afforded."""
        size = self.batch or 1
        return int(min(size * math.ceil(solves / size), most, self.left))

    def expect(self, more: float) -> None:
        """Forecast this many further solves."""
        self.expected = self.full_solves + more

    def revised_forecast(self) -> int | None:
        """The solves to expect in all, if that is news."""
        if self.expected and self.full_solves >= self.expected:
            self.expected = _OVERRUN * self.full_solves
        total = int(min(float(f"{self.expected:.2g}"), self.limit))
        if total == self._announced or total <= self.full_solves:
            return None
        self._announced = total
        return total

    def enter(self, stage: str) -> None:
        """From now on, solves and time count for this stage."""
        before, self._since = self._since, time.perf_counter()
        self.seconds[self._stage] += self._since - before
        self._stage = stage

    def charge(self, solves: int, adjoint: int = 0) -> None:
        """Count solves that are about to be made."""
        if solves > self.left:
            raise OutOfSolves(
                f"{self.full_solves:,} full solves are spent, and the next step needs {solves:,} "
                f"more. Raise max_solves above {self.limit:,}."
            )
        self.solves[self._stage] += int(solves)
        self.adjoint_solves += adjoint
        self.rounds += math.ceil(solves / self.batch) if self.batch else solves > 0
