"""Hamiltonian Monte Carlo: TFP's kernel, with all chains in one XLA program."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from forward import engine
from forward.arrays import Array, Indices
from forward.engine import Tensor, tf, tfp
from inverse.points import Points
from inverse.samplers.kernel import SCORES, Stats, require_chains, usual_chains
from inverse.samplers.mixture import Mixture
from inverse.targets import Target

_TUNING_MOVES = 12
_FEW_LEAPFROGS = 3
_MAX_LEAPFROGS = 128
# With the random lengths and steps, this makes a quarter of an orbit in the widest direction.
_TRAJECTORY = 3.6
_DIVERGENT_ENERGY = 1000
_NOWHERE = np.float64(-1e300)


@dataclass(frozen=True)
class HMC:
    """Hamiltonian Monte Carlo, which tunes its own metric, step size and trajectory length.

    Args:
        chains: a multiple of four; 64 by default, or 16 where each step is a full solve.
        target_acceptance: raise it for smaller steps, if trajectories diverge.
    """

    chains: int | None = None
    target_acceptance: float = 0.8

    def __post_init__(self) -> None:
        require_chains(self.chains)
        if not 0 < self.target_acceptance < 1:
            raise ValueError(f"target_acceptance is {self.target_acceptance}; expected 0 to 1.")

    def kernel(self, target: Target) -> "_Kernel":
        """An untuned kernel for this target."""
        dimension = target.problem.unknowns.dimension
        return _Kernel(
            target=target,
            program=target.compiled(_transition),
            turns=[np.arange(self.chains or usual_chains(target))],
            target_acceptance=self.target_acceptance,
            metric=np.eye(dimension),
            step_size=dimension**-0.25,
        )


def _transition(
    log_density: Callable[[Tensor], Tensor],
    z: Tensor,
    metric: Tensor,
    step_sizes: Tensor,
    leapfrogs: Tensor,
    seed: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """One transition of every chain, in coordinates that the metric whitens.

    Returns the new coordinates, the log of the acceptance ratio, and the whitened gradient.
    """

    def position(offset: Tensor) -> Tensor:
        return z + tf.matmul(offset, metric, transpose_b=True)

    def advance(stage: Tensor, offset: Tensor, results: Any) -> tuple[Tensor, Tensor, Any]:
        kernel = tfp.mcmc.HamiltonianMonteCarlo(
            lambda offset: log_density(position(offset)),
            step_size=step_sizes * tf.cast(stage, tf.float64),
            num_leapfrog_steps=tf.maximum(leapfrogs * stage, 1),
        )
        return stage + 1, *kernel.one_step(offset, results, seed=seed)

    # Stage 0 is a step of length zero out of a state of no density, so it is always accepted and
    # fills in the density and gradient. TFP's own way to do that compiles the model a second time.
    start = tf.zeros_like(z)
    nowhere = tfp.mcmc.HamiltonianMonteCarlo(lambda x: 0 * x[:, 0] + _NOWHERE, step_sizes, 1)
    _, offset, results = tf.while_loop(
        lambda stage, *_: stage < 2, advance, (np.int32(0), start, nowhere.bootstrap_results(start))
    )
    # Where the gradient is not finite, stage 0 fails, and stage 1 has nothing to compare with.
    sound = results.log_accept_ratio < -_NOWHERE / 2
    return (
        position(tf.where(sound[:, None], offset, start)),
        tf.where(sound, results.log_accept_ratio, _NOWHERE),
        results.accepted_results.grads_target_log_prob[0],
    )


@dataclass(frozen=True, eq=False)
class _Kernel:
    target: Target
    program: Callable[..., Any]
    turns: Sequence[Indices]
    target_acceptance: float
    metric: Array
    step_size: float
    leapfrogs: int = _FEW_LEAPFROGS
    warm: bool = False

    def move(self, points: Points, others: Array, rng: np.random.Generator) -> tuple[Points, Stats]:
        # Random lengths avoid resonance; random step sizes let each chain into narrow places.
        leapfrogs = rng.integers((self.leapfrogs + 1) // 2, self.leapfrogs + 1)
        step_sizes = self.step_size * np.exp(rng.uniform(-1, 0, (len(points), 1)))
        self.target.charge_gradients(len(points) * int(leapfrogs + 1))
        z, log_ratio, gradient = self.program(
            points.z, self.metric, step_sizes, np.array(leapfrogs, np.int32), engine.seed(rng)
        )
        log_ratio = np.nan_to_num(log_ratio, nan=-np.inf)
        stats = {
            "acceptance_rate": np.exp(np.minimum(log_ratio, 0)),
            "diverging": log_ratio < -_DIVERGENT_ENERGY,
            "step_size": step_sizes[:, 0],
            "n_steps": np.full(len(points), leapfrogs),
            SCORES: np.stack([z, np.nan_to_num(gradient) @ self._whitener], axis=1),
        }
        return self.target.evaluate(z), stats

    def tuned(
        self, points: Points, mixture: Mixture, rng: np.random.Generator
    ) -> tuple["_Kernel", Points]:
        kernel = replace(self, metric=mixture.local_factor(), leapfrogs=_FEW_LEAPFROGS, warm=True)
        for move in range(_TUNING_MOVES):
            kernel = kernel._reaching(mixture.reach)
            points, stats = kernel.move(points, points.z[:0], rng)
            excess = stats["acceptance_rate"].mean() - self.target_acceptance
            # A divergence marks a place too narrow for the step, however good the mean acceptance.
            change = min(excess, -0.15) if stats["diverging"].any() else excess
            kernel = replace(kernel, step_size=kernel.step_size * np.exp(change * 2 * 0.9**move))
        if not self.warm or mixture.reach:
            # Most often, short trajectories and the jumps are enough.
            return kernel._reaching(mixture.reach), points

        pace, points = kernel._pace(points, rng)
        while 2 * kernel.leapfrogs <= _MAX_LEAPFROGS:
            longer = replace(kernel, leapfrogs=2 * kernel.leapfrogs)
            longer_pace, points = longer._pace(points, rng)
            if longer_pace <= pace:
                break
            kernel, pace = longer, longer_pace
        return kernel, points

    @functools.cached_property
    def _whitener(self) -> Array:
        return np.linalg.inv(self.metric)

    def _reaching(self, reach: float | None) -> "_Kernel":
        """With trajectories that cross the widest direction, if its width is known."""
        if reach is None:
            return self
        # Draws that are wider than the fit mark a plateau, which reaches farther than its sd.
        needed = _TRAJECTORY * max(reach, 1) ** 2 / self.step_size
        return replace(self, leapfrogs=int(np.clip(needed, 2, _MAX_LEAPFROGS)))

    def _pace(self, points: Points, rng: np.random.Generator) -> tuple[float, Points]:
        """The squared jump per gradient, in units of each coordinate's spread."""
        squares, gradients = np.zeros(points.z.shape[1]), 0
        for _ in range(3):
            moved, stats = self.move(points, points.z[:0], rng)
            squares += ((moved.z - points.z) ** 2).mean(axis=0) / (points.z.var(axis=0) + 1e-300)
            points, gradients = moved, gradients + stats["n_steps"][0] + 2
        # The lower quartile favours the slow coordinates, without the noise of the very slowest.
        return float(np.quantile(squares, 0.25)) / gradients, points
