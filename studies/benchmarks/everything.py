"""Every public function, on a small and a ten times larger input: seconds and peak memory.

The engine is loaded beforehand, and compilation counts. Memory is this process's growth.
"""

import argparse
import contextlib
import ctypes
import gc
import logging
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil
from everything_cases import CASES, UNTIMED

import forward
import inverse
import surrogates


def missing() -> set[str]:
    """Public names that no case times."""
    covered = {name.partition(".")[0] for case in CASES for name in case.names} | UNTIMED
    return {
        name for package in (forward, surrogates, inverse) for name in package.__all__
    } - covered


@contextlib.contextmanager
def _watched() -> Iterator[list[int]]:
    process, done, sizes = psutil.Process(), threading.Event(), []

    def watch() -> None:
        while not done.wait(0.005):
            sizes.append(process.memory_info().rss)

    gc.collect()
    with contextlib.suppress(OSError):
        ctypes.CDLL("libc.so.6").malloc_trim(0)  # or freed pages would hide the next peak
    sizes.append(process.memory_info().rss)
    (watcher := threading.Thread(target=watch)).start()
    try:
        yield sizes
    finally:
        done.set()
        watcher.join()


def measure(work: Callable[[], object]) -> tuple[float, float]:
    """Seconds and megabytes."""
    with _watched() as sizes:
        started = time.perf_counter()
        work()
        seconds = time.perf_counter() - started
    return seconds, (max(sizes) - sizes[0]) / 1e6


def main() -> None:
    """Print the table in Markdown."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only the cases that time these")
    wanted = set(parser.parse_args().names)
    logging.getLogger("retrodict").setLevel("WARNING")
    warnings.simplefilter("ignore", inverse.TruncationWarning)
    inverse.Normal(0, 1)
    print("| Function | Small input | Seconds | MB | Ten times larger: seconds | MB |")
    print("|---|---|---|---|---|---|")
    for case in CASES:
        if not wanted or wanted & set(case.names):
            figures = []
            for scale in (1, 10):
                with tempfile.TemporaryDirectory() as folder:
                    work = case.prepare(scale, Path(folder))
                    figures.append("{:.2f} | {:.0f}".format(*measure(work)))
            names = ", ".join(f"`{name}`" for name in case.names)
            print(f"| {names} | {case.size} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main()
