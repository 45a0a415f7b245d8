"""A run to kill: ``resumable_run.py NAME SAMPLER`` keeps NAME/, NAME.log and NAME.npy."""

import sys
import time
from pathlib import Path

import numpy as np
from black_box_cases import SMALL

import inverse

name, case = sys.argv[1], SMALL["curved"]


def solve(x: np.ndarray) -> list[float]:
    """Logs each solve as it finishes."""
    time.sleep(0.02)
    outputs = case.function(x)
    with Path(f"{name}.log").open("a") as log:
        log.write(f"{x.tolist()}\n")
    return outputs


settings = {"exact": True, "ess": 300} if sys.argv[2] == "HMC" else {"sampler": inverse.Emcee()}
result = inverse.sample(case.problem(solve), seed=0, store=name, **settings)
np.save(f"{name}.npy", result.posterior["x"])
