"""What concludes: priors, observations, samplers, and posteriors checked against the solver."""

from inverse.distributions import (
    HalfCauchy,
    HalfNormal,
    LogNormal,
    LogUniform,
    Normal,
    TruncatedNormal,
    Uniform,
)
from inverse.noise import GaussianNoise, LogNormalNoise, StudentNoise
from inverse.observations import Observations
from inverse.prior import Prior
from inverse.problem import Problem
from inverse.result import MisfitWarning, NotConverged
from inverse.samplers.ensemble import Emcee
from inverse.samplers.hmc import HMC
from inverse.sampling import sample

__all__ = [
    "HMC",
    "Emcee",
    "GaussianNoise",
    "HalfCauchy",
    "HalfNormal",
    "LogNormal",
    "LogNormalNoise",
    "LogUniform",
    "MisfitWarning",
    "Normal",
    "NotConverged",
    "Observations",
    "Prior",
    "Problem",
    "StudentNoise",
    "TruncatedNormal",
    "Uniform",
    "sample",
]
