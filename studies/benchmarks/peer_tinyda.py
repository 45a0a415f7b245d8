"""One tinyDA chain on the fin: ``peer_tinyda.py RESOLUTION SUBCHAIN SEED SETUP OUT``.

It runs until it is stopped, and appends the time, the solves so far and ln k of each draw to OUT.
It always has our reduced basis as bare NumPy, the MAP as its start, and the Laplace covariance as
its first proposal. The ``tuned`` set-up also has our full solver and a hand-written prior; the
``plain`` one has DOLFINx's `LinearProblem` and a SciPy prior, as tinyDA's examples do.
"""

import functools
import sys
import time

import numpy as np
import tinyDA
from fin_case import NOISE, VALUES
from scipy import optimize, stats

import forward
import surrogates

MODES = 24


class StandardNormal:
    """SciPy's frozen distributions would spend longer on this than the reduced model takes."""

    def logpdf(self, x: np.ndarray) -> float:
        return -0.5 * x @ x


def our_solver(fin: forward.ThermalFin, k: np.ndarray) -> np.ndarray:
    """The nine observed outputs."""
    return fin.solve(dict(zip(fin.parameters, k, strict=True))).outputs[:9]


def main(resolution: int, subchain: int, seed: int, setup: str, out: str) -> None:
    """Run the chain."""
    np.random.seed(seed)  # noqa: NPY002 (tinyDA uses the global state)
    fin = forward.ThermalFin(resolution)
    box = dict.fromkeys(fin.parameters, np.exp(stats.norm.ppf([0.001, 0.999])))
    reduced = surrogates.greedy_basis(fin, box, size=MODES, seed=seed).projection.system
    terms, readout = np.reshape(reduced.terms, (6, -1)), reduced.readout[:9]
    solves = MODES
    if setup == "plain":
        from peer_dolfinx import region_means

        full, prior = region_means(resolution), stats.multivariate_normal(np.zeros(5))
    else:
        full, prior = functools.partial(our_solver, fin), StandardNormal()

    def coarse(x: np.ndarray) -> np.ndarray:
        matrix = (terms[0] + np.exp(x) @ terms[1:]).reshape(MODES, MODES)
        return readout @ np.linalg.solve(matrix, reduced.load)

    def fine(x: np.ndarray) -> np.ndarray:
        nonlocal solves
        solves += 1
        return full(np.exp(x))

    fit = optimize.least_squares(lambda x: np.r_[(coarse(x) - VALUES) / NOISE, x], np.zeros(5))
    likelihood = tinyDA.GaussianLogLike(VALUES, NOISE**2 * np.eye(9))
    levels = [tinyDA.Posterior(prior, likelihood, model) for model in (coarse, fine)]
    proposal = tinyDA.AdaptiveMetropolis(np.linalg.inv(fit.jac.T @ fit.jac), t0=500, adaptive=True)
    chain = tinyDA.DAChain(
        *levels, proposal, subchain, initial_parameters=fit.x, store_coarse_chain=False
    )
    with open(out, "w", buffering=1) as file:  # noqa: PTH123
        while True:
            chain.sample(1, progressbar=False)
            print(time.time(), solves, *chain.chain_fine[-1].parameters, file=file)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:4]), *sys.argv[4:])
