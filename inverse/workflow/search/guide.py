"""A Gaussian process that answers for the solver during a search, where it can be relied on.

An optimiser needs the outputs only to a share of their distance from the data. So far from the
data, a rough emulator will do, and no solve is spent on a step that it can vouch for.
"""

import numpy as np

from forward.arrays import Array, Mask
from inverse.problem.solver import SolverTarget
from inverse.workflow.search.noise import with_best_noise
from surrogates.emulator.process import Process, TrainingSet
from surrogates.emulator.regression import Transform
from surrogates.inputs import Inputs
import os

# The error's sd, as a share of the distance from the data, up to which a prediction is used.
_SHARE = float(os.environ.get("SHARE", 0.15))
# Its settings are chosen again once the runs have grown by this factor.
_GROWTH = 1.4
# A fit takes longer than most solvers' round beyond this many runs, and those for each unknown.
_MOST_RUNS, _RUNS_PER_UNKNOWN = 250, 3
_NEIGHBOURS, _RECENT = 3, 8


class Guide:
    """Of the observed outputs, all over the prior."""

    def __init__(self, solver: SolverTarget) -> None:
        self._solver, self._problem = solver, solver.problem
        self._inputs = Inputs.fit(self._problem.prior.draw(1024, seed=0))
        self._fit: tuple[Transform, Process] | None = None
        self._fitted_at = self._tuned_at = 0
        self._surprises: list[float] = []

    def predict(self, z: Array) -> tuple[Array, Mask]:
        """The observed outputs, and whether each row can stand for a solve."""
        self._update()
        if self._fit is None:
            return np.full((len(z), len(self._problem.readings)), np.nan), np.zeros(len(z), bool)
        from scipy.spatial.distance import cdist

        (transform, process), inputs = self._fit, self._scaled(self._problem.decode(z)[0])
        with np.errstate(all="ignore"):
            values, distances, sds = self._stated(inputs)
            gaps = cdist(*(x / process.settings.stationary.lengths for x in (inputs - process.origin, process.anchors)))
            local = process.surprises[np.argsort(gaps)[:, :_NEIGHBOURS]].max(axis=1)
            recent = np.quantile(self._surprises[-_RECENT:] or [1], 0.75)
            errors = sds * np.maximum(np.maximum(local, recent), 1)
            vouched = errors < _SHARE * np.maximum(distances, np.sqrt(values.shape[1]))
            return transform.restored(values, np)[0], vouched & self._solver.likely_to_work(z)

    def _stated(self, inputs: Array) -> tuple[Array, Array, Array]:
        """The transformed outputs, their distance from the data, and their error's length."""
        transform, process = self._fit
        values, sds = process(inputs, np)
        distances = np.linalg.norm(values - transform.of(self._problem.readings), axis=1)
        noise = (process.roughness**2).sum() * process.settings.noise_factors(distances)
        return values, distances, np.sqrt((sds**2).sum(axis=1) + noise)

    def _scaled(self, values: Array) -> Array:
        return self._inputs.scaled(self._problem.parameters(values), np)

    def _update(self) -> None:
        problem, count, size = self._problem, self._solver.solved, self._problem.prior.dimension
        if count == self._fitted_at or count < size + 4:
            return
        values, outputs = self._solver.history(problem.observed)
        inputs = self._scaled(values)
        if self._fit:
            transform, process = self._fit
            said, _, sds = self._stated(inputs[self._fitted_at :])
            errors = np.linalg.norm(transform.of(outputs[self._fitted_at :]) - said, axis=1)
            self._surprises += list(errors / sds)
        self._fitted_at, fits = count, []
        best = with_best_noise(self._solver, self._solver.known()) if problem.infers_noise else self._solver.known()
        best = best[[best.log_density().argmax()]]
        units = problem.noise_sd(best.values, problem.readings[None])[0]
        tune = count >= _GROWTH * self._tuned_at
        forms = [(log, smooth) for log in (False, True) for smooth in (True, False)]
        if self._fit and not tune:
            forms = [(self._fit[0].logarithmic, self._fit[1].settings.smooth)]
        for logarithmic, smooth in forms:
            transform = Transform(units, problem.readings, logarithmic)
            values = transform.of(outputs)
            distances = np.linalg.norm(values - transform.of(problem.readings), axis=1)
            runs = TrainingSet(inputs, values, np.where(distances > distances.min(), distances, 0))
            start = self._fit[1].settings if self._fit else None
            process = Process.fit(runs, smooth, start, tune=tune, fewest=_MOST_RUNS + _RUNS_PER_UNKNOWN * size)
            left_out = np.linalg.norm(process.held_out(inputs) - values, axis=1)
            fits.append((np.log(np.clip(left_out / (distances + 1), 0.01, 1)).mean(), transform, process))
        self._fit = min(fits, key=lambda fit: fit[0])[1:]
        self._tuned_at = count if tune else self._tuned_at
