"""The posterior through the solver itself, and the record of what it was asked."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from forward import engine, progress
from forward.adjoint import GRADIENTS, Differentiable, Sloped
from forward.arrays import Array, side_by_side
from forward.engine import Tensor, tf
from forward.functions import Moments
from forward.model import Model
from forward.outcomes import Failure, Run
from forward.running.fingerprint import digest
from forward.running.runner import Outcome, Runner
from forward.snapshots.container import Snapshots
from forward.sweeps import as_snapshots
from inverse.problem.budget import Budget
from inverse.problem.gradients import Adjoints
from inverse.problem.points import Points
from inverse.problem.problem import Problem
from inverse.problem.targets import Target
from surrogates.protocol import Refinable, Surrogate

# No emulator can use more runs than this.
_MOST_REMEMBERED = 50_000
_MOST_JACOBIAN_ENTRIES = 100_000
_INSIDE = (
    "That is inside the posterior. Mend the solver there, or narrow the prior; or, if such "
    "parameters are impossible, say so with Problem(..., failure_means_zero=True)."
)


class SolverTarget(Target):
    """One full solve per point. A failed one has NaN for its outputs, and no likelihood.

    Attributes:
        failed: the coordinates of each failed solve, and how it failed.
        sloped: the parameters' values, the outputs and the Jacobian of each run that has one.
        keeps_jacobians: whether those are small enough to keep. If not, they have only the
            observed rows.
    """

    cheap = False

    def __init__(self, problem: Problem, budget: Budget, runner: Runner) -> None:
        super().__init__(problem, runner.model.outputs, budget)
        self.runner, self.differentiable = runner, isinstance(runner.model, Differentiable)
        self.sloped: list[tuple[Array, Array, Array]] = []
        small = len(self.outputs) * problem.prior.dimension <= _MOST_JACOBIAN_ENTRIES
        self.keeps_jacobians = self.differentiable and small
        self._rows = list(range(len(self.outputs))) if small else sorted(self.observed)
        self.failed: list[tuple[Array, Failure]] = []
        self._history: dict[bytes, Array] = {}
        self._run_name = ""

    @property
    def solved(self) -> int:
        """The number of runs in `history`."""
        return len(self._history)

    def evaluate(self, z: Array, *, inside: bool = False) -> Points:
        """With `inside`, the points are draws of a posterior, where no solve may fail."""
        return self._solve(z, fields=False, inside=inside)[0]

    def evaluate_for(self, learner: object, z: Array) -> tuple[Points, Snapshots]:
        """As `evaluate`, and the runs that worked; with their fields if the learner needs them."""
        points, outcomes = self._solve(z, fields=isinstance(learner, Refinable), inside=False)
        parameters = self.problem.parameters(points.values)
        return points, as_snapshots(self.runner.model, parameters, outcomes)

    def with_jacobians(self, z: Array) -> tuple[Points, list[Outcome]]:
        """As `evaluate`, with an adjoint solve for each output. The Jacobians join `sloped`."""
        points, outcomes = self._solve(z, fields=True, inside=False, runner=self._sloped_runner)
        self.budget.charge(0, adjoint=len(z) * len(self._rows))
        for values, run in zip(points.values, outcomes, strict=True):
            if isinstance(run, Run) and self.keeps_jacobians:
                own = values[: self.problem.prior.dimension]
                self.sloped.append((own, run.outputs, run.fields[GRADIENTS]))
        return points, outcomes

    def linearised(self, z: Array, step: Array | float) -> tuple[Points, Callable[[], Array]]:
        if not self.differentiable:
            return super().linearised(z, step)
        here, (run,) = self.with_jacobians(z[None])

        def in_coordinates() -> Array:
            rows = np.searchsorted(self._rows, self.observed)
            jacobian = run.fields[GRADIENTS][rows]  # type: ignore[union-attr]
            up, down = self.problem.decode(z + np.array([[1e-5], [-1e-5]]))[0]
            return np.pad(jacobian, ((0, 0), (0, len(z) - jacobian.shape[1]))) * (up - down) / 2e-5

        return here, in_coordinates

    @functools.cached_property
    def _sloped_runner(self) -> Runner:
        return self.runner.beside(
            Sloped(self.runner.model, np.equal.outer(self._rows, range(len(self.outputs))) * 1.0),
            "jacobians",
        )

    def given(self, z: Array, outputs: Array) -> Points:
        """The points at which the outputs are already known."""
        values, log_prior = self.problem.decode(z)
        log_likelihood = self.problem.score(values, outputs[:, self.observed])
        return Points(z, values, log_prior, log_likelihood, outputs, np.zeros_like(outputs))

    def history(self, outputs: Sequence[str]) -> tuple[Array, Array]:
        """The parameters' values side by side, and these outputs, of every run that worked."""
        values = np.stack([np.frombuffer(key) for key in self._history])
        return values, np.stack(list(self._history.values()))[:, self.columns(outputs)]

    def outputs_at(self, values: Array) -> Array:
        """The outputs at rows of parameter values, solving only those that are new."""
        if new := [row for row in values if row.tobytes() not in self._history]:
            self._outcomes(np.stack(new), fields=False, inside=False)
        nothing = np.full(len(self.outputs), np.nan)
        return np.stack([self._history.get(row.tobytes(), nothing) for row in values])

    def beside(self, cheaper: Model) -> "SolverTarget":
        """The same problem through a cheaper model, whose runs no budget counts."""
        store, executor = self.runner.store, self.runner.executor
        if isinstance(cheaper, Surrogate):
            store = executor = None
        # Each cheaper model has a store of its own, so the user may try another.
        folder = store.path / "cheaper" / digest(cheaper)[:16] if store else None
        level = SolverTarget(self.problem, Budget(), Runner(cheaper, folder, executor))
        level.inherit(self._run_name)
        return level

    def inherit(self, run_name: str) -> None:
        """Remember the solves that were in the store when this run first started.

        A resumed run must see the same ones, and meets the later ones as it goes.
        """
        self._run_name = run_name
        if (store := self.runner.store) is None:
            return
        prior, keys = self.problem.prior, store.remembered(run_name, store.keys)
        for point, run in filter(None, (store.load(key, False) for key in keys)):
            if all(prior.marginals[name].allows(value) for name, value in point.items()):
                self._remember(side_by_side(point, prior.names), run)
        if self.solved:
            progress.say(f"The store holds {self.solved:,} earlier solves within the prior.")

    def require_no_failure_where(self, log_density: Callable[[Array], Array], draws: Array) -> None:
        """Stop if a solve has failed where the density is that of the posterior's draws."""
        if self.failed and not self.problem.failure_means_zero:
            densities = log_density(np.stack([z for z, _ in self.failed]))
            if densities.max() >= np.quantile(log_density(draws), 0.002):
                raise self.failed[int(densities.argmax())][1].error(_INSIDE)

    def _solve(
        self, z: Array, fields: bool, inside: bool, runner: Runner | None = None
    ) -> tuple[Points, list[Outcome]]:
        outcomes = self._outcomes(self.problem.decode(z)[0], fields, inside, runner)
        self.failed += [
            (at, o) for at, o in zip(z, outcomes, strict=True) if isinstance(o, Failure)
        ]
        nothing = np.full(len(self.outputs), np.nan)
        outputs = [each.outputs if isinstance(each, Run) else nothing for each in outcomes]
        return self.given(z, np.stack(outputs)), outcomes

    def _outcomes(
        self, values: Array, fields: bool, inside: bool, runner: Runner | None = None
    ) -> list[Outcome]:
        def stop(failure: Failure) -> None:
            raise failure.error(_INSIDE)

        self.budget.charge(len(values))
        outcomes = (runner or self.runner).outcomes(
            self.problem.parameters(values),
            fields=fields,
            on_failure=stop if inside and not self.problem.failure_means_zero else None,
        )
        for row, outcome in zip(values, outcomes, strict=True):
            if isinstance(outcome, Run):
                self._remember(row[: self.problem.prior.dimension], outcome)
        return outcomes

    def _remember(self, values: Array, run: Run) -> None:
        if self.solved < _MOST_REMEMBERED:
            self._history[values.tobytes()] = run.outputs

    def log_density(self, z: Tensor) -> Tensor:
        values, log_prior = self.problem.unknowns.decode(z)
        parameters = values[:, : self.problem.prior.dimension]
        shapes = [(z.shape[0], len(self.observed)), parameters.shape]
        mean, gradient = engine.on_host(self._with_gradients, tf.concat([z, values], 1), shapes)
        # This is zero, with the derivative that the adjoint gave.
        change = tf.reduce_sum(gradient * (parameters - tf.stop_gradient(parameters)), axis=1)
        return (
            log_prior
            + self.problem.log_likelihood(self.problem.readings, values, Moments(mean))
            + change
        )

    def charge_gradients(self, count: int) -> None:
        self.budget.charge(count, adjoint=count)

    def _with_gradients(self, both: Array) -> tuple[Array, Array]:
        z, values = np.hsplit(both, 2)
        outputs, gradients, failures = self._adjoints(values)
        if len(self.failed) < _MOST_REMEMBERED:
            self.failed += [(z[row], failures[row]) for row in sorted(failures)]
            self.runner.failures += [failures[row] for row in sorted(failures)]
        return outputs, gradients

    @functools.cached_property
    def _adjoints(self) -> Adjoints:
        return Adjoints(self.problem, self.runner, self.observed)
