"""Manning's n of the Lower Rhine at Wesel, from levels that were measured at low water in 1997.

The upstream third of the reach is left out of the calibration, and predicted. The data are those of
TELEMAC's example `wesel`, from the Bundesanstalt für Wasserbau; docs/floods.md lists the files.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
from scipy.spatial import KDTree

import forward
import inverse

DISCHARGE, OUTLET_LEVEL = 1061.0, 11.82


def nearest_level(marks: inverse.Marks) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """The level of the nearest section, as a function of x and y."""
    tree, levels = KDTree([*marks.places.values()]), np.array([*marks.levels.values()])
    return lambda x, y: levels[tree.query(np.column_stack([x, y]))[1]]


def model_of(folder: Path, marks: inverse.Marks, **settings: object) -> forward.ShallowWater:
    """It starts at rest."""
    return forward.ShallowWater(
        forward.read_mesh(folder / "geo_wesel.slf"),
        manning="n",
        boundaries=[forward.Inflow("inflow", "Q"), forward.Level("level", OUTLET_LEVEL)],
        initial_level=nearest_level(marks),
        gauges=marks.places,
        **settings,
    )


def main() -> None:
    """Calibrate, and hold the prediction against the levels that were left out."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of geo_wesel.slf")
    parser.add_argument("--out", type=Path, default=Path("out/rhine"))
    parser.add_argument("--quick", action="store_true", help="a loose steady state")
    options = parser.parse_args()

    marks = inverse.Marks.read(options.data / "water_levels.csv", name="rhine_km")
    km, levels = np.array([*marks.levels], float), np.array([*marks.levels.values()])
    unseen = km < km.min() + np.ptp(km) / 3
    settings = {"tolerance": 1e-5} if options.quick else {}
    model = model_of(options.data, marks, warm_start={"n": 0.022, "Q": DISCHARGE}, **settings)

    # One profile fixes little more than the product of n and Q, so Q's prior has to be narrow.
    prior = inverse.Prior(
        {"n": inverse.Uniform(0.015, 0.03), "Q": inverse.LogNormal(np.log(DISCHARGE), 0.03)}
    )
    # The levels are smooth and rounded to a centimetre: far from 91 independent readings.
    covariance = inverse.correlated(km, sd=0.015, length=1.0, independent=0.005)
    seen = dict(zip(marks.levels, np.where(unseen, np.nan, levels), strict=True))
    problem = inverse.Problem(model, prior, inverse.Observations(seen, covariance))
    result = inverse.sample(problem, seed=0, store=options.out / "store")
    result.to_netcdf(options.out / "result.nc")
    print(az.summary(result))

    predicted = np.column_stack(
        [result.predictions[name].values.ravel() for name in np.array([*marks.levels])[unseen]]
    )
    mean, sd = predicted.mean(axis=0), np.sqrt(predicted.var(axis=0) + covariance[0, 0])
    misses = mean - levels[unseen]
    print(
        f"The upstream third is missed by {np.sqrt(np.mean(misses**2)):.3f} m RMS; 95% intervals "
        f"cover {(abs(misses) < 1.96 * sd).sum()} of {unseen.sum()} levels."
    )
    figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
    axes.fill_between(km[unseen], mean - 1.96 * sd, mean + 1.96 * sd, alpha=0.3, label="predicted")
    fitted = result.posterior_predictive["observed"].mean(("chain", "draw"))
    axes.plot(km[~unseen], fitted, "C1", label="fitted")
    axes.plot(km, levels, "k.", label="measured")
    axes.set(xlabel="Rhine kilometre", ylabel="level (m above NN)")
    axes.legend()
    figure.savefig(options.out / "profile.png", dpi=150)


if __name__ == "__main__":
    main()
