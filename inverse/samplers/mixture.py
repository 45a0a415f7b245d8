"""A mixture fitted to draws, and the moves that it proposes.

Chains that follow gradients or their neighbours never cross between modes. Proposals from a
mixture do, and the Metropolis test gives each mode its right weight however rough the fit.
"""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from forward.arrays import Array, Indices, Mask
from inverse.problem.points import Points, metropolis, spread_out
from inverse.problem.targets import Target

# Student-t components: a proposal with lighter tails than its target traps chains there.
_MIN_DOF = 8
_MAX_COMPONENTS, _PADDED = 12, 32
_MAX_FITTED = 2048
_MOST_PADDED = 40
_POINTS_PER_DIMENSION = 12
_EM_STEPS = 6


class Components(NamedTuple):
    """What a mixture's density needs, as arrays or tensors."""

    heights: Any
    centres: Any
    whiteners: Any
    dof: Any

    def at(self, z: Any, xp: Any) -> tuple[Any, Any]:
        """Weighted log-densities and squared Mahalanobis distances, shape (components, n)."""
        white = (z - self.centres[:, None]) @ self.whiteners
        squares = xp.einsum("knd,knd->kn", white, white)
        tails = getattr(xp, "math", xp).log1p(squares / self.dof)
        return self.heights[:, None] - (self.dof + z.shape[1]) / 2 * tails, squares


@dataclass(frozen=True, eq=False)
class Mixture:
    """Student-t components with weights (k,), centres (k, d) and covariance factors (k, d, d)."""

    weights: Array
    centres: Array
    factors: Array
    reach: float | None = None
    """How many times wider than this fit the draws are, in any coordinate, if that is known."""

    @classmethod
    def fit(cls, z: Array, rng: np.random.Generator, most: int = _MAX_COMPONENTS) -> "Mixture":
        """One component, or as many as the points can determine if they fit much better.

        Repeated points count once, so that no component can shrink onto a few that were resampled.
        """
        distinct = np.unique(z @ rng.standard_normal(z.shape[1]), return_index=True)[1]
        z = z[rng.permutation(distinct)[:_MAX_FITTED]]
        most = int(np.clip(len(z) // (_POINTS_PER_DIMENSION * z.shape[1]), 1, most))
        fits = (_maximum_likelihood(z, count, rng) for count in sorted({1, min(2, most), most}))
        best = min(fits, key=lambda fit: fit[1])[0]
        # Small modes get their visits.
        return replace(best, weights=0.9 * best.weights + 0.1 / len(best.weights))

    def joined(self, other: "Mixture | None", share: float) -> "Mixture":
        """With another's components, which get this share of the weight."""
        if other is None:
            return self
        return Mixture(
            np.r_[(1 - share) * self.weights, share * other.weights],
            np.vstack([self.centres, other.centres]),
            np.vstack([self.factors, other.factors]),
        )

    @property
    def dof(self) -> int:
        """The components' degrees of freedom; in many dimensions few would miss the typical set."""
        return max(_MIN_DOF, 3 * self.centres.shape[1])

    @functools.cached_property
    def local_factor(self) -> Array:
        """A Cholesky factor of the mean covariance within components."""
        stacked = np.hstack(list(np.sqrt(self.weights)[:, None, None] * self.factors))
        return np.linalg.qr(stacked.T, mode="r").T

    def log_density(self, z: Array) -> Array:
        """The normalised log-density."""
        return np.logaddexp.reduce(self.by_component(z)[0], axis=0)

    def component_of(self, z: Array) -> Indices:
        """The component that most likely made each point."""
        return self.by_component(z)[0].argmax(axis=0)

    def draw(self, count: int, rng: np.random.Generator, inflation: float = 1.0) -> Array:
        """Independent draws, with every component `inflation` times as wide."""
        component = rng.choice(len(self.weights), count, p=self.weights)
        radii = inflation * np.sqrt(self.dof / rng.chisquare(self.dof, count))
        return self.centres[component] + self.offsets(component, radii, rng)

    def propose(
        self, z: Array, step: float | None, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Independent draws, or a `step` towards them; and the logarithm of Hastings's factor."""
        proposed = self.draw(len(z), rng) if step is None else self._nearby(z, step, rng)
        return proposed, self.log_density(z) - self.log_density(proposed)

    def _nearby(self, z: Array, step: float, rng: np.random.Generator) -> Array:
        """A Crank-Nicolson step of size in (0, 1], which is reversible under the mixture."""
        log_densities, squares = self.by_component(z)
        component = (log_densities + rng.gumbel(size=squares.shape)).argmax(axis=0)
        square = squares[component, np.arange(len(z))]
        radii = step * np.sqrt((self.dof + square) / rng.chisquare(self.dof + z.shape[1], len(z)))
        centres = self.centres[component]
        kept: Array = centres + np.sqrt(1 - step**2) * (z - centres)
        return kept + self.offsets(component, radii, rng)

    def offsets(self, component: Indices, radii: Array, rng: np.random.Generator) -> Array:
        """Normal draws about zero with these components' covariances, times the radii."""
        normal = rng.standard_normal((len(radii), self.centres.shape[1])) * radii[:, None]
        for index, factor in enumerate(self.factors):
            own = np.flatnonzero(component == index)
            normal[own] = normal[own] @ factor.T
        return normal

    def by_component(self, z: Array) -> tuple[Array, Array]:
        """As `Components.at`."""
        return self._components.at(z, np)

    @functools.cached_property
    def _components(self) -> Components:
        size, dof = self.centres.shape[1], self.dof
        constant = math.lgamma((dof + size) / 2) - math.lgamma(dof / 2)
        heights = np.log(self.weights) - np.linalg.slogdet(self.factors)[1]
        heights += constant - size / 2 * math.log(math.pi * dof)
        return Components(
            heights, self.centres, np.linalg.inv(self.factors).mT, np.array(self.dof * 1.0)
        )

    @functools.cached_property
    def padded(self) -> Components:
        """With empty components, so that a fit with more of them needs no new program."""
        count, size = self.centres.shape
        rows = np.arange(count + -count % _PADDED if size <= _MOST_PADDED else count)
        heights, centres, whiteners = (each[rows % count] for each in self._components[:3])
        return Components(
            np.where(rows < count, heights, -np.inf), centres, whiteners, self._components.dof
        )


def _maximum_likelihood(z: Array, count: int, rng: np.random.Generator) -> tuple[Mixture, float]:
    """A few steps of EM from k-means++ centres, and a score that charges for each component.

    Tempering fits some hundreds of these, where scikit-learn's would take most of its time.
    """
    size, scale = z.shape[1], np.maximum(z.std(axis=0), 1e-14)
    seeds = z[spread_out(z, count, rng)]
    nearest = (((z - seeds[:, None]) / scale) ** 2).sum(axis=2).argmin(axis=0)
    shares = (nearest == np.arange(len(seeds))[:, None]) * 1.0
    for _ in range(_EM_STEPS if count > 1 else 1):
        counts = shares.sum(axis=1)
        # Fewer points than this give a covariance that is far too thin in some direction.
        shares = shares[counts >= min(2 * size + 2, counts.max())]
        counts = shares.sum(axis=1)
        centres = shares @ z / counts[:, None]
        offsets = (z - centres[:, None]) / scale
        covariances = (offsets * shares[..., None]).mT @ offsets / counts[:, None, None]
        ridge = 1e-12 if len(z) > size else 1e-3
        factors = scale[:, None] * np.linalg.cholesky(covariances + ridge * np.eye(size))
        mixture = Mixture(counts / counts.sum(), centres, factors)
        log_densities = mixture.by_component(z)[0]
        total = np.logaddexp.reduce(log_densities, axis=0)
        shares = np.exp(log_densities - total)
    return mixture, len(counts) * (size + 1) * (size + 2) - total.sum()


def jump(
    target: Target,
    points: Points,
    mixture: Mixture,
    rng: np.random.Generator,
    step: float | None = None,
) -> tuple[Points, Mask]:
    """One reversible move to an independent draw of the mixture, or a `step` towards one."""
    z, log_factors = mixture.propose(points.z, step, rng)
    proposals = target.evaluate(z)
    with np.errstate(invalid="ignore"):
        accepted = metropolis(proposals.log_density() - points.log_density() + log_factors, rng)
    return points.replaced(accepted, proposals[accepted]), accepted
