"""A Gaussian process that answers for the solver during a search, where it can be relied on.

An optimiser needs the outputs only to a share of their distance from the data. So far from the
data a rough emulator will do, and a step that it can vouch for costs no solve.
"""

import itertools
from typing import NamedTuple

import numpy as np

from forward.arrays import Array, Indices, Mask
from inverse.problem.best_noise import with_best_noise
from inverse.problem.points import Points
from inverse.problem.solver import SolverTarget
from surrogates.emulator.process import Process, TrainingSet
from surrogates.emulator.regression import Transform
from surrogates.inputs import Inputs

# The error's sd, as a share of the distance from the data. Three such sds stay below a half, so
# no fit to the data passes for a miss.
_SHARE = 0.15
# The same for the real errors nearby, since a process can explain all its runs away as noise.
_FORESEEN = 3 * _SHARE
# A run whose error is this many times the upper quartile has met something that others have not.
_ODD = 8.0
# The stated sd is scaled by the worst leave-one-out error among the nearest runs, and by the upper
# quartile of the errors at the latest runs, which were predicted before they were made.
_NEIGHBOURS, _LATEST = 3, 8
# The form and the settings are chosen again once the runs have grown by this factor.
_GROWTH = 1.4
# A fit to this many runs takes a tenth of a second.
_MOST_RUNS, _RUNS_PER_UNKNOWN = 600, 3


class _Fit(NamedTuple):
    transform: Transform
    process: Process
    inputs: Array
    shares: Array
    """Each run's leave-one-out error, over its distance from the data."""

    @property
    def error(self) -> float:
        return float(np.log(np.clip(self.shares, 0.01, 1)).mean())

    def nearest(self, inputs: Array, count: int) -> Indices:
        """The runs that are nearest to each, in the kernel's lengths."""
        return np.argsort(self.process.settings.stationary.squares(inputs, self.inputs, np))[
            :, :count
        ]


class Guide:
    """Of the observed outputs, all over the prior. It follows the solver's runs by itself."""

    def __init__(self, solver: SolverTarget) -> None:
        self._solver, self._problem = solver, solver.problem
        self._inputs = Inputs.fit(self._problem.prior.draw(1024, seed=0))
        self._fit: _Fit | None = None
        self._fitted_at = self._tuned_at = 0
        self._surprises: list[float] = []

    @np.errstate(all="ignore")
    def predict(self, z: Array) -> tuple[Array, Mask]:
        """The observed outputs, and whether each row can stand for a solve."""
        if (fit := self._updated()) is None:
            return np.zeros((len(z), len(self._problem.readings))), np.zeros(len(z), dtype=bool)
        inputs = self._scaled(self._problem.decode(z)[0])
        values, distances, sds = self._stated(fit, inputs)
        # A solve would have the solver's own noise too.
        shared = min((fit.process.roughness**2).sum(), _FORESEEN**2 * values.shape[1])
        sds = np.sqrt(np.maximum(sds**2 - shared, 0))
        nearby = fit.process.surprises[fit.process.neighbours(inputs, _NEIGHBOURS)].max(axis=1)
        lately = np.quantile(self._surprises[-_LATEST:] or [1], 0.75)
        errors = sds * np.maximum(nearby, max(lately, 1))
        vouched = errors < _SHARE * _at_least_noise(distances, values)
        vouched &= np.median(fit.shares[fit.nearest(inputs, _NEIGHBOURS)], axis=1) < _FORESEEN
        return fit.transform.restored(values, np)[0], vouched & self._solver.likely_to_work(z)

    def foresaw(self, point: Points) -> bool:
        """Whether the other runs predict this one. If not, it may lie in a region of its own."""
        return self._share(point) < _FORESEEN and not self.is_odd(point)

    def is_odd(self, point: Points) -> bool:
        """Whether they predict it far worse than they do each other."""
        fit = self._updated()
        return bool(
            fit and self._share(point) > max(_ODD * np.quantile(fit.shares, 0.75), _SHARE / _ODD)
        )

    def _share(self, point: Points) -> float:
        fit = self._updated()
        return fit.shares[fit.nearest(self._scaled(point.values), 1)].item() if fit else np.inf

    def _stated(self, fit: _Fit, inputs: Array) -> tuple[Array, Array, Array]:
        """The transformed outputs, their distance from the data, and their error's length."""
        values, sds = fit.process(inputs, np)
        distances = np.linalg.norm(values - fit.transform.of(self._problem.readings), axis=1)
        noise = (fit.process.roughness**2).sum() * fit.process.settings.noise_factors(distances)
        return values, distances, np.sqrt((sds**2).sum(axis=1) + noise)

    def _scaled(self, values: Array) -> Array:
        return self._inputs.scaled(self._problem.parameters(values), np)

    def _updated(self) -> _Fit | None:
        solver, problem, last = self._solver, self._problem, self._fit
        if solver.solved == self._fitted_at or solver.solved < problem.prior.dimension + 4:
            return last
        values, outputs = solver.history(problem.observed)
        inputs, new = self._scaled(values), slice(self._fitted_at, None)
        if last:
            said, _, sds = self._stated(last, inputs[new])
            self._surprises += [
                *np.linalg.norm(last.transform.of(outputs[new]) - said, axis=1) / sds
            ]
        self._fitted_at = solver.solved
        if last and solver.solved < _GROWTH * self._tuned_at:
            smooth = last.process.settings.smooth
            self._fit = self._fitted(inputs, outputs, last.transform, smooth, tune=False)
            return self._fit
        runs = with_best_noise(solver, solver.known())
        best = runs.values[[runs.log_density().argmax()]]
        units = problem.noise_sd(best, problem.readings[None])[0]
        fits = (
            self._fitted(
                inputs, outputs, Transform(units, problem.readings, log), smooth, tune=True
            )
            for log, smooth in itertools.product((False, True), (True, False))
        )
        self._fit, self._tuned_at = min(fits, key=lambda fit: fit.error), solver.solved
        return self._fit

    def _fitted(
        self, inputs: Array, outputs: Array, transform: Transform, smooth: bool, tune: bool
    ) -> _Fit:
        values = transform.of(outputs)
        distances = np.linalg.norm(values - transform.of(self._problem.readings), axis=1)
        runs = TrainingSet(
            inputs, values, distances * (np.arange(len(values)) != distances.argmin())
        )
        start = self._fit.process.settings if self._fit else None
        kept = _MOST_RUNS + _RUNS_PER_UNKNOWN * inputs.shape[1]
        process = Process.fit(runs, smooth, start, tune=tune, fewest=kept)
        errors = np.linalg.norm(process.held_out(inputs) - values, axis=1)
        return _Fit(transform, process, inputs, errors / _at_least_noise(distances, values))


def _at_least_noise(distances: Array, values: Array) -> Array:
    """Even the best fit is about a noise sd from each reading."""
    return np.maximum(distances, np.sqrt(values.shape[1]))
