"""POD surrogates of closed-form fields, with their bands inside and outside the training range."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from pod_cases import CASES, Case

import forward
import surrogates


def main() -> None:
    """Train one kind of surrogate on each case; save it, its errors and its pictures."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=[*CASES, "cubic"], help="by default all")
    parser.add_argument("--kind", choices=["network", "ensemble", "bnn", "gp"], default="ensemble")
    parser.add_argument("--out", type=Path, default=Path("out/pod_fields"))
    parser.add_argument("--quick", action="store_true", help="few runs and short training")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    brief = options.quick and options.kind != "gp"
    settings = {"training": surrogates.Training(steps=200, depth=2)} if brief else {}

    def train(runs: forward.Snapshots) -> surrogates.PodModel:
        return getattr(surrogates, f"pod_{options.kind}")(runs, seed=0, **settings)

    results = {}
    for name in options.cases or [*CASES, "cubic"]:
        if name == "cubic":
            runs = noisy_cubic()
            model = train(runs)
            figure = draw_cubic(model, runs)
        else:
            case = CASES[name]
            model = train(case.training(seed=0, runs=20 if options.quick else None))
            test = case.test(seed=0, runs=4 if options.quick else None)
            validation = surrogates.validate(model, test)
            print(f"{name}\n{validation}")
            validation.plot().savefig(options.out / f"{name}_validation.png", dpi=150)
            figure = draw_bands(model, case, test.take([len(test) // 2]))
            errors = validation.run_errors.items()
            results[name] = xr.Dataset({f"error_{field}": ("run", each) for field, each in errors})
        figure.savefig(options.out / f"{name}.png", dpi=150)
        surrogates.save(model, options.out / f"{name}.npz")
    xr.DataTree.from_dict(results).to_netcdf(options.out / "result.nc")


def draw_band(
    axes: plt.Axes, x: np.ndarray, truth: np.ndarray, mean: np.ndarray, sd: np.ndarray
) -> None:
    """One prediction against the truth."""
    axes.fill_between(x, mean - 2 * sd, mean + 2 * sd, alpha=0.3, label="±2 sd")
    axes.plot(x, mean, label="predicted")
    axes.plot(x, truth, "k--", linewidth=1, label="true")
    axes.set_ylim(truth.min() - np.ptp(truth), truth.max() + np.ptp(truth))
    axes.set_xlabel("x")


def draw_bands(model: surrogates.PodModel, case: Case, inside: forward.Snapshots) -> plt.Figure:
    """The first field at the middle time, along the middle of the domain."""
    figure, panels = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    points = inside.points
    line = (abs(points[:, 1:]) == abs(points[:, 1:]).min(initial=np.inf)).all(axis=1)
    line &= (points[:, 1:] > 0).all(axis=1)
    at = (0,) if case.times is None else (0, len(case.times) // 2)
    runs = {"Inside the training range": inside, "Half a range above it": case.outside()}
    for axes, (title, run) in zip(panels, runs.items(), strict=True):
        field, prediction = next(iter(run.fields)), model.predict(run.parameters)
        curves = (each[field][at][line] for each in (run.fields, prediction.mean, prediction.std))
        draw_band(axes, points[line, 0], *curves)
        axes.set(title=title, ylabel=field)
    panels[0].legend()
    return figure


def noisy_cubic() -> forward.Snapshots:
    """Twenty values of x³ on [-4, 4], with noise of sd 9."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-4, 4, 20)
    return forward.Snapshots({"x": x}, {"y": rng.normal(x**3, 9)[:, None]})


def draw_cubic(model: surrogates.PodModel, runs: forward.Snapshots) -> plt.Figure:
    """The band on [-6, 6], with the training points."""
    x = np.linspace(-6, 6, 200)
    prediction = model.predict({"x": x})
    figure, axes = plt.subplots(figsize=(6, 4), layout="constrained")
    draw_band(axes, x, x**3, prediction.mean["y"][:, 0], prediction.std["y"][:, 0])
    axes.plot(runs.parameters["x"], runs.fields["y"], "k.", label="training runs")
    axes.set_ylim(-250, 250)
    axes.legend()
    return figure


if __name__ == "__main__":
    main()
