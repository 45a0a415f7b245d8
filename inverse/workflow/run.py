"""Carrying out a plan: search, learn, sample, audit, and correct where that is the cheaper way."""

import itertools
import math
from dataclasses import replace
from typing import Any, Self

import numpy as np

from forward import engine, progress
from inverse.checks import certified, probes
from inverse.checks.audit import Audit
from inverse.checks.correction import CORRECTIONS
from inverse.checks.costs import Costs
from inverse.checks.shift import UNSEEN
from inverse.checks.unverified import require_plausible
from inverse.problem.budget import OutOfSolves, Stalled
from inverse.problem.points import Points
from inverse.problem.solver import SolverTarget
from inverse.problem.targets import EmulatorTarget, Target, TensorTarget
from inverse.samplers.chains import Chains, Diverging
from inverse.samplers.draws import Draws, Unmixed
from inverse.samplers.ensemble import Emcee
from inverse.samplers.hmc import HMC
from inverse.samplers.pcn import PCN
from inverse.samplers.tempering import Population
from inverse.workflow.builders import Emulated, Resumed
from inverse.workflow.learning.learner import Learner
from inverse.workflow.plan import FEWEST_ON_THE_MODEL, Plan
from inverse.workflow.search.modes import Modes
from inverse.workflow.study import Study, Unsearched
from surrogates.protocol import Surrogate

_MOST_AUDITS = 6
# Up to this many unknowns, a new emulator costs less than correcting a surrogate that has failed.
_MOST_REEMULATED = 20
_MOST_APPROXIMATE = 1.0
# These give the sd of w to an eighth.
_TO_JUDGE_A_CORRECTION = 32


class Run:
    """One plan on one solver.

    Attributes:
        notes: facts for the result's ``attrs``.
        audit: the last one of the surrogate that the draws came through.
    """

    def __init__(self, plan: Plan, solver: SolverTarget, rng: np.random.Generator) -> None:
        self.plan, self.solver, self.sampler, self.rng = plan, solver, plan.sampler, rng
        costs = Costs(plan.tolerance, plan.ess, bool(plan.exact))
        self.study = Study(solver, costs, plan.start, rng)
        self.notes: dict[str, Any] = {"surrogate": "", "correction": ""}
        self.audit: Audit | None = None
        self.reason = ""
        plan.sampler.kernel(solver)  # refuses bad settings before the first solve

    def finished(self) -> Self:
        """With the study's draws, and a verdict among the `notes` or the `reason` for none."""
        try:
            self.notes["verdict"] = self._verdict()
        except Stalled as stalled:
            self.notes["verdict"], self.reason = "not converged", str(stalled)
        return self

    def _verdict(self) -> str:
        progress.say(str(self.plan))
        study, builders = self.study, [*filter(None, self.plan.surrogates)]
        if builders:
            size, exact = study.problem.prior.dimension, study.costs.exact
            study.budget.expect(study.costs.usual(size) + exact * study.costs.correction(0))
        for builder, following in itertools.zip_longest(builders, builders[1:]):
            emulates = isinstance(following, Emulated) and not self.plan.exact
            study.may_correct = not emulates or study.problem.prior.dimension > _MOST_REEMULATED
            try:
                return self._through(builder.start(study), followed=following is not None)
            except (OutOfSolves, Unsearched):
                raise
            except (Stalled, FloatingPointError, np.linalg.LinAlgError) as reason:
                # What stops the chains on an accurate emulator would stop them on the solver.
                if isinstance(reason, Unmixed) and isinstance(builder, Emulated | Resumed):
                    raise
                if not following and None not in self.plan.surrogates:
                    raise Stalled(f"the surrogate has failed: {reason} {self._remedy}") from None
                progress.say(f"Dropping the surrogate: {reason}")
                study.costs = replace(study.costs, exact=bool(self.plan.exact))
        return self._model_itself()

    @property
    def _remedy(self) -> str:
        return f"Raise max_solves above {self.study.budget.limit:,}."

    def _through(self, learner: Learner, followed: bool) -> str:
        """Sample and audit, and improve the surrogate while that pays."""
        study, budget = self.study, self.study.budget
        self.notes["surrogate"] = learner.name
        for tries_left in reversed(range(_MOST_AUDITS)):
            target = learner.ready()
            population, chains, draws = self._sampled(target, modes := learner.modes(target))
            # Only now, so that there are draws to show.
            study.require_searched(study.modes, strictly=False)
            if not study.modes and (modes.hasty or not self._holds(population, target, draws)):
                progress.say("The surrogate cannot be trusted to show all modes.")
                study.require_searched(study.search(), strictly=False)
            audit = self._audited(learner, chains, draws.points)
            if self._suffices(audit) or not (tries_left and budget.left and learner.learn(audit)):
                break
        if study.costs.exact or not audit.passed:
            if study.can_correct(audit):
                try:
                    return self._corrected(chains, audit)
                except OutOfSolves:
                    study.keep(draws)
            elif followed and study.spare_solves > study.costs.usual(study.problem.prior.dimension):
                raise Stalled("it fails its audit.")
            elif budget.left >= FEWEST_ON_THE_MODEL:
                raise Stalled("it misplaces posterior mass, which no correction can mend.")
            if not (audit.passed or audit.hidden) and 0 < budget.left < FEWEST_ON_THE_MODEL:
                audit = self._noted(target, draws.points, (audit.worth + budget.left, 0))
        self._certify(target, draws)
        return self._by_the_bound(audit)

    def _by_the_bound(self, audit: Audit) -> str:
        """The verdict of a surrogate's own draws."""
        study, hasty = self.study, self.study.is_hasty
        exact = self.plan.exact or study.costs.exact
        if audit.passed and not (exact or hasty):
            return "audited"
        if not audit.bound <= _MOST_APPROXIMATE:
            raise OutOfSolves(f"with this budget, not even 1 sd can be vouched for. {self._remedy}")
        more = study.costs.correction(audit.shift.spread) if exact else audit.more_solves
        self.notes["more_solves"] = math.ceil(
            more + hasty * max(study.budget.solves["search"] / 2, probes.MOST_EVERYWHERE)
        )
        if hasty:
            self.notes["cautions"] = "The search for modes was cut short, and may have missed one."
        return "approximate"

    def _certify(self, target: Target, draws: Draws) -> None:
        if (bounds := certified.error_bound(target, draws.points)) is not None:
            stats = draws.stats | {"log_likelihood_error_bound": bounds}
            self.study.keep(replace(draws, stats=stats))
            self.notes["certified_bound"] = float(bounds.max())
            progress.say(
                f"Certified: the log-likelihood is off by at most {np.median(bounds):.2g} at half "
                f"of the draws, and {bounds.max():.3g} at any."
            )

    def _holds(self, population: Population, target: Target, draws: Draws) -> bool:
        self.study.budget.enter("audit")
        most = int(min(self.study.solves_for_modes, probes.MOST_EVERYWHERE))
        self.study.probed_in_haste = most < probes.MOST_EVERYWHERE
        return probes.holds_everywhere(
            target, population, draws.points, self.solver, most, self.rng
        )

    def _suffices(self, audit: Audit) -> bool:
        """Whether it passes, or would add little to a correction that is due anyway."""
        costs = self.study.costs
        extra = costs.correction(audit.shift.spread) - costs.correction(0)
        return audit.passed or (costs.exact and audit.correctable and extra < costs.ess / 4)

    def _audited(self, learner: Learner, chains: Chains, posterior: Points) -> Audit:
        study, target, costs = self.study, chains.target, self.study.costs
        study.budget.enter("audit")
        if isinstance(target, EmulatorTarget):  # which was probed and tested as it learnt
            # Its tests count for little if its rough draws differed from these. Where it is sure of
            # itself, more of these will pass it sooner than more training.
            sure = learner.spread < costs.tolerance / 2
            most = costs.correction(0) / 2 if sure else 2 * costs.audit(0)
            return self._noted(
                target, posterior, (UNSEEN / costs.tolerance, most * (not costs.exact))
            )
        cliffs = probes.at_cliffs(target, chains.mixture, posterior, self.rng)
        z = np.vstack([cliffs, probes.at_the_rim(posterior, self.rng)])
        if len(z := z[: int(min(len(z), max(study.budget.left - costs.audit(0), 0)))]):
            self.solver.evaluate(z)
        if not costs.worth_auditing(learner.spread):
            return self._noted(target, posterior, (_TO_JUDGE_A_CORRECTION, 0))
        expected = costs.audit(learner.spread)
        size = study.problem.prior.dimension
        otherwise = costs.correction(0) / 2 if study.may_correct else 2 * costs.usual(size)
        most = min(2 * expected + learner.retraining_solves, otherwise)
        return self._noted(target, posterior, (max(costs.audit(0), expected // 2), most))

    def _noted(self, target: Target, posterior: Points, draws: tuple[float, float]) -> Audit:
        self.audit = audit = self.study.auditor(target, posterior, self.study.weighty_modes, draws)
        progress.say(str(audit))
        self.notes |= {"audits": self.notes.get("audits", 0) + 1, "audit_bound": audit.bound}
        return audit

    def _corrected(self, chains: Chains, audit: Audit) -> str:
        """Exact draws by the first correction that works."""
        self.study.budget.expect(self.study.costs.correction(audit.shift.spread))
        self.study.budget.enter("correction")
        for name in sorted(CORRECTIONS, key=lambda name: name != self.plan.exact):
            method = CORRECTIONS[name]
            progress.say(f"Correcting exactly, by {method.__name__.replace('_', ' ')}.")
            try:
                method(chains, self.solver, self.plan.ess, self.study.keep, self.rng)
            except OutOfSolves:
                raise
            except Stalled as reason:
                progress.say(f"That did not work: {reason}")
            else:
                self.notes["correction"] = name
                return "exact"
        raise Stalled("neither correction works.")

    def _model_itself(self) -> str:
        study, problem, model = self.study, self.solver.problem, self.solver.problem.model
        self.audit = None
        self.notes["surrogate"] = "" if problem.has_solver else type(model).__name__
        self.notes.pop("audit_bound", None)
        if isinstance(model, Surrogate):
            target = TensorTarget(problem, model, study.budget if problem.has_solver else None)
            modes = study.modes_of(target)
            draws = self._sampled(target, modes)[2]
            study.require_searched(modes)
            if not problem.has_solver:
                require_plausible(draws)
            return "exact" if problem.has_solver else "unverified"
        progress.say(f"Sampling the model itself takes {FEWEST_ON_THE_MODEL:,} solves or more.")
        study.budget.expected = 0
        study.require_searched(modes := study.search())
        if isinstance(self.sampler, HMC) and not self.solver.differentiable:
            self._without_gradients("The model has no gradients")
        self._require_no_failure(self._sampled(self.solver, modes)[2].points)
        return "exact"

    def _sampled(self, target: Target, modes: Modes) -> tuple[Population, Chains, Draws]:
        study, ess = self.study, self.plan.ess
        study.budget.enter("sampling")
        if isinstance(target, TensorTarget):
            target.widen_for(ess)
        population = study.population(target, self.sampler, modes)
        if target is self.solver and population.tempered:
            self._require_no_failure(population.particles)
        where = f" on the {engine.device().name}" if target.cheap else ""
        progress.say(f"Sampling with {type(self.sampler).__name__}{where}.")
        chains = Chains(target, self.sampler, population, self.rng, ess)
        try:
            return population, chains, chains.converge(ess, study.keep)
        except Diverging:
            # A funnel's divergences fall with the step. Those that stay are at a cliff.
            self._without_gradients("The density has a cliff that trajectories cannot cross")
            return self._sampled(target, modes)

    def _require_no_failure(self, posterior: Points) -> None:
        if self.solver.failed:
            probes.require_no_failure_among(posterior, self.solver, self.rng)

    def _without_gradients(self, cause: str) -> None:
        self.sampler = PCN() if self.study.starts_at_modes() else Emcee()
        progress.say(f"{cause}, so {type(self.sampler).__name__} samples it.")
