"""Hamiltonian Monte Carlo, and its tuning, which pools all chains."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from forward.arrays import Array, Indices
from inverse.problem.points import Points
from inverse.problem.targets import Target
from inverse.samplers.blocks import STEPS, Stages, run_block
from inverse.samplers.kernel import SCORES, Stats, require_chains
from inverse.samplers.mixture import Mixture

_TUNING_MOVES = 12
_MAX_LEAPFROGS = 256
# With the random lengths and steps, this makes a quarter of an orbit in the widest direction.
_TRAJECTORY, _MOST_REACH = 3.6, 1.6
_DIVERGENT_ENERGY = 1000


@dataclass(frozen=True)
class HMC:
    """Hamiltonian Monte Carlo, which tunes its own metric, step size and trajectory length.

    Args:
        chains: a multiple of four. By default 16 where each step is a full solve, else 64, or on a
            GPU as many as the run and the memory have use for.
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
            program=target.compiled(run_block),
            turns=[np.arange(self.chains or target.chains)],
            target_acceptance=self.target_acceptance,
            mixture=Mixture(np.ones(1), np.zeros((1, dimension)), np.eye(dimension)[None]),
            metric=np.eye(dimension),
            step_size=dimension**-0.25,
        )


@dataclass(frozen=True, eq=False)
class _Kernel:
    target: Target
    program: Callable[..., Any]
    turns: Sequence[Indices]
    target_acceptance: float
    mixture: Mixture
    metric: Array
    step_size: float
    leapfrogs: int = 2

    def move(self, points: Points, others: Array, rng: np.random.Generator) -> tuple[Points, Stats]:
        (z,), (stats,) = self._block(points.z, 1, False, rng)
        return self.target.evaluate(z), stats

    def steps(
        self, points: Points, count: int, jumping: bool, rng: np.random.Generator
    ) -> Iterator[tuple[Points, Stats]]:
        z = points.z[None]
        for done in range(0, count, STEPS):
            z, stats = self._block(z[-1], min(STEPS, count - done), jumping, rng)
            every, chains = self.target.evaluate(np.concatenate(z)), len(points)
            yield from ((every[at * chains : (at + 1) * chains], s) for at, s in enumerate(stats))

    def after(self, points: Points, count: int, jumping: bool, rng: np.random.Generator) -> Points:
        z = points.z
        for done in range(0, count, STEPS):
            z = self._block(z, min(STEPS, count - done), jumping, rng)[0][-1]
        return self.target.evaluate(z)

    def _block(
        self, z: Array, steps: int, jumping: bool, rng: np.random.Generator
    ) -> tuple[Array, list[Stats]]:
        """The coordinates (steps, chains, d) and the statistics of one compiled block."""
        # Random lengths avoid resonance; random step sizes let each chain into narrow places.
        leapfrogs = rng.integers((self.leapfrogs + 1) // 2, self.leapfrogs + 1, steps)
        sizes = self.step_size * np.exp(rng.uniform(-1, 0, (steps, len(z))))
        plan, moves = Stages.of(z, leapfrogs, sizes, self.mixture if jumping else None, rng)
        self.target.charge_gradients(len(z) * int(plan.leapfrogs[: plan.used].sum()))
        path, log_ratios, gradients, errors = self.program(plan, self.metric, self.mixture.padded)
        log_ratios = np.nan_to_num(log_ratios, nan=-np.inf)
        accepted = (log_ratios > plan.thresholds).astype(np.float64)
        stats = [
            {
                "acceptance_rate": np.exp(np.minimum(log_ratios[at], 0)),
                "diverging": errors[at] > _DIVERGENT_ENERGY,
                "step_size": plan.step_sizes[at],
                "n_steps": np.full(len(z), plan.leapfrogs[at]),
                "jump_acceptance_rate": jumping * accepted[[at - 1, at + jumping]].mean(axis=0),
                SCORES: np.stack([path[at], np.nan_to_num(gradients[at]) @ self._whitener], axis=1),
            }
            for at in moves
        ]
        return path[moves + jumping], stats

    def tuned(
        self, points: Points, mixture: Mixture, rng: np.random.Generator
    ) -> tuple["_Kernel", Points]:
        kernel, z = replace(self, mixture=mixture, metric=mixture.local_factor), points.z
        for move in range(_TUNING_MOVES):
            (z,), (stats,) = kernel._reaching()._block(z, 1, False, rng)
            excess = stats["acceptance_rate"].mean() - self.target_acceptance
            # A divergence marks a place too narrow for the step, however good the mean acceptance.
            change = min(excess, -0.15) if stats["diverging"].any() else excess
            kernel = replace(kernel, step_size=kernel.step_size * np.exp(change * 2 * 0.9**move))
        return kernel._reaching(), self.target.evaluate(z)

    def proposing(self, mixture: Mixture) -> "_Kernel":
        return replace(self, mixture=mixture)

    def more_cautious(self) -> "_Kernel":
        leapfrogs = min(2 * self.leapfrogs, _MAX_LEAPFROGS)
        return replace(self, step_size=self.step_size / 2, leapfrogs=leapfrogs)

    @functools.cached_property
    def _whitener(self) -> Array:
        return np.linalg.inv(self.metric)

    def _reaching(self) -> "_Kernel":
        """With trajectories that cross the widest direction."""
        # Draws that are wider than the fit mark a plateau, which reaches farther than its sd.
        needed = (
            _TRAJECTORY * np.clip(self.mixture.reach or 1, 1, _MOST_REACH) ** 2 / self.step_size
        )
        # A fit to tempered draws has several components, whose jumps cover the long distances.
        most = _MAX_LEAPFROGS // (2 if self.mixture.reach else 4)
        if self.mixture.reach is None and needed > 10 * most:
            most //= 8  # such steps suit only a funnel's neck, which a few of them cross
        return replace(self, leapfrogs=int(np.clip(needed, 2, most)))
