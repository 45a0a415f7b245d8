"""Sequential Monte Carlo (Del Moral, Doucet and Jasra, 2006), in groups that never interact.

Each group has its own temperatures, resampling and proposals. They share only the batches in which
the target is evaluated.
"""

from collections.abc import Generator
from dataclasses import dataclass

import numpy as np

from forward import progress
from forward.arrays import Array
from inverse.problem.budget import Stalled
from inverse.problem.points import Points, effective_size, metropolis, resample
from inverse.problem.targets import Target
from inverse.samplers.mixture import Mixture

_KEPT_PER_STAGE = 0.4
_MAX_STAGES = 300
# Moves at one temperature end when the average particle has been replaced this many times.
_REFRESHMENTS = 1.5
MODES_SHARE = 0.2
"""Of the proposals, for modes that are known from a search."""
_MOST_HALVINGS = 12


@dataclass(frozen=True, eq=False)
class Population:
    """Where chains can start."""

    particles: Points
    """Group after group, equally many in each."""
    stages: list[Points]
    """Particles on the way from the prior, each `Points.bare`."""
    modes: Mixture | None = None
    """Those that a search found."""
    tempered: bool = True
    """If not, the particles are only near the `modes`, and are no draws of the target."""


def temper(
    target: Target,
    rng: np.random.Generator,
    groups: int,
    size: int,
    modes: Mixture | None = None,
    *,
    from_modes: bool = False,
) -> Population:
    """Carry draws of the prior, or of the `modes`, to the posterior.

    A narrow mode can gain all the weight at once, before any particle has met it. So known modes
    are proposed at every stage, and the Metropolis test gives them their right share.
    """
    streams = rng.spawn(groups)
    runs = [_Group(target, size, modes, from_modes, stream) for stream in streams]
    waiting = {(steps := run.steps()): next(steps) for run in runs}
    with progress.bar("tempering", None, unit="move") as bar:
        while waiting:
            points = target.evaluate(np.vstack(list(waiting.values())))
            for at, steps in enumerate(list(waiting)):
                try:
                    waiting[steps] = steps.send(points[at * size : (at + 1) * size].bare)
                except StopIteration:
                    del waiting[steps]
            bar.update()
    last = Points.join([run.stages[-1] for run in runs])
    return Population(last, [stage for run in runs for stage in run.stages], modes)


def around(modes: Mixture, target: Target, count: int, rng: np.random.Generator) -> Population:
    """Equally many starts at each mode, with those of one mode in as few groups as can be.

    A curved posterior leaves a Gaussian's draws far below it, so those are pulled inwards.
    """
    mode = np.arange(count) * len(modes.weights) // count
    centres, size = modes.centres[mode], modes.centres.shape[1]
    offsets = modes.offsets(mode, np.ones(count), rng)
    floor = target.evaluate(modes.centres).log_density()[mode] - size - 4
    points = target.evaluate(centres + offsets)
    for halvings in range(1, _MOST_HALVINGS):
        if not (low := points.log_density() < floor).any():
            break
        points = points.replaced(low, target.evaluate((centres + offsets / 2**halvings)[low]))
    stages = []
    if target.cheap:
        prior = target.problem.unknowns.draw_coordinates(count, rng)
        stages = [target.evaluate(points.z + share * (prior - points.z)) for share in (1, 0.3, 0.1)]
    return Population(points, [each.bare for each in stages], modes, tempered=False)


class _Group:
    """Its density at temperature t is reference^(1 − t) · posterior^t."""

    def __init__(
        self,
        target: Target,
        size: int,
        modes: Mixture | None,
        from_modes: bool,
        rng: np.random.Generator,
    ) -> None:
        self.unknowns, self.size, self.modes, self.rng = target.problem.unknowns, size, modes, rng
        self.reference = modes if from_modes else None
        self.temperature, self.step = 0.0, 0.5
        self.stages: list[Points] = []

    def steps(self) -> Generator[Array, Points, None]:
        """Yields the coordinates that it needs evaluated, and is sent the points."""
        if not self.reference:
            points = yield self.unknowns.draw_coordinates(self.size, self.rng)
            # An emulator may predict nothing possible away from the modes.
            self.reference = None if np.isfinite(points.log_density()).any() else self.modes
        if self.reference:
            points = yield self.reference.draw(self.size, self.rng)
        while self.temperature < 1:
            if len(self.stages) > _MAX_STAGES:
                raise Stalled(
                    f"tempering did not reach the posterior in {_MAX_STAGES} stages: the data lie "
                    "very far from the prior. Check their units, the noise and the prior."
                )
            if not np.isfinite(ratios := self._log_ratios(points)[1]).any():
                raise Stalled(
                    f"the likelihood is zero or undefined at all {self.size} draws of the prior. "
                    "Check that the model's outputs are finite there, or narrow the prior."
                )
            self.stages.append(points)
            rise = _rise(ratios, most=1 - self.temperature)
            self.temperature = 1.0 if rise == 1 - self.temperature else self.temperature + rise
            points = points[resample(rise * ratios, self.size, self.rng)]
            points = yield from self._refreshed(points)
        self.stages.append(points)

    def _log_ratios(self, points: Points) -> tuple[Array, Array]:
        """The reference's log-density, and the posterior's above it."""
        base = self.reference.log_density(points.z) if self.reference else points.log_prior
        density = points.log_density()
        return base, np.where(np.isfinite(density), density - np.nan_to_num(base), -np.inf)

    def _refreshed(self, points: Points) -> Generator[Array, Points, Points]:
        """Move the particles until their repeats have come apart."""
        mixture = Mixture.fit(points.z, self.rng).joined(self._warm_modes(), MODES_SHARE)
        refreshed = 0.0
        for _ in range(6 + points.z.shape[1] // 2):
            points, rate = yield from self._moved(points, mixture, None)
            refreshed += rate
            if rate < 0.4:
                points, rate = yield from self._moved(points, mixture, self.step)
                refreshed += rate * (1 - np.sqrt(1 - self.step**2))
                self.step = min(1.0, self.step * np.exp(2 * (rate - 0.35)))
            if refreshed >= _REFRESHMENTS:
                break
        return points

    def _moved(
        self, points: Points, mixture: Mixture, step: float | None
    ) -> Generator[Array, Points, tuple[Points, float]]:
        z, log_factors = mixture.propose(points.z, step, self.rng)
        proposals = yield z
        with np.errstate(invalid="ignore"):
            new, old = (
                base + self.temperature * ratio
                for base, ratio in map(self._log_ratios, (proposals, points))
            )
            accepted = metropolis(new - old + log_factors, self.rng)
        return points.replaced(accepted, proposals[accepted]), float(accepted.mean())

    def _warm_modes(self) -> Mixture | None:
        """As wide as they are at this temperature, under a prior of unit spread."""
        if self.modes is None or self.reference:
            return self.modes
        axes, sds, _ = np.linalg.svd(self.modes.factors)
        widths = (self.temperature / sds**2 + 1 - self.temperature) ** -0.5
        return Mixture(self.modes.weights, self.modes.centres, axes * widths[:, None])


def _rise(log_ratios: Array, most: float) -> float:
    """The largest rise in temperature whose weights keep enough effective particles."""
    from scipy.optimize import brentq

    finite = np.maximum(log_ratios[np.isfinite(log_ratios)], -1e200)

    def surplus(log_rise: float) -> float:
        return effective_size(np.exp(log_rise) * finite) - _KEPT_PER_STAGE * len(finite)

    if surplus(np.log(most)) >= 0:
        return most
    return float(np.exp(brentq(surplus, -np.log(np.ptp(finite)) - 5, np.log(most), xtol=0.01)))
