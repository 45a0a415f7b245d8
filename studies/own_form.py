"""A conductivity field that also grows with the temperature, from 25 sensors on a heated plate."""

import argparse
from pathlib import Path

from dolfinx import fem, mesh
from mpi4py import MPI
from ufl import TestFunction, dot, dx, exp, grad

import forward
import inverse

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, default=Path("out/own_form"))
parser.add_argument("--quick", dest="cells", action="store_const", const=8, default=32)
(options := parser.parse_args()).out.mkdir(parents=True, exist_ok=True)

plate = mesh.create_unit_square(MPI.COMM_SELF, options.cells, options.cells)
space = fem.functionspace(plate, ("Lagrange", 1))
u, m, v = fem.Function(space), fem.Function(space), TestFunction(space)
form = (exp(m) * (1 + u**2) * dot(grad(u), grad(v)) - 3 * v) * dx
cold = fem.dirichletbc(0.0, fem.locate_dofs_geometrical(space, lambda x: x[0] < 1e-9), space)
sensors = {f"T{i}{j}": (i / 5, j / 4) for i in range(1, 6) for j in range(5)}
model = forward.from_forms(form, u, bcs=[cold], parameters={"m": m}, observations=sensors)
prior = inverse.Prior({"m": inverse.GaussianField(m, sd=0.5, length=0.6)})
data = inverse.Observations.read(Path(__file__).with_name("plate.csv"), noise=0.005)
result = inverse.sample(inverse.Problem(model, prior, data), seed=0)
result.to_netcdf(options.out / "result.nc")
inverse.plot_field(result, "m").savefig(options.out / "field.png")
