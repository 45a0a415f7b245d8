"""What the benchmarks share: their command line, the peers' interpreters and a count of solves."""

import argparse
import logging
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))  # the studies define some of the cases


def peer(environment: str, script: str, *arguments: object) -> list[str]:
    """The command that runs a script in an environment of `make peers`."""
    python = HERE.parents[1] / ".peers" / environment / "bin" / "python"
    return [str(each) for each in (python, HERE / script, *arguments)]


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    """The result and the seconds."""
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def ess(draws: np.ndarray) -> float:
    """The smallest bulk or tail ESS of (chain, draw, parameter) draws."""
    import arviz as az

    return float(min(az.ess(draws).min(), az.ess(draws, method="tail", prob=0.89).min()))


class Tally:
    """Counts its calls in any process, each as a byte in a file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.write_bytes(b"")

    def __call__(self) -> None:
        with self.path.open("ab") as file:
            file.write(b".")

    @property
    def count(self) -> int:
        """So far."""
        return self.path.stat().st_size


def run_parts(description: str | None, *parts: Callable[[argparse.Namespace], None]) -> None:
    """Run the parts that the command line names, or all. Each gets a ``scratch`` folder."""
    named = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", choices=named)
    parser.add_argument("--data", type=Path, help="the folder of any outside data")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--alone", action="store_true", help="leave out the samplers' peers")
    options = parser.parse_args()
    logging.getLogger("retrodict").setLevel(os.environ.get("LOG_LEVEL", "WARNING"))
    sys.stdout.reconfigure(line_buffering=True)
    for name in options.parts or named:
        with tempfile.TemporaryDirectory() as scratch:
            options.scratch = Path(scratch)
            named[name](options)
