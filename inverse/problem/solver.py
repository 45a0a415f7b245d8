"""The posterior through the solver itself, and the record of what it was asked."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from forward import engine, progress
from forward.adjoint import GRADIENTS, Differentiable, Sloped
from forward.arrays import Array, Mask, side_by_side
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
_STEP = 1e-5
# A value that has been rounded to a limit of its prior has no finite coordinate.
_FAR = 1e3
_INSIDE = (
    "That is inside the posterior. Mend the solver there, or narrow the prior; or, if such "
    "parameters are impossible, say so with Problem(..., failure_means_zero=True)."
)


def keeps_jacobians(problem: Problem) -> bool:
    """Whether its Jacobians are small enough to keep whole."""
    return len(problem.model.outputs) * problem.prior.dimension <= _MOST_JACOBIAN_ENTRIES


class SolverTarget(Target):
    """One full solve per point. A failed one has NaN for its outputs, and no likelihood.

    Attributes:
        failed: the coordinates of each failed solve, and how it failed.
        jacobian_runs: the parameters' values, outputs and Jacobian of each run that has one.
        keeps_jacobians: whether those are small enough to keep. If not, they have only the
            observed rows.
    """

    cheap = False

    def __init__(self, problem: Problem, budget: Budget, runner: Runner) -> None:
        super().__init__(problem, runner.model.outputs, budget)
        self.runner, self.differentiable = runner, isinstance(runner.model, Differentiable)
        self.jacobian_runs: list[tuple[Array, Array, Array]] = []
        small = keeps_jacobians(problem)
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

    def evaluate_for(self, learner: object, z: Array) -> tuple[Points, Snapshots | None]:
        """As `evaluate`; and for a surrogate that can be refined, the runs with their fields."""
        points, outcomes = self._solve(z, fields=isinstance(learner, Refinable), inside=False)
        whole = np.flatnonzero(np.isfinite(points.outputs).all(axis=1))
        if not isinstance(learner, Refinable) or not len(whole):
            return points, None
        parameters = self.problem.parameters(points.values[whole])
        return points, as_snapshots(self.runner.model, parameters, [outcomes[at] for at in whole])

    def linearised(self, z: Array) -> tuple[Points, Array]:
        """As `evaluate`, and the observed outputs' Jacobians in the coordinates, from adjoints."""
        points, outcomes = self._solve(z, fields=True, inside=False, runner=self._jacobian_runner)
        self.budget.charge(0, adjoint=len(z) * len(self._rows))
        size, rows = self.problem.prior.dimension, np.searchsorted(self._rows, self.observed)
        jacobians = np.full((len(z), len(rows), size), np.nan)
        for index, run in enumerate(outcomes):
            if isinstance(run, Run):
                jacobians[index] = run.fields[GRADIENTS][rows]
                if self.keeps_jacobians:
                    own = points.values[index, :size]
                    self.jacobian_runs.append((own, run.outputs, run.fields[GRADIENTS]))
        return points, np.stack([j @ self._stretch(at) for j, at in zip(jacobians, z, strict=True)])

    def _stretch(self, z: Array) -> Array:
        """The Jacobian of the parameters in their coordinates."""
        size = self.problem.prior.dimension
        steps = _STEP * np.eye(size, len(z))
        up, down = (self.problem.decode(z + each)[0][:, :size] for each in (steps, -steps))
        return (up - down).T / (2 * _STEP)

    @functools.cached_property
    def _jacobian_runner(self) -> Runner:
        return self.runner.beside(
            Sloped(self.runner.model, np.equal.outer(self._rows, range(len(self.outputs))) * 1.0),
            "jacobians",
        )

    def history(self, outputs: Sequence[str]) -> tuple[Array, Array]:
        """The parameters' values side by side, and these outputs, of every run that worked."""
        values = np.stack([np.frombuffer(key) for key in self._history])
        return values, np.stack(list(self._history.values()))[:, self.columns(outputs)]

    def known(self) -> Points:
        """The same runs as points, with any unknowns of the noise at their prior's median."""
        if not self.solved:
            return self.no_points()
        values, outputs = self.history(self.outputs)
        z = np.zeros((len(values), self.problem.unknowns.dimension))
        z[:, : values.shape[1]] = np.clip(self.problem.prior.encode(values), -_FAR, _FAR)
        return self.given(z, outputs)

    def outputs_at(self, values: Array, solve: bool = True) -> Array:
        """The outputs at rows of parameter values. New ones are solved, or else are NaN."""
        if solve and (new := [row for row in values if row.tobytes() not in self._history]):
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
        optional = [
            at for at, name in enumerate(cheaper.outputs) if name not in self.problem.observed
        ]
        runner = Runner(cheaper, folder, executor, optional=optional)
        level = SolverTarget(self.problem, Budget(), runner)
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
        for point, run in filter(None, (self.runner.stored(key) for key in keys)):
            if all(prior.marginals[name].allows(value) for name, value in point.items()):
                self._remember(side_by_side(point, prior.names), run.outputs)
        if self.solved:
            progress.say(f"The store holds {self.solved:,} earlier solves within the prior.")

    def adopt(self, values: Array, outputs: Array) -> None:
        """Remember earlier solves: the parameters' values side by side, and all outputs."""
        for row, own in zip(values, outputs, strict=True):
            self._remember(row, own)

    def allows(self, values: Array) -> Mask:
        """Whether each row of parameter values lies within the prior."""
        marginals, named = self.problem.prior.marginals, self.problem.parameters(values)
        return np.all([[marginals[n].allows(x) for x in xs] for n, xs in named.items()], axis=0)

    def likely_to_work(self, z: Array) -> Mask:
        """Whether the nearest run to each point has worked. Nothing can be learnt elsewhere."""
        from scipy.spatial.distance import cdist

        if not self.failed:
            return np.ones(len(z), dtype=bool)
        size = self.problem.prior.dimension
        failed, worked = (
            cdist(z[:, :size], runs[:, :size]).min(axis=1)
            for runs in (np.stack([at for at, _ in self.failed]), self.known().z)
        )
        return worked < failed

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
                self._remember(row[: self.problem.prior.dimension], outcome.outputs)
        self._announce_cost()
        return outcomes

    def _announce_cost(self) -> None:
        budget, dispatcher = self.budget, self.runner.dispatcher
        if dispatcher.pace.count and (total := budget.revised_forecast()):
            workers = min(dispatcher.workers, budget.batch or dispatcher.workers)
            seconds = (total - budget.full_solves) * dispatcher.pace.mean / workers
            each, rest = map(progress.duration, (dispatcher.pace.mean, seconds))
            progress.say(
                f"Expect roughly {total:,} solves in all. At {each} each, and {workers} at a time, "
                f"the rest take {rest}."
            )

    def _remember(self, values: Array, outputs: Array) -> None:
        if self.solved < _MOST_REMEMBERED:
            self._history[values.tobytes()] = outputs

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
