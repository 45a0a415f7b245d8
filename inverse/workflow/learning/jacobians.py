"""The adaptive loop for models that give Jacobians: train, sample, and solve at the draws."""

import math
from dataclasses import dataclass

import numpy as np

from forward import progress
from forward.arrays import Array
from inverse.checks.audit import Audit
from inverse.checks.costs import CORRECTABLE
from inverse.problem.points import Points, output_spread
from inverse.problem.targets import Target, TensorTarget
from inverse.samplers.chains import Chains
from inverse.samplers.draws import Draws
from inverse.samplers.hmc import HMC
from inverse.samplers.tempering import around
from inverse.workflow.search.modes import Modes
from inverse.workflow.study import Study
from surrogates.emulator.jacobian_network import JacobianNetwork, JacobianRuns
from surrogates.inputs import Inputs

_FIRST_RUNS, _TEST_RUNS = 64, 32
_FIRST_STEPS, _STEPS_PER_RUN = 1000, 6
# Doubling the runs leaves about this share of the error. Two that leave more have stalled.
_LEFT_BY_DOUBLING, _STALLED = 0.5, 0.7


@dataclass
class JacobianTraining:
    """The `Learner` of a `JacobianNetwork`. A round's first solves test it before they train it."""

    study: Study
    name: str = "JacobianNetwork"
    spread: float = math.inf

    def __post_init__(self) -> None:
        study, self._solver, self._modes = self.study, self.study.solver, self.study.search()
        study.budget.enter("training")
        self._spreads: list[float] = []
        count = min(max(_FIRST_RUNS, study.problem.prior.dimension), max(study.budget.left / 3, 8))
        near = self._solver.linearised(self._modes.mixture.draw(int(count), study.rng))[0]
        near = near[np.isfinite(near.outputs).all(axis=1)]
        if len(near) < count / 2:
            raise self._solver.failed[-1][1].error("So did most solves near the posterior's mode.")
        self._units, inputs = self._units_at(near), Inputs.fit(study.problem.prior.draw(1024, 0))
        outputs, runs = self._solver.outputs, self._runs(len(near))
        self._network = JacobianNetwork.framed_by(runs, outputs, inputs, self._units, study.rng)

    @property
    def retraining_solves(self) -> float:
        return math.inf

    def modes(self, target: Target) -> Modes:
        return self._modes

    def ready(self) -> TensorTarget:
        study = self.study
        study.budget.enter("training")
        while True:
            runs = self._runs(self._network.room)
            steps = max(_FIRST_STEPS, _STEPS_PER_RUN * (trained := len(runs.outputs)))
            self._network = self._network.trained(runs, self._units, steps, study.rng)
            drawn = self._drawn(max(trained, _TEST_RUNS))
            self.spread = spread = self._tested(drawn[:_TEST_RUNS])
            self._spreads.append(spread)
            size = f"{spread:.2g}" if spread < 100 else "more than 100"
            progress.say(f"With {trained:,} Jacobians, the log-likelihood is off by {size}.")
            count = int(min(trained, self._network.room - trained, study.spare_solves))
            stalled = _STALLED * min(self._spreads[:-2], default=math.inf) < spread
            pays = study.costs.pays(count, spread, _LEFT_BY_DOUBLING * spread)
            if count <= _TEST_RUNS or stalled or not pays:
                return self._target()
            self._solver.linearised(drawn.z[_TEST_RUNS:count])

    def learn(self, audit: Audit) -> bool:
        worthwhile = audit.hidden or audit.shift.spread > min(2 * self.spread + 0.4, CORRECTABLE)
        if worthwhile:
            self._solver.linearised(
                np.vstack([audit.claimed.z[:_FIRST_RUNS], audit.underrated[:16]])
            )
        return worthwhile

    def _drawn(self, count: int) -> Points:
        """Independent draws for training, which always go by HMC."""
        target, rng = self._target(), self.study.rng
        chains = Chains(target, HMC(), around(self._modes.mixture, target, target.chains, rng), rng)
        self.study.keep(Draws(target, chains.points))
        return chains.independent(count)

    def _target(self) -> TensorTarget:
        return TensorTarget(self._solver.problem, self._network)

    def _runs(self, most: int) -> JacobianRuns:
        """The latest, which lie nearest to the posterior."""
        values, outputs, jacobians = map(
            np.stack, zip(*self._solver.jacobian_runs[-most:], strict=True)
        )
        return JacobianRuns(self._solver.problem.parameters(values), outputs, jacobians)

    def _tested(self, drawn: Points) -> float:
        """The sd of w at fresh draws, after which the network states the errors found there."""
        solved = self._solver.linearised(drawn.z)[0]
        worked = np.isfinite(solved.log_likelihood)
        if worked.sum() < 4:
            return math.inf
        drawn, solved = drawn[worked], solved[worked]
        errors = solved.outputs - drawn.outputs
        self._network = self._network.admitting(errors, self._units)
        w = solved.log_likelihood - self._target().evaluate(drawn.z).log_likelihood
        predicted = np.sqrt((errors**2).mean(axis=0)) / output_spread(solved.outputs)
        worst = 0 if self.study.costs.exact else predicted[self._solver.predicted].max(initial=0)
        return float(max(w.std(), min(worst, CORRECTABLE / 2)))

    def _units_at(self, near: Points) -> Array:
        """The noise of each observed output, and the posterior spread of each other one."""
        problem, units = self.study.problem, output_spread(near.outputs)
        readings = problem.observations.values[None]
        units[self._solver.observed] = problem.noise_sd(self._modes.points.values[:1], readings)[0]
        return units
