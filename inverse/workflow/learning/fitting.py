"""From a problem's solves to an emulator: the units, and which runs lie in the posterior."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from forward.arrays import Array, Mask
from inverse.problem.best_noise import with_best_noise
from inverse.problem.feasible import Feasible
from inverse.problem.points import Points, output_spread
from inverse.problem.solver import SolverTarget
from inverse.problem.targets import EmulatorTarget
from surrogates.emulator.model import Emulator, Gaps
from surrogates.emulator.regression import Regression, Runs
from surrogates.inputs import Inputs


class Fit(NamedTuple):
    """An emulator, the posterior through it, and rough draws of that."""

    emulator: Emulator
    target: EmulatorTarget
    posterior: Points


@dataclass(frozen=True, eq=False)
class Frame:
    """What stays the same in all the emulators of one problem."""

    solver: SolverTarget
    cheaper: SolverTarget | None
    outputs: tuple[str, ...]
    """The observed ones first."""
    inputs: Inputs

    @classmethod
    def of(cls, solver: SolverTarget, cheaper: SolverTarget | None) -> "Frame":
        """For all outputs that both models have."""
        problem, known = solver.problem, set((cheaper or solver).outputs)
        predicted = (solver.outputs[at] for at in solver.predicted if solver.outputs[at] in known)
        inputs = Inputs.fit(problem.prior.draw(1024, seed=0))
        return cls(solver, cheaper, (*problem.observed, *predicted), inputs)

    def emulator(self, previous: Fit | None) -> Emulator:
        """Fit all runs so far."""
        posterior = previous.posterior if previous else None
        problem, count = self.solver.problem, len(self.solver.observed)
        levels = [each for each in (self.cheaper, self.solver) if each and each.solved]
        points = [with_best_noise(level, level.known()) for level in levels]
        runs = [self._runs(*each, posterior) for each in zip(levels, points, strict=True)]
        if len(runs) == 2:
            runs = self._with_difference(*runs)
        typical = posterior or points[-1][[points[-1].log_density().argmax()]]
        noise = problem.noise_sd(
            typical.values, problem.observations.values * np.ones((len(typical), 1))
        )
        parts = [(slice(count), np.quantile(noise, 0.25, axis=0))]
        if len(self.outputs) > count:
            seen = posterior.outputs if posterior else runs[-1].outputs
            parts.append((slice(count, None), output_spread(seen[:, count:])))
        regressions = tuple(
            Regression.fit(
                [_part(each, at) for each in runs],
                units,
                previous.emulator.regressions[index] if previous else None,
            )
            for index, (at, units) in enumerate(parts)
        )
        marks = np.where(np.isnan(runs[-1].outputs), np.nan, 0)
        gaps = Gaps(runs[-1].inputs, marks) if np.isnan(marks).any() else None
        solves = levels[-1].history(self.outputs)
        names = problem.model.parameters
        return Emulator(names, self.outputs, self.inputs, regressions, solves, gaps)

    def feasible(self, previous: Fit | None) -> Feasible | None:
        """Where the solver works, if it has failed and that means a likelihood of zero."""
        solver, size = self.solver, self.solver.problem.prior.dimension
        if not (solver.problem.failure_means_zero and solver.failed and solver.solved):
            return None
        worked = solver.known().z
        runs = np.vstack([worked, *(z for z, _ in solver.failed)])[:, :size]
        draws = previous.posterior.z[:, :size] if previous else runs
        return Feasible.fit(runs, np.arange(len(runs)) < len(worked), draws)

    def _runs(self, level: SolverTarget, points: Points, posterior: Points | None) -> Runs:
        values, outputs = level.history(self.outputs)
        inputs = self.inputs.scaled(level.problem.parameters(values), np)
        return Runs(inputs, outputs, _is_inside(points, posterior))

    def _with_difference(self, cheap: Runs, true: Runs) -> list[Runs]:
        """The cheaper model is also needed where the solver's posterior lies."""
        from scipy.spatial.distance import cdist

        cheaper: SolverTarget = self.cheaper  # type: ignore[assignment]
        beside = cheaper.outputs_at(self.solver.history(self.outputs)[0])
        beside = beside[:, cheaper.columns(self.outputs)]
        both = np.isfinite(beside[:, : len(self.solver.observed)]).all(axis=1)
        twins = cdist(true.inputs[true.inside], cheap.inputs).argmin(axis=1)
        inside = cheap.inside | np.isin(np.arange(len(cheap.inside)), twins)
        true = Runs(true.inputs[both], true.outputs[both], true.inside[both], beside[both])
        return [cheap._replace(inside=inside), true]


def _is_inside(runs: Points, posterior: Points | None) -> Mask:
    """Which runs fit the data about as well as the posterior's draws do."""
    size = runs.z.shape[1]
    # The draws miss the data by a chi-square more than the best fit does.
    level = (
        runs.log_likelihood[runs.log_density().argmax()] - (size + 4 * np.sqrt(2 * size) + 4) / 2
    )
    if not posterior:
        return runs.log_likelihood >= level
    level = min(level, np.quantile(posterior.log_likelihood, 0.01) - 2)
    return (runs.log_likelihood >= level) | (
        runs.log_density() >= np.quantile(posterior.log_density(), 0.002)
    )


def _part(runs: Runs, columns: slice) -> Runs:
    cheaper = None if runs.cheaper is None else _filled(runs.cheaper[:, columns], runs)
    return runs._replace(outputs=_filled(runs.outputs[:, columns], runs), cheaper=cheaper)


def _filled(outputs: Array, runs: Runs) -> Array:
    """With undefined values continued linearly from the others, so that they leave no step."""
    outputs, design = outputs.copy(), np.column_stack([np.ones(len(outputs)), runs.inputs])
    for column in np.flatnonzero(np.isnan(outputs).any(axis=0)):
        known = np.isfinite(outputs[:, column])
        used = known & runs.inside if (known & runs.inside).sum() > design.shape[1] else known
        trend = np.linalg.lstsq(design[used], outputs[used, column])[0]
        outputs[~known, column] = design[~known] @ trend
    return outputs
