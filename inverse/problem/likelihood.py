"""What a likelihood is: the density of the readings given a model's outputs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np

from forward.arrays import Array
from forward.engine import Tensor
from forward.functions import Moments

type Unknowns = Mapping[str, Tensor]
"""A likelihood's own unknowns by name, each of shape (n,)."""

# A normal variable lies within one sd of its mean between these quantiles. From this many
# replicates, their distance has a standard error of 3%.
_ONE_SD, _REPLICATES = (0.158655, 0.841345), 1024
# In noise sds. A central difference is most accurate near the cube root of the round-off.
_STEP = 1e-5


class Likelihood(ABC):
    """A noise model. Subclasses write `log_prob` and `simulate`, from which the rest follows.

    In every method, the outputs have shape (n, readings), and the data that or (readings,).

    Attributes:
        parameters: the names of its own unknowns, such as an sd.
    """

    parameters: tuple[str, ...] = ()

    @abstractmethod
    def log_prob(self, data: Tensor, prediction: Moments, unknowns: Unknowns) -> Tensor:
        """Tensor code: the joint log-density, shape (n,), allowing for the prediction's error."""

    @abstractmethod
    def simulate(self, outputs: Array, unknowns: Unknowns, rng: np.random.Generator) -> Array:
        """New readings of each row of outputs."""

    def noise_sd(self, outputs: Array, unknowns: Unknowns) -> Array:
        """The scale of each reading's noise, in the outputs' units.

        By default it comes from quantiles of simulated readings, which heavy tails do not upset.
        """
        sds = np.empty(outputs.shape)
        for row, own in enumerate(outputs):
            # The same random numbers for every row, so that differences between rows are smooth.
            rng, repeated = np.random.default_rng(0), _repeated(unknowns, row, _REPLICATES)
            replicates = self.simulate(np.tile(own, (_REPLICATES, 1)), repeated, rng)
            low, high = np.quantile(replicates, _ONE_SD, axis=0)
            # Small counts are nearly all alike. One that is always so is given the sd that a
            # single odd replicate would have left.
            sparse = np.maximum(replicates.std(axis=0), _REPLICATES**-0.5)
            sds[row] = np.where(high > low, (high - low) / 2, sparse)
        return sds

    def residuals(self, data: Array, outputs: Array, unknowns: Unknowns) -> Array:
        """The readings' errors, of unit scale if the outputs are right.

        The default is Pearson's. Correlated noise should override it to make them independent.
        """
        return (data - outputs) / self.noise_sd(outputs, unknowns)

    def weights(self, residuals: Array) -> Array:
        """Those of iteratively reweighted least squares. With ones, that is Fisher scoring."""
        return np.ones_like(residuals)

    def misfit(self, data: Array, outputs: Array, unknowns: Unknowns) -> Array:
        """How badly each row fits, shape (n,): the statistic of the posterior predictive check."""
        return -np.asarray(self.log_prob(data, Moments(outputs), unknowns))

    def gradient(self, data: Array, outputs: Array, unknowns: Unknowns) -> Array:
        """Of the log-density in the outputs, for an adjoint solve outside the engine."""
        steps, gradients = _STEP * self.noise_sd(outputs, unknowns), np.empty(outputs.shape)
        for row, own in enumerate(np.broadcast_to(data, outputs.shape)):
            moved = outputs[row] + np.vstack([np.diag(steps[row]), -np.diag(steps[row])])
            densities = self.log_prob(own, Moments(moved), _repeated(unknowns, row, len(moved)))
            up, down = np.split(np.asarray(densities), 2)
            gradients[row] = (up - down) / (2 * steps[row])
        return gradients

    def pointwise(self, data: Array, outputs: Array, unknowns: Unknowns) -> Array:
        """Each reading's log-density given all the others, as cross-validation needs.

        The joint density does not tell those, so the default is that alone, shape (n, 1).
        """
        return np.asarray(self.log_prob(data, Moments(outputs), unknowns))[:, None]

    def perturbed(self, outputs: Array, errors: Array) -> Array:
        """Outputs with draws of a prediction's error, as `log_prob` allows for it."""
        return outputs + errors

    def fall_and_rise(
        self, data: Array, outputs: Array, bounds: Array, unknowns: Unknowns
    ) -> tuple[Array, Array] | None:
        """The most that the log-density changes if each output moves by up to its bound.

        ``None`` if nothing can be guaranteed.
        """
        return None

    def scale(self, unknowns: Unknowns) -> Tensor:
        """Tensor code: the unknowns' factor on each stated sd, shape (n, readings) or (1, 1)."""
        return np.ones((1, 1))


def _repeated(unknowns: Unknowns, row: int, count: int) -> Unknowns:
    return {name: np.full(count, values[row]) for name, values in unknowns.items()}
