"""Where tasks run: in this process, in local workers, or on a Dask cluster."""

import contextlib
import functools
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cloudpickle
import loky

from forward import progress
from forward.running.fingerprint import is_users
from forward.running.pool import Lost, Pace, in_workers
from forward.threads import one_thread

type Executor = Any
"""``None`` for a local worker per core, a number of them, 0 for this process, or a Dask client."""

# Starting workers and loading a model takes about a second.
_WORTH_STARTING_SECONDS = 2.0
# Handing a batch to workers that are running already takes about a millisecond.
_WORTH_SENDING_SECONDS = 0.004
_packing = threading.Lock()


class Dispatcher:
    """Runs one task on many items.

    Args:
        isolate: never run the task in this process, which it might crash or hang. Otherwise,
            short jobs stay here.
        timeout: seconds per item; by default a hundred times the slowest so far, at least 60.
    """

    def __init__(
        self,
        task: Callable[[Any], Any],
        executor: Executor = None,
        *,
        isolate: bool = False,
        timeout: float | None = None,
    ) -> None:
        self._task, self._isolate, self.pace = task, isolate, Pace(timeout)
        self._client = executor if is_cluster(executor) else None
        valid = executor is None or (isinstance(executor, int) and 0 <= executor <= 1024)
        if not valid and self._client is None:
            raise TypeError(
                f"executor is {executor!r}; expected None, a number of local workers up to 1,024, "
                "or a dask.distributed.Client."
            )
        self._local: int = loky.cpu_count() if executor is None or self._client else executor

    @property
    def workers(self) -> int:
        """How many items can run at once."""
        return max(sum(self._client.nthreads().values()) if self._client else self._local, 1)

    def as_finished(self, items: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        """Each item's index and result, or `Lost`. Closing the iterator ends the work."""
        if self._client:
            yield from self._on_cluster(items)
            return
        for index, item in enumerate(items):
            if self._better_elsewhere(len(items) - index) and self._packed is not None:
                results = in_workers(self._packed, items[index:], self._local, self.pace)
                with contextlib.closing(results):  # type: ignore[type-var]
                    yield from ((index + offset, result) for offset, result in results)
                return
            started = time.monotonic()
            with one_thread():
                result = self._task(item)
            self.pace.note(time.monotonic() - started)
            yield index, result

    def _better_elsewhere(self, left: int) -> bool:
        if self._isolate or not self._local:
            return self._local > 0
        # A first run often pays for set-up, so it speaks for the rest only if it is long.
        count, slowest = self.pace.count, self.pace.slowest
        usual = (self.pace.total - slowest) / (count - 1) if count > 1 else slowest
        timed = count > 1 or slowest > _WORTH_STARTING_SECONDS
        long_job = self.pace.total - slowest > 2 * _WORTH_STARTING_SECONDS
        least = _WORTH_SENDING_SECONDS if long_job else _WORTH_STARTING_SECONDS
        return timed and min(left, self._local) > 1 and left * usual > least

    @functools.cached_property
    def _packed(self) -> bytes | None:
        try:
            return _pack(self._task)
        except Exception as error:
            progress.say(
                f"The model cannot be sent to worker processes ({error}), so it runs in this one, "
                "on one core and with no timeout. Create that object inside the model's function."
            )
            return None

    def _on_cluster(self, items: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        from distributed import as_completed

        if self._packed is None:
            raise TypeError("the model cannot be sent to the cluster, for the reason above.")
        client: Any = self._client
        job = functools.partial(_through_own_worker, self._packed, self.pace)
        futures = client.map(job, items, key="retrodict", pure=False)
        index_of = {future.key: index for index, future in enumerate(futures)}
        try:
            for future, (result, seconds) in as_completed(futures, client.loop, with_results=True):
                if not isinstance(result, Lost):
                    self.pace.note(seconds)
                yield index_of[future.key], result
                future.release()
        finally:
            client.cancel(futures)


def is_cluster(executor: Executor) -> bool:
    """Whether tasks run on machines that may not see this one's files."""
    distributed = sys.modules.get("distributed")
    return distributed is not None and isinstance(executor, distributed.Client)


def _through_own_worker(packed: bytes, known: Pace, item: Any) -> tuple[Any, float]:
    """Dask cannot end a task that hangs, and would hand one that crashes to three more workers."""
    pace = _cluster_pace(packed, known.timeout)
    if known.slowest > pace.slowest:
        pace.note(known.slowest)
    started = time.monotonic()
    ((_, result),) = in_workers(packed, [item], 1, pace)
    return result, time.monotonic() - started


@functools.lru_cache(maxsize=4)
def _cluster_pace(packed: bytes, timeout: float | None) -> Pace:
    return Pace(timeout)


def _pack(task: Callable[[Any], Any]) -> bytes:
    """The user's own modules go by value, so that workers see what was set or reloaded in them."""
    with _packing:
        known = cloudpickle.list_registry_pickle_by_value()
        own = [
            module
            for name, module in list(sys.modules.items())
            if name not in known and is_users(module) and module.__name__ == name
            if str(vars(module).get("__file__")).endswith(".py") and "__path__" not in vars(module)
        ]
        for module in own:
            cloudpickle.register_pickle_by_value(module)
        try:
            # One that holds a shared library or a lock can still be imported afresh.
            with contextlib.suppress(Exception):
                return cloudpickle.dumps(task)
        finally:
            for module in own:
                cloudpickle.unregister_pickle_by_value(module)
        return cloudpickle.dumps(task)
