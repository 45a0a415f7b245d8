"""The posterior's peaks from several starts, with a Gaussian at each: Laplace's approximation."""

from dataclasses import dataclass

import numpy as np

from forward import progress
from forward.arrays import Array
from inverse.problem.budget import Stalled
from inverse.problem.points import Points
from inverse.problem.targets import Target
from inverse.samplers.mixture import Mixture
from inverse.samplers.tempering import Ladder
from inverse.workflow.modes.climbing import Quadratic, climb

STARTS = 8
# Laplace's weights are rough, so only a peak that is this much lighter, in logarithms, is dropped.
_NEGLIGIBLE = 12.0
# A way up has reached a known peak within this many of its sds.
_SAME = 2.0
_MOST_HALVINGS = 12


@dataclass(frozen=True, eq=False)
class Peaks:
    """The heaviest first.

    Attributes:
        mixture: a component at each, with equal weights.
        log_masses: each one's share of the evidence, if it were Gaussian.
    """

    points: Points
    mixture: Mixture
    log_masses: Array

    @classmethod
    def find(
        cls,
        target: Target,
        rng: np.random.Generator,
        starts: int = STARTS,
        *,
        precisely: bool = False,
    ) -> "Peaks":
        """Climb from the prior's median, and from space-filling draws of the prior.

        Chains can start from a point that is only near a peak, and a Laplace fit cannot.
        """
        least_gain, most = (1e-7, 500) if precisely else (0.02, 60)
        unknowns = target.problem.unknowns
        origins = unknowns.draw_coordinates(starts, rng) * (np.arange(starts) > 0)[:, None]
        found: list[tuple[Points, Quadratic]] = []

        def known(point: Points) -> bool:
            moves = ((point.z[0] - local.centre, local.precision) for _, local in found)
            return any(move @ precision @ move < _SAME**2 for move, precision in moves)

        with progress.bar("climbing", starts, unit="start") as bar:
            for origin in origins:
                radius = np.sqrt(unknowns.dimension) / 2
                path, local = climb(
                    target,
                    origin,
                    radius=radius,
                    least_gain=least_gain,
                    most_steps=most,
                    arrived=known,
                )
                if precisely and len(path) > most:
                    raise Stalled(
                        f"a climb was still rising after {most} steps, along a curved ridge. No "
                        "single point or Gaussian describes that: use sample."
                    )
                if local is not None and not known(path[-1:]):
                    found.append((path[-1:], local))
                bar.update()
        if not found:
            raise Stalled(
                f"the likelihood is zero or undefined at all {starts} starts. Check that the model "
                "can be solved at the prior's median."
            )
        points = Points.join([point for point, _ in found])
        factors = np.stack([_inverse_factor(local.precision) for _, local in found])
        volumes = np.linalg.slogdet(factors * np.sqrt(2 * np.pi))[1]
        log_masses = points.log_density() + volumes
        kept = np.argsort(-log_masses)[: (log_masses > log_masses.max() - _NEGLIGIBLE).sum()]
        mixture = Mixture(np.full(len(kept), 1 / len(kept)), points.z[kept], factors[kept])
        return cls(points[kept], mixture, log_masses[kept])

    def ladder(self, target: Target, count: int, rng: np.random.Generator) -> Ladder:
        """Starts for chains, equally many at each peak; and for a cheap target, wider draws.

        A curved posterior leaves a Gaussian's draws far below it, so those are pulled inwards.
        """
        peak = np.arange(count) * len(self.points) // count
        centres, size = self.mixture.centres[peak], self.mixture.centres.shape[1]
        offsets = self.mixture.offsets(peak, np.ones(count), rng)
        floor = target.evaluate(self.mixture.centres).log_density()[peak] - size - 4
        points = target.evaluate(centres + offsets)
        for halvings in range(1, _MOST_HALVINGS):
            if not (low := points.log_density() < floor).any():
                break
            points = points.replaced(low, target.evaluate((centres + offsets / 2**halvings)[low]))
        stages = []
        if target.cheap:
            prior = target.problem.unknowns.draw_coordinates(count, rng)
            stages = [
                target.evaluate(points.z + share * (prior - points.z)) for share in (1, 0.3, 0.1)
            ]
        stages = [each.bare for each in (*stages, points)]
        return Ladder(stages, points, np.logaddexp.reduce(self.log_masses), self.mixture)


def _inverse_factor(precision: Array) -> Array:
    """F with F Fᵀ = precision⁻¹."""
    curvatures, axes = np.linalg.eigh(precision)
    return axes / np.sqrt(np.maximum(curvatures, 1e-3))
