"""Your own function as the solver: predator and prey, from the Hudson's Bay Company's pelts.

The data are `data.json` of posteriordb's hudson_lynx_hare; without them, the study makes its own.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from scipy.integrate import odeint

import forward
import inverse

YEARS = np.arange(21.0)
SPECIES = ("hare", "lynx")
OUTPUTS = [f"{species}{year:.0f}" for year in YEARS for species in SPECIES]
PARAMETERS = ["alpha", "beta", "gamma", "delta", "hares", "lynxes"]
TYPICAL = (0.55, 0.028, 0.8, 0.024, 34, 6)


def populations(
    alpha: float, beta: float, gamma: float, delta: float, hares: float, lynxes: float
) -> np.ndarray:
    """Lotka and Volterra's equations, solved for the logarithms so that both stay positive."""

    def growth(logarithms: np.ndarray, _: float) -> tuple[float, float]:
        prey, predators = np.exp(logarithms)
        return alpha - beta * predators, delta * prey - gamma

    return np.exp(odeint(growth, np.log([hares, lynxes]), YEARS, rtol=1e-7, mxstep=5000)).ravel()


def problem(
    pelts: np.ndarray, model: forward.Model | None = None, narrow: bool = False
) -> inverse.Problem:
    """Each species has a log-normal scatter of its own, which is inferred too."""
    rate, coupling = inverse.TruncatedNormal(1, 0.5, 0), inverse.TruncatedNormal(0.05, 0.05, 0)
    prior = inverse.Prior(
        {"alpha": rate, "beta": coupling, "gamma": rate, "delta": coupling}
        | dict.fromkeys(["hares", "lynxes"], inverse.LogNormal(np.log(10), 1))
        | {f"sigma_{species}": inverse.LogNormal(-1, 1) for species in SPECIES}
    )
    if narrow:
        near = zip(PARAMETERS, np.log(TYPICAL), strict=True)
        prior = inverse.Prior(prior.marginals | {k: inverse.LogNormal(v, 0.03) for k, v in near})
    noise = inverse.LogNormalNoise({name: f"sigma_{name[:4]}" for name in OUTPUTS})
    data = inverse.Observations(dict(zip(OUTPUTS, pelts.ravel(), strict=True)), noise)
    return inverse.Problem(
        model or forward.from_function(populations, PARAMETERS, OUTPUTS), prior, data
    )


def read_pelts(folder: Path) -> np.ndarray:
    """Thousands of pelts, shape (years, species)."""
    data = json.loads((folder / "data.json").read_text())
    return np.vstack([data["y_init"], data["y"]])


def main() -> None:
    """Sample, print the summary, and draw the fit."""
    import arviz as az
    import matplotlib.pyplot as plt

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of data.json")
    parser.add_argument("--out", type=Path, default=Path("out/lynx_hare"))
    parser.add_argument("--quick", action="store_true", help="start from a narrow prior")
    options = parser.parse_args()
    made = populations(*TYPICAL) * np.random.default_rng(0).lognormal(0, 0.25, len(OUTPUTS))
    pelts = read_pelts(options.data) if options.data else made.reshape(-1, 2)

    result = inverse.sample(
        problem(pelts, narrow=options.quick), seed=0, store=options.out / "store"
    )
    result.to_netcdf(options.out / "result.nc")
    print(az.summary(result))

    bands = result.posterior_predictive["observed"].quantile([0.05, 0.5, 0.95], ("chain", "draw"))
    figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
    for at, species in enumerate(SPECIES):
        low, middle, high = bands.values[:, at::2]
        axes.fill_between(1900 + YEARS, low, high, alpha=0.25, color=f"C{at}")
        axes.plot(1900 + YEARS, middle, f"C{at}")
        axes.plot(1900 + YEARS, pelts[:, at], f"C{at}o", label=species)
    axes.set(
        xticks=1900 + YEARS[::5], ylabel="thousands of pelts", title="90% predictive intervals"
    )
    axes.legend()
    figure.savefig(options.out / "fit.png", dpi=150)


if __name__ == "__main__":
    main()
