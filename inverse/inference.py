"""The steps from a problem to a verdict: surrogate, tempering, audit, refinement, correction."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from forward import progress
from forward.affine import AffineModel
from inverse.budget import Budget, OutOfSolves, Stalled
from inverse.checks import correction
from inverse.checks.audit import LIMIT, Audit, audit
from inverse.points import Points, spread_out
from inverse.problem import Problem
from inverse.samplers.chains import Chains
from inverse.samplers.draws import Draws
from inverse.samplers.ensemble import Emcee
from inverse.samplers.hmc import HMC
from inverse.samplers.kernel import Sampler
from inverse.samplers.tempering import Ladder, temper
from inverse.targets import SolverTarget, Target, TensorTarget
from inverse.unverified import require_plausible
from surrogates.protocol import Refinable, Surrogate
from surrogates.recalibrated import Recalibrated
from surrogates.reduced.greedy import greedy_basis

type Exact = bool | Literal["importance", "delayed_acceptance"]

CORRECTIONS = {
    "importance": correction.importance_resampling,
    "delayed_acceptance": correction.delayed_acceptance,
}
_FIRST_BASIS = 14
_MAX_AUDITS = 5
_MAX_SHARPENINGS = 5
# Below this sd of w, correcting a surrogate is cheaper than improving it first.
_EASILY_CORRECTED = 0.4


@dataclass
class Inference:
    """One call of `sample`.

    Attributes:
        draws: the best so far, which is all that a run without a verdict has to show.
        notes: facts for the result's ``attrs``.
    """

    problem: Problem
    sampler: Sampler
    exact: Exact
    ess: float
    budget: Budget
    rng: np.random.Generator
    draws: Draws | None = None
    notes: dict[str, Any] = field(default_factory=lambda: {"surrogate": "", "correction": ""})

    def __post_init__(self) -> None:
        self._solver = SolverTarget(self.problem, self.budget)
        self.sampler.kernel(self._solver)  # refuses bad settings before the first solve

    def run(self, surrogate: Surrogate | Literal["auto"] | None) -> str:
        """Fill in `draws` and `notes`, and return the verdict."""
        if not self.problem.has_solver:
            return self._without_solver(surrogate)
        if isinstance(surrogate, str):
            reducible = isinstance(self.problem.model, AffineModel)
            return self._through(self._reduced_model()) if reducible else self._model_itself()
        return self._model_itself() if surrogate is None else self._through(surrogate)

    def _reduced_model(self) -> Surrogate:
        progress.say("Surrogate: a reduced basis, since the model exposes its operators.")
        reduced = greedy_basis(
            self.problem.model,
            self.problem.prior.bounds(),
            size=int(min(_FIRST_BASIS, self.budget.left)),
            seed=int(self.rng.integers(2**31)),
        )
        self.budget.charge(reduced.full_solves)
        return reduced

    def _through(self, surrogate: Surrogate) -> str:
        """Sample and audit, improving the surrogate for as long as that pays."""
        self.notes["surrogate"], last_spread = type(surrogate).__name__, math.inf
        for attempt in range(_MAX_AUDITS):
            target = self._sharpened(surrogate)
            ladder = self._tempered(target)
            surrogate = target.surrogate
            chains, draws = self._converged(target, ladder)
            report = audit(chains, ladder, draws.points, self._solver, attempt, self.rng)
            progress.say(str(report))
            self.notes |= {"audits": attempt + 1, "audit_bound": report.bound}
            paying, last_spread = report.spread < last_spread / 2, report.spread
            if report.passed or attempt == _MAX_AUDITS - 1:
                break
            if self.exact and report.correctable and report.spread < _EASILY_CORRECTED:
                break
            refined = surrogate
            if isinstance(surrogate, Refinable) and (paying or report.hidden):
                refined = surrogate.refined(report.lessons)
            if refined is not surrogate:
                progress.say(f"Refined the surrogate with {len(report.lessons)} of those solves.")
                surrogate = refined
            elif paying and _worth_recalibrating(report):
                progress.say("Removing the surrogate's bias.")
                surrogate = self._recalibrated(surrogate, report)
            else:
                break
        # A surrogate that needed its bias removed has forfeited the benefit of the doubt.
        if report.passed and not self.exact and not isinstance(surrogate, Recalibrated):
            return "audited"
        return self._corrected(chains, report)

    def _sharpened(self, surrogate: Surrogate) -> TensorTarget:
        """Train at posterior draws while the surrogate itself expects to fail an audit."""
        target = TensorTarget(self.problem, surrogate)
        last_doubt, count = math.inf, 2 * self.problem.prior.dimension + 4
        for _ in range(_MAX_SHARPENINGS):
            if not isinstance(target.surrogate, Refinable):
                break
            points = self._tempered(target, rough=True).posterior
            doubt = self._doubt(target, points)
            # Draws that are corrected anyway need only be efficient.
            if not (_EASILY_CORRECTED / 2 if self.exact else LIMIT / 2) < doubt < last_doubt:
                break
            progress.say(f"Refining the surrogate at {count} draws of its posterior.")
            _, runs = self._solver.evaluate_with_fields(
                points.z[spread_out(points.z, count, self.rng)]
            )
            if (refined := target.surrogate.refined(runs)) is target.surrogate:
                break
            target, last_doubt = TensorTarget(self.problem, refined), doubt
        return target

    def _doubt(self, target: Target, points: Points) -> float:
        """The sd of w that the surrogate's stated error implies."""
        erring = points.outputs + points.error * self.rng.standard_normal(points.error.shape)
        scores = self.problem.score(points.values, erring[:, target.observed])
        return float(np.maximum(scores - points.log_likelihood, -1e100).std())

    def _recalibrated(self, surrogate: Surrogate, report: Audit) -> Surrogate:
        true = report.solved.outputs[:, self._solver.columns(surrogate.outputs)]
        parameters = self.problem.parameters(report.solved.values)
        return Recalibrated(surrogate, parameters, true - report.claimed.outputs)

    def _corrected(self, chains: Chains, report: Audit) -> str:
        """Exact draws by the first correction that works, or else without the surrogate."""
        if not report.correctable:
            progress.say("The surrogate misplaces posterior mass, which no correction can mend.")
            return self._model_itself()
        for name in sorted(CORRECTIONS, key=lambda name: name != self.exact):
            method = CORRECTIONS[name]
            progress.say(f"Correcting exactly, by {method.__name__.replace('_', ' ')}.")
            try:
                method(chains, self._solver, report, self.ess, self._keep, self.rng)
            except OutOfSolves:
                raise
            except Stalled as reason:
                progress.say(f"That did not work: {reason}")
            else:
                self.notes["correction"] = name
                return "exact"
        return self._model_itself()

    def _model_itself(self) -> str:
        model = self.problem.model
        target: Target = self._solver
        self.notes["surrogate"] = ""
        if isinstance(model, Surrogate):
            progress.say("Surrogate: none, for the model is a cheap tensor function.")
            target = TensorTarget(self.problem, model, self.budget)
        else:
            progress.say("Surrogate: none. Sampling the model itself takes 10,000 solves or more.")
        if isinstance(self.sampler, HMC) and not target.differentiable:
            progress.say("The model has no gradients, so Emcee samples it.")
            self.sampler = Emcee()
        self._converged(target, self._tempered(target))
        return "exact"

    def _without_solver(self, surrogate: object) -> str:
        model = self.problem.model
        if self.exact or not isinstance(model, Surrogate) or surrogate not in ("auto", None, model):
            raise ValueError(
                "the problem's model is itself a surrogate, so nothing can check it. "
                "Put the solver in the Problem, and pass the surrogate as surrogate=."
            )
        self.notes["surrogate"] = type(model).__name__
        target = TensorTarget(self.problem, model)
        require_plausible(self._converged(target, self._tempered(target))[1])
        return "unverified"

    def _tempered(self, target: Target, rough: bool = False) -> Ladder:
        ladder = temper(target, self.rng, rough=rough)
        self._keep(Draws(target, ladder.posterior))
        return ladder

    def _converged(self, target: Target, ladder: Ladder) -> tuple[Chains, Draws]:
        progress.say(f"Tempered in {len(ladder.stages) - 1} stages; sampling with {self.sampler}.")
        chains = Chains(target, self.sampler, ladder.posterior, self.rng)
        return chains, chains.converge(self.ess, self._keep)

    def _keep(self, draws: Draws) -> None:
        self.draws = draws


def _worth_recalibrating(report: Audit) -> bool:
    """Whether the errors at the posterior's own draws stand in the way of a cheap correction."""
    tolerable = _EASILY_CORRECTED if report.correctable else LIMIT
    return report.spread > tolerable and bool(np.isfinite(report.solved.outputs).all())
