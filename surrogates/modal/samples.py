"""Snapshots as a network's training and held-out samples."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from forward.arrays import Array
from forward.snapshots.container import Snapshots
from surrogates.inputs import Inputs
from surrogates.modal.basis import Basis, stacked_blocks
from surrogates.modal.regression import with_time
from surrogates.modal.runs import hold_out
from surrogates.networks.fitting import Lesson, Samples

# Fronts that travel need steep features, and densely sampled times can afford them.
_SHARPNESS_IN_TIME = 3.0


@dataclass(frozen=True, eq=False)
class Divided:
    """The scaling and basis of four fifths of the runs, and the fifth that they have not seen."""

    inputs: Inputs
    basis: Basis
    lesson: Lesson
    unseen: Snapshots


def divided(
    runs: Snapshots, decompose: Callable[[Snapshots], Basis], rng: np.random.Generator
) -> Divided:
    """Split by run first, so that nothing is fitted to the held-out runs."""
    seen, unseen = hold_out(runs, rng)
    inputs, basis = Inputs.fit(seen.parameters), decompose(seen)

    def samples(part: Snapshots) -> Samples:
        rows = with_time(inputs.scaled(part.parameters, np), part.times, part.times, np)
        targets = coefficients(basis, part).reshape(len(rows), -1)
        return Samples(rows.astype(np.float32), targets.astype(np.float32))

    data = samples(seen)
    sharpness = np.ones(data.inputs.shape[1] + 1)
    if runs.times is not None:
        sharpness *= _SHARPNESS_IN_TIME
        sharpness[-2:] *= _SHARPNESS_IN_TIME
    return Divided(inputs, basis, Lesson(data, samples(unseen), sharpness), unseen)


def coefficients(basis: Basis, runs: Snapshots) -> Array:
    """Shape (runs, times or 1, modes)."""
    return np.concatenate([basis.project(block) for block in stacked_blocks(runs)])
