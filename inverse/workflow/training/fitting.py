"""From a problem's solves to an emulator: the units, and which runs lie near the posterior."""

from dataclasses import dataclass

import numpy as np

from forward import engine
from forward.arrays import Array
from forward.names import positions
from inverse.problem.location_scale import LogNormal
from inverse.problem.points import Points, output_spread
from inverse.problem.problem import Problem
from surrogates.emulator.committee import Committee
from surrogates.emulator.experts import Runs
from surrogates.emulator.model import Emulator, Units
from surrogates.inputs import Inputs


@dataclass(frozen=True, eq=False)
class Frame:
    """What stays the same in all the emulators of one problem."""

    problem: Problem
    outputs: tuple[str, ...]
    inputs: Inputs

    def emulator(
        self,
        solves: list[tuple[Array, Array]],
        posterior: Points | None,
        previous: Emulator | None,
        rng: np.random.Generator,
    ) -> Emulator:
        """Fit the values and outputs of each level's runs.

        Args:
            solves: the solver's; or the cheaper model's, and then for the difference, the solver's
                with the cheaper model's outputs beside its own.
        """
        (values, outputs), *difference = solves
        units = self._units(outputs, values, posterior)
        parts, shift = [], np.zeros(len(self.outputs))
        for at, both in difference:
            true, cheap = (units.of(each) for each in np.hsplit(both, 2))
            parts.append(Committee.fit(self._runs(at, true - cheap, true, units), rng, None))
            with engine.interpreted():
                shift = parts[0](self._scaled(values))[0]
        runs = self._runs(values, units.of(outputs), units.of(outputs) + shift, units)
        parts.insert(0, Committee.fit(runs, rng, previous.parts[0] if previous else None))
        return Emulator(
            self.problem.model.parameters, self.outputs, self.inputs, units, tuple(parts)
        )

    @property
    def _observed(self) -> list[int]:
        return positions(self.problem.observed, self.outputs)

    def _scaled(self, values: Array) -> Array:
        return self.inputs.scaled(self.problem.parameters(values), np)

    def _units(self, outputs: Array, values: Array, posterior: Points | None) -> Units:
        """The noise of each observed output, and the posterior spread of each other one."""
        likelihood = self.problem.observations.likelihood
        if posterior is not None:
            outputs, values = posterior.outputs, posterior.values
        else:
            values = self.problem.decode(np.zeros((1, self.problem.unknowns.dimension)))[0]
        sizes = output_spread(outputs)
        ones = np.ones((len(values), len(self._observed)))
        sizes[self._observed] = np.median(self.problem.noise_sd(values, ones), axis=0)
        logarithmic = np.zeros(len(sizes), dtype=bool)
        logarithmic[self._observed] = isinstance(likelihood, LogNormal)
        return Units(sizes, logarithmic)

    def _runs(self, values: Array, targets: Array, predicted: Array, units: Units) -> Runs:
        usable = np.isfinite(targets).all(axis=1)
        observed, size = self._observed, self.problem.prior.dimension
        readings = self.problem.readings
        readings = np.log(readings) if units.logarithmic[observed[0]] else readings
        measured = readings / units.sizes[observed]
        squares = ((predicted[usable][:, observed] - measured) ** 2).sum(axis=1)
        # The posterior's draws miss the data by a chi-square more than the best fit does.
        rim = squares.min() + size + 4 * np.sqrt(2 * size) + 4
        excess = np.sqrt(squares) - np.sqrt(rim)
        return Runs(self._scaled(values[usable]), targets[usable], np.maximum(excess, 0))
