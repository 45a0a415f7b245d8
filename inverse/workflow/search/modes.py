"""The posterior's modes, with a Gaussian at each: Laplace's approximation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from forward.arrays import Array
from inverse.problem.budget import Stalled
from inverse.problem.points import Points
from inverse.problem.targets import Target
from inverse.samplers.mixture import Mixture
from inverse.workflow.search.basins import Basin
from inverse.workflow.search.landscape import Landscape
from inverse.workflow.search.optimiser import Optimiser

# Laplace's weights are rough, so only a mode that is this much lighter, in logarithms, is dropped.
_NEGLIGIBLE = 12.0
LIGHT = 5.0
"""A mode that is lighter by this has under 1% of the mass."""
_MOST_MODES = 64


@dataclass(frozen=True, eq=False)
class Modes:
    """Optima of one posterior.

    Attributes:
        mixture: a component at each, with equal weights.
        log_masses: each one's share of the evidence, if it were Gaussian.
        unfinished: why more modes may exist, if the search did not meet its stopping rule.
        hasty: the same for the stricter rule, without which a verdict is only `approximate`.
    """

    points: Points
    mixture: Mixture
    log_masses: Array
    unfinished: str = ""
    hasty: str = ""

    @classmethod
    def at(cls, basins: Sequence[Basin], unfinished: str = "", hasty: str = "") -> "Modes":
        """The optima of those basins that have any weight."""
        if not (optima := [each.top for each in basins]):
            raise Stalled(
                "the likelihood is zero or undefined at all draws of the prior. Check that the "
                "model's outputs are finite there, and positive under log-normal noise."
            )
        masses = np.array([each.log_mass for each in optima])
        count = min((masses > masses.max() - _NEGLIGIBLE).sum(), _MOST_MODES)
        kept = np.argsort(-masses)[:count]
        points = Points.join([optima[at].point for at in kept])
        factors = np.stack([optima[at].factor for at in kept])
        mixture = Mixture(np.full(count, 1 / count), points.z, factors)
        return cls(points, mixture, masses[kept], unfinished, hasty)

    @classmethod
    def near(cls, starts: Array, target: Target, most_solves: float = np.inf) -> "Modes":
        """A target's own modes, from those of one that is like it."""
        optimiser = Optimiser(landscape := Landscape(target))
        optimiser.run(landscape.evaluate(starts), range(len(starts)), most_solves)
        return cls.at(optimiser.basins)

    def joined(self, other: "Modes") -> "Modes":
        """These, and then the others."""
        share = len(other.points) / (len(self.points) + len(other.points))
        points, masses = (
            Points.join([self.points, other.points]),
            np.r_[self.log_masses, other.log_masses],
        )
        mixture = self.mixture.joined(other.mixture, share)
        return replace(self, points=points, mixture=mixture, log_masses=masses)

    @property
    def weighty(self) -> Points:
        """Those that hold a share of the posterior."""
        return self.points[self.log_masses > self.log_masses.max() - LIGHT]

    @property
    def log_evidence(self) -> float:
        return float(np.logaddexp.reduce(self.log_masses))
