"""A target as an optimiser sees it: its runs so far, and Jacobians that are got from them."""

import warnings

import numpy as np

from forward.arrays import Array
from inverse.problem.points import Points
from inverse.problem.solver import SolverTarget
from inverse.problem.targets import Target

# Where the model can fit the data exactly, the density has no maximum in an unknown noise scale.
_LEAST_NOISE_QUANTILE = 1e-3
_GRID, _GRID_LEVELS = np.linspace(-1, 1, 9), 6


class Landscape:
    """Every search on one target shares its solves through this.

    Its points have the unknowns of the noise at their best, which costs no solve.

    Attributes:
        size: the number of the model's own unknowns, which come first among the coordinates.
        has_adjoints: whether every point comes with its exact Jacobian.
    """

    def __init__(self, target: Target) -> None:
        self.target, self.problem = target, target.problem
        self.size = target.problem.prior.dimension
        self._solver = target if isinstance(target, SolverTarget) else None
        self.has_adjoints = self._solver is not None and target.differentiable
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
            self._remember(points := self.target.evaluate(z))
        return with_best_noise(self.target, points)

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

    def _key(self, z: Array) -> bytes:
        return z[: self.size].tobytes()

    def _remember(self, points: Points) -> None:
        outputs = points.outputs[:, self.target.observed]
        worked = np.isfinite(outputs).all(axis=1)
        self._z = np.vstack([self._z, points.z[worked, : self.size]])
        self._outputs = np.vstack([self._outputs, np.clip(outputs[worked], -1e100, 1e100)])


def with_best_noise(target: Target, points: Points, within: Points | None = None) -> Points:
    """The same outputs, with each unknown of the noise where the density is highest.

    Args:
        within: draws whose range it must not fall below.
    """
    problem, z = target.problem, points.z.copy()
    if not len(z):
        return points
    if not problem.infers_noise:
        return target.given(z, points.outputs)
    columns = range(problem.prior.dimension, z.shape[1])
    lowest = problem.unknowns.coordinates(np.full((1, z.shape[1]), _LEAST_NOISE_QUANTILE))[0]
    if within:
        lowest = within.z.min(axis=0)
    outputs = np.repeat(points.outputs[:, target.observed], len(_GRID), axis=0)
    z[:, problem.noise_columns] = 0
    for width in 8.0 / 4.0 ** np.arange(_GRID_LEVELS):
        for column in columns:
            tried = np.repeat(z, len(_GRID), axis=0)
            moved = np.maximum(z[:, column, None] + width * _GRID, lowest[column])
            tried[:, column] = moved.ravel()
            values, log_prior = problem.decode(tried)
            density = np.nan_to_num(log_prior + problem.score(values, outputs), nan=-np.inf)
            z[:, column] = moved[np.arange(len(z)), density.reshape(moved.shape).argmax(axis=1)]
    return target.given(z, points.outputs)
