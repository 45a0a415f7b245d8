"""The emulator as a surrogate."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from forward.arrays import Array, Mask
from forward.engine import Tensor, tf
from forward.functions import Moments, Scaled, TensorModel
from surrogates.emulator.committee import Committee
from surrogates.inputs import Inputs

# Far from its runs a regression may predict anything, and the exponential must stay finite.
_MOST_EXPONENT = np.float64(100)


@dataclass(frozen=True, eq=False)
class Units:
    """Outputs as multiples of the noise, on a logarithmic scale where the noise is."""

    sizes: Array
    logarithmic: Mask

    def of(self, outputs: Array) -> Array:
        """Outputs in these units; NaN where there is no logarithm."""
        with np.errstate(all="ignore"):
            return np.where(self.logarithmic, np.log(outputs), outputs) / self.sizes

    def restored(self, values: Tensor, shape: Array, sizes: Tensor) -> Moments:
        """Tensor code: the inverse, with the error carried through its slope."""
        values, shape = values * self.sizes, shape * self.sizes[:, None]
        if not self.logarithmic.any():
            return Moments(values, Scaled(shape, sizes))
        grown = tf.exp(tf.clip_by_value(values * self.logarithmic, -_MOST_EXPONENT, _MOST_EXPONENT))
        return Moments(tf.where(self.logarithmic, grown, values), Scaled(shape, sizes, grown))


@dataclass(eq=False, repr=False)
class Emulator(TensorModel):
    """One regression of the solver; or one of a cheaper model, plus one of the difference."""

    parameters: tuple[str, ...]
    outputs: tuple[str, ...]
    inputs: Inputs
    units: Units
    parts: tuple[Committee, ...]

    def moments(self, parameters: Mapping[str, Tensor]) -> Moments:
        inputs = self.inputs.scaled(parameters, tf)
        values, lengths = zip(*(part(inputs) for part in self.parts), strict=True)
        shapes = [part.error_shape for part in self.parts]
        sizes = [a[:, None] * np.ones(b.shape[1]) for a, b in zip(lengths, shapes, strict=True)]
        return self.units.restored(sum(values), np.hstack(shapes), tf.concat(sizes, axis=1))
