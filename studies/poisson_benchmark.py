"""Aristoff and Bangerth's benchmark: 64 coefficients of a membrane, from 169 deflections.

SIAM Review 65(4), 2023. The folder holds z_hat.txt, the measurements in deal.II's code gallery
(MCMC-Laplace), and perhaps the paper's means as posterior_means.csv.
"""

import argparse
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import ufl
from dolfinx import fem, mesh
from mpi4py import MPI
from xarray import DataTree

import forward
import inverse


def membrane(blocks: int = 8) -> forward.Model:
    """−∇·(a∇u) = 10, with a = theta[i + blocks j] in block (i, j), and u = 0 at the edge."""
    square = mesh.create_unit_square(MPI.COMM_SELF, 32, 32, mesh.CellType.quadrilateral)
    space = fem.functionspace(square, ("Lagrange", 1))
    u, v = fem.Function(space), ufl.TestFunction(space)
    a = fem.Function(fem.functionspace(square, ("DG", 0)))
    edge = fem.locate_dofs_geometrical(space, lambda x: np.isclose(abs(x[:2] - 0.5).max(0), 0.5))
    block = forward.Regions(a, lambda x: np.floor(blocks * x[0]) + blocks * np.floor(blocks * x[1]))
    return forward.from_forms(
        (a * ufl.dot(ufl.grad(u), ufl.grad(v)) - 10 * v) * ufl.dx,
        u,
        bcs=[fem.dirichletbc(0.0, edge, space)],
        parameters={"theta": block},
        observations={f"z{i}_{j}": (i / 14, j / 14) for i in range(1, 14) for j in range(1, 14)},
    )


def problem(folder: Path | None, blocks: int = 8) -> inverse.Problem:
    """Without a folder, the data are those of a uniform membrane."""
    model = membrane(blocks)
    if folder is None:
        (measured,) = model.evaluate({"theta": np.ones((1, blocks**2))})
    else:
        measured = np.loadtxt(folder / "z_hat.txt")
    # The paper's exp(−ln²θ / 8) is a density in θ itself, which puts the mean of ln θ at 4.
    prior = inverse.Prior({"theta": inverse.LogNormal(4, 2, size=blocks**2)})
    data = inverse.Observations(dict(zip(model.outputs, measured, strict=True)), noise=0.05)
    return inverse.Problem(model, prior, data)


def compare(result: DataTree, table: Path) -> None:
    """Print how far the means lie from the published ones, without the suspect pair 1 and 8.

    Some means rest on values near 1,000 that have a probability near 1e-4. A run that meets none
    underrates its own error, so the published errors, scaled to this run's length, are a floor.
    """
    _, published, margin = np.loadtxt(table, delimiter=",", skiprows=1, unpack=True)
    gaps = result.posterior["theta"].mean(("chain", "draw")).values - published
    own = np.hypot(az.mcse(result)["theta"].values, margin / 2)
    scaled = margin * np.median(own / margin)
    for kind, errors in (("own", own), ("floored", np.maximum(own, scaled))):
        misses = np.delete(abs(gaps) / errors, [1, 8])
        print(
            f"By its {kind} standard errors, {(misses < 3).sum()} of 62 means lie within 3 of the "
            f"published ones: median {np.median(misses):.2f}, worst {misses.max():.1f}."
        )


def main() -> None:
    """Sample, compare with the published means, and draw the posterior."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the benchmark's folder")
    parser.add_argument("--out", type=Path, default=Path("out/poisson_benchmark"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--ess", type=int, default=6000)
    parser.add_argument("--quick", action="store_true", help="use 2 × 2 blocks")
    options = parser.parse_args()
    if options.data is None and not options.quick:
        parser.error("--data must name the folder that holds z_hat.txt")
    options.out.mkdir(parents=True, exist_ok=True)

    blocks = 2 if options.quick else 8
    # A solve takes less than a millisecond, so no surrogate would save any time.
    result = inverse.sample(
        problem(options.data, blocks),
        seed=options.seed,
        surrogate=None,
        sampler=inverse.HMC(chains=8 if options.quick else 64),
        ess=100 if options.quick else options.ess,
        start="laplace",
    )
    result.to_netcdf(options.out / "result.nc")
    theta = result.posterior["theta"]
    if not options.quick and (table := options.data / "posterior_means.csv").is_file():
        compare(result, table)

    figure, both = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
    for axes, name in zip(both, ("mean", "std"), strict=True):
        values = getattr(np.log(theta), name)(("chain", "draw")).values.reshape(blocks, blocks)
        figure.colorbar(axes.imshow(values, origin="lower", extent=(0, 1, 0, 1)))
        axes.set(title=f"Posterior {name.replace('std', 'sd')} of ln θ", xlabel="x", ylabel="y")
    figure.savefig(options.out / "theta.png", dpi=150)


if __name__ == "__main__":
    main()
