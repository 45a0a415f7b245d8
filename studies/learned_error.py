"""The fin through a small reduced basis whose error a tuned network learns.

It draws the error against the basis size, and the true error against the predicted one. Then it
samples the posterior with the network and without it.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import forward
import inverse
import surrogates

SIZE = 10


def main() -> None:
    """Build, correct, and sample under HMC and under emcee."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path(__file__).with_name("sensors.csv"))
    parser.add_argument("--out", type=Path, default=Path("out/learned_error"))
    parser.add_argument("--quick", action="store_true", help="a coarse mesh and little tuning")
    options = parser.parse_args()
    out, quick = options.out, options.quick
    out.mkdir(parents=True, exist_ok=True)

    fin = forward.ThermalFin(resolution=2 if quick else 8)
    prior = inverse.Prior({k: inverse.LogNormal(0, 1) for k in fin.parameters})
    problem = inverse.Problem(fin, prior, inverse.Observations.read(options.data, noise=0.005))
    runs = forward.sweep(fin, prior.draw(2000 if quick else 4000, seed=1))
    test = forward.sweep(fin, prior.draw(100 if quick else 500, seed=2))
    sizes = [5, 10] if quick else [2, 5, 10, 15, 20, 25, 30, 40]
    draw_convergence(fin, prior, runs, test, sizes).savefig(out / "basis_size.png", dpi=150)

    rom = surrogates.greedy_basis(fin, prior.bounds(), size=SIZE, seed=0)
    effort = {"training": surrogates.Training(steps=3000)} if quick else {"trials": 20}
    fast = surrogates.learn_error(rom, runs, seed=3, store=out / "store", **effort)
    draw_errors(rom, fast, test).savefig(out / "predicted_error.png", dpi=150)
    if fast.search:
        fast.search.plot_convergence().savefig(out / "tuning.png", dpi=150)
        fast.search.plot_dependence().savefig(out / "dependence.png", dpi=150)

    # A saved basis cannot be refined, so the one audit that it can afford judges these vectors.
    surrogates.save(rom, out / "basis.npz")
    try:
        inverse.sample(problem, surrogate=surrogates.load(out / "basis.npz"), max_solves=80, seed=4)
    except inverse.NotConverged as error:
        print(f"basis alone: {error}")
    tolerance = 0.2 if quick else 0.1  # since a quick network is a rough one
    for label, sampler in (("emcee", inverse.Emcee()), ("HMC", inverse.HMC()))[quick:]:
        result = inverse.sample(
            problem, surrogate=fast, sampler=sampler, tolerance=tolerance, seed=4
        )
        logarithms = np.log(result.posterior.to_dataset().to_dataarray())
        print(
            f"{label}: {result.attrs['verdict']} after {result.attrs['full_solves']} more solves; "
            f"ln k = {logarithms.mean(('chain', 'draw')).values.round(3)} "
            f"± {logarithms.std(('chain', 'draw')).values.round(3)}"
        )
    result.to_netcdf(out / "result.nc")


def outputs_of(runs: forward.Snapshots) -> np.ndarray:
    """Shape (runs, outputs)."""
    return np.column_stack(list(runs.outputs.values()))


def pod_outputs(fin: forward.ThermalFin, states: np.ndarray, test: forward.Snapshots) -> np.ndarray:
    """The Galerkin solution on the span of some states."""
    basis, full = np.linalg.qr(states.T)[0], fin.system
    terms = np.stack([basis.T @ (term @ basis) for term in full.terms])
    k = np.column_stack(list(test.parameters.values()))
    coordinates = np.linalg.solve(terms[0] + np.tensordot(k, terms[1:], 1), basis.T @ full.load)
    return coordinates @ (full.readout @ basis).T


def draw_convergence(
    fin: forward.ThermalFin,
    prior: inverse.Prior,
    runs: forward.Snapshots,
    test: forward.Snapshots,
    sizes: list[int],
) -> plt.Figure:
    """The greedy basis spends a solve per vector, and the POD has a hundred for any size."""
    modes = np.linalg.svd(runs.fields["temperature"][:100], full_matrices=False)[2]
    greedy = (surrogates.greedy_basis(fin, prior.bounds(), size=n, seed=0) for n in sizes)
    curves = {
        "greedy": [rom.evaluate(test.parameters) for rom in greedy],
        "POD of 100 random runs": [pod_outputs(fin, modes[:n], test) for n in sizes],
    }
    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    for at, (label, outputs) in enumerate(curves.items()):
        errors = np.linalg.norm(outputs - outputs_of(test), axis=2)
        axes.semilogy(sizes, errors.max(axis=1), f"C{at}o-", label=f"{label}, worst")
        axes.semilogy(sizes, errors.mean(axis=1), f"C{at}o:", label=f"{label}, mean")
    axes.set(xlabel="basis vectors", ylabel="length of the output error, over the prior")
    axes.legend()
    return figure


def draw_errors(
    rom: surrogates.ReducedModel, fast: surrogates.CorrectedModel, test: forward.Snapshots
) -> plt.Figure:
    """The mean temperature's error, on runs that the network has never seen."""
    column = rom.outputs.index("mean")
    reduced, corrected = (each.evaluate(test.parameters)[:, column] for each in (rom, fast))
    true, predicted = test.outputs["mean"] - reduced, corrected - reduced
    figure, axes = plt.subplots(figsize=(5, 5), layout="constrained")
    axes.axline((0, 0), slope=1, color="black", linewidth=1)
    axes.plot(true, predicted, ".", alpha=0.5)
    missed = abs(true - predicted).sum() / abs(true).sum()
    axes.set(xlabel="true error", ylabel="predicted error", title=f"{missed:.2%} of it is missed")
    return figure


if __name__ == "__main__":
    main()
