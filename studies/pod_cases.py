"""Four parametric fields with closed forms, as in P. Jacquier's thesis (ÉTS, 2020)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import optimize, stats

import forward

GRAVITY = 9.81


@dataclass(frozen=True)
class Case:
    """A box of parameters, and the fields at one point of it."""

    box: dict[str, tuple[float, float]]
    fields: Callable[..., dict[str, np.ndarray]]
    points: np.ndarray
    runs: int
    tests: int
    times: np.ndarray | None = None

    def at(self, levels: np.ndarray) -> forward.Snapshots:
        """Snapshots at rows of levels, which run from 0 to 1 across the box."""
        low, high = np.transpose(list(self.box.values()))
        values = low + levels * (high - low)
        runs = [self.fields(self, *row) for row in values]
        fields = {name: np.stack([run[name] for run in runs]) for name in runs[0]}
        parameters = dict(zip(self.box, values.T, strict=True))
        return forward.Snapshots(parameters, fields, self.times, points=self.points)

    def training(self, seed: int, runs: int | None = None) -> forward.Snapshots:
        """A Latin hypercube."""
        return self.at(stats.qmc.LatinHypercube(len(self.box), rng=seed).random(runs or self.runs))

    def test(self, seed: int, runs: int | None = None) -> forward.Snapshots:
        """Fresh parameters; for the dam break, the thesis's even steps."""
        runs = runs or self.tests
        if self is DAM_BREAK:
            return self.at(np.linspace(0, 1, runs)[:, None])
        return self.at(np.random.default_rng([seed, 1]).random((runs, len(self.box))))

    def outside(self) -> forward.Snapshots:
        """One run, half a range above the box in every parameter."""
        return self.at(np.full((1, len(self.box)), 1.5))


def _shekel(case: Case, *values: float) -> dict[str, np.ndarray]:
    widths, centres = np.reshape(values, (2, 5, 1))
    return {"u": -(1 / ((case.points - centres) ** 2 + widths)).sum(axis=0)}


def _ackley(case: Case, s1: float, s2: float, s3: float) -> dict[str, np.ndarray]:
    x, y = case.points.T
    cone = 20 * (1 + 0.1 * s3) * np.exp(-0.2 * (1 + 0.1 * s2) * np.sqrt((x**2 + y**2) / 2))
    wave = 2 * np.pi * (1 + 0.1 * s1)
    return {"u": 20 + np.e - cone - np.exp((np.cos(wave * x) + np.cos(wave * y)) / 2)}


def _burgers(case: Case, viscosity: float) -> dict[str, np.ndarray]:
    return {"u": forward.Burgers.exact(case.points, case.times[:, None], viscosity)}


def _dam_break(case: Case, depth: float) -> dict[str, np.ndarray]:
    """Stoker's solution: a rarefaction, a plateau, and a shock into still water 1 m deep."""
    celerity = np.sqrt(GRAVITY * depth)

    def mismatch(h: float) -> float:
        behind_shock = (h - 1) * np.sqrt(GRAVITY * (h + 1) / (2 * h))
        return 2 * (celerity - np.sqrt(GRAVITY * h)) - behind_shock

    plateau = optimize.brentq(mismatch, 1, depth)
    flow = 2 * (celerity - np.sqrt(GRAVITY * plateau))
    speed = (case.points - 50) / np.maximum(case.times[:, None], 1e-12)
    local = np.clip((2 * celerity - speed) / 3, np.sqrt(GRAVITY * plateau), celerity)
    reached = speed < plateau * flow / (plateau - 1)
    return {"h": np.where(reached, local**2 / GRAVITY, 1), "u": 2 * (celerity - local) * reached}


def _around(prefix: str, means: list[float]) -> dict[str, tuple[float, float]]:
    return {f"{prefix}{i}": (0.8268 * mean, 1.1732 * mean) for i, mean in enumerate(means, start=1)}


SHEKEL = Case(
    box=_around("b", [0.1, 0.2, 0.2, 0.4, 0.4]) | _around("c", [4, 1, 8, 6, 3]),
    fields=_shekel,
    points=np.linspace(0, 10, 300),
    runs=500,
    tests=300,
)
ACKLEY = Case(
    box=dict.fromkeys(["s1", "s2", "s3"], (-1, 1)),
    fields=_ackley,
    points=np.mgrid[-5:5:400j, -5:5:400j].reshape(2, -1).T,
    runs=500,
    tests=300,
)
BURGERS = Case(
    box={"viscosity": (0.001, 0.01)},
    fields=_burgers,
    points=np.linspace(0, 1.5, 256),
    times=np.linspace(1, 5, 100),
    runs=100,
    tests=100,
)
DAM_BREAK = Case(
    box={"depth": (2, 20)},
    fields=_dam_break,
    points=np.linspace(0, 100, 132),
    times=np.linspace(0, 5, 51),
    runs=40,
    tests=19,
)
CASES = {"shekel": SHEKEL, "ackley": ACKLEY, "burgers": BURGERS, "dam_break": DAM_BREAK}
