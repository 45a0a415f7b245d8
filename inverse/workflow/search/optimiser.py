"""Gauss-Newton in a trust region (Nocedal and Wright, 2006, chapter 10), from many starts at once.

Without adjoints, a step first tries the Jacobian that earlier runs imply, which costs no solve.
Finite differences are taken only where that fails, and before a point is called an optimum.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field

import numpy as np

from forward import progress
from forward.arrays import Array
from inverse.problem.points import Points
from inverse.problem.targets import Target
from inverse.workflow.search.landscape import Landscape

_STEP = 1e-4
# A bounded prior is flat far out in its coordinate, where the curvature says nothing of its width.
_LEAST_CURVATURE = 0.05
# A smaller gain in log-density is within one sd of the optimum.
_LEAST_GAIN = 0.5
# At this share of its deficit per step, a start would not reach the best optimum in its steps.
_LEAST_SHARE, _MOST_STEPS = 0.02, 50
# Differences move the outputs by this many noise sds, which a rough solver's error stays below.
_DIFFERENCE = 1.5
# A start has reached a known optimum if Newton's step, with the Jacobian there, covers this share
# of the way (Deuflhard's natural monotonicity test). Between two modes it covers none.
_CONTRACTION = 0.5
# While it does not yet fit the data, the step must also end this near, in the prior's sds.
_NEAR = 0.15


@dataclass(frozen=True, eq=False)
class Quadratic:
    """The log-density about a point, if the outputs were linear. It costs no solve."""

    point: Points
    jacobian: Array
    gradient: Array
    precision: Array
    """Of all coordinates; `gradient` is zero in those of the noise, which are at their best."""

    @classmethod
    @np.errstate(all="ignore")
    def at(cls, target: Target, point: Points, jacobian: Array | None) -> "Quadratic | None":
        """From the observed outputs' Jacobian; ``None`` if anything is undefined."""
        if jacobian is None:
            return None
        problem, size = target.problem, point.z.shape[1]
        mean, noise = point.outputs[:, target.observed], problem.noise_columns
        whole = np.pad(jacobian, ((0, 0), (0, size - jacobian.shape[1]))).T
        # So short that the outputs move by a small part of the noise.
        sensitivities = np.linalg.norm(whole / problem.noise_sd(point.values, mean), axis=1)
        steps = _STEP / np.maximum(sensitivities, 1) ** 0.5
        moves = np.vstack([np.zeros(size), np.diag(steps), -np.diag(steps)])
        values, log_prior = problem.decode(point.z + moves)
        outputs = mean + moves @ whole
        total = log_prior + problem.score(values, outputs)
        residuals = problem.residuals(np.repeat(point.values, len(moves), axis=0), outputs)
        up, down = slice(1, size + 1), slice(size + 1, None)
        changes = (residuals[up] - residuals[down]) / (2 * steps[:, None])
        curvatures, whole_curvatures = (
            (2 * f[0] - f[up] - f[down]) / steps**2 for f in (log_prior, total)
        )
        curvatures[noise] = whole_curvatures[noise]
        precision = changes * problem.residual_weights(residuals[0]) @ changes.T
        precision += np.diag(np.maximum(curvatures, _LEAST_CURVATURE))
        gradient = (total[up] - total[down]) / (2 * steps)
        gradient[noise] = 0
        finite = np.isfinite(gradient @ gradient + precision.sum())
        return cls(point, jacobian, gradient, precision) if finite else None

    def step(self, radius: float = np.inf) -> Array:
        """To the highest point within this distance."""
        curvatures, axes = np.linalg.eigh(self.precision)
        curvatures, pulls = np.maximum(curvatures, _LEAST_CURVATURE), self.gradient @ axes
        step, damping = pulls / curvatures, 0.0
        while (length := np.linalg.norm(step)) > 1.01 * radius:  # Moré and Sorensen's iteration
            damping += (length / radius - 1) / ((step / length) ** 2 / (curvatures + damping)).sum()
            step = pulls / (curvatures + damping)
        return axes @ step

    def gain(self, step: Array) -> float:
        """What the log-density would gain by it."""
        return float(step @ (self.gradient - self.precision @ step / 2))


@dataclass(eq=False)
class Optimum:
    """Where one or more starts have ended."""

    local: Quadratic
    starts: list[int] = field(default_factory=list)
    converged: bool = True

    @property
    def log_density(self) -> float:
        return float(self.local.point.log_density()[0])

    @property
    def factor(self) -> Array:
        """F, with F Fᵀ the covariance of Laplace's approximation."""
        curvatures, axes = np.linalg.eigh(self.local.precision)
        return axes / np.sqrt(np.maximum(curvatures, _LEAST_CURVATURE))

    @property
    def log_mass(self) -> float:
        """Its share of the evidence, in that approximation."""
        return self.log_density + np.linalg.slogdet(self.factor * np.sqrt(2 * np.pi))[1]


type _Ascent = Generator[Array, Points, None]
"""Yields the coordinates that it needs solved, and is sent the points."""


class Optimiser:
    """Finds the optima of one landscape.

    Args:
        precise: converge to many digits, which needs a smooth model.

    Attributes:
        optima: the different ones so far.
        ends: where each start stopped, which is not always at its optimum.
    """

    def __init__(self, landscape: Landscape, precise: bool = False) -> None:
        self._landscape, self._target, self._precise = landscape, landscape.target, precise
        self._smooth = precise or self._target.cheap
        self.optima: list[Optimum] = []
        self.ends: list[Optimum] = []
        self._best = -np.inf

    def run(self, starts: Points, labels: Sequence[int], most_solves: float = np.inf) -> bool:
        """Optimise from all starts side by side; false if the solves ran out first."""
        ascents = [self._ascent(starts[at : at + 1], label) for at, label in enumerate(labels)]
        waiting = {each: z for each in ascents if (z := next(each, None)) is not None}
        with progress.bar("optimising", None, unit="solve") as bar:
            while waiting:
                sizes = np.cumsum([len(z) for z in waiting.values()])
                if (most_solves := most_solves - sizes[-1]) < 0:
                    for ascent in waiting:
                        ascent.close()
                    return False
                points = self._landscape.evaluate(np.vstack(list(waiting.values())))
                for (ascent, z), end in zip(list(waiting.items()), sizes, strict=True):
                    try:
                        waiting[ascent] = ascent.send(points[end - len(z) : end])
                    except StopIteration:
                        del waiting[ascent]
                bar.update(sizes[-1])
        return True

    def _ascent(self, here: Points, label: int) -> _Ascent:
        size, landscape = self._landscape.size, self._landscape
        # The first step must not leap out of the start's basin.
        radius, failures, local, exact = 0.4 * np.sqrt(size), 0, None, None
        if not np.isfinite(here.log_density()[0]):
            return
        try:
            for _ in range(10 * _MOST_STEPS if self._precise else _MOST_STEPS):
                if self._has_arrived(here, label):
                    return
                density = here.log_density()[0]
                self._best = max(self._best, density)
                if exact is None and not self._smooth:
                    local = Quadratic.at(self._target, here, landscape.jacobian(here))
                least = max(_LEAST_GAIN, _LEAST_SHARE * (self._best - density))
                least = 1e-7 if self._precise else least
                if landscape.has_adjoints:
                    exact = local = exact or Quadratic.at(
                        self._target, here, landscape.jacobian(here)
                    )
                elif exact is None and (
                    self._smooth
                    or local is None
                    or failures > min(size // 4, 2)
                    or not local.gain(local.step(radius)) > least
                ):
                    exact = local = yield from self._by_differences(here, local)
                if local is None:
                    return
                if not (promised := local.gain(step := local.step(radius))) > least:
                    self._record(Optimum(local, [label]))
                    return
                there = yield here.z + step
                gain, length = there.log_density()[0] - density, float(np.linalg.norm(step))
                if gain > promised / 10:
                    radius, failures = length * (2.5 if gain > promised / 2 else 1), 0
                elif exact is None:
                    radius, failures = max(length, radius / 2), failures + 1
                else:
                    radius = length / 3
                if gain > 0:
                    here, exact = there, None
        except GeneratorExit:
            pass
        if local is not None:
            self._record(Optimum(local, [label], converged=False))

    def _by_differences(
        self, here: Points, guess: Quadratic | None
    ) -> Generator[Array, Points, Quadratic | None]:
        size, mean = self._landscape.size, here.outputs[:, self._target.observed]
        steps = np.full(size, 1e-6 if self._smooth else 0.01)
        if guess is not None and not self._smooth:
            sd = self._target.problem.noise_sd(here.values, mean)
            sensitivities = np.linalg.norm(guess.jacobian.T / sd, axis=1)
            steps = np.clip(_DIFFERENCE / (sensitivities + 1e-300), 1e-6, 0.03)
        around = yield here.z + np.eye(size, here.z.shape[1]) * steps[:, None]
        jacobian = (around.outputs[:, self._target.observed] - mean).T / steps
        return Quadratic.at(self._target, here, np.nan_to_num(jacobian))

    def _has_arrived(self, here: Points, label: int) -> bool:
        if self._precise or (known := self._leading_from(here)) is None:
            return False
        known.starts.append(label)
        return True

    def _record(self, end: Optimum) -> None:
        self.ends.append(end)
        if (known := self._leading_from(end.local.point)) is None:
            self.optima.append(Optimum(end.local, end.starts, end.converged))
            return
        known.starts += end.starts
        if end.log_density > known.log_density:
            known.local, known.converged = end.local, end.converged

    def _leading_from(self, here: Points) -> Optimum | None:
        """The known optimum that Newton's step from this point heads for, if any."""
        size, density = self._landscape.size, here.log_density()[0]

        def offset(optimum: Optimum) -> Array:
            return (here.z - optimum.local.point.z)[0, :size]

        for optimum in sorted(self.optima, key=lambda each: np.linalg.norm(offset(each)))[:2]:
            # Draws of a normal posterior lie half their dimension below its mode.
            lower = optimum.log_density - density
            if lower < -size / 2 - 2:
                continue
            if (chord := Quadratic.at(self._target, here, optimum.local.jacobian)) is None:
                continue
            miss = offset(optimum) + chord.step()[:size]
            within_an_sd = miss @ optimum.local.precision[:size, :size] @ miss < size
            contracts = np.linalg.norm(miss) < _CONTRACTION * np.linalg.norm(offset(optimum))
            if within_an_sd or (contracts and (lower < size / 2 + 2 or abs(miss).max() < _NEAR)):
                return optimum
        return None
