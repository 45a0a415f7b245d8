"""emcee or tinyDA on a black box: ``peer_samplers.py PEER JOB.pickle STEPS OUT.npy``.

The job is a log-density and draws of its posterior, from black_box.py. Chains start at those draws,
and tinyDA's first proposal has their covariance, so neither peer pays for a burn-in.
"""

import contextlib
import io
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

import numpy as np

type Density = Callable[[np.ndarray], float]


def emcee(log_density: Density, draws: np.ndarray, solves: int) -> np.ndarray:
    """Differential evolution, which beats its default move on all these cases."""
    from emcee import EnsembleSampler, moves

    size = draws.shape[1]
    walkers = max(16, 3 * size)
    sampler = EnsembleSampler(walkers, size, log_density, moves=moves.DEMove())
    sampler.run_mcmc(draws[:walkers], solves // walkers)
    return sampler.get_chain().swapaxes(0, 1)


def tinyda(log_density: Density, draws: np.ndarray, solves: int) -> np.ndarray:
    """Adaptive Metropolis, since a black box comes with no coarse model to delay acceptance."""
    import tinyDA

    flat, given = SimpleNamespace(logpdf=lambda x: 0.0), SimpleNamespace(loglike=lambda y: y[0])
    posterior = tinyDA.Posterior(flat, given, lambda x: np.array([log_density(x)]))
    covariance, chains = np.cov(draws.T) * 2.4**2 / draws.shape[1], []
    for start in draws[:2]:
        proposal = tinyDA.AdaptiveMetropolis(
            covariance, epsilon=1e-12, t0=200 * len(start), adaptive=True
        )
        chain = tinyDA.Chain(posterior, proposal, start)
        with contextlib.redirect_stdout(io.StringIO()):
            chain.sample(solves // 2, progressbar=False)
        chains.append([link.parameters for link in chain.chain])
    return np.array(chains)


def main(peer: str, job: str, solves: str, out: str) -> None:
    """Save the chains."""
    np.random.seed(0)  # noqa: NPY002 (both use the global state)
    log_density, draws = pickle.loads(Path(job).read_bytes())
    draws = np.random.default_rng(0).permutation(np.unique(draws, axis=0))
    np.save(
        out, {"emcee": emcee, "tinyDA": tinyda}[peer](log_density, np.array(draws), int(solves))
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
