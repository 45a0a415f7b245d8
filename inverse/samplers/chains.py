"""Many Markov chains on one target: warmed up, frozen, and then run."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from forward import progress
from forward.arrays import Array, Indices
from inverse.problem.budget import Stalled
from inverse.problem.points import Points
from inverse.problem.targets import Target
from inverse.samplers.adaptation import adapted, merged
from inverse.samplers.draws import MIN_ESS_PER_CHAIN, SLOW_MIXING, Draws, collect
from inverse.samplers.kernel import SCORES, Compiled, Sampler, Stats
from inverse.samplers.mixture import Mixture, jump

_WARM_UP_WINDOWS = (24, 48, 96, 192, 384, 768, 1536, 3072)
# Chains that start near a peak first spread out, and then show the shape of the posterior.
_SHORT_WINDOWS = (12, 12)
_RARELY = 0.2


class Chains:
    """Chains that start from particles and are warmed up on construction.

    Args:
        guide: a first fit, for particles that are not yet draws of the target. There is then one
            for each chain, with those of one peak together, so that R-hat sees whether they cross.
        ess: what will be asked for. Before a long run, a guide is worth improving for longer.

    Attributes:
        points: where each chain stands.
        autocorrelation_time: in steps, for the slowest unknown.
    """

    def __init__(
        self,
        target: Target,
        sampler: Sampler,
        particles: Points,
        rng: np.random.Generator,
        guide: Mixture | None = None,
        ess: float = 0,
    ) -> None:
        self.target, self._rng, self._jumping = target, rng, True
        self.kernel = sampler.kernel(target)
        count = sum(map(len, self.kernel.turns))
        few = count > len(particles)
        self.points = particles if guide else particles[rng.choice(len(particles), count, few)]
        self._unused = self.points[:0]
        self.mixture = guide or Mixture.fit(particles.z, rng)
        enough = max(MIN_ESS_PER_CHAIN * count, min(ess / 10, 500) if guide else 0)
        with progress.bar("warm-up", None) as bar:
            for index, window in enumerate((_SHORT_WINDOWS if guide else ()) + _WARM_UP_WINDOWS):
                self.kernel, self.points = self.kernel.tuned(self.points, self.mixture, rng)
                steps = []
                for points, stats in self._steps(window):
                    steps.append((points.bare, stats))
                    bar.update()
                pilot = Draws.from_steps(target, steps)
                if index >= bool(guide) * len(_SHORT_WINDOWS) and pilot.ess >= enough:
                    self.autocorrelation_time = len(pilot.points) / pilot.ess
                    return
                if guide:
                    self._adapt(pilot)
                else:
                    self.mixture = Mixture.fit(np.vstack([particles.z, pilot.points.z]), rng)
        raise Stalled(
            f"{count} chains gave an ESS of {pilot.ess:.0f} in {window} steps. {SLOW_MIXING}"
        )

    def _adapt(self, pilot: Draws) -> None:
        stats = pilot.stats
        z, scores = stats[SCORES].swapaxes(0, 1) if SCORES in stats else (pilot.points.z, None)
        jumped = stats["jump_acceptance_rate"].reshape(len(self.points), -1) > 0
        distinct = merged(self.mixture, pilot.points.z.reshape(*jumped.shape, -1), jumped)
        self.mixture = adapted(distinct, z, scores, max(pilot.ess, len(self.points)))
        # About a single peak in many dimensions, jumps are paid for and seldom taken.
        self._jumping = float(jumped.mean()) > _RARELY or len(self.mixture.weights) > 1

    @property
    def _compiled(self) -> Compiled | None:
        """A jump needs no adjoint solve, so on a solver it is made outside the program."""
        in_blocks = isinstance(self.kernel, Compiled) and (self.target.cheap or not self._jumping)
        return self.kernel if in_blocks else None  # type: ignore[return-value]

    def after(self, points: Points, others: Array, count: int) -> Points:
        """Some of the chains, this many transitions on."""
        if self._compiled:
            return self._compiled.after(points, count, self._jumping, self._rng)
        for _ in range(count):
            points, _ = self._transition(points, others)
        return points

    def _transition(self, points: Points, others: Array) -> tuple[Points, Stats]:
        """The kernel's move between two jumps. Reading the same both ways makes it reversible."""
        if not self._jumping:
            points, stats = self.kernel.move(points, others, self._rng)
            return points, stats | {"jump_acceptance_rate": np.zeros(len(points))}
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

    def steps(self, count: int) -> Iterator[tuple[Points, Stats]]:
        """Every chain after each of this many transitions."""
        for points, stats in self._steps(count):
            yield points, {name: each for name, each in stats.items() if name != SCORES}

    def _steps(self, count: int) -> Iterator[tuple[Points, Stats]]:
        if self._compiled:
            for step in self._compiled.steps(self.points, count, self._jumping, self._rng):
                self.points = step[0]
                yield step
            return
        for _ in range(count):
            stats = self.take_turns(lambda turn, rest: self._transition(self.points[turn], rest))
            yield self.points, stats

    def converge(self, ess: float, keep: Callable[[Draws], None]) -> Draws:
        """New draws that meet the stopping rule."""
        count, time = len(self.points), self.autocorrelation_time
        draws = collect(
            self.target, self.steps, chains=count, ess=ess, expected_time=time, keep=keep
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
            if self._compiled:
                self.points = self.after(self.points, self.points.z[:0], self.steps_to_forget)
            else:
                *_, _ = self._steps(self.steps_to_forget)
            batches.append(self.points)
        pool = Points.join(batches)
        self._unused = pool[count:]
        return pool[:count]
