"""The search for all modes: optimisation from a growing design, until a mode can hardly be missed.

Only starts that end in a mode with weight count as evidence. Those that end in a poor optimum, or
begin where the outputs are flat, say nothing about where else the data might be fitted.
"""

import itertools
import math

import numpy as np

from forward import progress
from forward.arrays import Array, Indices, Mask
from inverse.problem.budget import Stalled
from inverse.problem.points import Points
from inverse.problem.solver import SolverTarget
from inverse.problem.targets import Target
from inverse.workflow.search.basins import Basin
from inverse.workflow.search.landscape import Landscape
from inverse.workflow.search.modes import LIGHT, Modes
from inverse.workflow.search.optimiser import Optimiser

# Of missing a mode that attracts as many starts as each of those that were found.
_RISK, _HASTY_RISK = 0.005, 0.05
# Beyond this, starts keep ending apart only along a ring or a sheet, or among so many modes that
# each hardly moves the posterior.
_MOST_SUCCESSES = 100
# The design grows by the factor that the successes fall short, within these limits.
_FIRST_DESIGN, _GROWTH = 16, (1.15, 1.5)
# Sobol points meet a region of 1% of the prior about this often, two or three times.
_THOROUGH_DESIGN = 256
# A mode with 1% of the mass can lie some 3 sds out in the prior. The data inform a direction once
# they halve its sd.
_FAR_SIDE, _INFORMED, _MOST_AXES = 2.5, 4.0, 4
# In the mode's own sds. Its draws reach to about 3.
_FLANKS = 4.0, 4.5, 6.5, 7.5
# Outputs are alike within this share of their distance from the data, and never beyond 0.03 sd.
_FLAT = 1e-3
# The share of the prior at which the guide must be reliable, for starts to cost next to nothing.
_MOSTLY = 0.8
_MISFIT_PROBABILITY, _SIMULATIONS = 1e-3, 2000


def successes_needed(modes: int, risk: float = _RISK) -> int:
    """With one more such mode, so many starts would leave one of them unvisited at this risk."""
    needed = math.log(risk / (modes + 1)) / math.log(modes / (modes + 1))
    return min(math.ceil(needed), _MOST_SUCCESSES)


def search(
    target: Target, most_solves: float, rng: np.random.Generator, enough_solves: float = math.inf
) -> Modes:
    """The target's modes. They say if the solves ran out before the stopping rule was met.

    Args:
        enough_solves: beyond these, it stops at the larger risk that `approximate` allows.
    """
    multistart = _Multistart(target, target.budget.full_solves + most_solves, rng)
    enough = target.budget.full_solves + min(enough_solves, most_solves)
    count = _FIRST_DESIGN
    if not (target.differentiable or target.cheap):
        count = max(count, target.problem.prior.dimension + 4)  # enough for a first Jacobian
    while multistart.extend(count):
        if not (multistart.lacking(_HASTY_RISK) or multistart.has_crossed):
            multistart.cross_the_prior(enough - target.budget.full_solves)
        hurried = target.budget.full_solves >= enough or not multistart.has_crossed
        if not multistart.lacking(_HASTY_RISK if hurried else _RISK):
            break
        count = math.ceil(len(multistart.design) * np.clip(multistart.shortfall, *_GROWTH))
    if not multistart.optimiser.basins and np.isfinite(multistart.design.log_density()).any():
        raise Stalled("the solves ran out before the search had found a mode.")
    uncrossed = "" if multistart.has_crossed else "the far sides of the prior have not been tried."
    modes = Modes.at(
        multistart.optimiser.basins,
        multistart.lacking(_HASTY_RISK),
        multistart.lacking(_RISK) or uncrossed,
    )
    if not target.cheap:
        found = len(multistart.weighty())
        progress.say(
            f"The search found {found} mode{'s' * (found != 1)}, from "
            f"{multistart.started.sum()} starts among {len(multistart.design)} draws of the prior."
        )
    return modes


class _Multistart:
    def __init__(self, target: Target, limit: float, rng: np.random.Generator) -> None:
        self.target, self.problem, self.limit, self.rng = target, target.problem, limit, rng
        self.landscape = Landscape(target, limit, rng)
        self.optimiser = Optimiser(self.landscape)
        self.seed = int(rng.integers(2**31))
        self._elsewhere = self.problem.unknowns.draw_coordinates(64, self.seed + 1)
        self.design = target.no_points()
        self.started, self.flat = np.zeros((2, 0), dtype=bool)
        self.shortfall = math.inf
        self._crossed: list[Basin | None] = []

    @property
    def left(self) -> float:
        return self.limit - self.target.budget.full_solves

    @property
    def has_crossed(self) -> bool:
        """Whether the prior has been crossed from a mode that still has weight."""
        modes = self.weighty()
        return any(each in modes or not modes for each in self._crossed)

    def extend(self, count: int) -> bool:
        """Grow the design, and optimise from its best points; false if the solves ran out."""
        had, fewest = len(self.design), min(self.landscape.size + 4, max(self.left - 1, 1))
        most = min(self.left / 2, max(count - had, self.left / 4))
        more = self.target.budget.in_batches(count - had, max(most, 0 if had else fewest))
        if more > 0:
            z = self.problem.unknowns.draw_coordinates(had + more, self.seed)[had:]
            self.design = Points.join([self.design, self.landscape.evaluate(z)])
            self.started = np.pad(self.started, (0, len(z)))
            self.flat = self._on_plateau(self.design)
        self._require_working_solver()
        rows = self._starts()
        self.started[rows] = True
        # The best goes first, so that the others can stop as soon as they head for its optimum.
        at_once = self.optimiser.basins or self.target.budget.batch
        waves = [rows] if at_once else [rows[:1], rows[1:]]
        ran = [self.optimiser.run(self.design[w], w.tolist(), self.left) for w in waves]
        return all(ran) and more > 0

    def cross_the_prior(self, most_solves: float) -> None:
        """Start on both far sides of the prior, along the best mode's softest informed axes.

        A mode in the prior's outskirts attracts few of its draws. But two fits to the same data are
        parted by a fold of the model, across which the data inform least. More start on
        the mode's own flanks, where a neighbour would lie that no draw of the posterior reaches.
        """
        size, starts = self.landscape.size, []
        heaviest = max(self.weighty(), key=lambda mode: mode.top.log_mass, default=None)
        if heaviest:
            best = heaviest.top
            curvatures, axes = np.linalg.eigh(best.precision[:size, :size])
            z, softest = best.point.z[0], np.flatnonzero(curvatures > _INFORMED)[:_MOST_AXES]
            axes = np.pad(axes.T[softest], ((0, 0), (0, len(z) - size)))
            for axis in axes:
                moves = np.array([-_FAR_SIDE, _FAR_SIDE]) - z @ axis
                starts += [z + move * axis for move in moves if abs(move) > 1]
            sds = axes / np.sqrt(curvatures[softest, None])
            for sd, distance in zip(itertools.cycle(sds), _FLANKS):
                starts += [z + distance * sd, z - distance * sd]
        if len(starts) > most_solves:
            return
        points = self.landscape.evaluate(np.stack(starts)) if starts else self.target.no_points()
        # They are no draws of the prior, so they count as no successes.
        if self.optimiser.run(points, [None] * len(points), most_solves - len(starts)):
            self._crossed.append(heaviest)

    def lacking(self, risk: float) -> str:
        """Why the search cannot stop yet, or nothing if it can."""
        modes, size = self.weighty(), len(self.design)
        if not modes:
            return "no solve gave a likelihood above zero." if size < _THOROUGH_DESIGN else ""
        best = max(modes, key=lambda mode: mode.top.log_density)
        top, thorough = best.top.point, size >= _THOROUGH_DESIGN
        fits, needed = self._fits(top), successes_needed(len(modes), risk)
        counted = ~self.flat | (thorough and fits)
        successes = sum(int(counted[mode.starts].sum()) for mode in modes)
        # Starts that the budget cut short are slow ones, and so likelier to be bound elsewhere.
        successes = max(successes - 2 * self.optimiser.cut_short, 0)
        misses = abs(self._scaled(top)[0])
        if not thorough and self._on_plateau(top, fits | (misses >= misses.max() / 2))[0]:
            return f"the outputs are flat at their best fit, after only {size} draws of the prior."
        if self._on_plateau(top)[0]:
            if fits:
                return ""
            return (
                f"the outputs are the same at {self.flat.sum():,} of {size:,} draws of the prior, "
                "and no draw fits the data better than those."
            )
        # Where nothing fits, a narrow mode that does is likelier to have been missed.
        if successes < (needed := needed * (1 if fits else 2)):
            self.shortfall = needed / max(successes, 1)
            return (
                f"of the {needed} starts that must end in a good mode before another can be ruled "
                f"out, {successes} have."
            )
        return ""

    def weighty(self) -> list[Basin]:
        """The optima that hold a share of the posterior."""
        masses = [each.top.log_mass for each in self.optimiser.basins]
        pairs = zip(self.optimiser.basins, masses, strict=True)
        return [optimum for optimum, mass in pairs if mass > max(masses) - LIGHT]

    def _starts(self) -> Indices:
        """The new ones among the design's best, which are fewer in proportion as it grows."""
        density = self.design.log_density()
        order = np.argsort(-density)[: np.isfinite(density).sum()]
        # Poor fits are started too while they are few: the way to another mode leads over them.
        count = max(math.ceil(2.5 * math.sqrt(len(density))), _FIRST_DESIGN)
        # All are, if that costs next to nothing. On a plateau, the guide is sure without reason.
        guided = self.optimiser.basins or not self.target.budget.batch
        if (
            guided
            and not self.flat.any()
            and self.landscape.guided_share(self._elsewhere) > _MOSTLY
        ):
            count = len(order)
        chosen = order[~self.flat[order]][:count]
        if self.started[chosen].all():
            # A thorough design has had its chance to show more than plateaus.
            chosen = order[: count if len(density) >= _THOROUGH_DESIGN else 1]
        return chosen[~self.started[chosen]]

    def _require_working_solver(self) -> None:
        solver = self.target
        if isinstance(solver, SolverTarget) and not solver.solved and len(self.design) >= 50:
            failures = solver.runner.failures
            raise failures[0].error(f"{len(failures)} of the first runs failed; mend the solver.")

    def _scaled(self, points: Points) -> Array:
        """Their errors, in the noise of the design's best point."""
        best, readings = self.design[[self.design.log_density().argmax()]], self.problem.readings
        sd = self.problem.noise_sd(best.values, readings[None])
        return np.clip((points.outputs[:, self.target.observed] - readings) / sd, -1e100, 1e100)

    def _on_plateau(self, points: Points, readings: Mask | slice = slice(None)) -> Mask:
        """Whether an eighth of the design, or more, has each point's values for these readings."""
        from scipy.spatial import KDTree

        own, design = self._scaled(points), self._scaled(self.design)
        design, worked = design[np.isfinite(design).all(axis=1)], np.isfinite(own).all(axis=1)
        flat = np.zeros(len(points), dtype=bool)
        if len(design):
            rank = [max(len(design) // 8, 2)]
            gaps = KDTree(design[:, readings]).query(own[worked][:, readings], k=rank)[0][:, 0]
            flat[worked] = gaps < _FLAT * np.clip(np.linalg.norm(own[worked], axis=1), 1, 30)
        return flat

    def _fits(self, point: Points) -> bool:
        count = max(min(_SIMULATIONS, 2_000_000 // len(self.target.observed)), 100)
        many = point[np.zeros(count, dtype=np.intp)]
        outputs = many.outputs[:, self.target.observed]
        return self.problem.misfit_probability(many.values, outputs, self.rng) > _MISFIT_PROBABILITY
