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
from inverse.fields.gaussian import GaussianField, TruncationWarning
from inverse.fields.summaries import field_draws, plot_field, write_field
from inverse.gauges.marks import Marks
from inverse.gauges.series import GaugeSeries
from inverse.modes.approximations import find_map, laplace
from inverse.noise import GaussianNoise, LogNormalNoise, StudentNoise, correlated
from inverse.observations import Observations
from inverse.prior import Prior
from inverse.problem import Problem
from inverse.propagation.maps import flood_map, write_vtu
from inverse.propagation.propagate import propagate
from inverse.result import MisfitWarning, NotConverged
from inverse.samplers.ensemble import Emcee
from inverse.samplers.hmc import HMC
from inverse.samplers.pcn import PCN
from inverse.sampling import sample

__all__ = [
    "HMC",
    "PCN",
    "Emcee",
    "GaugeSeries",
    "GaussianField",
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
    "TruncationWarning",
    "Uniform",
    "correlated",
    "field_draws",
    "find_map",
    "flood_map",
    "laplace",
    "plot_field",
    "propagate",
    "sample",
    "write_field",
    "write_vtu",
]
