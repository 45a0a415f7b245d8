"""The fin's conductivity as a whole field, from 40 temperature sensors."""

import argparse
from pathlib import Path

import numpy as np

import forward
import inverse

NOISE = 0.005
# Four along each sub-fin, and eight beside the post's axis.
SENSORS = {
    f"x{x:+g} y{y:g}": (x, y)
    for x, y in [
        *((s * x, j + 0.875) for s in (-1, 1) for x in (0.8, 1.45, 2.1, 2.75) for j in range(4)),
        *((0.3 * (-1) ** row, 0.25 + row / 2) for row in range(8)),
    ]
}  # fmt: skip


def true_field(points: np.ndarray) -> np.ndarray:
    """A poor patch in the post, and a good conductor in the upper left."""
    x, y = points.T
    return 0.8 * np.exp(-((x + 1.5) ** 2 + (y - 3) ** 2) / 1.5) - 0.9 * np.exp(
        -2 * (x**2 + (y - 1.4) ** 2)
    )


def problem(resolution: int, modes: int) -> inverse.Problem:
    """With data from the true field, which is no sum of these modes."""
    fin = forward.ThermalFin.with_field(resolution, sensors=SENSORS)
    nodes = fin.nodes("log_k")
    outputs = dict(
        zip(fin.outputs, fin.evaluate({"log_k": [true_field(nodes.points)]})[0], strict=True)
    )
    rng = np.random.default_rng(0)
    data = inverse.Observations({name: rng.normal(outputs[name], NOISE) for name in SENSORS}, NOISE)
    field = inverse.GaussianField(nodes, sd=0.5, length=0.8, modes=modes)
    return inverse.Problem(fin, inverse.Prior({"log_k": field}), data)


def main() -> None:
    """Sample, and save the field as a picture and for ParaView."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("out/fin_field"))
    parser.add_argument("--quick", action="store_true", help="Laplace's approximation, coarsely")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)

    if options.quick:
        result = inverse.laplace(problem(resolution=2, modes=100), seed=0, starts=2)
    else:
        result = inverse.sample(problem(resolution=8, modes=100), seed=0)
    result.to_netcdf(options.out / "result.nc")
    field = result["fields/log_k"]
    truth = true_field(field["points"].values)
    covered = (abs(field["mean"] - truth) < 2 * field["sd"]).mean().item()
    print(f"The truth lies within two sds of the mean in {covered:.0%} of the fin.")
    inverse.plot_field(result, "log_k", truth=truth).savefig(options.out / "field.png", dpi=150)
    inverse.write_field(result, "log_k", options.out / "log_k.vtu")


if __name__ == "__main__":
    main()
