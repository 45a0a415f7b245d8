"""Carrying out a plan: search, learn, sample, audit, and correct where that is the cheaper way."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from forward import engine, progress
from inverse.checks import certified, probes
from inverse.checks.audit import Audit, Auditor, risks
from inverse.checks.correction import CORRECTIONS
from inverse.checks.costs import Costs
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
from inverse.workflow.builders import Emulated
from inverse.workflow.learning.learner import Learner
from inverse.workflow.plan import Plan
from inverse.workflow.search.noise import with_best_noise
from inverse.workflow.search.modes import Modes
from inverse.workflow.study import Study, Unsearched
from surrogates.protocol import Surrogate

_MOST_AUDITS = 6
_MOST_WITNESSES = 4096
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
        self.reason, self._risks = "", risks()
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
        for builder in filter(None, self.plan.surrogates):
            try:
                return self._through(builder.start(self.study))
            except (OutOfSolves, Unsearched):
                raise
            except (Stalled, FloatingPointError, np.linalg.LinAlgError) as reason:
                # What stops the chains on an accurate emulator would stop them on the solver.
                if isinstance(reason, Unmixed) and isinstance(builder, Emulated):
                    raise
                progress.say(f"Dropping the surrogate: {reason}")
                self.study.costs = replace(self.study.costs, exact=bool(self.plan.exact))
        return self._model_itself()

    def _through(self, learner: Learner) -> str:
        """Sample and audit, and improve the surrogate while that pays."""
        study, solver = self.study, self.solver
        self.notes["surrogate"] = learner.name
        for tries_left in reversed(range(_MOST_AUDITS)):
            target = learner.ready()
            population, chains, draws = self._sampled(target, modes := learner.modes(target))
            study.require_searched(study.modes)  # only now, so that there are draws to show
            if not study.modes and (modes.unfinished or not self._holds(population, target, draws)):
                progress.say("The surrogate cannot be trusted to show all modes.")
                study.require_searched(study.search())
            self.audit = audit = self._audited(learner, chains, draws.points)
            if solver.problem.failure_means_zero and solver.failed:
                study.require_exact()  # no surrogate knows where the solver fails
            if self._suffices(audit) or not tries_left or not learner.learn(audit):
                break
        if study.costs.exact or not audit.passed:
            return self._corrected(chains, audit)
        if (bounds := certified.error_bound(target, draws.points)) is not None:
            study.keep(replace(draws, stats=draws.stats | {"log_likelihood_error_bound": bounds}))
            self.notes["certified_bound"] = float(bounds.max())
            progress.say(
                f"Certified: the log-likelihood is off by at most {np.median(bounds):.2g} at half "
                f"of the draws, and {bounds.max():.3g} at any."
            )
        return "audited"

    def _holds(self, population: Population, target: Target, draws: Draws) -> bool:
        self.study.budget.enter("audit")
        return probes.holds_everywhere(target, population, draws.points, self.solver, self.rng)

    def _suffices(self, audit: Audit) -> bool:
        """Whether it passes, or would add little to a correction that is due anyway."""
        costs = self.study.costs
        extra = costs.correction(audit.shift.spread) - costs.correction(0)
        return audit.passed or (costs.exact and audit.correctable and extra < costs.ess / 4)

    def _audited(self, learner: Learner, chains: Chains, posterior: Points) -> Audit:
        study, solver, target, costs = self.study, self.solver, chains.target, self.study.costs
        study.budget.enter("audit")
        z = probes.at_cliffs(target, chains.mixture, posterior, self.rng)
        if not isinstance(target, EmulatorTarget):  # which was trained at its rim
            z = np.vstack([z, probes.at_the_rim(posterior, self.rng)])
        if len(z := z[: int(min(len(z), max(study.budget.left - costs.audit(0), 0)))]):
            solver.evaluate(z)
        others = with_best_noise(solver, solver.known()[-_MOST_WITNESSES:], within=posterior)
        modes = study.modes.weighty if study.modes else solver.no_points()
        if costs.worth_auditing(learner.spread):
            expected = costs.audit(learner.spread)
            most = min(2 * expected + learner.retraining_solves, costs.correction(0) / 2)
            draws = max(costs.audit(0), expected // 2), most
        else:
            draws = _TO_JUDGE_A_CORRECTION, 0
        auditor = Auditor(solver, costs, self._risks, self.rng)
        audit = auditor(target, posterior, others, modes, draws)
        progress.say(str(audit))
        self.notes |= {"audits": self.notes.get("audits", 0) + 1, "audit_bound": audit.bound}
        return audit

    def _corrected(self, chains: Chains, audit: Audit) -> str:
        """Exact draws by the first correction that works."""
        if not audit.correctable:
            raise Stalled("it misplaces posterior mass, which no correction can mend.")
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
        progress.say("Sampling the model itself takes 10,000 solves or more.")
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
