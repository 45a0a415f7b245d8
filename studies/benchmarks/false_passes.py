"""How often a wrong surrogate is passed, and whether every run ends in the right posterior."""

import argparse
import logging

import loky
import numpy as np
from wrong_surrogates import FAMILIES

import inverse


def run(seed: int) -> dict:
    """One wrong surrogate, under alternating samplers, judged by quadrature."""
    logging.getLogger("retrodict").setLevel(logging.WARNING)
    family = FAMILIES[seed % len(FAMILIES)]
    case = family(np.random.default_rng(seed))
    sampler = inverse.Emcee() if seed // len(FAMILIES) % 2 else inverse.HMC()
    try:
        result = inverse.sample(
            case.problem(), surrogate=case.surrogate(), sampler=sampler, seed=seed
        )
    except inverse.NotConverged as error:
        result = error.result
    mean, sd = case.moments()
    draws = np.column_stack([result.posterior[name].values.ravel() for name in "xy"])
    row = {
        "family": family.__name__,
        "verdict": result.attrs["verdict"],
        "audited": result.attrs["verdict"] == "audited" and result.attrs["surrogate"] != "Emulator",
        "solves": result.attrs["full_solves"],
        "surrogate shift": (abs(case.moments(of_surrogate=True)[0] - mean) / sd).max(),
        "final shift": (abs(draws.mean(axis=0) - mean) / sd).max(),
        "final sd error": abs(draws.std(axis=0) / sd - 1).max(),
    }
    print(seed, *(f"{v:.3f}" if isinstance(v, float) else v for v in row.values()), flush=True)
    return row


def main() -> None:
    """Print one line per run, then the totals."""
    import pandas as pd

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=1000)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.runs)
    runs = pd.DataFrame(loky.get_reusable_executor().map(run, seeds))
    runs["passed"] = runs["audited"]
    runs["shifted"] = runs["surrogate shift"] > 0.1
    runs["false passes"] = runs["passed"] & runs["shifted"]
    runs["no verdict"] = runs["verdict"] == "not converged"
    summary = dict.fromkeys(["shifted", "passed", "false passes", "no verdict"], "sum")
    summary |= {"final shift": "max", "final sd error": "max", "solves": "median"}
    print(runs.groupby("family").agg(summary).round(3).to_string())
    print(f"False passes: {runs['false passes'].sum()} of {len(runs)}.")
    print(f"RMS of the larger final shift: {np.sqrt((runs['final shift'] ** 2).mean()):.3f} sd.")


if __name__ == "__main__":
    main()
