"""Where to cut a field's modes: where those left out no longer move the observed outputs.

Let the outputs be linear in the weights, y = A x + B u + e in units of the noise, with x kept, u
left out, and s² = E|B u|². A cut leaves u at its prior, so it takes the precision to be
diag(I + AᵀA, I). Relative to that, the true one is [[I, C], [Cᵀ, I + BᵀB]] with |C| ≤ |B| ≤ s, and
so no sd changes by more than the share s/2, to first order. The log-density's gradient at the cut
posterior's mean is Bᵀr, where the residuals r scatter no more than the noise, and so no mean moves
by more than s sds in the root mean square over the data. The cut stands if s ≤ tolerance.

s² is a trace, which draws of u with random signs estimate (Hutchinson, 1989).
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from forward import engine, progress
from forward.arrays import Array, Batch
from forward.names import positions
from forward.outcomes import Run
from forward.running.fingerprint import digest
from forward.running.runner import Runner
from inverse.problem.budget import Budget, OutOfSolves
from inverse.problem.fields.expansion import takes_weights
from inverse.problem.fields.gaussian import GaussianField
from inverse.problem.problem import MOST_UNKNOWNS, Problem
from surrogates.protocol import Surrogate

# At worst the data see one direction, and the estimate is s² χ²(4)/4. Then a cut with s at three
# times the tolerance passes with a chance of 2%.
_DRAWS = 4
_MOST_CENTRES = 3
# A new cut aims at this share of the tolerance, so that a later estimate seldom asks for a second
# run: χ²(4)/4 exceeds 4 with a chance of 0.3%.
_AIM = 0.5
# The candidates span this factor in this many steps, so a cut overshoots by 26% at most. Up to the
# least number, modes cost no more to compute than one does.
_GROWTH, _BANDS, _LEAST_COMPUTED = 4, 6, 128


class Cut(NamedTuple):
    """What `widened` found."""

    problem: Problem
    """The one given, or the same with more modes."""
    caution: str = ""
    """For the result of that problem."""


def widened(
    problem: Problem,
    values: Array | None,
    runner: Runner,
    budget: Budget,
    tolerance: float,
    rng: np.random.Generator,
    *,
    fixed: bool = False,
) -> Cut:
    """The problem with enough modes that its cut changes no mean or sd by more than `tolerance`.

    It takes a solve at each of up to three points and four for each field, and seven more each time
    that a field's modes may grow fourfold. A field that was given ``modes=`` keeps them.

    Args:
        values: the posterior's draws of all unknowns. Before there are any, ``None`` stands for the
            prior's median, and fields that cannot grow are not measured.
        runner: of the problem as the user stated it. The solves go in a subfolder of its store.
        fixed: let no field grow, as where a surrogate takes the weights themselves.
    """
    growing = [name for name, field in problem.fields.items() if field.grows and not fixed]
    names = growing if values is None else list(problem.fields)
    names = [name for name in names if len(problem.fields[name].remainder)]
    # A series keeps its unknowns, and a model that was put in later takes only the weights.
    if problem.repeated or not names or takes_weights(problem.stated_model, problem.fields):
        return Cut(problem)
    # The fields' effects add in squares.
    limit = tolerance / len(names) ** 0.5
    room = MOST_UNKNOWNS - problem.prior.dimension
    wider, cautions = {}, []
    try:
        probe = _Probe(problem, _centres(problem, values), runner, budget, rng)
        for name in names:
            field = problem.fields[name]
            most = min(field.most_modes, field.modes + room) if name in growing else field.modes
            enough, effect = _grown(probe, name, field, most, limit)
            if enough is not field:
                wider[name], room = enough, room - (enough.modes - field.modes)
                progress.say(
                    f"The data inform more of {name!r} than its {field.modes} modes: "
                    f"taking {enough.modes}."
                )
            if not effect <= limit:
                cautions.append(_caution(name, enough, effect, name in growing))
    except OutOfSolves:
        cautions.append(
            "No solves were left to check whether the data inform the modes that were left out of "
            "a field. Raise max_solves."
        )
    return Cut(problem.with_fields(wider) if wider else problem, " ".join(cautions))


def until_the_cut_stands[T](
    infer: Callable[[Problem, Runner], tuple[T, Array | None]],
    problem: Problem,
    runner: Runner,
    budget: Budget,
    tolerance: float,
    rng: np.random.Generator,
    *,
    fixed: bool = False,
) -> tuple[T, Cut]:
    """What `infer` gives with enough modes, as judged before it runs and again at its answer.

    Args:
        infer: returns anything, and the values of its answer if it has one.
    """

    def widen(problem: Problem, values: Array | None) -> Cut:
        budget.enter("truncation")
        return widened(problem, values, runner, budget, tolerance, rng, fixed=fixed)

    cut = widen(problem, None)
    while True:
        problem = cut.problem
        found, values = infer(problem, runner_for(problem, runner))
        if values is None or (cut := widen(problem, values)).problem is problem:
            return found, cut


def runner_for(problem: Problem, runner: Runner) -> Runner:
    """From the stated problem's runner. Other modes are another solver, with a store of its own."""
    if problem.model is runner.model:
        return runner
    bases = [field.basis for field in problem.fields.values()]
    return runner.beside(problem.model, f"modes/{digest(bases)[:16]}")


def _centres(problem: Problem, values: Array | None) -> Array:
    if values is None:
        median = problem.unknowns.coordinates(np.full((1, problem.unknowns.dimension), 0.5))
        return problem.decode(median)[0]
    return values[np.unique(np.linspace(0, len(values) - 1, _MOST_CENTRES).astype(int))]


@dataclass
class _Probe:
    """Measures how far modes move the observed outputs, about some values of the unknowns."""

    problem: Problem
    centres: Array
    runner: Runner
    budget: Budget
    rng: np.random.Generator

    def __post_init__(self) -> None:
        model = self.problem.stated_model
        self._observed = positions(self.problem.observed, model.outputs)
        if isinstance(model, Surrogate):
            self._predicted = engine.batched(lambda batch: model.moments(batch).mean)
        else:
            self.runner = self.runner.beside(model, "truncation")
        residuals = self._residuals(self.centres, self._parameters(self.centres))
        worked = np.isfinite(residuals).all(axis=1)
        self.centres, self._at_centres = self.centres[worked], residuals[worked]

    def squares(self, name: str, bases: list[Array]) -> Array:
        """|B u|² for a draw of each set of a field's modes; NaN where a solve failed."""
        if not len(self.centres):
            return np.full(len(bases), np.nan)
        at = np.arange(len(bases)) % len(self.centres)
        batch = self._parameters(self.centres[at])
        draws = [self.rng.choice([-1.0, 1.0], len(basis)) @ basis for basis in bases]
        moved = self._residuals(self.centres[at], batch | {name: batch[name] + np.stack(draws)})
        squares = ((moved - self._at_centres[at]) ** 2).sum(axis=1)
        return np.where(np.isfinite(squares), squares, np.nan)

    def _parameters(self, values: Array) -> Batch:
        named = self.problem.physical(values)
        return {name: named[name] for name in self.problem.stated_model.parameters}

    def _residuals(self, values: Array, batch: Batch) -> Array:
        model = self.problem.stated_model
        if self.problem.has_solver:
            self.budget.charge(len(values))
        if isinstance(model, Surrogate):
            outputs = self._predicted(batch)
        else:
            nothing, outcomes = np.full(len(model.outputs), np.nan), self.runner.outcomes(batch)
            outputs = np.stack([o.outputs if isinstance(o, Run) else nothing for o in outcomes])
        with np.errstate(all="ignore"):
            return self.problem.residuals(values, outputs[:, self._observed])


def _grown(
    probe: _Probe, name: str, field: GaussianField, most: int, limit: float
) -> tuple[GaussianField, float]:
    """The field with enough modes or with the `most`, and s for that cut; NaN if it is unknown."""
    squares = probe.squares(name, [field.remainder] * _DRAWS)
    square = np.nan if np.isnan(squares).all() else np.nanmean(squares)
    aim = (_AIM * limit) ** 2
    if not square > limit**2:
        return field, square**0.5
    while square > aim and field.modes < most:
        wide = field.with_modes(min(max(_GROWTH * field.modes, _LEAST_COMPUTED), most))
        if wide.modes <= field.modes:
            break  # the others are lost in round-off
        cuts = np.unique(np.geomspace(field.modes, wide.modes, _BANDS + 1).round().astype(int))
        bands = [wide.basis[start:stop] for start, stop in itertools.pairwise(cuts)]
        squares = np.zeros(len(cuts))
        bands += [wide.remainder] if len(wide.remainder) else []
        squares[: len(bands)] = probe.squares(name, bands)
        # Finer modes are seen less, so a band that failed counts as much as the one before it.
        for band in np.flatnonzero(np.isnan(squares)):
            squares[band] = squares[band - 1] if band else square
        beyond = np.cumsum(squares[::-1])[::-1]
        # The present cut has failed already, on more draws than these.
        at = next((at for at in range(1, len(cuts)) if beyond[at] <= aim), len(cuts) - 1)
        field = wide if cuts[at] == wide.modes else field.with_modes(int(cuts[at]))
        square = beyond[at]
    return field, square**0.5


def _caution(name: str, field: GaussianField, effect: float, growing: bool) -> str:
    if np.isnan(effect):
        return (
            f"The solves failed that were to show whether the data inform more of {name!r} than "
            f"its {field.modes:,} modes. Compare with a run that has more modes=."
        )
    if growing:
        remedy = "It can have no more: check that the noise allows for the model's own error."
    else:
        remedy = "Raise modes=, or leave it out, and train any surrogate of their weights again."
    return (
        f"The data inform more of {name!r} than its {field.modes:,} modes: those left out move the "
        f"outputs by {effect:.2g} noise sds, so its mean and sd may be off. {remedy}"
    )
