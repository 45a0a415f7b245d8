"""The count of full solves and seconds, and the ways in which a run can fall short."""

import math
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field


class Stalled(Exception):
    """The run cannot reach a verdict. The message says what to change."""


class OutOfSolves(Stalled):
    """The next step would pass `max_solves`."""


@dataclass
class Budget:
    """Full solves are charged here before they are made, so that the limit is a hard one.

    Attributes:
        rounds: the sets of solves that could each run at once.
        solves: by stage.
        seconds: by stage, up to the last call of `enter`.
    """

    limit: float = math.inf
    adjoint_solves: int = 0
    rounds: int = 0
    solves: Counter[str] = field(default_factory=Counter)
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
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
        self.rounds += solves > 0
