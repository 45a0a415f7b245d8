"""Three ways to the leading right singular vectors of a matrix that arrives in blocks of rows."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from forward.arrays import Array

type Blocks = Callable[[], Iterator[Array]]
type Modes = tuple[Array, Array]
"""Singular values, and their vectors as rows."""

_SVD_WORK = 5e8
_OVERSAMPLING = 8
_STACK_GROWTH_BYTES = 2**27


class Cut(NamedTuple):
    """Keep the fewest modes that miss at most `tolerance` of `energy`, and at most `rank`."""

    energy: float
    tolerance: float
    rank: int

    def count(self, squares: Array, lost: float = 0.0) -> int:
        """How many of these descending squared values to keep, if `lost` is gone already."""
        # Summed from the small end, the tails keep their digits.
        tails = np.cumsum(squares[::-1])[::-1] + lost
        return int(np.clip((tails > self.tolerance * self.energy).sum(), 1, self.rank))


def direct(blocks: Blocks, shape: tuple[int, int], cut: Cut, rng: np.random.Generator) -> Modes:
    """From the whole matrix."""
    matrix, row = np.empty(shape), 0
    for block in blocks():
        matrix[row : (row := row + len(block))] = block
    return _leading(matrix, cut)


def two_step(blocks: Blocks, shape: tuple[int, int], cut: Cut, rng: np.random.Generator) -> Modes:
    """Compress each block, stack the modes times their singular values, and compress again."""
    stack, lost = np.empty((0, shape[1])), 0.0

    def compressed(rows: Array, share: float) -> Array:
        nonlocal lost
        energy = float(np.vdot(rows, rows))
        allowance = cut.tolerance * share / 10
        values, modes = _leading(
            rows, Cut(cut.energy, allowance, cut.rank * 5 // 4 + _OVERSAMPLING)
        )
        lost += min(max(energy - (values**2).sum(), 0), allowance * cut.energy)
        return values[:, None] * modes

    room = limit = min(500, _STACK_GROWTH_BYTES // (8 * shape[1]))
    for block in blocks():
        share = len(block) / shape[0]
        stack = np.vstack([stack, compressed(block, share)])
        if len(stack) > limit:
            stack = compressed(stack, share)
            limit = len(stack) + room
    return _leading(stack, cut, lost)


def randomised(blocks: Blocks, shape: tuple[int, int], cut: Cut, rng: np.random.Generator) -> Modes:
    """Sketch the row space and decompose within it, with twice the sketch until that suffices."""
    size, most = 32, min(cut.rank + _OVERSAMPLING, *shape)
    while True:
        size = min(size, most)
        space = _span((rng.standard_normal((size, len(block))), block) for block in blocks())
        # One power iteration, for spectra that fall slowly.
        space = _span(((block @ space.T).T, block) for block in blocks())
        reduced = np.vstack([block @ space.T for block in blocks()])
        lost = max(cut.energy - float(np.vdot(reduced, reduced)), 0)
        values, modes = _leading(reduced, cut, lost)
        if len(values) + _OVERSAMPLING <= size or size == most:
            return values, modes @ space
        size *= 2


def _span(products: Iterator[tuple[Array, Array]]) -> Array:
    """Orthonormal rows that span a sum of matrix products, with no second array of its size."""
    from scipy.linalg import blas, qr

    left, block = next(products)
    total = left @ block
    for left, block in products:
        blas.dgemm(1.0, block.T, left.T, beta=1.0, c=total.T, overwrite_c=True)
    return qr(total.T, mode="economic", overwrite_a=True, check_finite=False)[0].T


def _leading(matrix: Array, cut: Cut, lost: float = 0.0) -> Modes:
    if matrix.size * min(matrix.shape) < _SVD_WORK or cut.tolerance < 1e-15 or not cut.energy:
        _, values, modes = np.linalg.svd(matrix, full_matrices=False)
        count = cut.count(values**2, lost)
        return values[:count], modes[:count].copy()
    # The smaller Gram matrix is several times cheaper, and good to 1e-16 of the energy.
    wide = len(matrix) < matrix.shape[1]
    squares, vectors = np.linalg.eigh(matrix @ matrix.T if wide else matrix.T @ matrix)
    squares = np.where(squares > 1e-15 * squares[-1], squares, 0)[::-1]
    count = min(cut.count(squares, lost), max(int(np.count_nonzero(squares)), 1))
    values, modes = np.sqrt(squares[:count]), vectors.T[::-1][:count].copy()
    if wide:
        modes = (modes / values[:, None]) @ matrix
        # Squaring has cost the small modes some orthogonality.
        modes = np.linalg.inv(np.linalg.cholesky(modes @ modes.T)) @ modes
    return values, modes


METHODS = {"direct": direct, "two-step": two_step, "randomised": randomised}
