"""One thread per BLAS library while our own numerics run."""

import contextlib
import functools
import sys
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController

WORKER_ENVIRONMENT = dict.fromkeys(
    (
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "MKL_NUM_THREADS",
        "NUMBA_NUM_THREADS",
        "TF_NUM_INTRAOP_THREADS",
    ),
    "1",
)


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Compute as a worker process does, so that no digit depends on the number of cores.

    It is also quicker: NumPy and SciPy each bring a thread pool, and the idle one spins.
    """
    import scipy.linalg  # noqa: F401 (only libraries that are loaded can be limited)

    with _controller(len(sys.modules)).limit(limits=1):
        yield


@functools.lru_cache(maxsize=1)
def _controller(modules_loaded: int) -> ThreadpoolController:
    """Finding the libraries takes longer than a small solve, so it is redone only after imports."""
    return ThreadpoolController()
