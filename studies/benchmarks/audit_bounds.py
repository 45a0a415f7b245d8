"""How often the true shift exceeds the audit's bound, on made-up surrogates.

The surrogate's posterior is a standard normal, and the solver's is that times exp(w), for a random
w of each kind. The true shift comes from reweighting many draws.
"""

import argparse
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import forward
import inverse
from forward.running.runner import Runner
from inverse.checks.audit import Auditor
from inverse.checks.costs import Costs
from inverse.checks.probes import at_the_rim
from inverse.problem.budget import Budget
from inverse.problem.solver import SolverTarget
from inverse.problem.targets import InterpretedTarget

type Error = Callable[[np.ndarray], np.ndarray]
"""w at rows of parameters."""

SIZES = 2, 8, 20
TOLERANCE = 0.1
# The one output is read as zero, and is the root of twice this less w.
_CEILING = 200.0


def _directions(rng: np.random.Generator, size: int, count: int) -> np.ndarray:
    """Unit vectors as columns. Half of the time they are parameters' own axes."""
    if rng.random() < 0.5:
        return np.eye(size)[:, rng.integers(size, size=count)] * rng.choice([-1, 1], count)
    directions = rng.standard_normal((size, count))
    return directions / np.linalg.norm(directions, axis=0)


def _waves(rng: np.random.Generator, size: int, low: float, high: float) -> Error:
    numbers = _directions(rng, size, 4) * rng.uniform(low, high, 4)
    phases = rng.uniform(0, 2 * np.pi, 4)
    return lambda x: np.sin(x @ numbers + phases).sum(axis=1)


def _powers(rng: np.random.Generator, size: int, power: int) -> Error:
    count = rng.choice([1, size])
    directions, weights = _directions(rng, size, count), rng.standard_normal(count)
    return lambda x: np.clip(x @ directions, -4, 4) ** power @ weights


def _tail(rng: np.random.Generator, size: int) -> Error:
    direction, start = _directions(rng, size, 1)[:, 0], rng.uniform(1.3, 2.6)
    sign = rng.choice([-1, 1])
    return lambda x: sign * np.clip(x @ direction - start, 0, 0.5)


KINDS: dict[str, Callable[[np.random.Generator, int], Error]] = {
    "smooth": lambda rng, size: _waves(rng, size, 0.3, 1.2),
    "wiggly": lambda rng, size: _waves(rng, size, 3, 10),
    "quadratic": lambda rng, size: _powers(rng, size, 2),
    "cubic": lambda rng, size: _powers(rng, size, 3),
    "tail": _tail,
}


@dataclass(frozen=True)
class Solver:
    """Its log-likelihood is w, less a constant."""

    error: Error
    parameters = ("x",)
    outputs = ("y",)

    def evaluate(self, parameters: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.sqrt(2 * (_CEILING - self.error(parameters["x"])))[:, None]


class Trial(NamedTuple):
    """One surrogate's audit."""

    shift: float
    bound: float
    solves: int


def trial(kind: str, size: int, rng: np.random.Generator, truth_draws: int = 200_000) -> Trial:
    """The sd of w is log-uniform from 0.01 to 0.5, so that audits both pass and fail."""
    shape, x = KINDS[kind](rng, size), rng.standard_normal((truth_draws, size))
    w = shape(x)
    scale = np.exp(rng.uniform(np.log(0.01), np.log(0.5))) / w.std()
    weights = np.exp(scale * w - np.max(scale * w))
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    mean = weights @ x / weights.sum()
    sd = np.sqrt(weights @ x**2 / weights.sum() - mean**2)

    model = Solver(lambda x: scale * shape(x))
    prior = inverse.Prior({"x": inverse.Normal(0, 1, size=size)})
    problem = inverse.Problem(model, prior, inverse.Observations({"y": 0}, 1))
    flat = forward.from_tensor_function(
        lambda x: [0 * x[:, 0] + np.sqrt(2 * _CEILING)], ["x"], ["y"]
    )
    solver, target = (
        SolverTarget(problem, Budget(), Runner(model)),
        InterpretedTarget(problem, flat),
    )
    posterior = target.evaluate(prior.encode(rng.standard_normal((4096, size))))
    costs, none = Costs(TOLERANCE, 1000, exact=False), solver.no_points()
    solver.evaluate(at_the_rim(posterior, rng))
    draws = costs.audit(0), costs.correction(0) / 2
    audit = Auditor(solver, TOLERANCE, rng)(target, posterior, none, draws)
    shift = max(abs(mean).max(), abs(sd - 1).max())
    return Trial(shift, audit.bound, solver.budget.full_solves)


def main() -> None:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1005)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, each = np.random.default_rng(options.seed), options.count // len(KINDS) // len(SIZES)
    found = {
        key: np.array([trial(*key, rng) for _ in range(each)])
        for key in itertools.product(KINDS, SIZES)
    }
    print(f"| Error | Beyond the bound, of {each} each in {SIZES} dimensions | Passed | Wrongly |")
    print("|---|---|---|---|")
    for kind in KINDS:
        shifts, bounds, _ = np.stack([found[kind, size] for size in SIZES]).transpose(2, 0, 1)
        passed = bounds <= TOLERANCE
        beyond = ", ".join(map(str, (shifts > bounds).sum(axis=1)))
        print(f"| {kind} | {beyond} | {passed.sum()} | {(passed & (shifts > TOLERANCE)).sum()} |")
    shifts, bounds, solves = np.vstack(list(found.values())).T
    print(f"\nBeyond the bound: {np.mean(shifts > bounds):.1%} of {len(shifts)}.")
    print(f"Shifts above the tolerance: {np.sum(shifts > TOLERANCE)}.")
    print(f"Median solves: {np.median(solves):.0f}.")


if __name__ == "__main__":
    main()
