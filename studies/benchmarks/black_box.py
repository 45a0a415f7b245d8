"""Black boxes beside emcee and tinyDA, on a cluster, and under kills. Run `make peers` first.

`--data` is the folder of posteriordb's hudson_lynx_hare, with its reference draws.
"""

import functools
import os
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import black_box_cases as cases
import cloudpickle
import fin_case
import numpy as np
from harness import HERE, Tally, ess, peer, run_parts

import forward
import inverse
from forward.threads import WORKER_ENVIRONMENT

type Function = Callable[..., Any]


def ours(
    name: str,
    problem_of: Callable[[Function], inverse.Problem],
    function: Function,
    options: Namespace,
    *,
    truth: tuple[np.ndarray, np.ndarray] | None = None,
    view: Callable[[np.ndarray], np.ndarray] = np.asarray,
    **settings: Any,
) -> np.ndarray:
    """One line per seed, and the last run's draws (n, unknowns). The solver counts its calls."""
    for seed in options.seeds:
        tally = Tally(options.scratch / "tally")

        def counted(*arguments: Any, count: Tally = tally, **keywords: Any) -> Any:
            count()
            return function(*arguments, **keywords)

        result = inverse.sample(problem_of(counted), seed=seed, **settings)
        columns = [np.atleast_3d(each) for each in result.posterior.data_vars.values()]
        chains = view(np.concatenate(columns, axis=2))
        draws, against = np.vstack(chains), ""
        if truth:
            shift = abs((draws.mean(axis=0) - truth[0]) / truth[1]).max()
            widths = abs(draws.std(axis=0) / truth[1] - 1).max()
            against = f", means off by {shift:.3f} sd, sds by {widths:.1%}"
        print(
            f"{name}, seed {seed}: {result.attrs['verdict']}, {tally.count} solves, "
            f"ESS {ess(chains):.0f}, {result.attrs['seconds']:.0f} s{against}"
        )
    return draws


def peers(log_density: Function, draws: np.ndarray, solves: int, options: Namespace) -> None:
    """Each peer's solves per thousand effective draws, from a run of this many."""
    if options.alone:
        return
    job, running = options.scratch / "job.pickle", {}
    job.write_bytes(cloudpickle.dumps((log_density, draws.tolist())))
    for name in ("emcee", "tinyDA"):
        command = peer("tinyda", "peer_samplers.py", name, job, solves, job.with_name(name))
        path = {"PYTHONPATH": f"{HERE}{os.pathsep}{HERE.parent}"}
        running[name] = subprocess.Popen(command, env=os.environ | WORKER_ENVIRONMENT | path)
    for name, process in running.items():
        if process.wait():
            raise RuntimeError(f"{name} stopped; did you run `make peers`?")
        size = ess(np.load(job.with_name(f"{name}.npy")))
        print(f"  {name}: ESS {size:.0f} in {solves} solves, {1000 * solves / size:,.0f} per 1,000")


def small(options: Namespace) -> None:
    """Two and three parameters, against quadrature."""
    for name, case in cases.SMALL.items():
        draws = ours(name, case.problem, case.function, options, truth=case.moments())
        peers(case.bounded_log_density, draws, 100_000, options)


def fin(options: Namespace) -> None:
    """The fin benchmark, with its operators hidden."""

    def problem(function: Function) -> inverse.Problem:
        names = [f"k{j}" for j in range(1, 6)]
        return fin_case.problem(forward.from_function(function, names, fin_case.OBSERVED))

    truth = fin_case.REFERENCE_MEAN, fin_case.REFERENCE_SD
    draws = ours("fin", problem, fin_case.black_box, options, truth=truth, view=np.log)
    peers(fin_case.log_density, draws, 60_000, options)


def lynx_hare(options: Namespace) -> None:
    """With both noise scales inferred."""
    import lynx_hare as study

    pelts = study.read_pelts(options.data)
    reference = np.vstack(np.load(options.data / "reference_draws.npz")["draws"])

    def problem(function: Function) -> inverse.Problem:
        return study.problem(
            pelts, forward.from_function(function, study.PARAMETERS, study.OUTPUTS)
        )

    truth = reference.mean(axis=0), reference.std(axis=0)
    ours("lynx and hare", problem, study.populations, options, truth=truth)
    density = functools.partial(cases.lynx_hare_log_density, study.populations, pelts.tolist())
    peers(density, np.log(reference), 100_000, options)


def diffusion(options: Namespace) -> None:
    """Twenty modes."""
    case = cases.diffusion_case()
    draws = ours("diffusion", case.problem, case.function, options)
    peers(cases.diffusion_log_density, draws, 300_000, options)


def long_diffusion(options: Namespace) -> None:
    """The training solves are those that the result does not hold."""
    case, tally = cases.diffusion_case(), Tally(options.scratch / "tally")
    problem = case.problem(lambda x: tally() or case.function(x))
    result = inverse.sample(problem, seed=options.seeds[0], exact=True, ess=30_000)
    chains = result.posterior["x"].values
    size, sampled = ess(chains), chains[..., 0].size
    print(
        f"long diffusion: ESS {size:.0f} from {sampled} solves, {size / sampled:.2f} each, after "
        f"{tally.count - sampled} training solves; {result.attrs['seconds']:.0f} s"
    )


def dask(options: Namespace) -> None:
    """32 worker processes, and a solver that sleeps."""
    from distributed import Client

    def sleeping(seconds: float) -> Function:
        return lambda x: time.sleep(seconds) or cases.SMALL["curved"].function(x)

    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with Client(n_workers=32, memory_limit=0, silence_logs=50, **settings) as client:
        for seconds, count in ((0.01, 320), (2, 640)):  # the first starts the solver's processes
            problem, started = cases.SMALL["curved"].problem(sleeping(seconds)), time.perf_counter()
            forward.sweep(problem.model, problem.prior.draw(count, seed=0), executor=client)
            wall = time.perf_counter() - started
            print(
                f"sweep of {count} at {seconds} s: {wall:.1f} s, {count * seconds / 32 / wall:.0%}"
            )
        for seconds in (5, 30):
            problem = cases.SMALL["curved"].problem(sleeping(seconds))
            attrs = inverse.sample(problem, seed=0, batch=32, executor=client).attrs
            solves, wall = attrs["full_solves"], attrs["seconds"]
            print(
                f"sample at {seconds} s: {solves} solves in {attrs['rounds']} rounds, "
                f"{wall:.0f} s, {solves * seconds / 32 / wall:.0%}"
            )


def kills(options: Namespace) -> None:
    """Twenty times, at random moments."""
    found = killed_and_resumed(options.scratch, 20, options.seeds[0])
    print("{} kills, {} solves repeated, the same draws: {}".format(*found))


def killed_and_resumed(
    folder: Any, count: int, seed: int, sampler: str = "HMC"
) -> tuple[int, int, bool]:
    """Kill a run at moments spread over its solves, and compare it with an undisturbed one."""

    def start(name: str) -> subprocess.Popen:
        command = [sys.executable, HERE / "resumable_run.py", folder / name, sampler]
        return subprocess.Popen(command, stderr=subprocess.DEVNULL)

    def solves(name: str) -> list[str]:
        return (folder / f"{name}.log").read_text().splitlines()

    start("whole").wait()
    (folder / "killed.log").touch()
    rng, landed = np.random.default_rng(seed), 0
    for goal in np.sort(rng.choice(len(solves("whole")), count, replace=False)):
        process = start("killed")
        while len(solves("killed")) < goal and process.poll() is None:
            time.sleep(0.01)
        time.sleep(rng.exponential(0.05))
        process.kill()
        landed += process.wait() != 0
    start("killed").wait()
    same = np.array_equal(*(np.load(folder / f"{name}.npy") for name in ("whole", "killed")))
    repeated = len(solves("killed")) - len(set(solves("killed")))
    return landed, repeated, same


if __name__ == "__main__":
    run_parts(__doc__, small, fin, lynx_hare, diffusion, long_diffusion, dask, kills)
