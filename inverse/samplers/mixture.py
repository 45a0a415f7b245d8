"""A mixture fitted to draws, and the moves that it proposes.

Chains that follow gradients or their neighbours never cross between modes. Proposals from a
mixture do, and the Metropolis test gives each mode its right weight however rough the fit.
"""

import functools
import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from forward.arrays import Array, Indices, Mask
from forward.threads import one_thread
from inverse.problem.points import Points, metropolis
from inverse.problem.targets import Target

# Student-t components: a proposal with lighter tails than its target traps chains there.
_MIN_DOF = 8
_MAX_COMPONENTS = 8
_MAX_FITTED = 4096
_MOST_PADDED = 40
_POINTS_PER_DIMENSION = 20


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
    def fit(cls, z: Array, rng: np.random.Generator) -> "Mixture":
        """One component, or as many as the points can determine if they fit much better."""
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.mixture import GaussianMixture

        z = rng.permutation(z)[:_MAX_FITTED]
        distinct, dimension = len(np.unique(z[:, 0])), z.shape[1]
        centre, scale = z.mean(axis=0), np.maximum(z.std(axis=0), 1e-14)
        standard = (z - centre) / scale
        most = int(np.clip(distinct // (_POINTS_PER_DIMENSION * dimension), 1, _MAX_COMPONENTS))

        def fitted(count: int) -> GaussianMixture:
            state = int(rng.integers(2**31))
            options = {"reg_covar": 1e-12, "max_iter": 12, "tol": 3e-3, "random_state": state}
            return GaussianMixture(count, **options).fit(standard)

        # Its own threads would fight over so few points.
        with one_thread(), warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # a rough fit serves as well
            fits = map(fitted, sorted({1, min(2, most), most}))
            best = min(fits, key=lambda fit: fit.bic(standard))
        weights = 0.9 * best.weights_ + 0.1 / len(best.weights_)  # small modes get their visits
        factors = scale[:, None] * np.linalg.cholesky(best.covariances_)
        return cls(weights, centre + scale * best.means_, factors)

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
        """The log-density, less a constant."""
        return np.logaddexp.reduce(self._by_component(z)[0], axis=0)

    def component_of(self, z: Array) -> Indices:
        """The component that most likely made each point."""
        return self._by_component(z)[0].argmax(axis=0)

    def draw(self, count: int, rng: np.random.Generator, inflation: float = 1.0) -> Array:
        """Independent draws, with every component `inflation` times as wide."""
        component = rng.choice(len(self.weights), count, p=self.weights)
        radii = inflation * np.sqrt(self.dof / rng.chisquare(self.dof, count))
        return self.centres[component] + self.offsets(component, radii, rng)

    def nearby(self, z: Array, step: float, rng: np.random.Generator) -> Array:
        """A Crank-Nicolson step of size in (0, 1], which is reversible under the mixture."""
        log_densities, squares = self._by_component(z)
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

    def _by_component(self, z: Array) -> tuple[Array, Array]:
        return self._components.at(z, np)

    @functools.cached_property
    def _components(self) -> Components:
        heights = np.log(self.weights) - np.linalg.slogdet(self.factors)[1]
        return Components(
            heights, self.centres, np.linalg.inv(self.factors).mT, np.array(self.dof * 1.0)
        )

    @functools.cached_property
    def padded(self) -> Components:
        """With empty components, so that a fit with more of them needs no new program."""
        count, size = self.centres.shape
        rows = np.arange(max(count, _MAX_COMPONENTS if size <= _MOST_PADDED else 1))
        heights, centres, whiteners = (each[rows % count] for each in self._components[:3])
        return Components(
            np.where(rows < count, heights, -np.inf), centres, whiteners, self._components.dof
        )


def jump(
    target: Target,
    points: Points,
    mixture: Mixture,
    rng: np.random.Generator,
    *,
    step: float | None = None,
    temperature: float = 1.0,
) -> tuple[Points, Mask]:
    """One reversible move to an independent draw of the mixture, or a `step` towards one."""
    z = mixture.draw(len(points), rng) if step is None else mixture.nearby(points.z, step, rng)
    proposals = target.evaluate(z)
    new, old = (
        at.log_density(temperature) - mixture.log_density(at.z) for at in (proposals, points)
    )
    accepted = metropolis(new - old, rng)
    return points.replaced(accepted, proposals[accepted]), accepted
