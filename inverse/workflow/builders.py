"""The surrogates that a plan can choose from. Each describes itself, and starts its learner."""

from dataclasses import dataclass
from typing import Any, Protocol

from forward.model import Model
from inverse.workflow.learning.emulation import Emulation
from inverse.workflow.learning.jacobians import JacobianTraining
from inverse.workflow.learning.learner import Learner
from inverse.workflow.learning.refinement import Refinement
from inverse.workflow.study import Study
from surrogates.protocol import Surrogate
from surrogates.reduced.greedy import greedy_basis
from surrogates.reduced.model import ReducedModel

_FIRST_BASIS = 12


class SurrogateBuilder(Protocol):
    """A choice of surrogate, which costs nothing until it is started. ``str`` describes it."""

    def start(self, study: Study) -> Learner:
        """Make the first solves that it needs."""


@dataclass(frozen=True)
class Given:
    """The user's own."""

    surrogate: Surrogate

    def start(self, study: Study) -> Learner:
        study.problem.require_fits(self.surrogate)
        return Refinement(study, self.surrogate, isinstance(self.surrogate, ReducedModel))

    def __str__(self) -> str:
        return f"the given {type(self.surrogate).__name__}"


@dataclass(frozen=True)
class Emulated:
    """A Gaussian process, perhaps on top of a cheaper model."""

    cheaper: Model | None = None

    def start(self, study: Study) -> Learner:
        if self.cheaper is None:
            return Emulation(study)
        name = f"Emulator on {type(self.cheaper).__name__}"
        return Emulation(study, study.solver.beside(self.cheaper), name)

    def __str__(self) -> str:
        if self.cheaper is None:
            return "a Gaussian process, trained where the posterior lies"
        return "a Gaussian process of the cheaper model, and one of the difference"


@dataclass(frozen=True)
class ReducedBasis:
    """For a model that exposes its operators.

    Args:
        emulated: a march through time is too dear for a sampler's hundred thousand calls.
    """

    emulated: bool = False

    def start(self, study: Study) -> Learner:
        study.budget.enter("training")
        reduced: Any = greedy_basis(
            study.problem.model,
            study.problem.prior.bounds(),
            size=int(min(_FIRST_BASIS, study.budget.left)),
            seed=int(study.rng.integers(2**31)),
            store=study.solver.runner,
        )
        study.budget.charge(reduced.full_solves)
        return (Emulated(reduced) if self.emulated else Given(reduced)).start(study)

    def __str__(self) -> str:
        return "a reduced basis, since the model exposes its operators"


@dataclass(frozen=True)
class OnJacobians:
    """For many unknowns, where the model has adjoints."""

    def start(self, study: Study) -> Learner:
        return JacobianTraining(study)

    def __str__(self) -> str:
        return "a network, trained on Jacobians where the posterior lies"
