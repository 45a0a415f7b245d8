"""The choice of method for a problem. It costs no solve, and draws no random number."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal, get_args

from forward.adjoint import Differentiable
from forward.burgers.model import Burgers
from forward.model import Model
from forward.names import require_known
from inverse.checks.correction import CORRECTIONS
from inverse.problem.fields.expansion import on_weights
from inverse.problem.problem import Problem
from inverse.problem.solver import keeps_jacobians
from inverse.samplers.hmc import HMC
from inverse.samplers.kernel import Sampler
from inverse.workflow.builders import (
    Emulated,
    Given,
    OnJacobians,
    ReducedBasis,
    Resumed,
    SurrogateBuilder,
)
from inverse.workflow.study import Start
from surrogates.emulator.model import Emulator
from surrogates.protocol import Surrogate
from surrogates.reduced.greedy import is_reducible

type Choice = Surrogate | Model | Literal["auto"] | None
type Exact = bool | Literal["importance", "delayed_acceptance"]

# The most unknowns that each method is chosen for.
_MOST_REDUCED, _MOST_WITHOUT_JACOBIANS = 16, 8
# A black box's default budget, for each unknown and for two more.
_SOLVES_PER_UNKNOWN = 300
_MAX_ESS, _TOLERANCES, _MOST_PER_BATCH = 1_000_000, (0.005, 1), 1024
FEWEST_ON_THE_MODEL = 10_000
"""Sampling a solver itself takes this many solves or more."""


@dataclass(frozen=True)
class Plan:
    """What `sample` will do. ``print`` it to read that.

    Attributes:
        surrogates: tried in order, until one gives a verdict. ``None`` is the model itself.
    """

    surrogates: tuple[SurrogateBuilder | None, ...]
    sampler: Sampler
    tolerance: float
    max_solves: int | None
    exact: Exact
    ess: float
    start: Start
    batch: int | None = None

    def __str__(self) -> str:
        first, *others = self.surrogates
        lines = [f"Surrogate: {first or 'none, so the model itself is sampled'}."]
        lines += [f"If that fails: {each or 'the model itself'}." for each in others]
        lines.append(f"Sampler: {type(self.sampler).__name__}, to an ESS of {self.ess:,.0f}.")
        if first is not None:
            check = f"an audit to a tolerance of {self.tolerance:g}"
            lines.append(f"Check: {'an exact correction' if self.exact else check}.")
        if self.max_solves:
            lines.append(f"Budget: {self.max_solves:,} full solves.")
        if self.batch:
            lines.append(f"Rounds: {self.batch:,} solves at a time.")
        return "\n".join(lines)


def plan(
    problem: Problem,
    *,
    surrogate: Choice = "auto",
    sampler: Sampler = HMC(),  # noqa: B008 (it is immutable)
    exact: Exact = False,
    tolerance: float = 0.1,
    ess: float = 1000,
    start: Start = "auto",
    max_solves: int | None = None,
    batch: int | None = None,
) -> Plan:
    """What `sample` would do with these arguments. It costs no solve."""
    _require_valid(surrogate, sampler, exact, tolerance, ess, max_solves, batch)
    require_known([start], get_args(Start.__value__), "start", given_in="sample")
    if not problem.has_solver:
        if exact or surrogate not in ("auto", None, problem.model):
            raise ValueError(
                "the problem's model is itself a surrogate, so nothing can check it. "
                "Put the solver in the Problem, and pass the surrogate as surrogate=."
            )
        surrogate = None
    if max_solves is None and not exact and surrogate is not None and _is_black_box(problem):
        max_solves = _SOLVES_PER_UNKNOWN * (problem.prior.dimension + 2)
    surrogates = _surrogates(problem, surrogate)
    if surrogates[0] is not None and not isinstance(problem.model, Surrogate):
        affordable = (max_solves or math.inf) >= FEWEST_ON_THE_MODEL
        surrogates = surrogates if affordable else tuple(filter(None, surrogates))
    return Plan(surrogates, sampler, tolerance, max_solves, exact, ess, start, batch)


def _is_black_box(problem: Problem) -> bool:
    """Whether it offers nothing but its outputs."""
    open_kinds = Surrogate | Differentiable | Burgers
    return not (isinstance(problem.model, open_kinds) or _is_reducible(problem))


def _surrogates(problem: Problem, choice: Choice) -> tuple[SurrogateBuilder | None, ...]:
    model = problem.model
    if choice is None:
        return (None,)
    last = (None,) if isinstance(model, Surrogate) else _regressions(problem)
    if isinstance(choice, Surrogate | Model):
        problem.require_fits(given := on_weights(choice, problem.fields))
        if isinstance(given, Emulator):
            return (Resumed(given), None)
        return (Given(given) if isinstance(given, Surrogate) else Emulated(given), *last)
    if isinstance(model, Burgers):
        return (ReducedBasis(emulated=True), *last)
    return (ReducedBasis(), *last) if _is_reducible(problem) else last


def _regressions(problem: Problem) -> tuple[SurrogateBuilder | None, ...]:
    size = problem.prior.dimension
    if isinstance(problem.model, Differentiable) and size > _MOST_WITHOUT_JACOBIANS:
        return (OnJacobians(), None) if keeps_jacobians(problem) else (None,)
    return (Emulated(), None)


def _is_reducible(problem: Problem) -> bool:
    prior = problem.prior
    if isinstance(problem.model, Surrogate) or prior.dimension > _MOST_REDUCED:
        return False
    positive = all(marginal.support[0] >= 0 for marginal in prior.marginals.values())
    return positive and is_reducible(problem.model, prior.bounds())


def _require_valid(
    surrogate: object,
    sampler: object,
    exact: object,
    tolerance: float,
    ess: float,
    max_solves: object,
    batch: object,
) -> None:
    if not (isinstance(surrogate, Surrogate | Model) or surrogate in ("auto", None)):
        raise TypeError(
            f"surrogate is {surrogate!r}; expected 'auto', None, a cheaper model, or a surrogate "
            "such as forward.from_tensor_function(...) or surrogates.greedy_basis(...)."
        )
    if not isinstance(sampler, Sampler) or isinstance(sampler, type):
        raise TypeError(f"sampler is {sampler!r}; expected inverse.HMC(), Emcee() or PCN().")
    if exact not in (True, False, *CORRECTIONS):
        raise ValueError(f"exact is {exact!r}; expected True, False or one of {[*CORRECTIONS]}.")
    least, most = _TOLERANCES
    if not (isinstance(tolerance, Real) and least <= tolerance <= most):
        raise ValueError(
            f"tolerance is {tolerance!r}; expected a share of a posterior sd, from {least} to "
            f"{most}. For less, pass exact=True."
        )
    if not (isinstance(ess, Real) and 0 < ess <= _MAX_ESS):
        raise ValueError(f"ess is {ess!r}; expected a positive number up to {_MAX_ESS:,}.")
    for name, count in (("max_solves", max_solves), ("batch", batch)):
        if count is not None and not (isinstance(count, Integral) and int(count) > 0):
            raise ValueError(f"{name} is {count!r}; expected a positive integer or None.")
    if isinstance(batch, Integral) and int(batch) > _MOST_PER_BATCH:
        raise ValueError(f"batch is {batch:,}; no emulator can use more than {_MOST_PER_BATCH:,}.")
