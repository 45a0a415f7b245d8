"""The offline side of reduced Burgers: a basis per window in time, and the terms on it."""

import dataclasses
import functools
from dataclasses import dataclass

import numpy as np

from forward import engine
from forward.arrays import Array, Bounds
from forward.burgers import exact
from forward.burgers.model import Burgers
from forward.outcomes import Run
from forward.sensors import along_line
from surrogates.reduced.burgers import SHORT_STEPS, ReducedBurgers, Terms, viscosity_at
from surrogates.reduced.projection import IN_SPAN
from surrogates.reduced.reduction import FullSolve, Trial

_WINDOWS = 11
_MODES_PER_RUN = 2
_SKETCH_ROWS = 12
_SERIES_LENGTH = 64
_CANDIDATES = 16


@dataclass(frozen=True, eq=False)
class Windows:
    """Bases of the POD modes of the trajectories so far, with two more for each."""

    model: Burgers
    bases: Array
    """Orthonormal rows, (windows, size, nodes). An inflow's first row is its boundary node."""
    snapshots: Array
    """The states so far, (windows, snapshots, nodes)."""
    errors_per_residual: tuple[float, ...] = ()
    """At each trajectory, before it was added."""

    @classmethod
    def at(cls, model: Burgers, run: Run, most: int) -> "Windows":
        """The leading modes of one trajectory."""
        nothing = np.empty((_WINDOWS, 0, len(model.points)))
        return cls(model, nothing, nothing)._with_modes(run.fields["u"], most)

    @property
    def size(self) -> int:
        return self.bases.shape[1]

    def search(self, box: Array, solve: FullSolve, rng: np.random.Generator) -> list[Trial]:
        # The worst point is most often on the boundary, so a third of the values lie there.
        shares = np.clip(rng.uniform(-0.25, 1.25, (_CANDIDATES, len(box))), 0, 1)
        candidates = np.exp(box[:, 0] + shares * (box[:, 1] - box[:, 0]))
        outputs, residuals = self._predicted(candidates)
        worst = np.nan_to_num(residuals, nan=np.inf).argmax()
        run = solve(candidates[worst])
        error = float(np.nan_to_num(np.linalg.norm(run.outputs - outputs[worst]), nan=np.inf))
        return [Trial(error, candidates[worst], run.fields["u"], float(residuals[worst]))]

    def extended(self, trial: Trial, most: int) -> "Windows":
        larger = self._with_modes(trial.state, most)
        ratios = (*self.errors_per_residual, trial.error / trial.residual)
        return larger if larger is self else dataclasses.replace(larger, errors_per_residual=ratios)

    def online(self, bounds: Bounds, full_solves: int) -> ReducedBurgers:
        latest = [ratio for ratio in self.errors_per_residual if np.isfinite(ratio)][-3:]
        ratio = max(latest, default=1.0) / np.sqrt(len(self.model.outputs))
        return dataclasses.replace(
            self._reduced, error_per_residual=ratio, bounds=bounds, full_solves=full_solves
        )

    def _predicted(self, values: Array) -> tuple[Array, Array]:
        with engine.interpreted(), np.errstate(all="ignore"):
            state = self._reduced.state(dict(zip(self.model.parameters, values.T, strict=True)))
        return state.outputs, state.residual

    def _with_modes(self, trajectory: Array, most: int) -> "Windows":
        # A window also holds the state before it, from which its first step extrapolates.
        length, padded = (len(trajectory) - 1) // _WINDOWS, np.vstack([trajectory[:1], trajectory])
        new = np.stack([padded[w * length : (w + 1) * length + 2] for w in range(_WINDOWS)])
        snapshots = np.concatenate([self.snapshots, new], axis=1)
        snapshots[..., 0] = 0
        # Decomposing all again mends the early modes too, which appending to them would not.
        _, sizes, modes = np.linalg.svd(snapshots, full_matrices=False)
        boundary = np.eye(len(self.model.parameters) - 1, snapshots.shape[2])
        rank = (sizes > IN_SPAN * sizes[:, :1]).all(axis=0).sum()
        count = min(rank, max(self.size + min(most, _MODES_PER_RUN) - len(boundary), 1))
        bases = np.concatenate([np.tile(boundary, (_WINDOWS, 1, 1)), modes[:, :count]], axis=1)
        grown = bases.shape[1] > self.size
        return dataclasses.replace(self, bases=bases, snapshots=snapshots) if grown else self

    @functools.cached_property
    def _reduced(self) -> ReducedBurgers:
        model, bases = self.model, self.bases
        steps = np.linspace(model.times[0], model.times[-1], min(len(model.steps), SHORT_STEPS + 1))
        # Random walks measure a residual in the dual of the energy norm.
        random = np.random.default_rng(0).normal(size=(_SKETCH_ROWS, len(model.points))).cumsum(1)
        tests = np.concatenate([bases, np.tile(random, (_WINDOWS, 1, 1))], axis=1)
        rate, diffusion, convection, ports = self._terms(tests, steps[1] - steps[0])

        def on(columns: slice) -> tuple[Array, ...]:
            flat = convection[..., columns].reshape(_WINDOWS, self.size, -1)
            return tuple(
                Terms(rate[..., columns], diffusion[..., columns], flat, ports[..., columns])
            )

        sensor_steps, sensor_rows = zip(
            *(self._sensor(n, steps) for n in model.outputs), strict=True
        )
        return ReducedBurgers(
            model.parameters,
            model.outputs,
            bases,
            transfers=bases @ np.concatenate([bases[:1], bases[:-1]]).mT,
            terms=on(slice(self.size)),
            sketch=on(slice(self.size, None)),
            series=self._series(steps),
            inflow_changes=np.diff(exact.inflow_share(steps - steps[0])),
            sensor_steps=np.array(sensor_steps),
            sensor_rows=np.array(sensor_rows),
            stride=(len(steps) - 1) // (len(model.times) - 1),
        )

    def _terms(self, tests: Array, time_step: float) -> tuple[Array, ...]:
        """The full model's own Newton matrix, taken apart and projected."""
        model, bases = self.model, self.bases
        jacobian, zero = model.stepper.jacobian, np.zeros_like(model.points)
        interior, still = tests * (model.points > model.points[0]), jacobian(zero, 0)

        def projected(matrix: Array, window: int) -> Array:
            return (interior[window] @ (matrix @ bases[window].T)).T

        mass, stiffness = still * (model.steps[1] - model.steps[0]), 2 * (jacobian(zero, 1) - still)
        rate, diffusion = (
            np.stack([projected(matrix, window) for window in range(_WINDOWS)])
            for matrix in (mass / time_step, stiffness)
        )
        convection = np.array(
            [
                [projected(2 * (jacobian(vector, 0) - still), window) for vector in basis]
                for window, basis in enumerate(bases)
            ]
        )
        # The equation at x = 0 is the inflow's condition.
        rate += bases[..., :1] * tests[:, None, :, 0]
        return rate, diffusion, convection, tests[..., [-1, 0]].mT

    def _series(self, steps: Array) -> Array:
        """The closed forms that drive a run, so that the online side needs no mesh."""
        angles = np.pi * (np.arange(_SERIES_LENGTH) + 0.5) / _SERIES_LENGTH
        viscosity, points = viscosity_at(angles)[:, None], self.model.points
        first = exact.solution(points, steps[0], viscosity) @ self.bases[0].T
        slopes = exact.slope(points[-1], (steps[1:] + steps[:-1]) / 2, viscosity)
        waves = np.cos(np.outer(angles, np.arange(_SERIES_LENGTH)))
        return np.linalg.solve(waves, np.hstack([first, slopes])).T

    def _sensor(self, name: str, steps: Array) -> tuple[Array, Array]:
        x, t = self.model.sensors[name]
        (nodes, in_space), (at, in_time) = (
            along_line(name, self.model.points, x),
            along_line(name, steps, t),
        )
        windows = np.maximum(at - 1, 0) * _WINDOWS // (len(steps) - 1)
        return at.astype(np.int32), in_time[:, None] * (self.bases[windows][..., nodes] @ in_space)
