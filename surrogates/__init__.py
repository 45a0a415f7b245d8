"""What stands in: cheap, batched, differentiable models that know their own error."""

from forward.functions import Moments
from surrogates.protocol import Refinable, Surrogate
from surrogates.reduced.greedy import greedy_basis
from surrogates.reduced.model import ReducedModel

__all__ = ["Moments", "ReducedModel", "Refinable", "Surrogate", "greedy_basis"]
