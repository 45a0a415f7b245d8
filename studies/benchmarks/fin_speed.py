"""The fin benchmark beside its peers, each on two cores. Run `make peers` first."""

import os
import subprocess
import sys
import time
from argparse import Namespace
from pathlib import Path

import arviz as az
import numpy as np
from harness import HERE, ess, peer, run_parts
from peer_dolfinx import region_means

import forward
from forward.threads import WORKER_ENVIRONMENT

RESOLUTION = 16
ESS = 1000


def converged(draws: np.ndarray) -> bool:
    """The finish line, the same for everyone."""
    return draws.shape[1] > 100 and ess(draws) >= ESS and az.rhat(draws).max() <= 1.01


def ours(
    mode: str, scratch: Path, resolution: int = RESOLUTION, seed: int = 0, engine: str = ""
) -> dict:
    """One run of fin_run.py, with its wall time from the start of the process."""
    out, started = scratch / f"{mode}.npz", time.perf_counter()
    command = [sys.executable, HERE / "fin_run.py", mode, str(resolution), str(seed), out]
    subprocess.run(
        command, check=True, capture_output=True, env=os.environ | {"RETRODICT_ENGINE": engine}
    )
    return {"wall": time.perf_counter() - started, **np.load(out)}


def cold(options: Namespace) -> None:
    """Our own runs from a cold process."""
    for mode, engine in (("default", "tensorflow"), ("default", "jax"), ("exact", "tensorflow")):
        for seed in range(3):
            run = ours(mode, options.scratch, seed=seed, engine=engine)
            print(
                f"retrodict {mode} on {engine}: {run['wall']:.1f} s, {run['solves']} solves, "
                f"{run['gigabytes']:.2f} GB, ESS {ess(run['draws']):.0f}, "
                f"{run['solves'] / ess(run['draws']):.2f} solves each, "
                f"converged {converged(run['draws'])}"
            )


def tinyda(options: Namespace) -> None:
    """Two chains in two processes, credited with the first moment at which they had converged."""
    for setup, subchain in (
        ("tuned", 50),
        ("tuned", 100),
        ("tuned", 200),
        ("plain", 100),
        ("plain", 300),
    ):
        files, started = (
            [options.scratch / f"{setup}{subchain}-{seed}" for seed in (1, 2)],
            time.time(),
        )
        command = peer("tinyda", "peer_tinyda.py", RESOLUTION, subchain)
        chains = [
            subprocess.Popen(
                [*command, str(seed), setup, file], env=os.environ | WORKER_ENVIRONMENT
            )
            for seed, file in enumerate(files, start=1)
        ]
        try:
            while True:
                time.sleep(15)
                if any(chain.poll() is not None for chain in chains):
                    raise RuntimeError("tinyDA stopped; did you run `make peers`?")
                logs = [np.loadtxt(file.read_text().splitlines()[:-1]) for file in files]
                length = min(map(len, logs))
                log = np.array([each[:length] for each in logs])
                if converged(log[..., 2:]):
                    break
        finally:
            for chain in chains:
                chain.kill()
        end = next(n for n in [*range(300, length, 10), length] if converged(log[:, :n, 2:]))
        seconds, solves = log[:, end - 1, 0].max() - started, log[:, end - 1, 1].sum()
        print(f"tinyDA {setup}, subchain {subchain}: {seconds:.1f} s, {solves:.0f} solves")


def sampling(options: Namespace) -> None:
    """To ESS 4,000 on one reduced model, with compilation and warm-up, without imports."""
    for engine in ("tensorflow", "jax"):
        run = ours("sampling", options.scratch, engine=engine)
        report_rate(f"retrodict on {engine}", ess(run["draws"]), run["seconds"])
    for method, chains in (("parallel", 2), ("vectorized", 16)):
        draws, size, out = 8000, 0.0, options.scratch / "numpyro.npz"
        while size < 4000:
            settings = [options.scratch / "sampling.npz", str(draws), method, str(chains), out]
            subprocess.run(
                peer("numpyro", "peer_numpyro.py", *settings),
                check=True,
                env=os.environ | WORKER_ENVIRONMENT,
            )
            size, seconds = ess(np.load(out)["draws"]), np.load(out)["seconds"]
            draws = int(draws * min(4400 / size, 3))
        report_rate(f"NumPyro NUTS, {chains} {method} chains", size, seconds)


def report_rate(contender: str, size: float, seconds: float) -> None:
    """One line of the comparison."""
    print(f"{contender}: ESS {size:.0f} in {seconds:.1f} s, {size / seconds:.0f} per second")


def one_solve(options: Namespace) -> None:
    """The median of twenty solves at different conductivities."""
    for resolution in (3, 8, 16, 32):
        fin, theirs = forward.ThermalFin(resolution), region_means(resolution)
        times = []
        for k in np.random.default_rng(0).lognormal(size=(20, 5)):
            start = time.perf_counter()
            expected = theirs(k)
            middle = time.perf_counter()
            outputs = fin.evaluate(dict(zip(fin.parameters, k, strict=True)))
            times.append([middle - start, time.perf_counter() - middle])
            np.testing.assert_allclose(outputs[0, :9], expected, rtol=1e-7)
        theirs_ms, own = 1000 * np.median(times, axis=0)
        print(f"resolution {resolution}: {own:.2f} ms, LinearProblem {theirs_ms:.2f} ms")


def resolutions(options: Namespace) -> None:
    """The solves must not grow with the mesh."""
    for resolution in (8, 16, 32):
        run = ours("default", options.scratch, resolution)
        print(f"resolution {resolution}: {run['solves']} solves, {run['wall']:.1f} s")


if __name__ == "__main__":
    run_parts(__doc__, cold, tinyda, sampling, one_solve, resolutions)
