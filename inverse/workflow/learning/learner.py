"""What every way of training a surrogate has in common."""

from typing import Protocol

import numpy as np

from forward.arrays import Array
from inverse.checks.audit import Audit
from inverse.checks.shift import Quantities
from inverse.problem.points import Points, output_spread
from inverse.problem.targets import Target, TensorTarget
from inverse.workflow.search.modes import Modes

# A draw whose w is off by more than this has lost or doubled its weight, and can do little more.
_WHOLLY_WRONG = 1.5


class Learner(Protocol):
    """Spends full solves on a surrogate, before its first audit and after each failed one."""

    @property
    def name(self) -> str:
        """The kind of surrogate, for the result."""

    @property
    def spread(self) -> float:
        """The sd of w that it expects of its latest surrogate."""

    @property
    def retraining_solves(self) -> float:
        """About what another try would cost, beside its audit; infinite if there can be none."""

    def ready(self) -> TensorTarget:
        """The posterior through a surrogate that is as good as it pays to make it."""

    def modes(self, target: Target) -> Modes:
        """The solver's; or the surrogate's own, if that holds all over the prior."""

    def learn(self, audit: Audit) -> bool:
        """Take in a failed audit, and say whether another try is worth its solves."""


def implied_spread(target: Target, draws: Points, errors: Array, rng: np.random.Generator) -> float:
    """The sd of w if the outputs have errors of these sds, with its tails counted as audited.

    A predicted output's error, over its own spread, shifts its mean as much, and counts as well.
    """
    outputs, errors = draws.outputs, np.broadcast_to(errors, draws.outputs.shape)
    mean, sd = outputs[:, target.observed], errors[:, target.observed]
    score = target.problem.score
    with np.errstate(invalid="ignore"):
        w = score(draws.values, mean + sd * rng.standard_normal(mean.shape)) - score(
            draws.values, mean
        )
        deviations = np.nan_to_num(abs(w - np.nanmedian(w)), nan=np.inf)
    ratios = np.nan_to_num(errors / output_spread(outputs))[:, target.predicted]
    unknowns = np.hstack([draws.z, draws.values])
    spread = Quantities.of(unknowns).effective_spread(
        unknowns, np.minimum(deviations, _WHOLLY_WRONG)
    )
    forecasts = np.sqrt((np.minimum(ratios, _WHOLLY_WRONG) ** 2).mean(axis=0))
    return float(forecasts.max(initial=spread))
