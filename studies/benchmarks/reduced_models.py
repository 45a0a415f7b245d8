"""Reduced bases, their bound, their learned error and its tuning. Run `make peers` first."""

import functools
import itertools
import json
import subprocess
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import numpy as np
from harness import peer, run_parts, timed
from scipy import sparse

import forward
import inverse
import surrogates
from forward.engine import tf

BOX = {f"k{j}": (0.1, 10) for j in range(1, 6)}
GOALS = (3e-2, 1e-2, 3e-3, 1e-3, 3e-4, 1e-4)
SLIDES_BOX = dict.fromkeys(BOX, (0.1, 1))


def rate(evaluate: Callable[[Any], Any], batch: dict) -> float:
    """Runs per second, once compiled."""
    evaluate(batch)
    return len(next(iter(batch.values()))) / timed(lambda: evaluate(batch))[1]


def swept(fin: forward.ThermalFin, box: dict, count: int, seed: int) -> forward.Snapshots:
    """Without fields; uniform in the slides' box, and log-uniform in the wide one."""
    kind = inverse.Uniform if box is SLIDES_BOX else inverse.LogUniform
    k = inverse.Prior({name: kind(*limits) for name, limits in box.items()}).draw(count, seed)
    return forward.Snapshots(k, {}, outputs=dict(zip(fin.outputs, fin.evaluate(k).T, strict=True)))


def misses(model: Any, test: forward.Snapshots) -> np.ndarray:
    """Shape (runs, the model's outputs)."""
    truth = np.column_stack([test.outputs[name] for name in model.outputs])
    return truth - model.evaluate(test.parameters)


@functools.cache
def slides_setting() -> tuple[Any, forward.Snapshots, Callable[[Any], str]]:
    """Ten least-squares modes, 4,000 runs of the mean temperature, and a judge with 1,000 more."""
    fin = forward.ThermalFin(8)
    rom = surrogates.greedy_basis(fin, SLIDES_BOX, size=10, seed=0, projection="least_squares")
    runs, test = swept(fin, SLIDES_BOX, 4000, seed=1), swept(fin, SLIDES_BOX, 1000, seed=2)
    error = abs(misses(rom, test)[:, rom.outputs.index("mean")])

    def judged(corrected: Any) -> str:
        left = abs(misses(corrected, test)[:, 0])
        return f"summed {left.sum() / error.sum():.3%}, mean relative {(left / error).mean():.3%}"

    return (
        rom,
        forward.Snapshots(runs.parameters, {}, outputs={"mean": runs.outputs["mean"]}),
        judged,
    )


def slides(options: Namespace) -> None:
    """The correction's error, for each choice of inputs."""
    rom, runs, judged = slides_setting()
    choices = (["parameters"], ["parameters", "coordinates"], ["parameters", "residual"])
    for settings in ({}, *({"members": 1, "inputs": each} for each in choices)):
        for seed in options.seeds:
            train = functools.partial(surrogates.learn_error, rom, runs, seed=seed, **settings)
            corrected, seconds = timed(train)
            print(
                f"{settings or 'the defaults'}, seed {seed}: {judged(corrected)}, {seconds:.0f} s"
            )


def tuning(options: Namespace) -> None:
    """Fifty trials by each method, judged on the test set that neither has seen."""
    rom, runs, judged = slides_setting()
    errors = surrogates.reduced.corrected.error_runs(rom, runs)
    for seed in options.seeds:
        for method in ("bayes", "random"):
            search, seconds = timed(
                functools.partial(surrogates.tune, errors, seed=seed, method=method)
            )
            corrected = surrogates.learn_error(rom, runs, seed=seed, training=search.best)
            scores = [each.error for each in search.trials]
            print(
                f"{method}, seed {seed}: {seconds:.0f} s; held out, the default {scores[0]:.3%}, "
                f"the best {min(scores):.3%}, the median {np.median(scores):.2%}; "
                f"test {judged(corrected)}\n  {search.best}"
            )


def choosing(options: Namespace) -> None:
    """Every kind of surrogate on one test set, with its costs."""
    fin = forward.ThermalFin(8)
    (runs, sweeping), test = timed(lambda: swept(fin, BOX, 4000, 1)), swept(fin, BOX, 1000, 2)
    batch = {name: np.tile(values, 20) for name, values in test.parameters.items()}
    tf.constant(0)  # loads the engine before any clock starts

    def basis(size: int) -> Any:
        return surrogates.greedy_basis(fin, BOX, size=size, seed=0)

    few = runs.take(np.arange(40))
    for name, solves, build in (
        *((f"{n} Galerkin modes", n, functools.partial(basis, n)) for n in (10, 20, 30, 40)),
        ("10 modes, corrected", 4010, lambda: surrogates.learn_error(basis(10), runs, seed=0)),
        ("10 modes, corrected", 50, lambda: surrogates.learn_error(basis(10), few, seed=0)),
        ("a network alone", 4000, lambda: surrogates.pod_network(runs, seed=0)),
        ("a Gaussian process alone", 40, lambda: surrogates.pod_gp(few, seed=0)),
    ):
        model, seconds = timed(build)
        seconds += sweeping * (solves >= 4000)
        errors = np.linalg.norm(misses(model, test), axis=1)
        print(
            f"{name}, {solves} solves: mean error {errors.mean():.1e}, worst {errors.max():.1e}, "
            f"built in {seconds:.1f} s, {rate(model.evaluate, batch):,.0f} runs per second"
        )


def bound(options: Namespace) -> None:
    """At 10,000 parameters, for every output."""
    fin = forward.ThermalFin(8)
    test = swept(fin, BOX, 10_000, seed=3)
    for size in (10, 20, 40):
        rom = surrogates.greedy_basis(fin, BOX, size=size, seed=0)
        ratios = rom.bound(test.parameters) / abs(misses(rom, test))
        print(
            f"{size} modes: effectivity from {ratios.min():.2f}, median {np.median(ratios):.0f}; "
            f"for the root {np.median(ratios[:, -1]):.1f}"
        )


def pymor(options: Namespace) -> None:
    """The same matrices, and the worst output error at 1,000 points of the box and its corners."""
    fin, folder = forward.ThermalFin(8), options.scratch
    corners, full = [*itertools.product([-1, 1], repeat=5)], fin.system
    k = 10 ** np.vstack([np.random.default_rng(4).uniform(-1, 1, (1000, 5)), corners])
    truth = fin.evaluate(test := dict(zip(BOX, k.T, strict=True)))
    for q, term in enumerate(full.terms):
        sparse.save_npz(folder / f"term{q}.npz", term)
    np.savez(folder / "fin.npz", load=full.load, readout=full.readout.toarray(), k=k, truth=truth)

    def report(name: str, seconds: float, rate: float, errors: list[float]) -> None:
        sizes = [1 + int(np.argmax([*np.less(errors, goal), True])) for goal in GOALS]
        print(
            f"{name}: built in {seconds:.2f} s, {rate:,.0f} per second; sizes {sizes} for {GOALS}"
        )

    for seed in options.seeds:
        build = functools.partial(surrogates.greedy_basis, fin, BOX, seed=seed)
        rom, seconds = timed(functools.partial(build, size=40))
        nested = (build(size=n).evaluate(test) for n in range(1, 41))
        errors = [np.linalg.norm(outputs - truth, axis=1).max() for outputs in nested]
        report(f"retrodict, seed {seed}", seconds, rate(rom.evaluate, test), errors)
    for design, points in (("random", 100), ("random", 1000), ("grid", 243), ("grid", 1024)):
        printed = subprocess.check_output(peer("pod", "peer_pymor.py", folder, design, points))
        report(f"pyMOR, {points} {design} points", **json.loads(printed.splitlines()[-1]))


def burgers(options: Namespace) -> None:
    """The full model on both cores, against batches of the reduced one."""
    model, prior = forward.Burgers(), inverse.Prior({"viscosity": inverse.Uniform(0.001, 0.01)})
    forward.sweep(model, prior.draw(32, seed=0))  # starts the workers
    test, seconds = timed(lambda: forward.sweep(model, prior.draw(64, seed=1)))
    truth, batch = test.fields["u"], prior.draw(1024, seed=2)
    for size in (16, 18, 20):
        rom = surrogates.greedy_basis(model, prior.bounds(), size=size, seed=0)
        errors = np.linalg.norm(rom.fields(test.parameters)["u"] - truth, axis=2)
        errors, speed = (
            (errors / np.linalg.norm(truth, axis=2)).mean(axis=1),
            rate(rom.evaluate, batch),
        )
        print(
            f"{size} modes from {rom.full_solves} runs: error {errors.mean():.3%}, worst run "
            f"{errors.max():.3%}; {1000 / speed:.2f} ms against {1000 * seconds / 64:.0f} ms, "
            f"{speed * seconds / 64:.0f} times faster"
        )


if __name__ == "__main__":
    run_parts(__doc__, slides, choosing, bound, pymor, burgers, tuning)
