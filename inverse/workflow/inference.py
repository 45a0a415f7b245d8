"""The steps from a problem to a verdict: surrogate, tempering, audit, refinement, correction."""

import functools
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from forward import engine, progress
from forward.arrays import Array
from forward.burgers.model import Burgers
from forward.model import Model
from inverse.checks import certified, correction
from inverse.checks.audit import Audit, audit
from inverse.checks.unverified import require_plausible
from inverse.problem.budget import OutOfSolves, Stalled
from inverse.problem.points import Points
from inverse.problem.solver import SolverTarget
from inverse.problem.targets import Target, TensorTarget
from inverse.samplers.chains import Chains
from inverse.samplers.draws import Draws
from inverse.samplers.ensemble import Emcee
from inverse.samplers.hmc import HMC
from inverse.samplers.kernel import Sampler
from inverse.samplers.mixture import Mixture
from inverse.samplers.pcn import PCN
from inverse.samplers.tempering import Ladder, temper
from inverse.workflow.modes.peaks import STARTS, Peaks
from inverse.workflow.training.emulation import Emulation
from inverse.workflow.training.refinement import Refinement
from inverse.workflow.training.slopes import SlopeTraining
from inverse.workflow.training.trainer import EASILY_CORRECTED, Trainer
from surrogates.protocol import Surrogate
from surrogates.recalibrated import Recalibrated
from surrogates.reduced.greedy import greedy_basis, is_reducible

type Choice = Surrogate | Model | Literal["auto"] | None
type Exact = bool | Literal["importance", "delayed_acceptance"]
type Start = Literal["auto", "tempering", "laplace"]

CORRECTIONS = {
    "importance": correction.importance_resampling,
    "delayed_acceptance": correction.delayed_acceptance,
}
_FIRST_BASIS = 12
_MAX_AUDITS = 5
# The most unknowns that each method is chosen for.
_MOST_REDUCED, _MOST_WITHOUT_JACOBIANS, _MOST_TEMPERED, _MOST_EMULATED = 16, 8, 40, 60


@dataclass
class Inference:
    """One call of `sample`.

    Attributes:
        draws: the best so far, which is all that a run without a verdict has to show.
        notes: facts for the result's ``attrs``.
        last_audit: of the surrogate that the draws came through.
    """

    solver: SolverTarget
    sampler: Sampler
    exact: Exact
    ess: float
    start: Start
    rng: np.random.Generator
    draws: Draws | None = None
    last_audit: Audit | None = None
    notes: dict[str, Any] = field(default_factory=lambda: {"surrogate": "", "correction": ""})

    def __post_init__(self) -> None:
        self.problem, self.budget = self.solver.problem, self.solver.budget
        self.sampler.kernel(self.solver)  # refuses bad settings before the first solve

    def run(self, surrogate: Choice) -> str:
        """Fill in `draws` and `notes`, and return the verdict."""
        model = self.problem.model
        if not self.problem.has_solver:
            return self._without_solver(surrogate)
        if isinstance(surrogate, Surrogate):
            return self._refining(surrogate)
        if isinstance(surrogate, Model):
            progress.say("Surrogate: a regression of the cheaper model, and one of the difference.")
            return self._emulating(surrogate)
        if surrogate is None or isinstance(model, Surrogate):
            return self._model_itself()
        if isinstance(model, Burgers) or self._reducible():
            progress.say("Surrogate: a reduced basis, since the model exposes its operators.")
            reduced = self._reduced_model()
            # A march through time is too dear for a sampler's hundred thousand calls.
            return (self._emulating if isinstance(model, Burgers) else self._refining)(reduced)
        return self._regressing()

    def _reducible(self) -> bool:
        prior = self.problem.prior
        positive = all(marginal.support[0] >= 0 for marginal in prior.marginals.values())
        few = prior.dimension <= _MOST_REDUCED
        return few and positive and is_reducible(self.problem.model, prior.bounds())

    def _regressing(self) -> str:
        self.budget.enter("training")
        size = self.problem.prior.dimension
        if self.solver.differentiable and size > _MOST_WITHOUT_JACOBIANS:
            return (self.solver.keeps_jacobians and self._on_jacobians()) or self._model_itself()
        if size > _MOST_EMULATED:
            return self._model_itself()
        progress.say("Surrogate: a regression, trained where the posterior lies.")
        return self._emulating()

    def _on_jacobians(self) -> str | None:
        progress.say("Surrogate: a network, trained on Jacobians where the posterior lies.")
        self.notes["surrogate"] = "SlopedNetwork"
        exact, peaks = bool(self.exact), self._solvers_peaks
        trainer = SlopeTraining(self.solver, peaks, exact, self.ess, self._drawn, self.rng)
        try:
            return self._through(trainer, peaks)
        except OutOfSolves:
            raise
        except (Stalled, FloatingPointError) as reason:
            progress.say(f"That did not work: {reason}")
            return None

    def _reduced_model(self) -> Any:
        reduced = greedy_basis(
            self.problem.model,
            self.problem.prior.bounds(),
            size=int(min(_FIRST_BASIS, self.budget.left)),
            seed=int(self.rng.integers(2**31)),
            store=self.solver.runner,
        )
        self.budget.charge(reduced.full_solves)
        return reduced

    def _refining(self, surrogate: Surrogate) -> str:
        self.notes["surrogate"] = type(surrogate).__name__
        trainer = Refinement(surrogate, self.solver, bool(self.exact), self._explored, self.rng)
        if verdict := self._through(trainer):
            return verdict
        if isinstance(self.problem.model, Surrogate):
            return self._model_itself()
        progress.say("Dropping the surrogate.")
        self.exact = self.exact or True
        return self._regressing()

    def _emulating(self, cheaper: Model | None = None) -> str:
        level, self.notes["surrogate"] = None, "Emulator"
        if cheaper is not None:
            self.problem.require_fits(cheaper)
            self.notes["surrogate"] += f" on {type(cheaper).__name__}"
            level = self.solver.beside(cheaper)
        exact = bool(self.exact)
        trainer = Emulation(self.solver, level, exact, self.ess, self._explored, self.rng)
        return self._through(trainer) or self._model_itself()

    def _through(self, trainer: Trainer, peaks: Peaks | None = None) -> str | None:
        """Sample and audit, improving the surrogate while that pays; ``None`` if it is no use."""
        for attempt in range(_MAX_AUDITS):
            self.budget.enter("training")
            target = trainer.ready()
            ladder = self._started(target, peaks)
            chains, draws = self._converged(target, ladder)
            self.budget.enter("audit")
            report = audit(chains, ladder, draws.points, self.solver, attempt, self.rng)
            self.last_audit = report
            progress.say(str(report))
            self.notes["audits"] = self.notes.get("audits", 0) + 1
            self.notes["audit_bound"] = report.bound
            # No surrogate knows where the solver fails.
            exact = self.exact or (self.problem.failure_means_zero and self.solver.failed)
            enough = exact and report.correctable and report.spread < EASILY_CORRECTED
            if report.passed or enough or attempt == _MAX_AUDITS - 1 or not trainer.learn(report):
                break
        # A surrogate that needed its bias removed has forfeited the benefit of the doubt.
        if exact or not report.passed or isinstance(target.surrogate, Recalibrated):
            return self._corrected(chains, report)
        if (bounds := certified.error_bound(target, draws.points)) is not None:
            self.draws = replace(draws, stats=draws.stats | {"log_likelihood_error_bound": bounds})
            self.notes["certified_bound"] = float(bounds.max())
            progress.say(
                f"Certified: the log-likelihood is off by at most {np.median(bounds):.2g} at half "
                f"of the draws, and {bounds.max():.3g} at any."
            )
        return "audited"

    def _corrected(self, chains: Chains, report: Audit) -> str | None:
        """Exact draws by the first correction that works, if any does."""
        if not report.correctable:
            progress.say("The surrogate misplaces posterior mass, which no correction can mend.")
            return None
        self.budget.enter("correction")
        for name in sorted(CORRECTIONS, key=lambda name: name != self.exact):
            method = CORRECTIONS[name]
            progress.say(f"Correcting exactly, by {method.__name__.replace('_', ' ')}.")
            try:
                method(chains, self.solver, report, self.ess, self._keep, self.rng)
            except OutOfSolves:
                raise
            except Stalled as reason:
                progress.say(f"That did not work: {reason}")
            else:
                self.notes["correction"] = name
                return "exact"
        return None

    def _model_itself(self) -> str:
        model = self.problem.model
        target: Target = self.solver
        self.notes["surrogate"], self.last_audit = "", None
        if isinstance(model, Surrogate):
            progress.say("Surrogate: none, for the model is a cheap tensor function.")
            target = TensorTarget(self.problem, model, self.budget)
        else:
            progress.say("Surrogate: none. Sampling the model itself takes 10,000 solves or more.")
        if isinstance(self.sampler, HMC) and not target.differentiable:
            self.sampler = PCN() if self._climbs(target) else Emcee()
            progress.say(
                f"The model has no gradients, so {type(self.sampler).__name__} samples it."
            )
        self._converged(target, self._started(target))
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
        require_plausible(self._converged(target, self._started(target))[1])
        return "unverified"

    def _explored(self, target: Target) -> Ladder:
        ladder = temper(target, self.rng, rough=True)
        self._keep(Draws(target, ladder.posterior))
        return ladder

    def _drawn(self, target: Target, count: int) -> Points:
        """Independent draws for training, which always go by HMC."""
        ladder = self._solvers_peaks.ladder(target, target.lanes, self.rng)
        chains = Chains(target, HMC(), ladder.posterior, self.rng, ladder.guide)
        self._keep(Draws(target, chains.points))
        return chains.independent(count)

    def _climbs(self, target: Target) -> bool:
        """Whether chains start at the peaks, because tempering would fail or cost too much."""
        dear = target.differentiable and not target.cheap
        most = _MOST_WITHOUT_JACOBIANS if dear else _MOST_TEMPERED
        many = self.problem.prior.dimension > most
        return many if self.start == "auto" else self.start == "laplace"

    @functools.cached_property
    def _solvers_peaks(self) -> Peaks:
        return self._peaks_of(self.solver)

    def _peaks_of(self, target: Target) -> Peaks:
        peaks = Peaks.find(target, self.rng)
        count = len(peaks.points)
        progress.say(f"Climbing from {STARTS} starts found {count} peak{'s' * (count > 1)}.")
        return peaks

    def _started(self, target: Target, peaks: Peaks | None = None) -> Ladder:
        self.budget.enter("sampling")
        if isinstance(target, TensorTarget):
            target.widen_for(self.ess)
        if self._climbs(target) or (peaks and self.start == "auto"):
            peaks = peaks or (
                self._solvers_peaks if target is self.solver else self._peaks_of(target)
            )
            ladder = peaks.ladder(
                target, sum(map(len, self.sampler.kernel(target).turns)), self.rng
            )
        else:
            ladder = temper(target, self.rng)
            progress.say(f"Tempered in {len(ladder.stages) - 1} stages.")
        self._keep(Draws(target, ladder.posterior))
        return ladder

    def _converged(self, target: Target, ladder: Ladder) -> tuple[Chains, Draws]:
        where = f" on the {engine.device().name}" if target.cheap else ""
        progress.say(f"Sampling with {type(self.sampler).__name__}{where}.")
        if ladder.guide is None:
            self._require_no_failure(target, ladder.posterior)
        chains = Chains(target, self.sampler, ladder.posterior, self.rng, ladder.guide, self.ess)
        draws = chains.converge(self.ess, self._keep)
        self._require_no_failure(target, draws.points)
        return chains, draws

    def _require_no_failure(self, target: Target, posterior: Points) -> None:
        if target is self.solver and self.solver.failed:
            # The solver has no density where it fails, so a smooth fit to its draws must tell.
            smooth = Mixture.fit(posterior.z, self.rng)
            low, high = posterior.z.min(axis=0), posterior.z.max(axis=0)

            def density(z: Array) -> Array:
                # Among many coordinates, one that is far out would hardly lower the fit.
                near = (abs(z - (low + high) / 2) < 0.6 * (high - low)).all(axis=1)
                return np.where(near, smooth.log_density(z), -np.inf)

            self.solver.require_no_failure_where(density, posterior.z)

    def _keep(self, draws: Draws) -> None:
        self.draws = draws
