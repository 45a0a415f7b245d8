"""A thermal fin's five conductivities, from nine measured temperatures."""

import argparse
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
from xarray import DataTree

import forward
import inverse


def main() -> None:
    """Sample, print the summary, and save the result with three pictures."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path(__file__).with_name("sensors.csv"))
    parser.add_argument("--noise", type=float, default=0.005, help="the sensors' sd")
    parser.add_argument("--out", type=Path, default=Path("out/thermal_fin"))
    parser.add_argument("--quick", action="store_true", help="use a coarse mesh")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)

    fin = forward.ThermalFin(resolution=3 if options.quick else 16)
    prior = inverse.Prior({k: inverse.LogUniform(0.1, 10) for k in fin.parameters})
    data = inverse.Observations.read(options.data, noise=options.noise)
    result = inverse.sample(inverse.Problem(fin, prior, data), seed=0)
    result.to_netcdf(options.out / "result.nc")
    print(az.summary(result))

    draw_temperature(fin, result).savefig(options.out / "temperature.png", dpi=150)
    draw_pairs(result).savefig(options.out / "pairs.png", dpi=150)
    draw_fit(result).savefig(options.out / "fit.png", dpi=150)
    print(f"The result and its pictures are in {options.out}", flush=True)
    inverse.report(result, options.out / "report.html", title="The thermal fin")


def draw_temperature(fin: forward.ThermalFin, result: DataTree) -> plt.Figure:
    """The field at the posterior's medians."""
    medians = {k: result.posterior[k].median().item() for k in fin.parameters}
    (temperature,) = forward.sweep(fin, medians).fields["temperature"]
    figure, axes = plt.subplots(figsize=(7, 4.4), layout="constrained")
    filled = axes.tricontourf(*fin.points.T, fin.triangles, temperature, 24, cmap="inferno")
    axes.set(
        aspect="equal", xlabel="x", ylabel="y", title="Temperature at the median conductivities"
    )
    figure.colorbar(filled)
    return figure


def draw_pairs(result: DataTree) -> plt.Figure:
    """Each pair of conductivities, on a logarithmic scale."""
    posterior = result.posterior.to_dataset()
    logarithms = np.log10(posterior).rename({k: f"log10 {k}" for k in posterior.data_vars})
    plot = az.plot_pair(
        DataTree.from_dict({"posterior": logarithms}),
        visuals={"scatter": {"alpha": 0.15, "size": 5}},
        figure_kwargs={"figsize": (9, 9), "layout": "constrained"},
    )
    return plot.viz["figure"].item()


def draw_fit(result: DataTree) -> plt.Figure:
    """What the posterior expects each sensor to read, less what it did read."""
    misses = result.posterior_predictive["observed"] - result.observed_data["observed"]
    low, middle, high = misses.quantile([0.05, 0.5, 0.95], dim=("chain", "draw")).values
    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    names = misses["output"].values
    axes.errorbar(middle, names, xerr=[middle - low, high - middle], fmt="o", capsize=3)
    axes.axvline(0, color="black", linewidth=1)
    axes.set(
        xlabel="predicted minus measured temperature", title="Fit, with 90% predictive intervals"
    )
    axes.invert_yaxis()
    return figure


if __name__ == "__main__":
    main()
