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
from inverse.gauges.marks import Marks
from inverse.gauges.series import GaugeSeries
from inverse.noise import GaussianNoise, LogNormalNoise, StudentNoise, correlated
from inverse.observations import Observations
from inverse.prior import Prior
from inverse.problem import Problem
from inverse.propagation.maps import flood_map, write_vtu
from inverse.propagation.propagate import propagate
from inverse.result import MisfitWarning, NotConverged
from inverse.samplers.ensemble import Emcee
from inverse.samplers.hmc import HMC
from inverse.sampling import sample

__all__ = [
    "HMC",
    "Emcee",
    "GaugeSeries",
    "GaussianNoise",
    "HalfCauchy",
    "HalfNormal",
    "LogNormal",
    "LogNormalNoise",
    "LogUniform",
    "Marks",
    "MisfitWarning",
    "Normal",
    "NotConverged",
    "Observations",
    "Prior",
    "Problem",
    "StudentNoise",
    "TruncatedNormal",
    "Uniform",
    "correlated",
    "flood_map",
    "propagate",
    "sample",
    "write_vtu",
]
