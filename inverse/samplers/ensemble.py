"""emcee's ensemble moves, with the walkers of several ensembles in one batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from forward.arrays import Array, Indices
from inverse.problem.points import Points, metropolis
from inverse.problem.targets import Target
from inverse.samplers.kernel import GROUPS, Stats
from inverse.samplers.mixture import Mixture


@dataclass(frozen=True)
class Emcee:
    """emcee's differential evolution and stretch moves, which need no gradients.

    Walkers are not independent chains, so four separate ensembles run, and R-hat compares those.

    Args:
        walkers: in each ensemble; an even number, at least twice the number of unknowns.
    """

    walkers: int | None = None

    def kernel(self, target: Target) -> "_Kernel":
        """A kernel for this target."""
        from emcee import moves

        dimension = target.problem.unknowns.dimension
        fewest = max(2 * dimension, 4)
        usual = max(fewest + 4, max(32, target.chains // GROUPS) if target.cheap else 12)
        walkers = usual if self.walkers is None else self.walkers
        if walkers < fewest or walkers % 2:
            raise ValueError(f"walkers is {walkers}; expected an even number, at least {fewest}.")
        halves = np.arange(GROUPS * walkers).reshape(GROUPS, 2, -1)
        # Not DESnookerMove: in emcee 3.1.6 it does not preserve its target.
        chosen = [moves.DEMove(), moves.DEMove(), moves.StretchMove()]
        for move in chosen:
            move.setup(np.empty((walkers, dimension)))
        return _Kernel(target, chosen, [halves[:, 0].ravel(), halves[:, 1].ravel()])


@dataclass(frozen=True, eq=False)
class _Kernel:
    target: Target
    moves: Sequence[Any]
    turns: Sequence[Indices]

    def move(self, points: Points, others: Array, rng: np.random.Generator) -> tuple[Points, Stats]:
        # emcee's own driver would evaluate one ensemble at a time, and seed itself globally.
        move = self.moves[int(rng.integers(len(self.moves)))]
        state = np.random.RandomState(rng.bit_generator)
        halves = zip(np.split(points.z, GROUPS), np.split(others, GROUPS), strict=True)
        proposed = [move.get_proposal(moving, [still], state) for moving, still in halves]
        z, log_factors = map(np.concatenate, zip(*proposed, strict=True))
        proposals = self.target.evaluate(z)
        accepted = metropolis(proposals.log_density() - points.log_density() + log_factors, rng)
        stats = {"acceptance_rate": accepted.astype(np.float64)}
        return points.replaced(accepted, proposals[accepted]), stats

    def tuned(
        self, points: Points, mixture: Mixture, rng: np.random.Generator
    ) -> tuple["_Kernel", Points]:
        return self, points
