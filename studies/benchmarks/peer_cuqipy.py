"""One chain of CUQIpy's NUTS on our diffusion model: ``peer_cuqipy.py CASE.npz SEED DRAWS OUT``."""

import functools
import sys
import time

import cuqi
import field_cases
import numpy as np
from scipy.optimize import minimize

from forward.threads import one_thread


@one_thread()
def main(case: str, seed: str, draws: str, out: str) -> None:
    """Save the draws, and the solves and seconds of warm-up and of sampling."""
    model, field, _ = field_cases.diffusion_parts()
    # Another NumPy may turn modes of equal variance another way.
    field.basis, measured = (np.load(case)[key] for key in ("basis", "measured"))
    solves = field_cases.count_factorisations()

    @functools.lru_cache(maxsize=4)  # so that a density and its gradient share one factorisation
    def both(key: bytes) -> tuple[float, np.ndarray]:
        x = np.frombuffer(key)
        try:
            run, gradients = model.linearised({"g": field.expand(x)})
        except RuntimeError:
            return -np.inf, -x
        residuals = (measured - run.outputs) / field_cases.NOISE
        gradient = field.basis @ gradients(residuals[None] / field_cases.NOISE)[0]
        return -(residuals @ residuals + x @ x) / 2, gradient - x

    target = cuqi.distribution.UserDefinedDistribution(
        dim=field.modes,
        logpdf_func=lambda x: both(x.tobytes())[0],
        gradient_func=lambda x: both(x.tobytes())[1],
    )
    started = time.perf_counter()
    peak = minimize(lambda x: [-each for each in both(x.tobytes())], np.zeros(20), jac=True).x
    np.random.seed(int(seed))  # noqa: NPY002 (CUQIpy has no other way)
    # By default it tunes only ten times, and then mixes a hundred times more slowly here.
    sampler = cuqi.sampler.NUTS(target, initial_point=peak).warmup(200, tune_freq=0)
    warm = len(solves), time.perf_counter() - started
    chain = sampler.sample(int(draws)).get_samples().samples.T[200:]
    costs = np.array([warm, (len(solves), time.perf_counter() - started)])
    np.savez(out, draws=chain, warm_up=costs[0], sampling=costs[1] - costs[0])


if __name__ == "__main__":
    main(*sys.argv[1:])
