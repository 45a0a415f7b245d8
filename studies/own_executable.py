"""Your own executable as the solver: an aquifer's properties from a pumping test.

The readings are made up: Theis's closed form at 0.002 m²/s and 0.0003, with 2 cm of noise.
"""

import argparse
import sys
from pathlib import Path

import arviz as az

import forward
import inverse

CASE = Path(__file__).with_name("aquifer")


def main() -> None:
    """Sample, print the summary, and draw the pair. Run again, it makes no new solve."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("out/own_executable"))
    parser.add_argument("--quick", action="store_true", help="fewer draws")
    options = parser.parse_args()

    data = inverse.Observations.read(CASE / "readings.csv", noise=0.02)
    model = forward.from_command(
        [sys.executable, CASE / "pumping_test.py", "deck.in"],
        parameters=["transmissivity", "storativity"],
        outputs=data.names,
        templates={"deck.in": CASE / "deck.template"},
        read="drawdown.out",
    )
    prior = inverse.Prior(
        {
            "transmissivity": inverse.LogUniform(1e-4, 1e-1),
            "storativity": inverse.LogUniform(1e-5, 1e-2),
        }
    )
    result = inverse.sample(
        inverse.Problem(model, prior, data),
        seed=0,
        ess=400 if options.quick else 1000,
        store=options.out / "store",
    )
    result.to_netcdf(options.out / "result.nc")
    print(az.summary(result))
    plot = az.plot_pair(result, figure_kwargs={"figsize": (7, 7), "layout": "constrained"})
    plot.savefig(options.out / "pairs.png", dpi=150)


if __name__ == "__main__":
    main()
