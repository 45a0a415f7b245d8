"""Many small linear systems at once, as tensor code.

The batch is the last axis here, so that every step is one vectorised pass. XLA's own Cholesky
factorisation is several times slower on such batches, and slower still to differentiate.
"""

import numpy as np

from forward.engine import Tensor, tf


def solve_positive(matrices: Tensor, right_sides: Tensor) -> tuple[Tensor, Tensor]:
    """Solutions (size, batch) and log-determinants (batch,) for matrices (size, size, batch).

    First derivatives are exact. Higher ones are not.
    """
    frozen = tf.stop_gradient(matrices)
    inverse, log_determinant = map(tf.stop_gradient, _invert(frozen, symmetric=True))
    slope = tf.reduce_sum(inverse * (matrices - frozen), axis=(0, 1))
    return _refined(inverse, matrices, right_sides), log_determinant + slope


def solve_rows(transposed: Tensor, right_sides: Tensor) -> Tensor:
    """x with xᵀA = bᵀ, for matrices A that need no pivoting and have a positive diagonal."""
    inverse, _ = _invert(tf.stop_gradient(transposed), symmetric=False)
    return _refined(tf.stop_gradient(inverse), transposed, right_sides)


def _refined(inverse: Tensor, matrices: Tensor, right_sides: Tensor) -> Tensor:
    first = tf.stop_gradient(_times(inverse, right_sides))
    # One step of iterative refinement restores the digits that an explicit inverse loses, and its
    # derivative is the adjoint gradient, so the elimination itself is never differentiated.
    return first + _times(inverse, right_sides - _times(matrices, first))


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    return tf.reduce_sum(matrices * vectors[:, None], axis=0)


def _invert(matrices: Tensor, symmetric: bool) -> tuple[Tensor, Tensor]:
    """Gauss-Jordan elimination as one rank-one update per pivot."""
    size = matrices.shape[0]
    identity = np.eye(size)[:, :, None]
    diagonal = tf.reduce_sum(matrices * identity, axis=0)
    # On a unit diagonal no pivot exceeds one, and the update below cancels no digits.
    scale = tf.math.rsqrt(diagonal)
    scaling = scale[:, None] * scale[None]

    def pivot_of(work: Tensor, index: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        row, unit = tf.gather(work, index), tf.gather(tf.constant(identity), index)
        column = row if symmetric else tf.gather(work, index, axis=1)
        pivot = tf.gather(row, index)
        return column - unit, (row - unit) / pivot, pivot

    def eliminate(
        index: Tensor, work: Tensor, total: Tensor, column: Tensor, row: Tensor, pivot: Tensor
    ) -> tuple[Tensor, ...]:
        work -= column[:, None] * row[None]
        # Carrying the next pivot through the loop stops XLA from recomputing it for every entry.
        following = pivot_of(work, tf.minimum(index + 1, size - 1))
        return index + 1, work, total + tf.math.log(pivot), *following

    scaled = matrices * scaling
    start = (np.int32(0), scaled, tf.reduce_sum(tf.math.log(diagonal), axis=0))
    _, work, total, *_ = tf.while_loop(
        lambda index, *_: index < size, eliminate, (*start, *pivot_of(scaled, 0))
    )
    return (2 * identity - work) * scaling, total
