"""The processor on which tensor code runs, and how much fits on it."""

import os
from dataclasses import dataclass
from pathlib import Path

# The rest is for what XLA holds between operations, which cannot be known before it compiles.
_SHARE = 1 / 4
_HIDDEN = {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}
_OWN = "RETRODICT_OWN_"


@dataclass(frozen=True)
class Device:
    """A CPU, or a GPU with this much `memory` in bytes."""

    name: str = "CPU"
    memory: int = 0

    @property
    def is_gpu(self) -> bool:
        return self.memory > 0

    def rows(self, row_bytes: float, most: int) -> int:
        """The largest power of two of rows that fits on a GPU, from one up to `most`."""
        fitting = int(min(_SHARE * self.memory / row_bytes, most))
        return 1 << max(fitting.bit_length() - 1, 0)


def may_have_gpu() -> bool:
    """False where that is plain without the seconds that it takes to load the engine."""
    driver = any(Path("/dev", name).exists() for name in ("nvidiactl", "dxg", "kfd"))
    return driver and os.environ.get("CUDA_VISIBLE_DEVICES") != ""


def hiding_gpus() -> dict[str, str]:
    """Settings for a worker process. A tensor library there would claim most of a GPU's memory."""
    if os.environ.get("RETRODICT_WORKERS_USE_GPU") == "1":
        return {}
    return _HIDDEN | {_OWN + name: os.environ.get(name, "unset") for name in _HIDDEN}


def with_gpus() -> dict[str, str]:
    """This process's environment, for a program of the user's, which may need a GPU."""
    environment = dict(os.environ)
    for name in _HIDDEN:
        if (own := environment.pop(_OWN + name, None)) == "unset":
            del environment[name]
        elif own is not None:
            environment[name] = own
    return environment
