"""Fields as unknowns: Aristoff and Bangerth's membrane, diffusion beside CUQIpy, and the fin."""

import argparse
import subprocess
import sys

import loky
import numpy as np
from harness import HERE, ess, peer, run_parts, timed

import inverse
from forward.threads import one_thread

_METROPOLIS_STEPS, _THINNING, _STEP = 1_000_000, 100, 0.09


def _metropolis(problem: tuple, start: np.ndarray, seed: int) -> np.ndarray:
    """The benchmark's own sampler: every θ times exp(N(0, 0.09²))."""
    (model, measured), rng = problem, np.random.default_rng(seed)

    def density(x: np.ndarray) -> float:
        misfit = (model.solve({"theta": np.exp(x)}).outputs - measured) / 0.05
        return -(misfit @ misfit) / 2 - ((x - 4) ** 2).sum() / 8

    with one_thread():
        x, here, kept = start, density(start), []
        for step in range(_METROPOLIS_STEPS):
            if (there := density(moved := rng.normal(x, _STEP))) - here > -rng.exponential():
                x, here = moved, there
            if step % _THINNING == 0:
                kept.append(x)
    return np.array(kept)


def membrane(options: argparse.Namespace) -> None:
    """Both on two cores. Metropolis starts from our draws, and pays no burn-in."""
    import poisson_benchmark

    problem = poisson_benchmark.problem(options.data)
    result = inverse.sample(
        problem, seed=0, surrogate=None, sampler=inverse.HMC(chains=64), ess=6000
    )
    if (table := options.data / "posterior_means.csv").is_file():
        poisson_benchmark.compare(result, table)
    draws, seconds = np.log(result.posterior["theta"].values), result.attrs["seconds"]
    print(f"{result.attrs['full_solves']:,} full solves")
    print(
        f"retrodict: ESS {ess(draws):.0f} in {seconds:.0f} s, {ess(draws) / seconds:.3g} per second"
    )
    given = [(problem.model, problem.observations.values)] * 2, draws[:2, -1], (0, 1)
    chains, seconds = timed(lambda: list(loky.get_reusable_executor(2).map(_metropolis, *given)))
    size = ess(np.array(chains))
    print(f"Metropolis: ESS {size:.1f} in {seconds:.0f} s, {size / seconds:.3g} per second")


def diffusion(options: argparse.Namespace) -> None:
    """Ours from the start of the process; CUQIpy's two chains from after their imports."""
    out = options.scratch / "ours.npz"
    for seed in options.seeds:
        command = [sys.executable, HERE / "field_cases.py", str(seed), out]
        _, seconds = timed(lambda c=command: subprocess.run(c, check=True, capture_output=True))
        ours = dict(np.load(out))
        print(
            f"retrodict: ESS {ess(ours['draws']):.0f}, {ours['solves']} solves, {seconds:.1f} s, "
            f"of which {ours['seconds']:.1f} in sample"
        )
    files = [options.scratch / f"{seed}.npz" for seed in (0, 1)]
    commands = [
        peer("cuqipy", "peer_cuqipy.py", out, seed, 1500, f) for seed, f in enumerate(files)
    ]
    for process in [subprocess.Popen(each, stderr=subprocess.DEVNULL) for each in commands]:
        process.wait()
    draws, warm_up, sampling = (
        np.stack([np.load(f)[key] for f in files]) for key in ("draws", "warm_up", "sampling")
    )
    solves, seconds = (warm_up + sampling * 1000 / ess(draws)).T
    print(f"CUQIpy, scaled to ESS 1,000: {solves.sum():.0f} solves, {seconds.mean():.0f} s")
    gaps = (draws.mean(axis=(0, 1)) - ours["draws"].mean(axis=(0, 1))) / draws.std(axis=(0, 1))
    print(f"The two posteriors' means differ by at most {abs(gaps).max():.2f} sd")


def fin(options: argparse.Namespace) -> None:
    """With four times the cells, and with twice the modes."""
    import fin_field

    for resolution, modes in ((8, 100), (16, 100), (8, 200)):
        for seed in options.seeds:
            attrs = inverse.sample(fin_field.problem(resolution, modes), seed=seed).attrs
            print(
                f"resolution {resolution}, {modes} modes: {attrs['verdict']} in "
                f"{attrs['seconds']:.0f} s, {attrs['full_solves'] / attrs['ess']:.2f} solves and "
                f"{attrs['adjoint_solves'] / attrs['ess']:.1f} adjoint solves per effective draw"
            )


if __name__ == "__main__":
    run_parts(__doc__, membrane, diffusion, fin)
