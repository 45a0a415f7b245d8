"""Many Markov chains on one target: warmed up, frozen, and then run."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from forward import progress
from forward.arrays import Array, Indices
from inverse.problem.points import Points
from inverse.problem.targets import Target
from inverse.samplers.adaptation import adapted, merged
from inverse.samplers.convergence import MOST_DIVERGING, diverging_share, is_degenerate
from inverse.samplers.draws import MIN_ESS_PER_CHAIN, SLOW_MIXING, Draws, Unmixed, collect
from inverse.samplers.kernel import GROUPS, SCORES, Compiled, Sampler, Stats
from inverse.samplers.mixture import Mixture, jump
from inverse.samplers.tempering import MODES_SHARE, Population

_WARM_UP_WINDOWS = (24, 48, 96, 192, 384, 768, 1536, 3072)
# Chains that start near a mode first spread out, and then show the shape of the posterior.
_SHORT_WINDOWS = (12, 12)
_RARELY = 0.2
_MOST_HALVINGS = _MOST_REPAIRS = 4
_MOST_RANKED = 8192
_COLLAPSED = (
    "the chains have collapsed: in one direction, the posterior is far wider than their draws. Try "
    "another sampler, or narrow the prior."
)


class Diverging(Unmixed):
    """Trajectories diverge however short their steps are."""


class Chains:
    """Chains that start from their own group's particles, and are warmed up on construction.

    All chains share the kernel's tuning and the proposals. What one group has found is thus
    offered to the others, and if they cannot take it up, R-hat shows that.

    Args:
        ess: what will be asked for. Before a long run, the fit is worth improving for longer.

    Attributes:
        points: where each chain stands.
        autocorrelation_time: in steps, for the slowest unknown.
    """

    def __init__(
        self,
        target: Target,
        sampler: Sampler,
        population: Population,
        rng: np.random.Generator,
        ess: float = 0,
    ) -> None:
        self.target, self._rng, self._jumping = target, rng, True
        self.kernel, self._tempered = sampler.kernel(target), population.tempered
        count, particles = sum(map(len, self.kernel.turns)), population.particles
        groups = np.split(np.arange(len(particles)), GROUPS)
        few = count > len(particles)
        self.points = particles
        if population.tempered:
            rows = np.concatenate([rng.choice(own, count // GROUPS, few) for own in groups])
            self.points = target.evaluate(particles.z[rows])
            self._warm_up(population, MIN_ESS_PER_CHAIN * count)
        else:
            self._warm_up(population, max(MIN_ESS_PER_CHAIN * count, min(ess / 10, 500)))

    def _warm_up(self, population: Population, enough: float) -> None:
        """In windows that double, until one yields enough effective draws that are not too thin."""
        rng, modes, known = self._rng, population.modes, population.particles.z
        first = () if population.tempered else _SHORT_WINDOWS
        if modes and not population.tempered:
            self.mixture = modes
        else:
            self.mixture = Mixture.fit(known, rng).joined(modes, MODES_SHARE / 2)
        with progress.bar("warm-up", None) as bar:
            for index, window in enumerate(first + _WARM_UP_WINDOWS):
                self.kernel, self.points = self.kernel.tuned(self.points, self.mixture, rng)
                steps = []
                for points, stats in self._steps(window):
                    steps.append((points.bare, stats))
                    bar.update()
                pilot = Draws.from_steps(self.target, steps)
                mixed = index >= len(first) and pilot.ess >= enough
                if mixed and not is_degenerate(self.target, pilot.points):
                    self.autocorrelation_time = len(pilot.points) / pilot.ess
                    return
                if population.tempered:
                    # The particles keep small modes in the fit, unless they have collapsed.
                    z = pilot.points.z if mixed else np.vstack([known, pilot.points.z])
                    self.mixture = Mixture.fit(z, rng).joined(modes, MODES_SHARE / 2)
                else:
                    self._adapt(pilot, steps)
        if mixed:
            raise Unmixed(_COLLAPSED)
        raise Unmixed(
            f"{len(self.points)} chains gave an ESS of {pilot.ess:.0f} in {window} steps. "
            f"{SLOW_MIXING}"
        )

    def _adapt(self, pilot: Draws, steps: Sequence[tuple[Points, Stats]]) -> None:
        stats = pilot.stats
        z, scores = stats[SCORES].swapaxes(0, 1) if SCORES in stats else (pilot.points.z, None)
        paths = np.stack([points.z for points, _ in steps], axis=1)
        jumped = np.column_stack([each["jump_acceptance_rate"] > 0 for _, each in steps])
        distinct = merged(self.mixture, paths, jumped)
        self.mixture = adapted(distinct, z, scores, max(pilot.ess, len(self.points)))
        # About a single mode in many dimensions, jumps are paid for and seldom taken.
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
        """New draws that meet the stopping rule, with steps so short that hardly any diverge."""
        halvings, repairs = 0, _MOST_REPAIRS * (self.target.cheap and self._tempered)
        while True:
            draws = collect(
                self.target,
                self.steps,
                chains=len(self.points),
                ess=ess,
                expected_time=self.autocorrelation_time,
                keep=keep,
                impatient=repairs > 0,
            )
            if (share := diverging_share(draws.stats)) > MOST_DIVERGING:
                if (halvings := halvings + 1) > _MOST_HALVINGS:
                    raise Diverging(f"{share:.1%} of the trajectories diverge at any step size.")
                progress.say(f"{share:.1%} of the trajectories diverged: halving their steps.")
                self.kernel = cast(Compiled, self.kernel).more_cautious()
            elif draws.suffice(ess) and (draws.reached >= ess or not repairs):
                break
            if repairs:
                repairs -= 1
                self._cover_tails(draws.points)
        if is_degenerate(self.target, draws.points):
            raise Unmixed(_COLLAPSED)
        self.autocorrelation_time = len(draws.points) / draws.ess
        return draws

    def _cover_tails(self, draws: Points) -> None:
        """Propose more often where the fit is far below the density, for chains stick there."""
        some = draws[:: len(draws) // _MOST_RANKED + 1]
        excess = some.log_density() - self.mixture.log_density(some.z)
        worst = some.z[np.argsort(-excess)[: max(len(some) // 25, 4 * some.z.shape[1])]]
        tails = Mixture.fit(worst, self._rng, most=4)
        self.mixture = self.mixture.joined(replace(tails, factors=1.5 * tails.factors), 0.15)
        if isinstance(self.kernel, Compiled):
            self.kernel = self.kernel.proposing(self.mixture)

    @property
    def steps_to_forget(self) -> int:
        """The steps after which a chain's correlation with its start is about 2%."""
        return math.ceil(2 * self.autocorrelation_time)

    def independent(self, count: int) -> Points:
        """New draws, so far apart along the chains that they count as independent.

        The groups take turns: draw i is from group i modulo their number.
        """
        in_turn, batches = np.arange(len(self.points)).reshape(GROUPS, -1).T.ravel(), []
        for _ in range(math.ceil(count / len(self.points))):
            if self._compiled:
                self.points = self.after(self.points, self.points.z[:0], self.steps_to_forget)
            else:
                *_, _ = self._steps(self.steps_to_forget)
            batches.append(self.points[in_turn])
        return Points.join(batches)[:count]
