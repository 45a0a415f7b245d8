"""A flood map with confidence lines; then roughness and discharge from gauges."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import river_case

import forward
import inverse
import surrogates

TRUTH, NOISE = {"n": 0.028, "Q": 1080.0}, 0.01
DISCHARGE = inverse.Uniform(800, 1200)
BOTH = inverse.Prior({"n": inverse.Uniform(0.02, 0.04), "Q": DISCHARGE})


def measured(model: forward.ShallowWater) -> inverse.Observations:
    """Made-up readings of the gauges."""
    readings = np.random.default_rng(0).normal(model.evaluate(TRUTH)[0], NOISE)
    return inverse.Observations(dict(zip(model.outputs, readings, strict=True)), NOISE)


def main() -> None:
    """Both steps through a POD ensemble, and through a POD-BNN."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("out/river"))
    parser.add_argument("--resolution", type=int, default=6, help="of 600 r² triangles")
    parser.add_argument("--quick", action="store_true", help="a coarse mesh, and no BNN")
    options = parser.parse_args()
    out, quick = options.out, options.quick
    resolution, count, tests = (1, 40, 6) if quick else (options.resolution, 180, 20)
    training = surrogates.Training(steps=500, depth=2) if quick else None
    kinds = {"ensemble": surrogates.pod_ensemble, "bnn": surrogates.pod_bnn}
    if quick:
        del kinds["bnn"]

    prior, model = inverse.Prior({"Q": DISCHARGE}), river_case.steady(resolution, manning=0.03)
    runs, test = (
        forward.sweep(model, prior.draw(n, seed=n), store=out / "discharge") for n in (count, tests)
    )
    for kind, train in kinds.items():
        surrogate = train(runs, seed=0, training=training)
        print(f"{kind} over Q\n{surrogates.validate(surrogate, test)}")
        surrogates.save(surrogate, out / f"{kind}.npz")
        spread = inverse.propagate(surrogate, prior, seed=0, above={"depth": 0.05})
        inverse.flood_map(spread).savefig(out / f"flood_{kind}.png", dpi=150)
        inverse.write_vtu(spread, out / f"flood_{kind}.vtu")

    prior, model = BOTH, river_case.steady(resolution)
    data = measured(model)
    runs = forward.sweep(model, prior.draw(min(count, 64), seed=1), store=out / "both")
    figure, axes = plt.subplots(figsize=(6, 5), layout="constrained")
    for kind, train in kinds.items():
        result = inverse.sample(
            inverse.Problem(model, prior, data),
            surrogate=train(runs, seed=0, training=training),
            seed=0,
            store=out / "both",
        )
        n, discharge = (result.posterior[name].values.ravel() for name in TRUTH)
        print(
            f"{kind}: n = {n.mean():.5f} ± {n.std():.5f}, Q = {discharge.mean():.1f} ± "
            f"{discharge.std():.1f}; {result.attrs['verdict']}"
        )
        axes.plot(n[::4], discharge[::4], ".", alpha=0.3, label=kind)
    result.to_netcdf(out / "result.nc")
    axes.plot(*TRUTH.values(), "k+", markersize=14, label="truth")
    bounds = prior.bounds()
    axes.set(xlabel="Manning's n", ylabel="Q (m³/s)", xlim=bounds["n"], ylim=bounds["Q"])
    axes.legend()
    figure.savefig(out / "posterior.png", dpi=150)


if __name__ == "__main__":
    main()
