"""The audit: full solves that never trained the surrogate decide whether its posterior stands.

Throughout, w is the full log-likelihood minus the surrogate's. The ratio sd(eʷ)/mean(eʷ) over the
surrogate's posterior bounds the shift of any posterior mean, in posterior sds.
"""

import math
from dataclasses import dataclass

import numpy as np

from forward import progress
from forward.arrays import Array, Mask
from forward.snapshots.container import Snapshots
from inverse.checks.certified import likelihood_range
from inverse.checks.probes import BAND, choose_probes
from inverse.problem.points import Points, output_spread, spread_out
from inverse.problem.solver import SolverTarget
from inverse.problem.targets import Target
from inverse.samplers.chains import Chains
from inverse.samplers.tempering import Ladder
from inverse.workflow.modes.climbing import climb

LIMIT = 0.05
_FIRST_DRAWS, _FEWEST_DRAWS = 32, 4
_USUAL_PROBES = 36
_FIRST_RISK = 0.05
_GROWTH = 1.5
# An outlier's log-density is off by more than this, where either density matters.
_OUTLIER = 0.25
# Off by more than this, it marks mass that reweighting the surrogate's draws would not recover.
_OUT_OF_REACH = 3.0
# A misfit that is wrong by this share of itself is grossly wrong.
_GROSSLY = 0.25
_CLIMBS = 4
_FIRST_RADIUS = 0.2
_NEAR = 10.0
# Above this sd of w, a correction would reject nearly everything.
_CORRECTABLE = 1.2


@dataclass(frozen=True, eq=False)
class Audit:
    """What an audit found."""

    claimed: Points
    """Independent draws of the surrogate's posterior."""
    solved: Points
    """The same draws through the full model."""
    bound: float
    """An upper confidence bound of sd(eʷ)/mean(eʷ)."""
    spread: float
    """The sd of w."""
    outliers: int
    hidden: bool
    """Whether the full posterior has mass where the surrogate's has almost none, or vice versa."""
    prediction_error: float
    """The worst unobserved output's RMS error, in its own posterior sds."""
    lessons: Snapshots
    """The runs that are worth training on."""
    outlying: Array
    """The coordinates of the outliers."""
    observed: list[int]
    """The columns of the observed outputs in `claimed`."""

    @property
    def passed(self) -> bool:
        """Whether the surrogate's posterior may stand for the full one."""
        return max(self.bound, self.prediction_error) <= LIMIT and not self.outliers

    @property
    def correctable(self) -> bool:
        """Whether reweighting the surrogate's draws can reach the full posterior."""
        return self.spread <= _CORRECTABLE and not self.hidden

    def __str__(self) -> str:
        findings = [f"means can shift by {self.bound:.2g} sd (limit {LIMIT})"]
        if self.outliers:
            findings.append(f"the surrogate is far off at {self.outliers} points")
        if self.prediction_error > LIMIT:
            findings.append(f"a predicted output is off by {self.prediction_error:.2g} sd")
        return f"Audit {'passed' if self.passed else 'failed'}: {'; '.join(findings)}."


def usual_solves() -> int:
    """What a first audit costs, if it has nothing to search."""
    return _FIRST_DRAWS + _USUAL_PROBES


def log_weights(claimed: Points, solved: Points) -> Array:
    """w at each point. Only its spread matters: a constant cancels in the posterior."""
    return solved.log_likelihood - claimed.log_likelihood


def upper_bound(w: Array, risk: float) -> float:
    """A bound of sd(eʷ)/mean(eʷ) that independent draws exceed with probability `risk`."""
    from scipy.stats import chi2

    if not np.isfinite(w.max()):
        return math.inf
    weights = np.exp(w - w.max())
    deviations = weights / weights.mean() - 1
    count, variance = len(w), deviations.var(ddof=1)
    if variance < 1e-100:
        return 0.0
    # Heavy tails make a variance less certain: match a chi-square to its sampling error.
    kurtosis = max(3.0, (deviations**4).mean() / deviations.var() ** 2)
    dof = 2 * count / (kurtosis - (count - 3) / (count - 1))
    return math.sqrt(variance * dof / chi2.ppf(risk, dof))


def audit(
    chains: Chains,
    ladder: Ladder,
    posterior: Points,
    solver: SolverTarget,
    attempt: int,
    rng: np.random.Generator,
) -> Audit:
    """Hold the chains' surrogate against the solver.

    Each later `attempt` is larger and takes half the risk, so that retrying buys no pass.
    """
    target, growth = chains.target, _GROWTH**attempt
    count = math.ceil(_FIRST_DRAWS * growth)
    drawn = chains.independent(count)
    probes = choose_probes(chains, ladder, posterior, drawn, growth, rng)
    claimed = Points.join([drawn, _undecided(target, target.evaluate(probes), posterior)])
    solved, runs = solver.evaluate_for(learner := getattr(target, "surrogate", None), claimed.z)
    solver.require_no_failure_where(lambda z: target.evaluate(z).log_density(), posterior.z)
    worked = np.isfinite(solved.outputs).all(axis=1)
    drawn, claimed, solved = drawn[worked[:count]], claimed[worked], solved[worked]
    if (count := len(drawn)) < _FEWEST_DRAWS:
        return Audit(
            drawn,
            solved[:count],
            math.inf,
            math.inf,
            1,
            True,
            math.inf,
            runs,
            drawn.z,
            target.observed,
        )
    judge = _Judge(target, solver, posterior, np.median(log_weights(drawn, solved[:count])))

    views = [(claimed, solved), *judge.at_low_noise(solved)]
    risk = _FIRST_RISK / 2**attempt
    bound = max(upper_bound(log_weights(c[:count], s[:count]), risk) for c, s in views[:2])
    outlying, hidden = np.any([judge.outliers(*view) for view in views], axis=0)
    suspect = judge.suspects(claimed, solved)
    lessons = runs.take((np.arange(len(runs)) < count) | outlying | suspect)
    spread = float(np.maximum(log_weights(drawn, solved[:count]), -1e100).std())
    worst = solved.z[outlying]
    if suspect.any() and not hidden.any() and spread <= _CORRECTABLE:
        found = judge.search(solved[suspect], ladder, rng)
        if len(found):
            worst, hidden = found.z, np.ones(len(found), dtype=bool)
            lessons = solver.evaluate_for(learner, np.vstack([drawn.z[:8], found.z]))[1]
    error = judge.prediction_error(drawn, solved[:count])
    return Audit(
        drawn,
        solved[:count],
        bound,
        spread,
        len(worst),
        hidden.any(),
        error,
        lessons,
        worst,
        target.observed,
    )


def _undecided(target: Target, probes: Points, posterior: Points) -> Points:
    """Without those where a certified bound proves that a solve would find nothing to object to."""
    limits = None if target.problem.infers_noise else likelihood_range(target, probes)
    if limits is None:
        return probes
    lowest, highest = limits
    misfit = posterior.log_likelihood.max() - highest
    no_mass = probes.log_prior + highest < posterior.log_density().min()
    return probes[~(no_mass & (highest - lowest < _GROSSLY * misfit))]


@dataclass(frozen=True, eq=False)
class _Judge:
    """Compares the surrogate with the solver at single points."""

    target: Target
    solver: SolverTarget
    posterior: Points
    offset: float
    """The typical w, which is harmless."""

    def outliers(self, claimed: Points, solved: Points) -> tuple[Mask, Mask]:
        """Where the two densities differ and it matters; and where they differ beyond repair."""
        floor = np.quantile(self.posterior.log_density(), 0.002)
        with np.errstate(invalid="ignore"):
            said, true = claimed.log_density(), solved.log_density() - self.offset
            outlying = ~(abs(np.maximum(said, floor) - np.maximum(true, floor)) <= _OUTLIER)
            return outlying, outlying & ~(abs(true - said) <= _OUT_OF_REACH)

    def at_low_noise(self, solved: Points) -> list[tuple[Points, Points]]:
        """The same solves at the posterior's 5% quantile of each noise scale, and below."""
        problem = self.solver.problem
        if not problem.infers_noise:
            return []
        columns = problem.noise_columns
        low = np.quantile(self.posterior.z[:, columns], 0.05, axis=0)
        rare = problem.unknowns.coordinates(np.full((1, problem.unknowns.dimension), 0.001))
        moved = [
            np.hstack([solved.z[:, : columns.start], np.tile(level, (len(solved), 1))])
            for level in np.linspace(low, np.minimum(low, rare[0, columns]), 6)
        ]
        return [(self.target.evaluate(z), self.solver.given(z, solved.outputs)) for z in moved]

    def suspects(self, claimed: Points, solved: Points) -> Mask:
        """Points that matter little themselves, but where the surrogate's misfit is grossly wrong.

        Its word that there is no mass nearby is then worth nothing.
        """
        mean, error = (each[:, self.target.observed] for each in (claimed.outputs, claimed.error))
        admitted = (abs(solved.outputs[:, self.solver.observed] - mean) <= BAND * error).all(axis=1)
        said = self.solver.problem.score(claimed.values, mean)
        with np.errstate(invalid="ignore"):
            true = solved.log_likelihood - self.offset
            misfit = np.maximum(self.posterior.log_likelihood.max() - np.maximum(said, true), 0)
            return ~admitted & (abs(true - said) > _OUT_OF_REACH + _GROSSLY * misfit)

    def search(self, suspects: Points, ladder: Ladder, rng: np.random.Generator) -> Points:
        """Hidden mass that is found by climbing the full posterior from a few of the suspects."""
        progress.say("The surrogate is off far outside its posterior: searching for hidden mass.")
        step = 1e-3 * self.posterior.z.std(axis=0)
        radius = _FIRST_RADIUS * np.sqrt(len(step))
        best = suspects.log_density().argmax()
        for start in dict.fromkeys([best, *spread_out(suspects.z, _CLIMBS, rng)]):
            path, _ = climb(
                self.solver, suspects.z[start], radius=radius, step=step, arrived=self._agree
            )
            claimed = self.target.evaluate(path.z)
            hidden = self.outliers(claimed, path)[1]
            # A broad peak can be low and still heavy, but not if its likelihood is far below the
            # prior's average.
            true = path.log_likelihood[-1] - self.offset
            least = max(
                ladder.log_evidence + np.log(0.01), claimed.log_likelihood[-1] + _OUT_OF_REACH
            )
            hidden[-1] |= true > least
            if hidden.any():
                return path[hidden]
        return suspects[:0]

    def _agree(self, solved: Points) -> bool:
        """Whether the surrogate is right at a point that fits the data nearly as its draws do."""
        said, true = self.target.evaluate(solved.z).log_likelihood, solved.log_likelihood
        near = said > self.posterior.log_likelihood.min() - _NEAR
        return bool((near & (abs(true - self.offset - said) < _OUT_OF_REACH / 3)).all())

    def prediction_error(self, claimed: Points, solved: Points) -> float:
        """The worst RMS error of an output that no observation checks, over its posterior sd."""
        errors = solved.outputs[:, self.solver.columns(self.target.outputs)] - claimed.outputs
        spread = output_spread(self.posterior.outputs)
        ratios = np.delete(np.sqrt((errors**2).mean(axis=0)) / spread, self.target.observed)
        return float(np.nan_to_num(ratios, nan=np.inf).max(initial=0))
