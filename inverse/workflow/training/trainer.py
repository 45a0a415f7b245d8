"""What every way of training a surrogate has in common."""

from typing import Protocol

import numpy as np

from forward.arrays import Array
from inverse.checks.audit import Audit, usual_solves
from inverse.problem.budget import Budget
from inverse.problem.points import Points
from inverse.problem.targets import Target, TensorTarget

EASILY_CORRECTED = 0.4
"""Below this sd of w, correcting a surrogate is cheaper than improving it first."""
_HOPELESS = 1e3


class Trainer(Protocol):
    """Spends full solves on a surrogate, before its first audit and after each failed one."""

    def ready(self) -> TensorTarget:
        """The posterior through a surrogate that is as good as it pays to make it."""

    def learn(self, report: Audit) -> bool:
        """Take in a failed audit, and say whether another try is worth its solves."""


def spare_solves(budget: Budget, ess: float, exact: bool) -> float:
    """Those that training may take, with enough left for a verdict."""
    return budget.left - 1.15 * (usual_solves() + ess * exact)


def stated_weights(target: Target, points: Points, rng: np.random.Generator) -> Array:
    """Values of w that a surrogate's stated error implies."""
    erring = points.outputs + points.error * rng.standard_normal(points.error.shape)
    w = target.problem.score(points.values, erring[:, target.observed]) - points.log_likelihood
    w = np.maximum(w, -1e100)
    # With many readings, every value can be hopeless, and a clip alone would leave no spread.
    return np.clip(w - np.median(w), -_HOPELESS, _HOPELESS)
