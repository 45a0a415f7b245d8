"""A peer's line to few_solves.py, which runs the solver, counts the solves and scores the answers.

A peer sees the unknowns in the coordinates in which their prior is standard normal.
"""

import os
import pickle
import resource
import sys
from typing import Any

import numpy as np

LADDER = (10, 15, 20, 30, 45, 60, 90, 120, 180, 240, 360, 500, 700, 1000, 1400, 2000, 2800, 4000)
TARGET, DRAWS = 0.1, 40_000


class Link:
    """From the command line ``PROBLEM SIZE SEED SECONDS``; the last limits the CPU time."""

    def __init__(self) -> None:
        self.problem = sys.argv[1]
        self.size, self.seed, seconds = map(int, sys.argv[2:])
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds + 5))
        self._out = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # what a peer prints must stay off the line

    def residuals(self, z: np.ndarray) -> np.ndarray:
        """One solve. The negative log-posterior is half the sum of their squares."""
        return self._ask("solve", np.ravel(z))

    def log_density(self, z: np.ndarray) -> float:
        """One solve."""
        return float(-(self.residuals(z) ** 2).sum() / 2)

    def answer(self, draws: np.ndarray) -> float:
        """Hand in draws, and get their error. Of answers for the same solves, the best counts."""
        return self._ask("answer", draws)

    def start_again(self) -> None:
        """Begin a run that uses nothing of the last, and whose solves count from zero."""
        self._ask("start again", None)

    def _ask(self, kind: str, content: Any) -> Any:
        pickle.dump((kind, content), self._out)
        self._out.flush()
        return pickle.load(sys.stdin.buffer)
