"""Worker processes that can be lost one at a time, and need no ``__main__`` guard.

The usual pools break as a whole when one process dies, and cannot end a single task that hangs.
"""

import atexit
import contextlib
import math
import os
import pickle
import queue
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from forward.device import hiding_gpus
from forward.running import worker
from forward.threads import WORKER_ENVIRONMENT

_CHUNK_SECONDS = 0.05
_POLL_SECONDS = 0.1
_LEAST_PATIENCE, _PATIENCE = 60.0, 100
_SERVE = "import sys; from forward.running.worker import serve; serve(sys.argv[1])"


class Lost(NamedTuple):
    """A task whose process died, or had to be ended."""

    reason: str
    log: str


@dataclass
class Pace:
    """How long tasks have taken, and so how long one may take before it counts as hung."""

    timeout: float | None = None
    count: int = 0
    total: float = 0.0
    slowest: float = 0.0

    def note(self, seconds: float) -> None:
        """Record a task that came to an end by itself."""
        self.count, self.total = self.count + 1, self.total + seconds
        self.slowest = max(self.slowest, seconds)

    @property
    def mean(self) -> float:
        """Seconds per task; infinite while none has ended."""
        return self.total / self.count if self.count else math.inf

    @property
    def limit(self) -> float:
        """The seconds after which a task is ended."""
        usual = max(_LEAST_PATIENCE, _PATIENCE * self.slowest) if self.count else math.inf
        return self.timeout or usual


class _Worker:
    def __init__(self, setting: tuple[Any, ...]) -> None:
        self.setting, self.packed = setting, b""
        self.todo: deque[int] = deque()
        self.since = math.inf
        self.inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        handle, name = tempfile.mkstemp(prefix="retrodict-worker-", suffix=".log")
        os.close(handle)
        self.log = Path(name)
        path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)  # noqa: PTH100
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", _SERVE, name],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | WORKER_ENVIRONMENT | hiding_gpus() | {"PYTHONPATH": path},
                start_new_session=True,  # or Ctrl-C would look like a failed solve
            )
        self._jobs: Any = self.process.stdin
        threading.Thread(target=self._listen, args=(self.process.stdout,), daemon=True).start()

    def _listen(self, results: Any) -> None:
        with results:
            while True:
                try:
                    kind, value = pickle.load(results)
                except Exception:
                    return self.inbox.put((self, "died", None, time.monotonic()))
                self.inbox.put((self, kind, value, time.monotonic()))

    def give(self, packed: bytes, indices: Sequence[int], items: Sequence[Any]) -> None:
        self.todo, self.since = deque(indices), math.inf
        job = (None if packed == self.packed else packed, [items[index] for index in indices])
        self.packed = packed
        with contextlib.suppress(OSError):  # its death is reported by the listener
            self._jobs.write(pickle.dumps(job))
            self._jobs.flush()

    def dismiss(self) -> None:
        with contextlib.suppress(OSError):
            self._jobs.close()

    def end(self, deadline: float) -> None:
        """It ends itself unless compiled code is holding the interpreter."""
        self.dismiss()
        try:
            self.process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            worker.kill_children(self.process.pid)
            self.process.kill()
            self.process.wait()
        self.log.unlink(missing_ok=True)


_idle: list[_Worker] = []
_hiring = threading.Lock()


def _hire() -> _Worker:
    """An idle worker, if it was started as one would be now."""
    setting = (os.getpid(), Path.cwd(), tuple(sys.path), dict(os.environ))
    with _hiring:
        while _idle:
            each = _idle.pop()
            if each.setting == setting and each.process.poll() is None:
                return each
            _end([each])
    return _Worker(setting)


def _end(workers: Sequence[_Worker]) -> None:
    own = [each for each in workers if each.setting[0] == os.getpid()]  # not a forked parent's
    for each in own:
        each.dismiss()
    deadline = time.monotonic() + 1
    for each in own:
        each.end(deadline)


@atexit.register
def end_idle_workers() -> None:
    """Give back the memory of workers that wait for more."""
    with _hiring:
        _end(_idle)
        _idle.clear()


def in_workers(
    packed: bytes, items: Sequence[Any], count: int, pace: Pace
) -> Iterator[tuple[int, Any]]:
    """The index and result of each item as it ends, from a pickled task in `count` processes."""
    waiting, inbox = deque(range(len(items))), queue.SimpleQueue[Any]()
    busy: list[_Worker] = []
    try:
        while waiting or busy:
            while waiting and len(busy) < count:
                size = max(1, min(int(_CHUNK_SECONDS / (pace.mean + 1e-6)), len(items) // count))
                busy.append(hired := _hire())
                hired.inbox = inbox
                hired.give(
                    packed, [waiting.popleft() for _ in range(min(size, len(waiting)))], items
                )
            sender, kind, value, now = _next_event(inbox, busy, pace)
            if kind == "raised":
                raise value
            if kind == "done":
                pace.note(now - sender.since)
            elif kind in ("died", "hung"):
                value = _lost(sender, kind, pace)
            sender.since = now
            if kind != "started":
                index = sender.todo.popleft()
                if isinstance(value, Lost):
                    waiting.extendleft(sender.todo)
                    busy.remove(sender)
                elif not sender.todo:
                    busy.remove(sender)
                    _idle.append(sender)
                yield index, value
    finally:
        _end(busy)


def _next_event(
    inbox: queue.SimpleQueue[Any], busy: list[_Worker], pace: Pace
) -> tuple[_Worker, str, Any, float]:
    while True:
        oldest, now = min(busy, key=lambda each: each.since), time.monotonic()
        if now - oldest.since > pace.limit and inbox.empty():
            return oldest, "hung", None, now
        with contextlib.suppress(queue.Empty):
            if (event := inbox.get(timeout=_POLL_SECONDS))[0] in busy:
                return event


def _lost(process: _Worker, kind: str, pace: Pace) -> Lost:
    log = worker.printed(process.log)
    _end([process])
    if process.since == math.inf:
        raise ChildProcessError(f"a worker process died while it loaded the model:\n{log}")
    if kind == "hung":
        return Lost(f"was ended after {pace.limit:.3g} s; if it needs more, set timeout=", log)
    return Lost(f"killed its process (exit status {process.process.returncode})", log)
