"""What concludes: priors, observations, samplers, and posteriors checked against the solver."""

from inverse.analysis.calibration import check_calibration
from inverse.analysis.sensors import rank_sensors
from inverse.analysis.sobol import sensitivity
from inverse.approximations import find_map, laplace
from inverse.problem.distributions import (
    HalfCauchy,
    HalfNormal,
    LogNormal,
    LogUniform,
    Normal,
    TruncatedNormal,
    Uniform,
)
from inverse.problem.fields.gaussian import GaussianField, TruncationWarning
from inverse.problem.fields.summaries import field_draws
from inverse.problem.gauges.marks import Marks
from inverse.problem.gauges.series import GaugeSeries
from inverse.problem.noise import GaussianNoise, LogNormalNoise, StudentNoise, correlated
from inverse.problem.observations import Observations
from inverse.problem.prior import Prior
from inverse.problem.problem import Problem
from inverse.results.emulator import emulator_of
from inverse.results.propagation.maps import flood_map, write_vtu
from inverse.results.propagation.propagate import propagate
from inverse.results.reporting.fields import plot_field, write_field
from inverse.results.reporting.page import report
from inverse.results.reporting.table import write_summary
from inverse.results.result import ApproximateWarning, MisfitWarning, NotConverged
from inverse.results.verdicts import VerdictWarning
from inverse.samplers.ensemble import Emcee
from inverse.samplers.hmc import HMC
from inverse.samplers.pcn import PCN
from inverse.sampling import sample
from inverse.workflow.plan import Plan, plan

__all__ = [
    "HMC",
    "PCN",
    "ApproximateWarning",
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
    "Plan",
    "Prior",
    "Problem",
    "StudentNoise",
    "TruncatedNormal",
    "TruncationWarning",
    "Uniform",
    "VerdictWarning",
    "check_calibration",
    "correlated",
    "emulator_of",
    "field_draws",
    "find_map",
    "flood_map",
    "laplace",
    "plan",
    "plot_field",
    "propagate",
    "rank_sensors",
    "report",
    "sample",
    "sensitivity",
    "write_field",
    "write_summary",
    "write_vtu",
]
