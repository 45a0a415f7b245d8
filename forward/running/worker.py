"""The inside of a worker process: jobs arrive on standard input, and results leave one by one."""

import contextlib
import faulthandler
import os
import pickle
import queue
import sys
import threading
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import cloudpickle

from forward.running.files import tail

_LOG_BYTES = 2**16
_finishing = threading.Lock()
_own_log: Path | None = None


def serve(log: str) -> None:
    """Work until the parent closes the pipe, or dies."""
    global _own_log
    _own_log = Path(log)
    # The solver must neither read the jobs nor print into the results.
    jobs, results = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable()
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(jobs, inbox), daemon=True).start()

    def reply(kind: str, value: Any = None) -> None:
        results.write(cloudpickle.dumps((kind, value)))
        results.flush()

    while True:
        packed, items = inbox.get()
        try:
            if packed is not None:
                task = pickle.loads(packed)
            reply("started")
            for item in items:
                os.ftruncate(2, 0)
                reply("done", task(item))
        except Exception as error:
            error.add_note(f"In a worker process:\n{traceback.format_exc()}")
            reply("raised", error)


def _listen(jobs: IO[bytes], inbox: queue.SimpleQueue[Any]) -> None:
    with contextlib.suppress(EOFError, pickle.UnpicklingError):
        while True:
            inbox.put(pickle.load(jobs))
    with _finishing:
        kill_children(os.getpid())
        if _own_log:
            with contextlib.suppress(OSError):
                _own_log.unlink()
        os._exit(0)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """A worker that is told to end finishes this block first."""
    with _finishing:
        yield


def kill_children(pid: int) -> None:
    """End every process that a solver has started."""
    import psutil

    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                child.kill()


def printed(log: Path | None = None) -> str:
    """The end of what a worker's current task has printed; by default this process's own."""
    if (log := log or _own_log) is None:
        return ""
    sys.stdout.flush()
    return tail(log, _LOG_BYTES)
