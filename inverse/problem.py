"""A model, a prior and observations, checked against each other."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from forward import engine
from forward.engine import Tensor, tf
from forward.functions import Moments, TensorFunction
from forward.model import Model, domain_of
from forward.names import distinct, require_exactly, require_known
from inverse.observations import Observations
from inverse.prior import Prior
from surrogates.protocol import Surrogate

NOISE = "noise"


class Problem:
    """What is to be inferred, from what. Any mismatch is refused here, before the first solve.

    Attributes:
        unknowns: the prior of the model's parameters in the model's order, then of an inferred
            noise scale.
        observed: the output that each observation measures.
    """

    def __init__(self, model: Model, prior: Prior, observations: Observations) -> None:
        for given, kind in ((model, Model), (prior, Prior), (observations, Observations)):
            if not isinstance(given, kind):
                raise TypeError(
                    f"Problem(model, prior, observations) received a {type(given).__name__} "
                    f"in place of its {kind.__name__}."
                )
        if not model.outputs:
            raise ValueError("the surrogate has no outputs; name some with .with_sensors({...}).")
        require_exactly(prior.names, model.parameters, given_in="the prior")
        _require_within_domain(prior, model)
        self.model, self.prior, self.observations = model, prior, observations
        self.observed = _matching_outputs(observations.names, model.outputs)

        unknowns = {name: prior.marginals[name] for name in model.parameters}
        reserved = {"chain", "draw", NOISE} if observations.scale else {"chain", "draw"}
        for name in unknowns:
            if name in reserved or "/" in name:
                raise ValueError(f"a result cannot hold a parameter named {name!r}; rename it.")
        if observations.scale:
            unknowns[NOISE] = observations.scale
        self.unknowns = Prior(unknowns)

    @property
    def has_solver(self) -> bool:
        """False where the model is itself a surrogate, so that nothing can check it."""
        return isinstance(self.model, TensorFunction) or not isinstance(self.model, Surrogate)

    def parameters(self, values: Tensor) -> dict[str, Tensor]:
        """The model's parameters by name, from values of all unknowns."""
        named = self.unknowns.by_name(values)
        return {name: named[name] for name in self.model.parameters}

    def noise_scale(self, values: Tensor) -> Tensor:
        """The factor on the noise's sds, as a column."""
        return values[:, -1:] if self.observations.scale else np.ones((1, 1))

    def log_likelihood(self, values: Tensor, observed: Moments) -> Tensor:
        """Tensor code: the log-likelihood given the observed outputs; -inf where undefined."""
        density = self.observations.likelihood.log_density(observed, self.noise_scale(values))
        return tf.where(tf.math.is_finite(density), density, np.float64(-np.inf))

    @functools.cached_property
    def decode(self) -> Callable[..., Any]:
        """`Prior.decode` of the unknowns, compiled."""
        return engine.batched(self.unknowns.decode)

    @functools.cached_property
    def score(self) -> Callable[..., Any]:
        """The log-likelihood of values and observed outputs under the noise alone, compiled."""
        return engine.batched(lambda values, mean: self.log_likelihood(values, Moments(mean)))


def _require_within_domain(prior: Prior, model: Model) -> None:
    for name, (low, high) in domain_of(model).items():
        marginal = prior.marginals[name]
        if marginal.shape:
            raise ValueError(f"the prior of {name!r} is a vector, but the model takes a scalar.")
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
