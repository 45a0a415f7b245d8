"""Several steps of all chains as one program, in which nothing returns to the host.

A block is a list of stages. Each is a trajectory of TFP's HMC kernel and a Metropolis test. A jump
is a trajectory of length zero from a proposed point, so the model is compiled only once.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from forward import engine
from forward.arrays import Array, Indices
from forward.engine import Tensor, tf, tfp
from inverse.samplers.mixture import Components, Mixture

STEPS = 8
"""Only these stand in the device's memory; the host keeps the rest of the chain."""
_STAGES = 1 + 3 * STEPS


class Plan(NamedTuple):
    """Every array has a row per stage, and always the same shape."""

    stages: Tensor
    """How many are used."""
    starts: Tensor
    """Of the stages whose step size is zero."""
    step_sizes: Tensor
    leapfrogs: Tensor
    thresholds: Tensor
    """The logarithms of uniform numbers, which the acceptance ratios must pass."""
    seeds: Tensor

    @classmethod
    def of(
        cls,
        z: Array,
        leapfrogs: Indices,
        step_sizes: Array,
        jumps: Mixture | None,
        rng: np.random.Generator,
    ) -> tuple["Plan", Indices]:
        """A plan with a move for each of the `leapfrogs`, and the stages of those moves.

        The first stage finds the density at z. With `jumps`, one comes before and after each move.
        """
        stages = 1 + len(leapfrogs) * (3 if jumps else 1)
        moves = np.arange(2, stages, 3) if jumps else np.arange(1, stages)
        starts, (sizes, thresholds) = np.zeros((_STAGES, *z.shape)), np.zeros((2, _STAGES, len(z)))
        lengths = np.ones(_STAGES, np.int32)
        starts[0], sizes[moves], lengths[moves] = z, step_sizes, leapfrogs
        if jumps:
            at = np.concatenate([moves - 1, moves + 1])
            starts[at] = jumps.draw(len(at) * len(z), rng).reshape(-1, *z.shape)
        thresholds[:stages] = -rng.exponential(size=(stages, len(z)))
        seeds = engine.seed(rng, _STAGES)
        return cls(np.array(stages, np.int32), starts, sizes, lengths, thresholds, seeds), moves


def run_block(
    log_density: Callable[[Tensor], Tensor], plan: Plan, metric: Tensor, proposal: Components
) -> tuple[Tensor, Tensor, Tensor]:
    """After each stage: the coordinates, the log acceptance ratio, and the whitened gradient."""
    origin = tf.zeros_like(plan.starts[0])
    kernel = tfp.mcmc.UncalibratedHamiltonianMonteCarlo
    # TFP's own way to fill in a first state would compile the model a second time.
    blank = kernel(lambda x: 0 * x[:, 0], np.float64(1), 1).bootstrap_results(origin)

    def stage(
        index: Tensor, z: Tensor, density: Tensor, gradient: Tensor, *record: Tensor
    ) -> Tensor:
        start, size, leapfrogs, threshold, seed = (tf.gather(each, index) for each in plan[1:])
        is_jump = tf.equal(size[0], 0)
        start = tf.where(is_jump, start, z)

        def position(offset: Tensor) -> Tensor:
            return start + tf.matmul(offset, metric, transpose_b=True)

        before = blank._replace(grads_target_log_prob=[tf.where(is_jump, origin, gradient)])
        trajectory = kernel(lambda x: log_density(position(x)), size[:, None], leapfrogs)
        offset, after = trajectory.one_step(origin, before, seed=seed)
        end = position(offset)
        back, forth = (tf.reduce_logsumexp(proposal.at(x, tf)[0], axis=0) for x in (z, end))
        correction = tf.where(is_jump, back - forth, after.log_acceptance_correction)
        log_ratio = after.target_log_prob - density + correction
        kept = log_ratio > threshold
        z = tf.where(kept[:, None], end, z)
        gradient = tf.where(kept[:, None], after.grads_target_log_prob[0], gradient)
        written = (
            tf.tensor_scatter_nd_update(rows, index[None, None], row[None])
            for rows, row in zip(record, (z, log_ratio, gradient), strict=True)
        )
        return index + 1, z, tf.where(kept, after.target_log_prob, density), gradient, *written

    first = np.int32(0), plan.starts[0], origin[:, 0] - np.inf, origin
    record = map(tf.zeros_like, (plan.starts, plan.thresholds, plan.starts))
    *_, path, log_ratios, gradients = tf.while_loop(
        lambda index, *_: index < plan.stages, stage, (*first, *record)
    )
    return path, log_ratios, gradients
