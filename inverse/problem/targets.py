"""A problem's posterior density, and its form through a surrogate."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from forward import engine
from forward.arrays import Array
from forward.engine import Tensor, tf
from forward.functions import Moments, Scaled, error_variance
from forward.names import positions
from inverse.problem.budget import Budget
from inverse.problem.feasible import Feasible
from inverse.problem.points import Points
from inverse.problem.problem import Problem
from surrogates.emulator.model import Emulator
from surrogates.protocol import Program, Surrogate

_MOST_CHAINS, _ESS_PER_CHAIN = 16_384, 10
# A surrogate's hidden layers or reduced matrices, and the arrays that a gradient keeps.
_BYTES_PER_CHAIN, _COPIES = 2**19, 128
# The length of an emulator's error, in noise sds, at which it no longer tells a fit from a miss.
# Twice as far, the penalty outweighs a volume that is ten million times the posterior's.
_MOST_ERROR, _STEEPNESS = 2.0, 4.0


class Target(ABC):
    """What a sampler samples.

    Attributes:
        outputs: the names of the columns of `Points.outputs`.
        observed: the columns that are observed, in the observations' order.
        predicted: the others.
        cheap: whether the density is tensor code throughout.
        differentiable: whether `log_density` works.
        chains: how many it suits.
    """

    cheap: bool
    differentiable: bool
    chains = 16
    surrogate: Surrogate | None = None

    def __init__(self, problem: Problem, outputs: Sequence[str], budget: Budget) -> None:
        self.problem, self.outputs, self.budget = problem, tuple(outputs), budget
        self.observed = self.columns(problem.observed)
        self.predicted = sorted(set(range(len(self.outputs))) - set(self.observed))

    def columns(self, names: Sequence[str]) -> list[int]:
        """Where these outputs stand in `Points.outputs`."""
        return positions(names, self.outputs)

    @abstractmethod
    def evaluate(self, z: Array) -> Points:
        """The density and the outputs at each row of coordinates."""

    @abstractmethod
    def log_density(self, z: Tensor) -> Tensor:
        """Tensor code: the unnormalised log-density. Callers `charge_gradients` for it."""

    def held_out(self, z: Array) -> Points:
        """As `evaluate`, but without what has been learnt from a solve at each point itself."""
        return self.evaluate(z)

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Tensor code whose first argument is `log_density`, as a program of its other ones."""
        return engine.compiled(functools.partial(function, self.log_density), calls_host=True)

    def given(self, z: Array, outputs: Array) -> Points:
        """The points at which the outputs are already known, and taken as exact."""
        values, log_prior = self.problem.decode(z)
        log_likelihood = self.problem.score(values, outputs[:, self.observed])
        return Points(z, values, log_prior, log_likelihood, outputs, np.zeros_like(outputs))

    def no_points(self) -> Points:
        """With no rows, for others to be joined to."""
        z, outputs = (
            np.empty((0, self.problem.unknowns.dimension)),
            np.empty((0, len(self.outputs))),
        )
        return Points(z, z, np.empty(0), np.empty(0), outputs, outputs)

    def charge_gradients(self, count: int) -> None:
        """Count evaluations of `log_density`, which compiled code cannot do for itself."""
        self.budget.charge(count)


class TensorTarget(Target):
    """The posterior through a surrogate, with the surrogate's error in the likelihood.

    Args:
        growing: whether refinements of the surrogate will follow.
    """

    cheap = differentiable = True
    surrogate: Surrogate
    chains = engine.BLOCK

    def __init__(
        self,
        problem: Problem,
        surrogate: Surrogate,
        budget: Budget | None = None,
        *,
        growing: bool = False,
    ) -> None:
        problem.require_fits(surrogate)
        super().__init__(problem, surrogate.outputs, budget or Budget())
        self.surrogate, self._program = surrogate, Program.of(surrogate, growing)
        # Between two calls, a user's function may have changed; within a series it has not.
        key = self._program.key or (id(surrogate) if problem.repeated else object())
        self._programs = problem.programs((key, self.outputs))
        self._arrays = engine.resident((problem.readings, self._program.arrays))

    def evaluate(self, z: Array) -> Points:
        self.budget.charge(len(z))
        if "fields" not in self._programs:
            self._programs["fields"] = engine.batched(self._fields)
        return Points(z, *self._programs["fields"](z, shared=[self._arrays]))

    def log_density(self, z: Tensor) -> Tensor:
        return self._log_density(self._arrays, z)

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def with_arrays(arrays: Any, *arguments: Any) -> Any:
            return function(functools.partial(self._log_density, arrays), *arguments)

        if function not in self._programs:
            self._programs[function] = engine.compiled(with_arrays)
        return functools.partial(self._programs[function], self._arrays)

    def widen_for(self, ess: float) -> None:
        """On a GPU, take as many chains as fit, while each still yields several effective draws."""
        if (device := engine.device()).is_gpu:
            sizes = len(self.outputs), self.problem.unknowns.dimension
            row_bytes = _BYTES_PER_CHAIN + 8 * _COPIES * (sizes[0] ** 2 + sizes[1])
            wanted = np.clip(ess // _ESS_PER_CHAIN, engine.BLOCK, _MOST_CHAINS)
            self.chains = max(device.rows(row_bytes, wanted), 4)

    def _log_density(self, arrays: Any, z: Tensor) -> Tensor:
        _, log_prior, log_likelihood, _, _ = self._fields(arrays, z)
        return log_prior + log_likelihood

    def _fields(self, arrays: Any, z: Tensor) -> tuple[Tensor, ...]:
        values, log_prior = self.problem.unknowns.decode(z)
        readings, own = arrays
        mean, factor = self._program.moments(own, self.problem.parameters(values))
        observed, error = Moments(self._observed_part(mean)), tf.zeros_like(mean)
        if factor is not None:
            observed = Moments(observed.mean, self._observed_part(factor))
            error += tf.sqrt(error_variance(factor) + np.float64(1e-300))
        return (
            values,
            log_prior,
            self.problem.log_likelihood(readings, values, observed),
            mean,
            error,
        )

    def _observed_part(self, tensor: Tensor) -> Tensor:
        if isinstance(tensor, Scaled):
            gains = None if tensor.gains is None else self._observed_part(tensor.gains)
            shape = tensor.shape[self.observed]
            # The likelihood's cost grows as the cube of the columns.
            used = int(np.flatnonzero(shape.any(axis=0)).max(initial=0)) + 1
            return Scaled(shape[:, :used], tensor.sizes[:, :used], gains)
        first, count = self.observed[0], len(self.observed)
        if self.observed == list(range(first, first + count)):
            return tensor[:, first : first + count]  # a slice's gradient is far cheaper
        return tf.gather(tensor, np.array(self.observed), axis=1)


class InterpretedTarget(TensorTarget):
    """For a surrogate that is soon replaced, so that only its gradients are worth compiling."""

    @np.errstate(all="ignore")
    def evaluate(self, z: Array) -> Points:
        # In blocks that stay in the processor's cache.
        parts = np.array_split(z, len(z) // 513 + 1)
        arrays = self.problem.readings, self._program.arrays
        with engine.interpreted():
            return Points.join([Points(part, *self._fields(arrays, part)) for part in parts])


class EmulatorTarget(InterpretedTarget):
    """The posterior through an emulator, which has mass only where the emulator knows something.

    Elsewhere a large variance would excuse any misfit, over far more room than the posterior fills.
    Mass that reaches the edge of what is known draws solves there, and the edge moves on.

    Args:
        feasible: where the solver works, if parameters at which it fails are impossible.
    """

    surrogate: Emulator

    def __init__(
        self, problem: Problem, emulator: Emulator, feasible: Feasible | None = None
    ) -> None:
        super().__init__(problem, emulator)
        self.feasible = feasible

    def with_outputs(self, z: Array, outputs: Array) -> Points:
        """The points at which the outputs are taken as exact, wherever the solver works."""
        points = self.given(z, outputs)
        chances = self.feasible.log_chance(z, np) if self.feasible else 0
        return replace(points, log_likelihood=points.log_likelihood + chances)

    @np.errstate(all="ignore")
    def held_out(self, z: Array) -> Points:
        points = self.given(
            z, self.surrogate.held_out(self.problem.parameters(self.problem.decode(z)[0]))
        )
        chances = self.feasible.held_out(z) if self.feasible else 0
        return replace(points, log_likelihood=points.log_likelihood + chances)

    def alternatives(
        self, points: Points, count: int, rng: np.random.Generator
    ) -> Iterator[Points]:
        """The same points through other functions that fit the runs as well."""
        for outputs in self.surrogate.draws(self.problem.parameters(points.values), count, rng):
            yield self.with_outputs(points.z, outputs)

    def _fields(self, arrays: Any, z: Tensor) -> tuple[Tensor, ...]:
        values, log_prior, log_likelihood, mean, error = super()._fields(arrays, z)
        readings, errors = arrays[0], self._observed_part(error)
        exact, erring = (
            self.problem.log_likelihood(readings, values, Moments(readings + share * errors))
            for share in (0, 1)
        )
        sds = tf.sqrt(2 * tf.maximum(exact - erring, np.float64(1e-30)))
        penalty = _STEEPNESS * tf.maximum(sds - _MOST_ERROR, np.float64(0)) ** 2
        if self.feasible:
            penalty -= self.feasible.log_chance(z, tf)
        return values, log_prior, log_likelihood - penalty, mean, error
