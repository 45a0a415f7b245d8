"""BlackJAX's many-chain samplers on a saved reduced fin.

``peer_blackjax.py MODEL.npz DRAWS chees|meads CHAINS OUT``
"""

import sys
import time

import jax

jax.config.update("jax_enable_x64", True)

import blackjax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
import numpy as np  # noqa: E402
import optax  # noqa: E402
from fin_case import NOISE, VALUES  # noqa: E402

_WARM_UP = 300


def main(model: str, draws: str, method: str, chains: str, out: str) -> None:
    """Save the draws of ln k, the seconds in all, and those that compiling took."""
    terms, load, readout = map(np.load(model).get, ("terms", "load", "readout"))
    count = int(chains)

    def density(x: jax.Array) -> jax.Array:
        matrix = terms[0] + jnp.tensordot(jnp.exp(x), terms[1:], 1)
        misses = readout[:9] @ jax.scipy.linalg.solve(matrix, load, assume_a="pos") - VALUES
        return -(misses @ misses / NOISE**2 + x @ x) / 2

    @jax.jit
    def run(key: jax.Array) -> jax.Array:
        first, second, third = jax.random.split(key, 3)
        starts = 0.3 * jax.random.normal(first, (count, 5))
        if method == "chees":
            tuning = blackjax.chees_adaptation(density, count)
            (states, tuned), _ = tuning.run(second, starts, 0.01, optax.adam(0.025), _WARM_UP)
            kernel = blackjax.dynamic_hmc(density, **tuned)
        else:
            tuning = blackjax.meads_adaptation(density, count)
            (states, tuned), _ = tuning.run(second, starts, 5 * _WARM_UP)
            kernel = blackjax.ghmc(density, **tuned)

        def step(states: object, key: jax.Array) -> tuple:
            states, _ = jax.vmap(kernel.step)(jax.random.split(key, count), states)
            return states, states.position

        return jax.lax.scan(step, states, jax.random.split(third, int(draws) // count))[1]

    started = time.perf_counter()
    program = run.lower(jax.random.key(0)).compile()
    compiling = time.perf_counter() - started
    x = np.asarray(program(jax.random.key(0))).swapaxes(0, 1)
    np.savez(out, draws=x, seconds=time.perf_counter() - started, compiling=compiling)


if __name__ == "__main__":
    main(*sys.argv[1:])
