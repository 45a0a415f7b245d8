"""Many Markov chains on one target: warmed up, frozen, and then run."""

import math
from collections.abc import Callable

import numpy as np

from forward import progress
from forward.arrays import Array, Indices
from inverse.budget import Stalled
from inverse.points import Points
from inverse.samplers.draws import MIN_ESS_PER_CHAIN, SLOW_MIXING, Draws, collect
from inverse.samplers.kernel import Sampler, Stats
from inverse.samplers.mixture import Mixture, jump
from inverse.targets import Target

_WARM_UP_WINDOWS = (24, 48, 96, 192, 384, 768, 1536, 3072)


class Chains:
    """Chains that start from tempered particles and are warmed up on construction.

    Attributes:
        points: where each chain stands.
        autocorrelation_time: in steps, for the slowest unknown.
    """

    def __init__(
        self, target: Target, sampler: Sampler, particles: Points, rng: np.random.Generator
    ) -> None:
        self.target, self._rng = target, rng
        self.kernel = sampler.kernel(target)
        count = sum(map(len, self.kernel.turns))
        self.points = particles[rng.choice(len(particles), count, replace=count > len(particles))]
        self._unused = self.points[:0]
        seen = particles.z
        with progress.bar("warm-up", None) as bar:
            for window in _WARM_UP_WINDOWS:
                self.mixture = Mixture.fit(seen, rng)
                self.kernel, self.points = self.kernel.tuned(self.points, self.mixture, rng)
                steps = []
                for _ in range(window):
                    steps.append(self.step())
                    bar.update()
                pilot = Draws.from_steps(target, steps)
                if pilot.ess >= MIN_ESS_PER_CHAIN * count:
                    self.autocorrelation_time = len(pilot.points) / pilot.ess
                    return
                seen = np.vstack([particles.z, pilot.points.z])
        raise Stalled(
            f"{count} chains gave an ESS of {pilot.ess:.0f} in {window} steps. {SLOW_MIXING}"
        )

    def transition(self, points: Points, others: Array) -> tuple[Points, Stats]:
        """The kernel's move between two jumps. Reading the same both ways makes it reversible."""
        points, first = jump(self.target, points, self.mixture, self._rng)
        points, stats = self.kernel.move(points, others, self._rng)
        points, second = jump(self.target, points, self.mixture, self._rng)
        return points, stats | {"jump_acceptance_rate": np.mean([first, second], axis=0)}

    def take_turns(self, move: Callable[[Indices, Array], tuple[Points, Stats]]) -> Stats:
        """Move each of the kernel's sets of chains, given the coordinates of the others."""
        gathered = []
        for turn in self.kernel.turns:
            moved, stats = move(turn, np.delete(self.points.z, turn, axis=0))
            self.points = self.points.replaced(turn, moved)
            gathered.append(stats)
        order = np.argsort(np.concatenate(self.kernel.turns))
        return {name: np.concatenate([each[name] for each in gathered])[order] for name in stats}

    def step(self) -> tuple[Points, Stats]:
        """One transition of every chain."""
        stats = self.take_turns(lambda turn, others: self.transition(self.points[turn], others))
        return self.points, stats

    def converge(self, ess: float, keep: Callable[[Draws], None]) -> Draws:
        """New draws that meet the stopping rule."""
        count, time = len(self.points), self.autocorrelation_time
        draws = collect(
            self.target, self.step, chains=count, ess=ess, expected_time=time, keep=keep
        )
        self.autocorrelation_time = len(draws.points) / draws.ess
        return draws

    @property
    def steps_to_forget(self) -> int:
        """The steps after which a chain's correlation with its start is about 2%."""
        return math.ceil(2 * self.autocorrelation_time)

    def independent(self, count: int) -> Points:
        """New draws, so far apart along the chains that they count as independent."""
        batches = [self._unused]
        while sum(map(len, batches)) < count:
            for _ in range(self.steps_to_forget):
                self.step()
            batches.append(self.points)
        pool = Points.join(batches)
        self._unused = pool[count:]
        return pool[:count]
