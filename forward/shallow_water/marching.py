"""What the two drivers of the scheme have in common."""

from typing import NamedTuple, Protocol

from forward.arrays import Array

DEPTH, U, V, EDDIES, DRAG, STEP, PEAK, ARRIVAL, MARK = range(ROWS := 9)
"""The rows of a state. It has arrived where the depth has passed the mark."""


class Forcing(NamedTuple):
    """What drives each run. A rate is the change per second, from the run's present time."""

    cells: Array
    """(runs, 5, cells): the share of its longest local step that a cell takes, Manning's n, the
    eddies' mixing, a source's rise per second, and its rate."""
    boundary: Array
    """(runs, 3, edges): the kind, the value and its rate."""


class March(Protocol):
    """A driver, made for one geometry."""

    def __call__(
        self, states: Array, forcing: Forcing, times: Array, ends: Array, steps: int, local: bool
    ) -> tuple[Array, Array]:
        """States (runs, rows, cells) and times, after these steps or at each run's end.

        With `local`, each cell takes its own longest step, and the time stands still.
        """
