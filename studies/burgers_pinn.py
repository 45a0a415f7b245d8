"""What the equation is worth in data: a physics-informed network against a plain one, on Burgers.

Both learn u(x, t) at one viscosity. The informed one sees 100 initial and boundary values, and the
equation's residual at random points (Raissi, Perdikaris and Karniadakis, 2019).
"""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

import forward
from forward.engine import Tensor, tf, tfp
from surrogates.networks import layers
from surrogates.networks.optimisers import Soap
from surrogates.networks.training import Training, minimise

VISCOSITY = 0.005
LOW, HIGH = np.float32([0, 1]), np.float32([1.5, 5])


def network(weights: layers.Weights, xt: Tensor) -> Tensor:
    """The velocity at points of shape (1, n, 2)."""
    values = 4 * (xt - LOW) / (HIGH - LOW) - 2
    for layer in weights[:-1]:
        values = tf.tanh(values @ layer[:, :-1] + layer[:, -1:])
    return (values @ weights[-1][:, :-1] + weights[-1][:, -1:])[..., 0]


def residual(weights: layers.Weights, xt: Tensor) -> Tensor:
    """What is left of Burgers' equation, by automatic differentiation."""

    def with_gradient(function: Callable[[Tensor], Tensor], at: Tensor) -> tuple[Tensor, Tensor]:
        return tfp.math.value_and_gradient(function, at)

    u, slopes = with_gradient(lambda at: network(weights, at), xt)
    _, bends = with_gradient(
        lambda at: with_gradient(lambda a: network(weights, a), at)[1][..., 0], xt
    )
    return slopes[..., 1] + u * slopes[..., 0] - VISCOSITY * bends[..., 0]


def exact(xt: np.ndarray) -> np.ndarray:
    """The closed form at points of shape (n, 2)."""
    return forward.Burgers.exact(*xt.T, VISCOSITY).astype(np.float32)


def error_after_training(known: np.ndarray, informed: bool, steps: int) -> float:
    """The relative error over the whole domain, of a network that saw u at the `known` points."""
    rng = np.random.default_rng(0)
    free = rng.uniform(LOW, HIGH, (20_000, 2)).astype(np.float32)
    known = np.resize(known.astype(np.float32), free.shape)

    def loss(weights: layers.Weights, batch: Sequence[Tensor], _: Tensor) -> Tensor:
        xt, values, anywhere = batch
        squares = (network(weights, xt) - values) ** 2
        return tf.reduce_mean(squares + residual(weights, anywhere) ** 2 if informed else squares)

    start = layers.initial([2, *[20] * 4, 1], 1, rng)
    weights = minimise(
        loss,
        start,
        [known, exact(known), free],
        optimisers=[Soap()] * len(start),
        training=Training(steps=steps),
        rng=rng,
    )
    test = rng.uniform(LOW, HIGH, (20_000, 2)).astype(np.float32)
    misses = np.asarray(network(weights, test[None]))[0] - exact(test)
    return float(np.linalg.norm(misses) / np.linalg.norm(exact(test)))


def main() -> None:
    """Train both on the edges' values, and the plain one on more and more interior values."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("out/burgers_pinn"))
    parser.add_argument("--quick", action="store_true", help="short training")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    steps, sizes = (600, [100]) if options.quick else (6000, [50, 100, 200, 400, 1000, 2000])

    corners = np.array([[0, 5], [0, 1], [1.5, 1], [1.5, 5]])
    edges = np.vstack(
        [np.linspace(*corners[i : i + 2], n, endpoint=False) for i, n in enumerate((15, 70, 15))]
    )
    informed, plain = (error_after_training(edges, physics, steps) for physics in (True, False))
    rng = np.random.default_rng(1)
    inner = [error_after_training(rng.uniform(LOW, HIGH, (n, 2)), False, steps) for n in sizes]
    result = xr.Dataset(
        {"informed": informed, "plain": plain, "plain_interior": ("size", inner)}, {"size": sizes}
    )
    result.to_netcdf(options.out / "result.nc")
    print(f"100 edge values: informed {informed:.2%}, plain {plain:.2%}")
    print("plain, interior values:", *(f"{n}: {e:.2%}" for n, e in zip(sizes, inner, strict=True)))

    figure, axes = plt.subplots(figsize=(6, 4), layout="constrained")
    axes.loglog(sizes, inner, "o-", label="plain, interior values")
    axes.loglog(len(edges), plain, "s", label="plain, edge values")
    axes.loglog(len(edges), informed, "*", markersize=14, label="physics-informed, edge values")
    axes.set(xlabel="values of u seen", ylabel="relative error")
    axes.legend()
    figure.savefig(options.out / "error.png", dpi=150)


if __name__ == "__main__":
    main()
