"""The generated river in time: a dam break of uncertain height, through a POD ensemble."""

import argparse
from pathlib import Path

import numpy as np
import river_case

import forward
import inverse
import surrogates


def main() -> None:
    """Print the error on depth, and draw the flood line at two times."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("out/river_dam_break"))
    parser.add_argument("--quick", action="store_true", help="a coarse mesh and short training")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)

    model = river_case.dam_break(1, times=10) if options.quick else river_case.dam_break()
    prior = inverse.Prior({"rise": inverse.Uniform(0, 3)})
    runs = forward.sweep(model, {"rise": np.linspace(0, 3, 20)})
    training = surrogates.Training(steps=500, depth=2) if options.quick else None
    surrogate = surrogates.pod_ensemble(runs, seed=0, training=training)
    print(surrogates.validate(surrogate, forward.sweep(model, prior.draw(4, seed=1))))

    spread = inverse.propagate(surrogate, prior, seed=0, draws=1024, quantiles=())
    spread.to_netcdf(options.out / "result.nc")
    for time in (30, 100):
        inverse.flood_map(spread, time=time).savefig(options.out / f"flood_{time}s.png", dpi=150)


if __name__ == "__main__":
    main()
