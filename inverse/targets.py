"""A problem's posterior density, through a surrogate or through the solver."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from forward import engine
from forward.affine import AffineModel
from forward.arrays import Array
from forward.engine import Tensor, tf
from forward.functions import Moments
from forward.model import SolveFailed
from forward.names import listing, require_exactly, require_known
from forward.snapshots.container import Snapshots
from forward.sweeps import sweep
from inverse.budget import Budget
from inverse.points import Points
from inverse.problem import Problem
from surrogates.protocol import Surrogate


class Target(ABC):
    """What a sampler samples.

    Attributes:
        outputs: the names of the columns of `Points.outputs`.
        observed: the columns that are observed, in the observations' order.
        cheap: whether the density is tensor code throughout.
        differentiable: whether `log_density` works.
    """

    cheap: bool
    differentiable: bool

    def __init__(self, problem: Problem, outputs: Sequence[str], budget: Budget) -> None:
        self.problem, self.outputs, self.budget = problem, tuple(outputs), budget
        self.observed = self.columns(problem.observed)

    def columns(self, names: Sequence[str]) -> list[int]:
        """Where these outputs stand in `Points.outputs`."""
        position = {name: index for index, name in enumerate(self.outputs)}
        return [position[name] for name in names]

    @abstractmethod
    def evaluate(self, z: Array) -> Points:
        """The density and the outputs at each row of coordinates."""

    @abstractmethod
    def log_density(self, z: Tensor) -> Tensor:
        """Tensor code: the unnormalised log-density. Callers `charge_gradients` for it."""

    def charge_gradients(self, count: int) -> None:
        """Count evaluations of `log_density`, which compiled code cannot do for itself."""
        self.budget.charge(count)


class TensorTarget(Target):
    """The posterior through a surrogate, with the surrogate's error in the likelihood."""

    cheap = differentiable = True

    def __init__(
        self, problem: Problem, surrogate: Surrogate, budget: Budget | None = None
    ) -> None:
        require_exactly(surrogate.parameters, problem.model.parameters, given_in="the surrogate")
        require_known(surrogate.outputs, problem.model.outputs, "output", given_in="the surrogate")
        if lacking := set(problem.observed) - set(surrogate.outputs):
            raise ValueError(f"the surrogate must also predict {listing(sorted(lacking))}.")
        super().__init__(problem, surrogate.outputs, budget or Budget())
        self.surrogate = surrogate
        self._compiled = engine.batched(self._fields)

    def evaluate(self, z: Array) -> Points:
        self.budget.charge(len(z))
        return Points(z, *self._compiled(z))

    def log_density(self, z: Tensor) -> Tensor:
        _, log_prior, log_likelihood, _, _ = self._fields(z)
        return log_prior + log_likelihood

    def _fields(self, z: Tensor) -> tuple[Tensor, ...]:
        values, log_prior = self.problem.unknowns.decode(z)
        mean, factor = self.surrogate.moments(self.problem.parameters(values))
        observed, error = Moments(self._observed_part(mean)), tf.zeros_like(mean)
        if factor is not None:
            observed = Moments(observed.mean, self._observed_part(factor))
            error += tf.sqrt(tf.reduce_sum(factor**2, axis=2))
        return values, log_prior, self.problem.log_likelihood(values, observed), mean, error

    def _observed_part(self, tensor: Tensor) -> Tensor:
        first, count = self.observed[0], len(self.observed)
        if self.observed == list(range(first, first + count)):
            return tensor[:, first : first + count]  # a slice's gradient is far cheaper
        return tf.gather(tensor, np.array(self.observed), axis=1)


class SolverTarget(Target):
    """The posterior through the model itself, for one full solve per point."""

    cheap = False

    def __init__(self, problem: Problem, budget: Budget) -> None:
        super().__init__(problem, problem.model.outputs, budget)
        self.differentiable = isinstance(problem.model, AffineModel)

    def evaluate(self, z: Array) -> Points:
        return self.given(z, self.problem.model.evaluate(self._charged(z)))

    def evaluate_with_fields(self, z: Array) -> tuple[Points, Snapshots]:
        """As `evaluate`, and the same runs in a form that can train a surrogate."""
        runs = sweep(self.problem.model, self._charged(z))
        return self.given(z, np.column_stack(list(runs.outputs.values()))), runs

    def given(self, z: Array, outputs: Array) -> Points:
        """The points at which the outputs are already known."""
        values, log_prior = self.problem.decode(z)
        log_likelihood = self.problem.score(values, outputs[:, self.observed])
        return Points(z, values, log_prior, log_likelihood, outputs, np.zeros_like(outputs))

    def log_density(self, z: Tensor) -> Tensor:
        values, log_prior = self.problem.unknowns.decode(z)
        parameters = values[:, : len(self.problem.model.parameters)]
        shape = (z.shape[0], len(self.observed), parameters.shape[1])
        mean, jacobian = engine.on_host(self._linearise, parameters, [shape[:2], shape])
        # This is zero, with the model's own derivative.
        change = tf.einsum("nop,np->no", jacobian, parameters - tf.stop_gradient(parameters))
        return log_prior + self.problem.log_likelihood(values, Moments(mean + change))

    def charge_gradients(self, count: int) -> None:
        self.budget.charge(count, adjoint=count * len(self.observed))

    def _charged(self, z: Array) -> dict[str, Array]:
        self.budget.charge(len(z))
        return self.problem.parameters(self.problem.decode(z)[0])

    def _linearise(self, parameters: Array) -> tuple[Array, Array]:
        model: AffineModel = self.problem.model  # type: ignore[assignment]
        selection = np.eye(len(self.outputs))[self.observed]
        mean = np.full((len(parameters), len(selection)), np.nan)
        jacobian = np.full((*mean.shape, parameters.shape[1]), np.nan)
        for row, point in enumerate(parameters):
            try:
                named = dict(zip(model.parameters, point, strict=True))
                outputs, jacobian[row] = model.linearise(named, selection)
            except (SolveFailed, ValueError):
                continue  # only a diverging trajectory gets this far, and NaN marks it as one
            mean[row] = outputs[0, self.observed]
        return mean, jacobian
