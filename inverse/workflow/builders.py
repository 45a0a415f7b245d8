"""The surrogates that a plan can choose from. Each describes itself, and starts its learner."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from forward import progress
from forward.model import Model
from inverse.workflow.learning.emulation import Emulation
from inverse.workflow.learning.jacobians import JacobianTraining
from inverse.workflow.learning.learner import Learner
from inverse.workflow.learning.refinement import Refinement
from inverse.workflow.study import Study
from surrogates.emulator.model import Emulator
from surrogates.protocol import Surrogate
from surrogates.reduced.greedy import greedy_basis
from surrogates.reduced.model import ReducedModel

_FIRST_BASIS, _REPEATED = 12, 2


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
class Resumed:
    """An earlier call's emulator, whose solves are used again if the solver still gives them."""

    emulator: Emulator

    def start(self, study: Study) -> Learner:
        solver, (values, outputs) = study.solver, self.emulator.solves
        allowed = solver.allows(values)
        values, outputs = values[allowed], outputs[allowed]
        rows = study.rng.permutation(len(values))[: int(min(_REPEATED, study.budget.left // 4))]
        if not len(rows):
            return Emulation(study)
        columns = solver.columns(self.emulator.outputs)
        changes = abs(solver.outputs_at(values[rows])[:, columns] - outputs[rows])
        slack = 5 * self.emulator.roughness + 1e-9 * abs(outputs[rows])
        if len(columns) == len(solver.outputs) and (changes <= slack)[~np.isnan(slack)].all():
            solver.adopt(values, outputs[:, np.argsort(columns)])
            study.inherited = solver.solved
        else:
            progress.say("The solver is not the one that trained the emulator: training afresh.")
        return Emulation(study)

    def __str__(self) -> str:
        return "the given emulator, trained further where the new posterior lies"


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
            size=int(min(_FIRST_BASIS, study.budget.left // 3 + 1)),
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
