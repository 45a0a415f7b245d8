"""The emulator as a surrogate."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from forward.arrays import Array, Batch
from forward.engine import Tensor, tf
from forward.functions import Moments, Scaled, TensorModel
from surrogates.emulator.process import SAME
from surrogates.emulator.regression import Regression
from surrogates.inputs import Inputs


class Gaps(NamedTuple):
    """Where outputs are undefined: wherever they are in the nearest run."""

    inputs: Array
    marks: Array
    """NaN or zero, shape (runs, outputs)."""

    def __call__(self, inputs: Tensor) -> Tensor:
        farness = (self.inputs**2).sum(axis=1) - tf.matmul(inputs, 2 * self.inputs.T)
        return tf.gather(self.marks, tf.argmin(farness, axis=1))

    def held_out(self, inputs: Array) -> Array:
        """By the nearest run that was made elsewhere."""
        from scipy.spatial.distance import cdist

        gaps = cdist(inputs, self.inputs)
        return self.marks[np.where(gaps < SAME, np.inf, gaps).argmin(axis=1)]


@dataclass(eq=False, repr=False)
class Emulator(TensorModel):
    """The observed outputs, and after them any that are only predicted.

    Those have a regression of their own, so that no wild forecast can spoil the calibration.

    Attributes:
        solves: the solver's runs: the parameters' values side by side, and the outputs.
    """

    parameters: tuple[str, ...]
    outputs: tuple[str, ...]
    inputs: Inputs
    regressions: tuple[Regression, ...]
    solves: tuple[Array, Array]
    gaps: Gaps | None = None

    def moments(self, parameters: Mapping[str, Tensor]) -> Moments:
        from scipy.linalg import block_diag

        inputs = self.inputs.scaled(parameters, tf)
        means, sds, gains = zip(*(each(inputs, tf) for each in self.regressions), strict=True)
        mean, shape = tf.concat(means, 1), block_diag(*(r.error_shape for r in self.regressions))
        factor = Scaled(shape, tf.concat(sds, 1))
        if any(each is not None for each in gains):
            pairs = zip(means, gains, strict=True)
            factor = factor._replace(
                gains=tf.concat([tf.ones_like(m) if g is None else g for m, g in pairs], 1)
            )
        return Moments(mean + self.gaps(inputs) if self.gaps else mean, factor)

    def held_out(self, parameters: Batch) -> Array:
        """The outputs, each without any run that was made at those parameters."""
        inputs = self.inputs.scaled(parameters, np)
        outputs = np.hstack([each.held_out(inputs) for each in self.regressions])
        return outputs + self.gaps.held_out(inputs) if self.gaps else outputs

    def draws(self, parameters: Batch, count: int, rng: np.random.Generator) -> Iterator[Array]:
        """The outputs of functions that are drawn from the Gaussian processes."""
        inputs = self.inputs.scaled(parameters, np)
        marks = self.gaps.held_out(inputs) if self.gaps else 0
        for parts in zip(
            *(each.draws(inputs, count, rng) for each in self.regressions), strict=True
        ):
            yield np.hstack(parts) + marks

    @property
    def roughness(self) -> Array:
        """The sd of the solver's own noise in each output, as far as the runs show it."""
        return np.hstack([each.roughness for each in self.regressions])
