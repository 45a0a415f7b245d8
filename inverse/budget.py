"""The count of full solves, and the ways in which a run can fall short."""

import math
from dataclasses import dataclass


class Stalled(Exception):
    """The run cannot reach a verdict. The message says what to change."""


class OutOfSolves(Stalled):
    """The next step would pass `max_solves`."""


@dataclass
class Budget:
    """Full solves are charged here before they are made, so that the limit is a hard one."""

    limit: float = math.inf
    full_solves: int = 0
    adjoint_solves: int = 0

    @property
    def left(self) -> float:
        """The full solves that may still be made."""
        return self.limit - self.full_solves

    def charge(self, solves: int, adjoint: int = 0) -> None:
        """Count solves that are about to be made."""
        if solves > self.left:
            raise OutOfSolves(
                f"{self.full_solves:,} full solves are spent, and the next step needs {solves:,} "
                f"more. Raise max_solves above {self.limit:,}."
            )
        self.full_solves += solves
        self.adjoint_solves += adjoint
