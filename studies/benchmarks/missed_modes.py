"""The search's blind spot: how often it misses a second mode, by its basin's share of the prior.

A slab lies beyond a fold of the model, with the two modes half a prior sd to either side. A ball is
cut out of a linear model, so that nothing outside it shows that it is there.
"""

import argparse
import logging

import numpy as np
from scipy import stats

import forward
import inverse
from forward.running.runner import Runner
from forward.threads import one_thread
from inverse.problem.budget import Budget
from inverse.problem.solver import SolverTarget
from inverse.workflow.search.multistart import search

SHARES = 0.3, 0.1, 0.03, 0.01
SIZES = 2, 6
_NOISE = 0.02


def missed(shape: str, share: float, size: int, rng: np.random.Generator) -> tuple[bool, int]:
    """Whether one search of one random problem missed the second mode, and its solves."""
    turn = stats.ortho_group.rvs(size, random_state=rng)
    if shape == "slab":
        centre = (edge := stats.norm.isf(share)) * turn[0] + 0.5 * turn[0]
    else:
        # The ball's centre is as far out as a typical draw, and it stops short of the first mode.
        centre = np.sqrt(size + 1) * turn[0]
        edge = np.sqrt(stats.ncx2.ppf(share, size, size + 1))

    def solve(x: np.ndarray) -> np.ndarray:
        if shape == "slab":
            along = turn[0] @ x
            return np.r_[min(along, 2 * edge - along) - (edge - 0.5), turn[1:] @ x]
        return x - centre if np.linalg.norm(x - centre) < edge else x + turn[0] / 2

    names = [f"y{index}" for index in range(size)]
    problem = inverse.Problem(
        forward.from_function(solve, ["x"], names),
        inverse.Prior({"x": inverse.Normal(0, 1, size=size)}),
        inverse.Observations(dict.fromkeys(names, 0.0), _NOISE),
    )
    solver = SolverTarget(problem, Budget(), Runner(problem.model, executor=0))
    with one_thread():
        modes = search(solver, 1000 * (size + 2), rng)
    found = np.linalg.norm(modes.points.z - centre, axis=1).min() < 0.3
    return not found, solver.budget.full_solves


def main() -> None:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=25)
    count, rng = parser.parse_args().count, np.random.default_rng(0)
    logging.getLogger("retrodict").setLevel("WARNING")
    print(f"| Missed, of {count} | " + " | ".join(f"{share:.0%}" for share in SHARES) + " |")
    print("|---" * (len(SHARES) + 1) + "|")
    for shape in ("slab", "ball"):
        for size in SIZES:
            misses = [sum(missed(shape, s, size, rng)[0] for _ in range(count)) for s in SHARES]
            print(f"| A {shape}, {size} parameters | " + " | ".join(map(str, misses)) + " |")


if __name__ == "__main__":
    main()
