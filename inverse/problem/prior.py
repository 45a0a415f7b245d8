"""What is believed of the parameters before the data."""

import functools
import itertools
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from forward.arrays import Array, Batch, split
from forward.engine import Tensor, tf
from forward.names import distinct
from inverse.problem.distributions import Marginal, Normal
from inverse.problem.fields.gaussian import GaussianField
from inverse.problem.foreign import as_marginal

_TAIL = 1e-3


class Prior:
    """Independent distributions, one per named parameter.

    Attributes:
        fields: those that are a `GaussianField`.
        marginals: of what is sampled, which for a field is the weights of its modes.
    """

    def __init__(self, distributions: Mapping[str, Any]) -> None:
        self.names = distinct(distributions, "parameter")
        self.fields = {n: d for n, d in distributions.items() if isinstance(d, GaussianField)}
        weights = {name: Normal(0, 1, size=field.modes) for name, field in self.fields.items()}
        self.marginals = {n: as_marginal(weights.get(n, distributions[n]), n) for n in self.names}
        self._columns, self.dimension = {}, 0
        for name, marginal in self.marginals.items():
            self._columns[name] = slice(self.dimension, self.dimension + marginal.width)
            self.dimension += marginal.width

    def draw(self, n: int, seed: int | np.random.Generator) -> Batch:
        """n space-filling draws (a scrambled Sobol sequence), as ``{name: (n,) or (n, size)}``."""
        levels = self._levels(n, seed)
        values = [
            self.marginals[name].quantile(levels[:, at]) for name, at in self._columns.items()
        ]
        drawn = self.by_name(np.hstack(values))
        return drawn | {name: field.expand(drawn[name]) for name, field in self.fields.items()}

    def bounds(self) -> dict[str, tuple[float, float]]:
        """``{name: (low, high)}``: the prior's limits if it has both, else its central 99.8%."""
        bounds = {}
        for name, marginal in self.marginals.items():
            low, high = marginal.quantile(np.array([[_TAIL], [1 - _TAIL]]))
            central = float(low.min()), float(high.max())
            bounds[name] = marginal.support if np.isfinite(marginal.support).all() else central
            if field := self.fields.get(name):
                reach = central[1] * field.sd
                bounds[name] = float((field.mean - reach).min()), float((field.mean + reach).max())
        return bounds

    def draw_coordinates(self, n: int, seed: int | np.random.Generator) -> Array:
        """The same draws as `draw`, in the samplers' coordinates, shape (n, dimension)."""
        return self.coordinates(self._levels(n, seed))

    def coordinates(self, levels: Array) -> Array:
        """The coordinates of quantiles, for levels of shape (n, dimension)."""
        return np.hstack(
            [self.marginals[name].coordinates(levels[:, at]) for name, at in self._columns.items()]
        )

    def decode(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """Tensor code: the values at coordinates z, shape (n, dimension), and z's log-density."""
        pieces = [marginal.decode(z[:, columns]) for marginal, columns in self._groups]
        values, log_densities = zip(*pieces, strict=True)
        return tf.concat(values, axis=1), sum(log_densities)

    @functools.cached_property
    def _groups(self) -> list[tuple[Marginal, slice]]:
        """Neighbours with one distribution are decoded together, in fewer operations."""
        groups = []
        for _, group in itertools.groupby(self.names, lambda name: self.marginals[name].signature):
            names = list(group)
            columns = slice(self._columns[names[0]].start, self._columns[names[-1]].stop)
            groups.append((self.marginals[names[0]], columns))
        return groups

    def encode(self, values: Array) -> Array:
        """The coordinates of values, shape (n, dimension): the inverse of `decode`."""
        return np.hstack(
            [self.marginals[name].encode(values[:, at]) for name, at in self._columns.items()]
        )

    def by_name(self, values: Tensor) -> dict[str, Tensor]:
        """An array or tensor whose last axis runs over all parameters, split by name."""
        return split(values, {name: each.shape for name, each in self.marginals.items()})

    def _levels(self, n: int, seed: int | np.random.Generator) -> Array:
        from scipy.stats import qmc

        if n < 1:
            raise ValueError(f"n is {n}; ask for at least one draw.")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The balance properties")  # best at powers of two
            sobol = qmc.Sobol(self.dimension, rng=np.random.default_rng(seed))
            # Sobol points are multiples of 2⁻³⁰, and zero is among them.
            return sobol.random(n) + 2.0**-31
