"""A model, a prior and observations, checked against each other."""

import copy
import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from forward import engine
from forward.arrays import Array
from forward.caching import TravelsLight
from forward.engine import Tensor, tf
from forward.functions import Moments, Scaled, TensorFunction
from forward.model import Model, domain_of, shapes_of
from forward.names import distinct, listing, require_exactly, require_known
from inverse.problem.fields.expansion import on_weights, weights_name
from inverse.problem.fields.gaussian import GaussianField
from inverse.problem.likelihood import Unknowns
from inverse.problem.observations import NOISE, Observations, scale_prior
from inverse.problem.prior import Prior
from surrogates.protocol import Surrogate

MOST_UNKNOWNS = 2000


class Problem(TravelsLight):
    """What is to be inferred, from what. Any mismatch is refused here, before the first solve.

    Args:
        failure_means_zero: parameters at which the solver fails are impossible. Without this, a
            failure inside the posterior stops the run.

    Attributes:
        model: the one given; or where the prior has fields, the same on their modes' weights.
        prior: of that model's parameters, in its order.
        stated_model: as it was given.
        stated_prior: likewise.
        unknowns: the same, and then the priors of the inferred noise scales.
        observed: the output that each observation measures.
        likelihood: of the observations.
    """

    repeated = False
    """Whether this is one of a series that differ only in their readings."""

    def __init__(
        self,
        model: Model,
        prior: Prior,
        observations: Observations,
        *,
        failure_means_zero: bool = False,
    ) -> None:
        for given, kind in ((model, Model), (prior, Prior), (observations, Observations)):
            if not isinstance(given, kind):
                raise TypeError(
                    f"Problem(model, prior, observations) received a {type(given).__name__} "
                    f"in place of its {kind.__name__}."
                )
        if not model.outputs:
            raise ValueError("the surrogate has no outputs; name some with .with_sensors({...}).")
        self.likelihood = observations.likelihood
        named = () if observations.scale else self.likelihood.parameters
        for name in named:
            if name not in prior.names or name in model.parameters:
                raise ValueError(
                    f"the noise has an sd named {name!r}. Give it a prior, under a name that is "
                    "not one of the model's parameters."
                )
        require_exactly(prior.names, (*model.parameters, *named), given_in="the prior")
        _require_within_domain(prior, model)
        self.stated_model, self.stated_prior = model, prior
        self.fields, self.observations = prior.fields, observations
        self.model: Model = on_weights(model, self.fields)
        self.failure_means_zero = failure_means_zero or isinstance(model, TensorFunction)
        marginals = (prior.marginals[name] for name in model.parameters)
        self.prior = Prior(
            dict(zip(distinct(self.model.parameters, "parameter"), marginals, strict=True))
        )
        if self.prior.dimension > MOST_UNKNOWNS:
            raise ValueError(
                f"the prior has {self.prior.dimension:,} unknowns, and the limit is "
                f"{MOST_UNKNOWNS:,}. Give a field a GaussianField, which needs far fewer."
            )
        self.observed = _matching_outputs(observations.names, model.outputs)

        reserved = {"chain", "draw", NOISE} if observations.scale else {"chain", "draw"}
        for name in prior.names:
            if name in reserved or "/" in name:
                raise ValueError(f"a result cannot hold a parameter named {name!r}; rename it.")
        scales = {name: scale_prior(prior.marginals[name], name) for name in named}
        if observations.scale:
            scales = {NOISE: observations.scale}
        self.unknowns = Prior(self.prior.marginals | scales)
        self.noise_columns = slice(self.prior.dimension, None)

    @property
    def infers_noise(self) -> bool:
        """Whether any noise scale is unknown."""
        return self.unknowns.dimension > self.prior.dimension

    @property
    def predicted(self) -> list[int]:
        """The columns of the model's outputs that are not observed, and so may be undefined."""
        observed = set(self.observed)
        return [at for at, name in enumerate(self.model.outputs) if name not in observed]

    def require_fits(self, stand_in: Model | Surrogate) -> None:
        """Refuse a surrogate or a cheaper model whose names are not the model's."""
        require_exactly(stand_in.parameters, self.model.parameters, given_in="the surrogate")
        require_known(stand_in.outputs, self.model.outputs, "output", given_in="the surrogate")
        if lacking := set(self.observed) - set(stand_in.outputs):
            raise ValueError(f"the surrogate must also predict {listing(sorted(lacking))}.")

    @property
    def has_solver(self) -> bool:
        """False where the model is itself a surrogate, so that nothing can check it."""
        return isinstance(self.model, TensorFunction) or not isinstance(self.model, Surrogate)

    def parameters(self, values: Tensor) -> dict[str, Tensor]:
        """The model's parameters by name, from values of all unknowns."""
        return self.prior.by_name(values)

    def physical(self, values: Tensor) -> dict[str, Tensor]:
        """All unknowns by name, with each field at its nodes."""
        named = self.unknowns.by_name(values)
        fields = {name: f.expand(named.pop(weights_name(name))) for name, f in self.fields.items()}
        return fields | named

    def programs(self, key: Hashable) -> dict[Hashable, Any]:
        """A place for what is compiled for one surrogate and its refinements; the last is kept."""
        for stale in self._programs.keys() - {key}:
            del self._programs[stale]
        return self._programs.setdefault(key, {})

    @functools.cached_property
    def _programs(self) -> dict[Hashable, dict[Hashable, Any]]:
        return {}

    def with_readings(self, values: Array) -> "Problem":
        """The same problem with other values for its observations. The two share their programs."""
        other = copy.copy(self)
        other.repeated, other.observations = True, self.observations.with_values(values)
        other._programs = self._programs
        return other

    def with_model(self, model: Any) -> "Problem":
        """The same problem with a model that `require_fits`."""
        other = copy.copy(self)
        other.model = other.stated_model = model
        return other

    def with_fields(self, fields: Mapping[str, GaussianField]) -> "Problem":
        """The stated problem with other priors for some of its fields."""
        return Problem(
            self.stated_model,
            Prior({**self.stated_prior.marginals, **self.fields, **fields}),
            self.observations,
            failure_means_zero=self.failure_means_zero,
        )

    def noise(self, values: Tensor) -> Unknowns:
        """The likelihood's own unknowns by name, from values of all unknowns."""
        names = enumerate(self.likelihood.parameters, self.prior.dimension)
        return {name: values[:, column] for column, name in names}

    def noise_scale(self, values: Tensor) -> Tensor:
        """The factor on each observation's sd, shape (n, observations) or (1, 1)."""
        return self.likelihood.scale(self.noise(values))

    @property
    def readings(self) -> Array:
        """The observations' values."""
        return self.observations.values

    def log_likelihood(self, readings: Tensor, values: Tensor, observed: Moments) -> Tensor:
        """Tensor code: the log-likelihood given the observed outputs; -inf where undefined."""
        density = self.likelihood.log_prob(readings, observed, self.noise(values))
        return tf.where(tf.math.is_finite(density), density, np.float64(-np.inf))

    def decode(self, z: Array) -> tuple[Array, Array]:
        """`Prior.decode` of the unknowns, on NumPy."""
        with engine.interpreted(), np.errstate(all="ignore"):
            return self.unknowns.decode(z)

    def score(self, values: Array, mean: Array, factor: Scaled | None = None) -> Array:
        """The log-likelihood of values, observed outputs and any error of theirs, on NumPy."""
        with engine.interpreted(), np.errstate(all="ignore"):
            return self.log_likelihood(self.readings, values, Moments(mean, factor))

    def simulate(self, values: Array, outputs: Array, rng: np.random.Generator) -> Array:
        """New readings of these observed outputs."""
        return self.likelihood.simulate(outputs, self.noise(values), rng)

    def residuals(self, values: Array, outputs: Array) -> Array:
        """The readings' errors, independent and of unit scale if these outputs are right."""
        return self.likelihood.residuals(self.readings, outputs, self.noise(values))

    def residual_weights(self, residuals: Array) -> Array:
        """Those of iteratively reweighted least squares; one under normal noise."""
        return self.likelihood.weights(residuals)

    def noise_sd(self, values: Array, outputs: Array) -> Array:
        """The scale of each reading's noise about these outputs, in the outputs' units."""
        return self.likelihood.noise_sd(outputs, self.noise(values))

    def misfit_probability(self, values: Array, outputs: Array, rng: np.random.Generator) -> float:
        """The share of the rows whose simulated readings fit as badly as the real ones."""
        simulated, real = (
            self.likelihood.misfit(data, outputs, self.noise(values))
            for data in (self.simulate(values, outputs, rng), self.readings)
        )
        return float((simulated >= real).mean())


def _require_within_domain(prior: Prior, model: Model) -> None:
    for name, shape in shapes_of(model).items():
        field = prior.fields.get(name)
        if (given := field.mean.shape if field else prior.marginals[name].shape) != shape:
            has, takes = (f"a vector of {s[0]:,}" if s else "a scalar" for s in (given, shape))
            raise ValueError(
                f"the prior of {name!r} is {has}, but the model takes {takes}. A vector needs "
                "size=, and a GaussianField the parameter's own function."
            )
    for name, (low, high) in domain_of(model).items():
        marginal = prior.marginals[name]
        lowest, highest = marginal.support
        if lowest < low or highest > high:
            raise ValueError(
                f"the prior of {name!r} allows values from {lowest:g} to {highest:g}, but the "
                f"model needs {low:g} < {name} < {high:g}. Use a prior that stays inside, such as "
                "LogUniform, LogNormal or TruncatedNormal."
            )


def _matching_outputs(names: Sequence[str], outputs: Sequence[str]) -> tuple[str, ...]:
    """The outputs' own spelling of the names, whose letter case counts only where it must."""
    spellings: dict[str, list[str]] = {}
    for output in outputs:
        spellings.setdefault(output.casefold(), []).append(output)
    found = [spellings.get(name.casefold(), []) for name in names]
    matched = [each[0] if len(each) == 1 else name for name, each in zip(names, found, strict=True)]
    require_known(matched, outputs, "output", given_in="the observations")
    return distinct(matched, "observation")
