"""NumPyro's NUTS on a saved reduced fin: ``peer_numpyro.py MODEL.npz DRAWS METHOD CHAINS OUT``."""

import sys
import time

import numpyro

numpyro.set_host_device_count(2)
numpyro.enable_x64()

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
import numpy as np  # noqa: E402
from fin_case import NOISE, VALUES  # noqa: E402
from numpyro import distributions, infer  # noqa: E402


def main(model: str, draws: str, method: str, chains: str, out: str) -> None:
    """Save the draws of ln k, and the seconds from compilation to the last of them."""
    terms, load, readout = map(np.load(model).get, ("terms", "load", "readout"))

    def fin() -> None:
        x = numpyro.sample("x", distributions.Normal(0, 1).expand([5]))
        matrix = terms[0] + jnp.tensordot(jnp.exp(x), terms[1:], 1)
        state = jax.scipy.linalg.solve(matrix, load, assume_a="pos")
        numpyro.sample("y", distributions.Normal(readout[:9] @ state, NOISE), obs=VALUES)

    compiling = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, seconds, **_: (
            event.endswith("backend_compile_duration") and compiling.append(seconds)
        )
    )
    started = time.perf_counter()
    chain = infer.MCMC(
        infer.NUTS(fin, dense_mass=True),
        num_warmup=500,
        num_samples=int(draws) // int(chains),
        num_chains=int(chains),
        chain_method=method,
        progress_bar=False,
    )
    chain.run(jax.random.key(0))
    x = np.asarray(chain.get_samples(group_by_chain=True)["x"])
    np.savez(out, draws=x, seconds=time.perf_counter() - started, compiling=sum(compiling))


if __name__ == "__main__":
    main(*sys.argv[1:])
