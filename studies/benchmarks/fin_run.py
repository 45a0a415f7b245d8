"""One cold run on the fin benchmark: ``fin_run.py MODE RESOLUTION SEED OUT``.

Solves are counted here, outside the library: each factorisation, in any process, adds a byte to
a file.
"""

import resource
import sys
import time
from pathlib import Path
from typing import Any

import fin_case
import numpy as np
from harness import Tally

import forward
import inverse
import surrogates


class CountedFin(forward.ThermalFin):
    """The fin, with a tally of its factorisations."""

    tally: Tally

    def factorise(self, *arguments: Any, **keywords: Any) -> Any:
        self.tally()
        return super().factorise(*arguments, **keywords)


def main(mode: str, resolution: str, seed: str, out: str) -> None:
    """Save the draws of ln k, the solves, the peak memory and the seconds in `sample`."""
    fin = CountedFin(int(resolution))
    fin.tally = Tally(Path(out).with_suffix(".tally"))
    problem, model = fin_case.problem(fin), {}
    settings = {"default": {}, "exact": {"exact": True}, "sampling": {"ess": 4000}}[mode]
    if mode == "sampling":
        reduced = surrogates.greedy_basis(fin, problem.prior.bounds(), size=24, seed=0)
        problem, system = fin_case.problem(reduced), reduced.projection.system
        model = {"terms": system.terms, "load": system.load, "readout": system.readout}
    started = time.perf_counter()
    result = inverse.sample(problem, seed=int(seed), **settings)
    np.savez(
        out,
        draws=fin_case.log_draws(result),
        seconds=time.perf_counter() - started,
        solves=fin.tally.count,
        gigabytes=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
        **model,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
