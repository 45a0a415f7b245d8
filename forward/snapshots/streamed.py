"""A field whose runs stay on disk until they are asked for."""

import mmap
from collections.abc import Callable
from typing import Any

import numpy as np

from forward.arrays import Array


class Streamed:
    """Reads like an array with the run as its first axis, and holds none of it in memory."""

    def __init__(self, shape: tuple[int, ...], load: Callable[[int], Array]) -> None:
        self.shape, self._load = shape, load

    @classmethod
    def from_memory_map(cls, array: np.memmap) -> "Streamed":
        """The runs of ``np.load(path, mmap_mode="r")``."""
        mapping: Any = array
        while isinstance(mapping, np.ndarray):
            mapping = mapping.base

        def load(run: int) -> Array:
            values = np.array(array[run], dtype=np.float64)
            if array.mode == "r" and hasattr(mapping, "madvise"):
                mapping.madvise(mmap.MADV_DONTNEED)  # or every page that was read stays resident
            return values

        return cls(array.shape, load)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Array:
        runs, *rest = index if isinstance(index, tuple) else (index,)
        chosen = np.arange(len(self))[runs]
        if chosen.ndim == 0:
            return self._load(int(chosen))[*rest]
        return np.stack([self._load(run)[*rest] for run in chosen])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype=dtype)

    def take(self, runs: Any, axis: int = 0) -> "Streamed":
        """Some of the runs, still on disk."""
        return Streamed((len(runs), *self.shape[1:]), lambda run: self._load(runs[run]))
