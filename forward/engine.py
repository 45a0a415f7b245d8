"""The tensor engine: TensorFlow, or JAX when ``RETRODICT_ENGINE=jax``.

This is the only file that imports either. Tensor code takes ``tf`` and ``tfp`` from here and runs
unchanged on both. They load at first use, which keeps importing the packages quick.
"""

import contextlib
import contextvars
import functools
import gc
import itertools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from forward import progress
from forward.arrays import Array
from forward.device import Device

type Tensor = Any

# Rows per compiled call. Every shape is compiled anew, so batches are padded to one of two sizes.
BLOCK = 64
_LARGE_BLOCK = 1024
_GPU_BLOCKS = 4096, 65_536
_USUAL_ROW_BYTES, _PADDED_ENTRIES = 2**18, 2**17
# On a CPU this compiles a quarter sooner, which suits short runs. Its code can be slower.
_QUICK_COMPILATION = "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters"
# TensorFlow never frees what XLA has compiled. This many programs hold about 5 GB.
_MOST_PROGRAMS = 400
_programs = itertools.count()


@functools.cache
def name() -> str:
    """The engine in use, ``"tensorflow"`` or ``"jax"``; fixed for the life of the process."""
    chosen = os.environ.get("RETRODICT_ENGINE", "").lower() or "tensorflow"
    if chosen not in ("tensorflow", "jax"):
        raise ValueError(f"RETRODICT_ENGINE is {chosen!r}; set it to 'tensorflow' or 'jax'.")
    return chosen


@functools.cache
def _modules() -> SimpleNamespace:
    # The import makes a million objects that never die. Scanning them for garbage, then and at
    # every later collection, would cost several seconds of a short run.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return _import_tensorflow() if name() == "tensorflow" else _import_jax()
    finally:
        gc.freeze()
        if collecting:
            gc.enable()


def _import_tensorflow() -> SimpleNamespace:
    # TensorFlow's start-up notices would bury our own progress lines.
    # Level 1 is not the user's choice but JAX's, which ArviZ imports wherever it is installed.
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL", "1") == "1":
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("XLA_FLAGS", _QUICK_COMPILATION)
    if cache := os.environ.get("RETRODICT_CACHE"):
        flag = f'--tf_xla_persistent_cache_directory="{Path(cache).expanduser()}"'
        os.environ["TF_XLA_FLAGS"] = f"{flag} {os.environ.get('TF_XLA_FLAGS', '')}"
    with _hidden("keras", "jax"):
        import tensorflow
        import tensorflow_probability

    # TF32 keeps three digits of a product, and a good network needs five.
    tensorflow.config.experimental.enable_tensor_float_32_execution(False)
    # Each surrogate is compiled afresh on purpose, which TensorFlow takes for a mistake.
    tensorflow.get_logger().addFilter(lambda record: "retracing" not in record.getMessage())
    return SimpleNamespace(tf=tensorflow, tfp=tensorflow_probability)


def _import_jax() -> SimpleNamespace:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    try:
        import jax
    except ImportError as error:
        raise ImportError("RETRODICT_ENGINE=jax needs JAX: run pip install '.[jax]'.") from error
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")  # not TF32
    on_gpu = jax.default_backend() != "cpu" and not jax.config.jax_compilation_cache_dir
    # A CPU's programs would crash an older one that shares the home folder.
    if cache := os.environ.get("RETRODICT_CACHE", "~/.cache/retrodict" if on_gpu else ""):
        jax.config.update("jax_compilation_cache_dir", str(Path(cache).expanduser()))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    with _hidden("tensorflow"):
        from tensorflow_probability.substrates import jax as substrate

        return SimpleNamespace(tf=substrate.tf2jax, tfp=substrate, jax=jax)


@functools.cache
def device() -> Device:
    """The first GPU that the engine sees, or else the CPU."""
    if name() == "jax":
        first = _modules().jax.local_devices()[0]
        memory = 0 if first.platform == "cpu" else first.memory_stats()["bytes_limit"]
        return Device(first.device_kind, memory) if memory else Device()
    if not (gpus := _modules().tf.config.get_visible_devices("GPU")):
        return Device()
    from tensorflow.python.client import device_lib

    limits = [d.memory_limit for d in device_lib.list_local_devices() if d.device_type == "GPU"]
    details = _modules().tf.config.experimental.get_device_details(gpus[0])
    return Device(details.get("device_name", "GPU"), limits[0])


@contextlib.contextmanager
def _hidden(*modules: str) -> Iterator[None]:
    """Each engine imports these if it can, unused, for up to three seconds and 600 MB."""
    unloaded = [module for module in modules if module not in sys.modules]
    sys.modules.update(dict.fromkeys(unloaded))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for module in unloaded:
            del sys.modules[module]


@functools.cache
def _numpy_tf() -> Any:
    _modules()
    from tensorflow_probability.python.internal.backend import numpy

    return numpy.v2


_interpreting = contextvars.ContextVar("interpreting", default=False)


class _Deferred:
    """Stands for a module of the engine until one of its attributes is asked for."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        if self._module == "tf" and _interpreting.get():
            return getattr(_numpy_tf(), attribute)
        return getattr(getattr(_modules(), self._module), attribute)


tf: Any = _Deferred("tf")
tfp: Any = _Deferred("tfp")


class Loaded:
    """Sent to a worker ahead of any tensors, it has the engine set up before they are unpickled."""

    def __init__(self) -> None:
        _modules()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Loaded, ()


def seed(rng: np.random.Generator, *count: int) -> Tensor:
    """A stateless seed for one random tensor operation, or a row for each of several."""
    return rng.integers(2**31, size=(*count, 2)).astype(np.uint32 if name() == "jax" else np.int32)


def compiled(function: Callable[..., Any], *, calls_host: bool = False) -> Callable[..., Any]:
    """Compile a pure function of tensors with XLA. The result takes and returns NumPy arrays.

    A function that uses `on_host` must say so: TensorFlow cannot put such a call into XLA.
    """
    if name() == "jax":
        program = _modules().jax.jit(function)
    else:
        program = tf.function(function, jit_compile=not calls_host and _room(), autograph=False)
    return lambda *arguments: _map(np.asarray, program(*arguments))


def _room() -> bool:
    if (count := next(_programs)) == _MOST_PROGRAMS:
        progress.say(
            "TensorFlow never frees compiled programs, so this process goes on without XLA, which "
            "can be slower. Start a new process, or set RETRODICT_ENGINE=jax."
        )
    return count < _MOST_PROGRAMS


def eagerly(function: Callable[[Array], Tensor], rows: Array) -> Array:
    """Run a few operations that treat each row alone, without a program of their own."""
    length = len(rows)
    if name() == "jax":  # which compiles each operation for each shape
        usual = min(2 * _LARGE_BLOCK, _PADDED_ENTRIES // rows.shape[1])
        rows = np.resize(rows, (max(length, usual), rows.shape[1]))
    return np.asarray(function(rows))[:length]


def resident(arrays: Any) -> Any:
    """Nested arrays on the engine's device, for a program that is given them many times."""
    return tf.nest.map_structure(tf.convert_to_tensor, arrays)


def batched(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that treats each row alone, for batches of any length.

    What is passed as ``shared=`` goes whole to every block, as the function's first arguments.
    """
    program = compiled(function)
    small, large = BLOCK, _LARGE_BLOCK
    if device().is_gpu:
        small, large = (device().rows(_USUAL_ROW_BYTES, most) for most in _GPU_BLOCKS)

    def run(*arguments: Any, shared: Sequence[Any] = ()) -> Any:
        nonlocal small, large
        length = len(tf.nest.flatten(arguments)[0])
        block = small if length < 8 * max(small, _LARGE_BLOCK) else large
        rows = np.minimum(np.arange(length + -length % block), length - 1).reshape(-1, block)
        try:
            parts = [program(*shared, *_map(lambda x, at=at: x[at], arguments)) for at in rows]
        except Exception as error:
            if block == 1 or not _out_of_memory(error):
                raise
            small, large = min(small, block // 2), block // 2
            return run(*arguments, shared=shared)
        return _map(lambda *pieces: np.concatenate(pieces)[:length], *parts)

    return run


@contextlib.contextmanager
def interpreted() -> Iterator[None]:
    """Run ``tf`` code on NumPy arrays, for a function that is used too briefly to compile."""
    token = _interpreting.set(True)
    try:
        yield
    finally:
        _interpreting.reset(token)


def on_host(
    function: Callable[[Array], Sequence[Array]], argument: Tensor, shapes: Sequence[Sequence[int]]
) -> list[Tensor]:
    """Call a NumPy function from tensor code. No gradient flows through the call."""
    argument = tf.stop_gradient(argument)
    if name() == "jax":
        jax = _modules().jax
        kinds = [jax.ShapeDtypeStruct(shape, np.float64) for shape in shapes]
        return list(jax.pure_callback(lambda x: list(function(np.asarray(x))), kinds, argument))
    results = tf.numpy_function(function, [argument], [tf.float64] * len(shapes))
    return [tf.ensure_shape(result, shape) for result, shape in zip(results, shapes, strict=True)]


def _out_of_memory(error: Exception) -> bool:
    return "RESOURCE_EXHAUSTED" in str(error) or type(error).__name__ == "ResourceExhaustedError"


def _map(function: Callable[..., Any], *structures: Any) -> Any:
    """Apply a function to the arrays in nested tuples and dicts; ``None`` stays ``None``."""
    first = structures[0]
    if isinstance(first, dict):
        return {key: _map(function, *(each[key] for each in structures)) for key in first}
    if isinstance(first, tuple | list):
        return tuple(_map(function, *items) for items in zip(*structures, strict=True))
    return None if first is None else function(*structures)
