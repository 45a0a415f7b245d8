"""POD and its networks beside NumPy, EZyRB and pyMOR. Run `make peers` first.

`--data` is the navier_stokes folder of mathLab's Smithers.
"""

import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from harness import peer, run_parts
from pod_cases import ACKLEY, BURGERS

import forward
import surrogates
from forward.engine import tf

STREAM = """
import resource, sys, time, forward, surrogates
started = time.perf_counter()
runs = forward.Snapshots.read(sys.argv[1], sys.argv[1] + "/runs.csv")
model = surrogates.pod_gp(runs, seed=0)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
print(f"10 GB read and fitted by pod_gp: {peak:.2f} GB, {time.perf_counter() - started:.0f} s")
"""


def folds(data: Path) -> Iterator[tuple[forward.Snapshots, forward.Snapshots]]:
    """Five consecutive folds of the backward-facing step."""
    speed, velocity = (np.load(data / name) for name in ("params.npy", "snapshots_vx.npy"))
    runs = forward.Snapshots({"speed": speed[:, 0]}, {"u": velocity})
    for fold in range(5):
        tested = np.arange(len(runs)) // 100 == fold
        yield runs.take(~tested), runs.take(tested)


def step_errors(options: Namespace) -> None:
    """By the data set's own protocol."""
    for train in (surrogates.pod_gp, surrogates.pod_network, surrogates.pod_ensemble):
        errors = [
            surrogates.validate(train(runs, seed=0), test).error["u"]
            for runs, test in folds(options.data)
        ]
        print(f"{train.__name__} on the step, five folds: {np.mean(errors):.2e}")


def peers(options: Namespace) -> None:
    """Our time to each peer's error, with the training steps doubled until it is reached."""
    tf.constant(0)  # loads the engine before any clock starts
    cases = {"step": next(folds(options.data)), "Burgers": (BURGERS.training(0), BURGERS.test(0))}
    for name, (runs, test) in cases.items():
        (x, u), (test_x, test_u) = as_rows(runs), as_rows(test)
        np.savez(options.scratch / "case.npz", x=x, u=u, test_x=test_x, test_u=test_u)
        rank, steps, error = surrogates.pod(runs, tolerance=1e-10).rank, 125, np.inf
        results = {}
        for library in ("ezyrb", "pymor"):
            command = peer(
                "pod", "peer_pod_networks.py", library, options.scratch / "case.npz", rank
            )
            printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
            results[library] = [float(each) for each in printed.split()[-2:]]
        for library, (goal, their_seconds) in sorted(results.items(), key=lambda item: -item[1][0]):
            while error > goal and steps < 16_000:
                steps, started = 2 * steps, time.perf_counter()
                model = surrogates.pod_network(
                    runs, seed=0, training=surrogates.Training(steps=steps)
                )
                seconds = time.perf_counter() - started
                error = surrogates.validate(model, test).error["u"]
            print(
                f"{name}: {library} {goal:.1e} in {their_seconds:.1f} s; "
                f"ours {error:.1e} in {seconds:.1f} s ({steps} steps)"
            )


def as_rows(runs: forward.Snapshots) -> tuple[np.ndarray, np.ndarray]:
    """One row per snapshot, with time as one more input."""
    (x,), u = runs.parameters.values(), runs.fields["u"]
    if runs.times is None:
        return x[:, None], u
    return np.column_stack([np.repeat(x, len(runs.times)), np.tile(runs.times, len(x))]), np.vstack(
        u
    )


def decomposition(options: Namespace) -> None:
    """160,000 nodes by 400 runs."""
    runs = ACKLEY.training(seed=0, runs=400)
    started = time.perf_counter()
    basis = surrogates.pod(runs)
    ours, centred = time.perf_counter() - started, runs.fields["u"] - basis.mean
    times = []
    for matrix in (centred, centred.T):  # LAPACK's speed depends on the layout
        started = time.perf_counter()
        _, values, _ = np.linalg.svd(matrix, full_matrices=False)
        times.append(time.perf_counter() - started)
    missed = runs.fields["u"] - basis.expand(basis.project(runs.fields["u"]))
    errors = [
        np.linalg.norm(each) / np.linalg.norm(values) for each in (missed, values[basis.rank :])
    ]
    print(
        f"rank {basis.rank}: pod {ours:.2f} s, error {errors[0]:.3e}; "
        f"SVD {min(times):.2f} s, {errors[1]:.3e}"
    )


def streaming(options: Namespace) -> None:
    """A set that is five times the memory allowed."""
    x, widths = np.linspace(-1, 1, 1_000_000), np.random.default_rng(0).uniform(0.1, 1, 1250)
    for run, width in enumerate(widths):
        np.save(options.scratch / f"{run}.npy", 1 / (width**2 + x**2))
    (options.scratch / "runs.csv").write_text(
        "run,width\n" + "".join(f"{i},{w}\n" for i, w in enumerate(widths))
    )
    subprocess.run([sys.executable, "-c", STREAM, options.scratch], check=True)


if __name__ == "__main__":
    run_parts(__doc__, streaming, decomposition, peers, step_errors)
