"""Burgers' viscosity from six sensors, through an ensemble and a BNN, corrected exactly."""

import argparse
import itertools
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import forward
import inverse
import surrogates

TRUE_VISCOSITY = 0.004
NOISE = 0.01
RANGE = (0.001, 0.01)


def main() -> None:
    """Sample under each surrogate and sampler, and hold each posterior against quadrature."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("out/burgers_viscosity"))
    parser.add_argument("--quick", action="store_true", help="a coarse mesh and short training")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)

    model = forward.Burgers(resolution=1 if options.quick else 2)
    prior = inverse.Prior({"viscosity": inverse.Uniform(*RANGE)})
    readings = np.random.default_rng(0).normal(
        model.evaluate({"viscosity": TRUE_VISCOSITY})[0], NOISE
    )
    data = inverse.Observations(dict(zip(model.outputs, readings, strict=True)), noise=NOISE)

    grid = np.linspace(*RANGE, 46 if options.quick else 181)
    density = np.exp(
        -0.5 * (((model.evaluate({"viscosity": grid}) - readings) / NOISE) ** 2).sum(axis=1)
    )
    mean = np.average(grid, weights=density)
    sd = np.sqrt(np.average((grid - mean) ** 2, weights=density))
    print(f"quadrature: {mean:.6f} ± {sd:.6f}")
    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    axes.plot(grid, density / np.trapezoid(density, grid), "k", label="quadrature")

    runs = forward.sweep(model, prior.draw(24 if options.quick else 64, seed=1))
    training = surrogates.Training(steps=1000, depth=3) if options.quick else None
    kinds = {"ensemble": surrogates.pod_ensemble, "BNN": surrogates.pod_bnn}
    samplers = {"HMC": inverse.HMC(), "emcee": inverse.Emcee()}
    pairs = [("ensemble", "HMC")] if options.quick else [*itertools.product(kinds, samplers)]
    trained = {kind: kinds[kind](runs, seed=2, training=training) for kind in dict(pairs)}
    for seed, (surrogate, sampler) in enumerate(pairs):
        result = inverse.sample(
            inverse.Problem(model, prior, data),
            surrogate=trained[surrogate],
            sampler=samplers[sampler],
            exact=True,
            ess=400 if options.quick else 1000,
            seed=seed,
        )
        draws, label = result.posterior["viscosity"].values.ravel(), f"{surrogate}, {sampler}"
        print(
            f"{label}: {draws.mean():.6f} ± {draws.std():.6f}, {result.attrs['full_solves']} runs"
        )
        axes.hist(draws, bins=25, density=True, histtype="step", label=label)
    result.attrs["quadrature"] = [mean, sd]
    result.to_netcdf(options.out / "result.nc")
    axes.set(xlabel="viscosity", ylabel="posterior density", xlim=(mean - 5 * sd, mean + 5 * sd))
    axes.legend()
    figure.savefig(options.out / "posterior.png", dpi=150)


if __name__ == "__main__":
    main()
