"""Manning's n of the Reyran valley, from the police's marks of the Malpasset dam break of 1959.

The mesh is that of TELEMAC's example `malpasset`; docs/floods.md lists the files.
"""

import argparse
import csv
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np

import forward
import inverse
import surrogates

DAM = np.array([[4701.183, 4143.407], [4655.553, 4392.104]])
RESERVOIR = 100.0
# A rough, winding gorge mixes far more than a river.
MIXING = 5.0
RANGE = (0.02, 0.069)


def initial_level(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The lake west of the dam, but for one dry hollow; and the sea."""
    (x0, y0), (dx, dy) = DAM[0], DAM[1] - DAM[0]
    behind = (dx * (y - y0) - dy * (x - x0) > 0) & (np.hypot(x - 4500, y - 5350) > 200)
    return RESERVOIR * behind


def transformers(folder: Path) -> list[dict[str, str]]:
    """Three that the wave cut off, and when."""
    with (folder / "transformers.csv").open() as file:
        return list(csv.DictReader(file))


def model_of(folder: Path, marks: inverse.Marks, mixing: float = MIXING) -> forward.ShallowWater:
    """After 2,000 s every mark has seen its highest water."""
    return forward.ShallowWater(
        forward.read_mesh(folder / "geo_malpasset-small.slf"),
        manning="n",
        initial_level=initial_level,
        until=2000,
        peaks=marks.places,
        arrivals={
            row["id"]: (float(row["x_m"]), float(row["y_m"])) for row in transformers(folder)
        },
        fields=["peak_depth"],
        mixing=mixing,
    )


def main() -> None:
    """Calibrate on the marks, and check the travel times, which the calibration has not seen."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of the mesh and marks")
    parser.add_argument("--out", type=Path, default=Path("out/malpasset"))
    parser.add_argument("--quick", action="store_true", help="six runs in place of 22")
    parser.add_argument("--audit", action="store_true", help="check it, for 70 more runs or so")
    options = parser.parse_args()

    marks = inverse.Marks.read(options.data / "police_marks.csv")
    model, prior = model_of(options.data, marks), inverse.Prior({"n": inverse.Uniform(*RANGE)})
    # The mesh's bed is metres off in places, and that error is inferred with the noise.
    data = inverse.Observations(marks.levels, noise=inverse.LogUniform(0.5, 10))
    store = options.out / "store"
    runs = forward.sweep(model, {"n": np.linspace(*RANGE, 6 if options.quick else 22)}, store)
    levels = {name: runs.outputs[name] for name in data.names}
    fit = surrogates.pod_gp(forward.Snapshots(runs.parameters, {}, outputs=levels), seed=0)
    if options.audit:
        problem = inverse.Problem(model, prior, data)
        result = inverse.sample(problem, surrogate=fit, seed=0, store=store)
    else:
        result = inverse.sample(inverse.Problem(fit, prior, data), seed=0)
    result.to_netcdf(options.out / "result.nc")
    print(az.summary(result))

    run = forward.sweep(model, {"n": result.posterior["n"].mean().item()}, store)
    misses = np.array([run.outputs[name][0] - level for name, level in marks.levels.items()])
    print(f"At the mean, the marks are missed by {np.sqrt(np.mean(misses**2)):.3f} m RMS.")
    for row in transformers(options.data)[1:]:
        seconds = (run.outputs[row["id"]] - run.outputs["A"])[0]
        print(f"From A to {row['id']}: {seconds:.0f} s; measured {row['seconds_after_A']} s.")

    figure, axes = plt.subplots(figsize=(11, 6), layout="constrained")
    colours = plt.get_cmap("Blues").with_extremes(under="#e8e0cf")
    mesh, (depth,) = model.mesh, run.fields["peak_depth"]
    filled = axes.tripcolor(*mesh.points.T, mesh.triangles, depth, cmap=colours, vmin=0.05, vmax=30)
    for place, miss in zip(marks.places.values(), misses, strict=True):
        axes.plot(*place, "r.")
        axes.annotate(f"{miss:+.1f}", place, fontsize=8)
    axes.set(aspect="equal", title="Greatest depth, and the model less each mark (m)")
    figure.colorbar(filled, shrink=0.7)
    figure.savefig(options.out / "marks.png", dpi=150)


if __name__ == "__main__":
    main()
