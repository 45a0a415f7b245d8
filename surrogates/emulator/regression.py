"""A regression of some outputs, in the transform and with the kernel that predict them best."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from forward.arrays import Array, Mask
from forward.engine import Tensor
from surrogates.emulator.process import Process, Settings, TrainingSet

# The transform is linear within this many units of zero, where the noise hides a ratio.
_LINEAR_UP_TO = 4.0
# Far from its runs a regression may predict anything, and its outputs must stay finite.
_MOST_EXPONENT, _LARGEST = np.float64(100), 1e60
# Outputs this many units from the posterior's have no likelihood.
_REMOTE = 30.0
# All forms are tried while that is quick, and later whenever the runs have doubled.
_FEW_RUNS = 60


class Runs(NamedTuple):
    """A model's runs, one per row."""

    inputs: Array
    outputs: Array
    inside: Mask
    """Whether each fits the data as well as the posterior's draws do."""
    cheaper: Array | None = None
    """The outputs of a cheaper model, from which only the difference is learnt."""


class Transform(NamedTuple):
    """Outputs in units of their noise at the posterior; if `logarithmic`, through asinh."""

    units: Array
    typical: Array
    logarithmic: bool

    def of(self, outputs: Array) -> Array:
        """The transformed outputs."""
        scaled = np.clip(outputs / self.units, -_LARGEST, _LARGEST)
        return np.arcsinh(scaled / _LINEAR_UP_TO) * self._stretch if self.logarithmic else scaled

    def restored(self, values: Tensor, xp: Any) -> tuple[Tensor, Tensor | None]:
        """The outputs, and their derivative in the values over `units`, unless that is one."""
        if not self.logarithmic:
            return values * self.units, None
        grown = xp.exp(
            xp.maximum(xp.minimum(values / self._stretch, _MOST_EXPONENT), -_MOST_EXPONENT)
        )
        half = _LINEAR_UP_TO / 2
        return half * self.units * (grown - 1 / grown), half / self._stretch * (grown + 1 / grown)

    @property
    def _stretch(self) -> Array:
        return np.hypot(_LINEAR_UP_TO, self.typical / self.units)


class Barrier(NamedTuple):
    """Bumps at the remote runs that the processes take for a good fit to the data.

    Remote runs count for little in a process, so without these it could never be told otherwise.
    """

    centres: Array
    radii: Array
    """Half of the way to the nearest run in the posterior."""
    heights: Array

    @classmethod
    def fit(cls, inputs: Array, true: Array, predicted: Array, inside: Mask) -> "Barrier | None":
        """From the runs' values, and what the processes make of them."""
        said, real = (_distances(each, true[inside]) for each in (predicted, true))
        wrong = (said < _REMOTE) & (real > 3 * said + _REMOTE / 3)
        if not wrong.any():
            return None
        errors = (true - predicted)[wrong]
        shares = np.minimum(1, 3 * _REMOTE / np.linalg.norm(errors, axis=1, keepdims=True))
        radii = np.maximum(_distances(inputs[wrong], inputs[inside]) / 2, 1e-12)
        return cls(inputs[wrong], radii, errors * shares)

    def __call__(self, inputs: Tensor, xp: Any) -> Tensor:
        offsets = (inputs[:, None] - self.centres) ** 2
        squares = xp.einsum("nkd,d->nk", offsets, np.ones(self.centres.shape[1]))
        return xp.matmul(xp.maximum(1 - squares / self.radii**2, np.float64(0)) ** 2, self.heights)


type _Form = tuple[bool, bool]
"""Whether the transform is logarithmic, and whether the kernel is smooth."""


@dataclass(frozen=True, eq=False)
class Regression:
    """A process for the first model, and perhaps one for a better model's difference from it."""

    transform: Transform
    processes: tuple[Process, ...]
    barrier: Barrier | None
    settings: dict[_Form, Settings]
    """Of the first process in each form that was tried, from which the next fit starts."""
    compared_at: int
    """The number of runs when the forms were last compared."""

    @classmethod
    def fit(
        cls, levels: Sequence[Runs], units: Array, previous: "Regression | None"
    ) -> "Regression":
        """From the solver's runs; or from a cheaper model's, and then the solver's."""
        first, count = levels[0], len(levels[0].inputs)
        typical = np.median(first.outputs[first.inside], axis=0)
        forms = [(log, smooth) for log in (False, True) for smooth in (True, False)]
        settings, compared_at = dict(previous.settings) if previous else {}, count
        if previous and _FEW_RUNS < count < 1.5 * previous.compared_at:
            forms, compared_at = [previous.form], previous.compared_at
        fits = {}
        for form in forms:
            transformed = _training_set(first, Transform(units, typical, form[0]))
            fits[form] = Process.fit(transformed, form[1], settings.get(form))
            settings[form] = fits[form].settings
        best = min(fits, key=lambda form: fits[form].held_out_error)
        transform, processes = Transform(units, typical, best[0]), [fits[best]]
        for runs in levels[1:]:
            differences = _training_set(runs, transform)
            both = (Process.fit(differences, smooth, None) for smooth in (True, False))
            processes.append(min(both, key=lambda process: process.held_out_error))
        regression, last = cls(transform, tuple(processes), None, settings, compared_at), levels[-1]
        predicted = np.sum([process(last.inputs, np)[0] for process in processes], axis=0)
        barrier = Barrier.fit(last.inputs, transform.of(last.outputs), predicted, last.inside)
        return replace(regression, barrier=barrier)

    @property
    def form(self) -> _Form:
        return self.transform.logarithmic, self.processes[0].settings.smooth

    @property
    def error_shape(self) -> Array:
        """The directions of the error, shape (outputs, rank)."""
        shape = np.hstack([process.error_shape for process in self.processes])
        return shape * self.transform.units[:, None]

    @property
    def roughness(self) -> Array:
        """The sd of what no smooth function follows, in each output near the posterior."""
        return self.processes[-1].roughness * self.transform.units

    def __call__(self, inputs: Tensor, xp: Any) -> tuple[Tensor, Tensor, Tensor | None]:
        """The outputs, the error's sds along `error_shape`, and any gains on its outputs."""
        means, sds = zip(*(process(inputs, xp) for process in self.processes), strict=True)
        values = sum(means) + (self.barrier(inputs, xp) if self.barrier else 0)
        outputs, gains = self.transform.restored(values, xp)
        return outputs, xp.concat(sds, axis=1), gains

    def held_out(self, inputs: Array) -> Array:
        """The outputs, each without any run that was made there."""
        return self._restored(inputs, [each.held_out(inputs) for each in self.processes])

    def draws(self, inputs: Array, count: int, rng: np.random.Generator) -> Iterator[Array]:
        """The outputs of functions that are drawn from the processes."""
        means = [each(inputs, np)[0] for each in self.processes]
        for errors in zip(
            *(each.errors(inputs, count, rng) for each in self.processes), strict=True
        ):
            yield self._restored(inputs, [*means, *errors])

    def _restored(self, inputs: Array, parts: list[Array]) -> Array:
        values = sum(parts) + (self.barrier(inputs, np) if self.barrier else 0)
        return self.transform.restored(values, np)[0]


def _training_set(runs: Runs, transform: Transform) -> TrainingSet:
    values = transform.of(runs.outputs)
    distances = np.where(runs.inside, 0, _distances(values, values[runs.inside]))
    if runs.cheaper is not None:
        values = values - transform.of(runs.cheaper)
    return TrainingSet(runs.inputs, values, distances)


def _distances(rows: Array, others: Array) -> Array:
    """From each row to the nearest of the others."""
    from scipy.spatial.distance import cdist

    return cdist(rows, others).min(axis=1)
