"""Runs on all cores, in worker processes that need no ``__main__`` guard."""

import functools
import pickle
import time
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle
import loky

from forward import progress
from forward.threads import WORKER_ENVIRONMENT, one_thread

# Starting workers takes about a second, so shorter jobs finish sooner where they are.
_WORTH_STARTING_SECONDS = 2.0
_CHUNK_SECONDS = 0.5


@one_thread()
def map_in_order[M, P, R](task: Callable[[M, P], R], model: M, points: Sequence[P]) -> list[R]:
    """``[task(model, point) for point in points]``, handed to workers once that would be quicker.

    ``LOKY_MAX_CPU_COUNT`` limits the number of workers.
    """
    results: list[R] = []
    quickest = float("inf")
    with progress.bar("full solves", len(points), unit="solve") as bar:
        for point in points:
            started = time.perf_counter()
            results.append(task(model, point))
            bar.update()
            quickest = min(quickest, time.perf_counter() - started)
            left = len(points) - len(results)
            # A first run often pays for set-up, so it speaks for the rest only if it is long.
            timed = len(results) > 1 or quickest > _WORTH_STARTING_SECONDS
            worthwhile = left > 1 and left * quickest > _WORTH_STARTING_SECONDS
            if timed and worthwhile and (workers := loky.cpu_count()) > 1:
                break
        else:
            return results

        try:
            packed = cloudpickle.dumps(model)
        except (pickle.PicklingError, TypeError) as error:
            raise TypeError(
                f"the model cannot be sent to worker processes ({error}). Create that object "
                "inside the model's function, or set LOKY_MAX_CPU_COUNT=1 to solve in this process."
            ) from error
        size = max(1, int(_CHUNK_SECONDS / quickest))
        chunks = [points[start : start + size] for start in range(len(results), len(points), size)]
        pool = loky.get_reusable_executor(max_workers=workers, env=WORKER_ENVIRONMENT)
        try:
            for chunk in pool.map(functools.partial(_work, task, packed), chunks):
                results += chunk
                bar.update(len(chunk))
        except BaseException:
            pool.shutdown(wait=False, kill_workers=True)
            raise
    return results


# A worker keeps its model between chunks, and with it any symbolic factorisation.
_unpack = functools.lru_cache(maxsize=1)(pickle.loads)


def _work(task: Callable[[Any, Any], Any], packed: bytes, points: Sequence[Any]) -> list[Any]:
    model = _unpack(packed)
    return [task(model, point) for point in points]
