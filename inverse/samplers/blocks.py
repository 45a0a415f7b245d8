"""Several steps of all chains as one program, in which nothing returns to the host.

A block is a list of stages. Each is a leapfrog trajectory and a Metropolis test. A jump is a
trajectory of length zero from a proposed point, so the model is compiled only once.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from forward.arrays import Array, Indices
from forward.engine import Tensor, tf, tfp
from inverse.samplers.mixture import Components, Mixture

STEPS = 8
"""Only these stand in the device's memory; the host keeps the rest of the chain."""
_STAGES = 1 + 3 * STEPS


class Stages(NamedTuple):
    """Every array has a row per stage, and always the same shape."""

    used: Tensor
    """How many."""
    draws: Tensor
    """The momenta; or where the step size is zero, the points that are proposed."""
    step_sizes: Tensor
    leapfrogs: Tensor
    thresholds: Tensor
    """The logarithms of uniform numbers, which the acceptance ratios must pass."""

    @classmethod
    def of(
        cls,
        z: Array,
        leapfrogs: Indices,
        step_sizes: Array,
        jumps: Mixture | None,
        rng: np.random.Generator,
    ) -> tuple["Stages", Indices]:
        """A move for each of the `leapfrogs`, and the indices of those moves' stages.

        The first stage finds the density at z. With `jumps`, one comes before and after each move.
        """
        stages = 1 + len(leapfrogs) * (3 if jumps else 1)
        moves = np.arange(2, stages, 3) if jumps else np.arange(1, stages)
        draws, (sizes, thresholds) = np.zeros((_STAGES, *z.shape)), np.zeros((2, _STAGES, len(z)))
        lengths = np.ones(_STAGES, np.int32)
        draws[0], sizes[moves], lengths[moves] = z, step_sizes, leapfrogs
        draws[moves] = rng.standard_normal((len(moves), *z.shape))
        if jumps:
            at = np.concatenate([moves - 1, moves + 1])
            draws[at] = jumps.draw(len(at) * len(z), rng).reshape(-1, *z.shape)
        thresholds[:stages] = -rng.exponential(size=(stages, len(z)))
        return cls(np.array(stages, np.int32), draws, sizes, lengths, thresholds), moves


def run_block(
    log_density: Callable[[Tensor], Tensor], plan: Stages, metric: Tensor, proposal: Components
) -> tuple[Tensor, ...]:
    """For each stage: the coordinates, log acceptance ratio, whitened gradient and energy error.

    The last is the largest that was finite, so a region without density is no divergence.
    """

    def stage(
        index: Tensor, z: Tensor, density: Tensor, gradient: Tensor, *record: Tensor
    ) -> Tensor:
        drawn, size, leapfrogs, threshold = (tf.gather(each, index) for each in plan[1:])
        is_jump, size = tf.equal(size[0], 0), size[:, None]

        def leapfrog(done: Tensor, x: Tensor, momentum: Tensor, *rest: Tensor) -> Tensor:
            _, force, worst = rest
            momentum += size / 2 * force
            x += tf.matmul(size * momentum, metric, transpose_b=True)
            height, force = tfp.math.value_and_gradient(log_density, x)
            force = tf.matmul(force, metric)
            momentum += size / 2 * force
            error = density - height + tf.reduce_sum(momentum**2 - drawn**2, axis=1) / 2
            worst = tf.where(tf.math.is_finite(error), tf.maximum(error, worst), worst)
            return done + 1, x, momentum, height, force, worst

        # A gradient that is undefined at z must not spoil the jump away from there.
        start = tf.where(is_jump, drawn, z), drawn, density, tf.where(is_jump, drawn, gradient)
        _, end, momentum, height, force, worst = tf.while_loop(
            lambda done, *_: done < leapfrogs,
            leapfrog,
            (np.int32(0), *start, tf.zeros_like(density)),
        )
        both = tf.reduce_logsumexp(proposal.at(tf.concat([z, end], axis=0), tf)[0], axis=0)
        back, forth = both[: z.shape[0]], both[z.shape[0] :]
        kinetic = tf.reduce_sum(drawn**2 - momentum**2, axis=1) / 2
        log_ratio = height - density + tf.where(is_jump, back - forth, kinetic)
        kept = log_ratio > threshold
        z, gradient = tf.where(kept[:, None], end, z), tf.where(kept[:, None], force, gradient)
        written = (
            tf.tensor_scatter_nd_update(rows, index[None, None], row[None])
            for rows, row in zip(record, (z, log_ratio, gradient, worst), strict=True)
        )
        return index + 1, z, tf.where(kept, height, density), gradient, *written

    origin = tf.zeros_like(plan.draws[0])
    first = np.int32(0), plan.draws[0], origin[:, 0] - np.inf, origin
    record = map(tf.zeros_like, (plan.draws, plan.thresholds) * 2)
    final = tf.while_loop(lambda index, *_: index < plan.used, stage, (*first, *record))
    return tuple(final[len(first) :])
