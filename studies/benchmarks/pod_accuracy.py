"""Error, coverage, spread outside the box, and training time of the POD surrogates."""

import argparse
import logging
import sys
import time
from pathlib import Path

import numpy as np

import surrogates
from forward.engine import tf

sys.path.insert(0, str(Path(__file__).parents[1]))
from pod_cases import CASES, Case

KINDS = ("network", "ensemble", "bnn", "gp")


def measure(case: Case, kind: str, seed: int) -> list[float]:
    """The error in percent, the coverage, the spread's growth outside, and the seconds."""
    runs, test = case.training(seed), case.test(seed)
    started = time.perf_counter()
    model = getattr(surrogates, f"pod_{kind}")(runs, seed=seed)
    seconds = time.perf_counter() - started
    inside, outside = (model.predict(each.parameters) for each in (test, case.outside()))
    truth, mean, sd, sd_outside = (
        np.concatenate(list(fields.values()), axis=-1)
        for fields in (test.fields, inside.mean, inside.std, outside.std)
    )
    error = (np.linalg.norm(mean - truth, axis=-1) / np.linalg.norm(truth, axis=-1)).mean()
    coverage = (abs(mean - truth) <= 1.96 * sd).mean()
    return [100 * error, 100 * coverage, sd_outside.mean() / sd.mean(), seconds]


def main() -> None:
    """Print one line per run, and the medians."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[10, 11, 12])
    options = parser.parse_args()
    logging.getLogger("retrodict").setLevel(logging.WARNING)
    tf.constant(0)  # loads the engine before any clock starts
    line = "{:10} {:9} {:>6}: error {:.3g}%, coverage {:.1f}%, spread outside x{:.1f}, {:.0f} s"
    for name in options.cases:
        for kind in options.kinds:
            rows = []
            for seed in options.seeds:
                rows.append(measure(CASES[name], kind, seed))
                print(line.format(name, kind, seed, *rows[-1]), flush=True)
            if len(rows) > 1:
                print(line.format(name, kind, "median", *np.median(rows, axis=0)), flush=True)


if __name__ == "__main__":
    main()
