"""A target as an optimiser sees it: its runs so far, and Jacobians that are got from them."""

import warnings
from collections.abc import Generator
from dataclasses import replace

import numpy as np

from forward.arrays import Array
from inverse.problem.best_noise import with_best_noise
from inverse.problem.points import Points
from inverse.problem.solver import SolverTarget
from inverse.problem.targets import Target
from inverse.workflow.search.guide import Guide

type Solving[T] = Generator[Array, Points, T]
"""Work that yields the coordinates which it needs solved, and is sent the points."""

# In the prior's sds. A Jacobian is the guide's if that can be relied on so far around the point.
_REACH, _STEP = 0.1, 1e-5
# From the length of a difference to that of a step.
_NEARBY = 0.01, 0.5


class Landscape:
    """Every search on one target shares its solves through this.

    Its points have the unknowns of the noise at their best, which costs no solve.

    Args:
        limit: on the budget's solves, up to which idle workers are given more to do.
        rng: for those. With it, a `Guide` stands in for a black box where it can be relied on.

    Attributes:
        size: the number of the model's own unknowns, which come first among the coordinates.
        has_adjoints: whether every point comes with its exact Jacobian.
    """

    def __init__(
        self, target: Target, limit: float = 0, rng: np.random.Generator | None = None
    ) -> None:
        self.target, self.problem = target, target.problem
        self.size = target.problem.prior.dimension
        self._solver = target if isinstance(target, SolverTarget) else None
        self.has_adjoints = self._solver is not None and target.differentiable
        self._guide: Guide | None = None
        self._limit, self._rng = limit, rng
        if rng and self._solver and not self.has_adjoints:
            self._guide = Guide(self._solver)
        self._jacobians: dict[bytes, Array] = {}
        self._z, self._outputs = np.empty((0, self.size)), np.empty((0, len(target.observed)))
        if self._solver:
            self._remember(self._solver.known())

    def evaluate(self, z: Array) -> Points:
        """One round of solves."""
        if self._solver and self.has_adjoints:
            points, jacobians = self._solver.linearised(z)
            self._jacobians.update(zip(map(self._key, z), jacobians, strict=True))
        else:
            self._remember(points := self.target.evaluate(np.vstack([z, self._filling(z)])))
        return with_best_noise(self.target, points[: len(z)])

    def _filling(self, z: Array) -> Array:
        """The rest of the round's batch, from which the guide learns: near these, and anywhere."""
        budget = self.target.budget
        # Half of the solves are kept for the steps themselves.
        count = budget.in_batches(len(z), self._limit / 2 - budget.full_solves) - len(z)
        if not (self._guide and self._rng and count > 0):
            return z[:0]
        near = np.resize(z, (min(count, len(z) * (self.size + 1)), z.shape[1]))
        radii = np.exp(self._rng.uniform(*np.log(_NEARBY).tolist(), size=(len(near), 1)))
        anywhere = self.problem.unknowns.draw_coordinates(count, self._rng)[len(near) :]
        return np.vstack([near + radii * self._rng.normal(size=near.shape), anywhere])

    def estimate(self, z: Array, origin: Points) -> Solving[Points]:
        """For a step from `origin`: the guide's prediction if that is reliable, or else a solve."""
        if self._guide is None or not self._is_guided(origin):
            return (yield z)
        observed, vouched = self._guide.predict(z)
        if not vouched.all():
            return (yield z)
        outputs = np.full((len(z), len(self.target.outputs)), np.nan)
        outputs[:, self.target.observed] = observed
        points = with_best_noise(self.target, self.target.given(z, outputs))
        return replace(points, error=np.full_like(outputs, np.inf))

    def guided_share(self, z: Array) -> float:
        """Of these coordinates, at which the guide can be relied on."""
        return float(self._guide.predict(z)[1].mean()) if self._guide else 0.0

    def guided_jacobian(self, point: Points) -> Array | None:
        """The guide's, if it can be relied on all around the point."""
        if self._guide is None or not self._is_guided(point):
            return None
        axes = np.eye(self.size, point.z.shape[1])
        moves = np.vstack([_STEP * axes, -_STEP * axes, _REACH * axes, -_REACH * axes])
        outputs, vouched = self._guide.predict(point.z + moves)
        up, down, *_ = np.split(outputs, 4)
        return (up - down).T / (2 * _STEP) if vouched.all() else None

    def jacobian(self, point: Points) -> Array | None:
        """Of the observed outputs: the adjoint's, or that of a spline through the nearest runs.

        The spline is cubic, with a linear tail (Wild, Regis and Shoemaker, 2008). With too few
        runs there is none.
        """
        from scipy.linalg import LinAlgError, LinAlgWarning, solve
        from scipy.spatial.distance import cdist

        if self.has_adjoints:
            return self._jacobians.pop(self._key(point.z[0]), None)  # each is asked for once
        offsets = self._z - point.z[0, : self.size]
        distances = np.linalg.norm(offsets, axis=1)
        nearest = np.unique(distances, return_index=True)[1][: 4 * self.size + 8]
        if len(nearest) <= self.size:
            return None
        scale, here = distances[nearest].max(), point.outputs[:, self.target.observed]
        x, changes = offsets[nearest] / scale, self._outputs[nearest] - here
        # Outputs far beyond the data say in which direction those lie, and nothing more.
        sd = self.problem.noise_sd(point.values, here)
        reach = 3 * np.linalg.norm(self.problem.residuals(point.values, here)) + 30
        changes *= reach / np.maximum(np.linalg.norm(changes / sd, axis=1, keepdims=True), reach)
        tail = np.column_stack([np.ones(len(x)), x])
        system = np.block([[cdist(x, x) ** 3, tail], [tail.T, np.zeros((self.size + 1,) * 2)]])
        gradients = np.vstack(
            [-3 * np.linalg.norm(x, axis=1)[:, None] * x, np.eye(self.size + 1)[:, 1:]]
        )
        try:
            with warnings.catch_warnings(action="ignore", category=LinAlgWarning):
                return changes.T @ solve(system, gradients, assume_a="sym")[: len(x)] / scale
        except LinAlgError:
            return None

    def is_odd(self, point: Points) -> bool:
        """Whether a solve has met a feature of the model that the other runs do not show."""
        return bool(self._guide and not is_predicted(point) and self._guide.is_odd(point))

    def _is_guided(self, point: Points) -> bool:
        return is_predicted(point) or bool(self._guide and self._guide.foresaw(point))

    def _key(self, z: Array) -> bytes:
        return z[: self.size].tobytes()

    def _remember(self, points: Points) -> None:
        outputs = points.outputs[:, self.target.observed]
        worked = np.isfinite(outputs).all(axis=1)
        self._z = np.vstack([self._z, points.z[worked, : self.size]])
        self._outputs = np.vstack([self._outputs, np.clip(outputs[worked], -1e100, 1e100)])


def is_predicted(point: Points) -> bool:
    """Whether it came from `Landscape.estimate` without a solve."""
    return bool(np.isinf(point.error).any())
