"""One thread per BLAS library while our own numerics run."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

WORKER_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"
)

_limited = ContextVar("limited", default=False)


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Compute as a worker process does, so that no digit depends on the number of cores.

    It is also quicker: NumPy and SciPy each bring a thread pool, and the idle one spins.
    """
    if _limited.get():
        yield
        return
    import scipy.linalg  # noqa: F401 (only libraries that are loaded can be limited)
    from threadpoolctl import threadpool_limits

    token = _limited.set(True)
    try:
        with threadpool_limits(1):
            yield
    finally:
        _limited.reset(token)
