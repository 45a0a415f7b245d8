import meshio
import numpy as np
import pytest
import ufl
import xarray as xr
from dolfinx import fem, mesh
from mpi4py import MPI
from posteriors import LinearGaussian, assert_mean, assert_moments
from scipy import stats
from scipy.spatial.distance import cdist

import forward
import inverse
import surrogates
from forward.nodes import Nodes
from inverse.samplers.mixture import Mixture

KERNELS = {
    "matern": lambda r: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r),
    "squared_exponential": lambda r: np.exp(-(r**2) / 2),
}


def square(cells, *element, grading=1):
    domain = mesh.create_unit_square(MPI.COMM_SELF, cells, cells)
    domain.geometry.x[:] **= grading
    return fem.functionspace(domain, element)


@pytest.mark.parametrize("kernel", KERNELS)
def test_draws_have_the_variance_and_the_correlation_that_were_asked_for(kernel):
    field = inverse.GaussianField(
        square(24, "P", 1), sd=2, length=0.4, mean=5, kernel=kernel, variance=0.995
    )
    draws = inverse.Prior({"m": field}).draw(4096, seed=0)["m"]
    expected = 4 * KERNELS[kernel](cdist(field.nodes.points, field.nodes.points) / 0.4)
    # Four standard errors of independent draws, and what the cut takes from the corners.
    np.testing.assert_allclose(np.cov(draws.T), expected, atol=4 * (4 * (2 / 4096) ** 0.5 + 0.03))
    assert draws.var(axis=0).mean() == pytest.approx(4, rel=0.02)
    assert abs(draws.mean(axis=0) - 5).max() < 0.1


def test_the_modes_are_the_dense_eigenproblems_however_the_mesh_is_graded():
    sizes = []
    for space in (square(20, "DG", 0), square(16, "P", 2, grading=1.7)):
        field = inverse.GaussianField(space, sd=1, length=0.5, modes=30)
        points, masses = field.nodes.points, field.nodes.masses
        gram = field.basis * masses @ field.basis.T
        weighted = KERNELS["matern"](cdist(points, points) / 0.5) * np.outer(masses, masses) ** 0.5
        np.testing.assert_allclose(gram, np.diag(np.linalg.eigvalsh(weighted)[:-31:-1]), atol=2e-5)
        sizes.append(gram.diagonal())
    np.testing.assert_allclose(*sizes, rtol=0.03)


def test_a_field_that_the_mesh_or_the_modes_cannot_show_is_named():
    line = np.linspace(0, 1, 51)
    with pytest.raises(ValueError, match=r"length 0.01 is below the mesh size 0.02.*Refine"):
        inverse.GaussianField(line, sd=1, length=0.01)
    with pytest.warns(inverse.TruncationWarning, match=r"3 modes keep 5\d.\d%.*Raise modes="):
        inverse.GaussianField(line, sd=1, length=0.1, modes=3)
    np.testing.assert_allclose(Nodes.of(line).masses[1:-1], 0.02)


class Source:
    """An unknown source, so that the posterior has a closed form."""

    def __init__(self):
        space = square(10, "P", 1)
        u, m, v = fem.Function(space), fem.Function(space), ufl.TestFunction(space)
        form = (ufl.dot(ufl.grad(u), ufl.grad(v)) / 50 + (u - m) * v) * ufl.dx
        rng = np.random.default_rng(0)
        places = {f"u{index}": at for index, at in enumerate(rng.random((12, 2)))}
        self.model = forward.from_forms(form, u, parameters={"m": m}, observations=places)
        field = inverse.GaussianField(m, sd=1, length=0.4, mean=2, modes=48)
        self.prior, self.matrix = (
            inverse.Prior({"m": field}),
            self.model.evaluate({"m": np.eye(121)}).T,
        )
        measured = rng.normal(self.matrix @ self.prior.draw(1, seed=1)["m"][0], 0.02)
        self.data = inverse.Observations(dict(zip(places, measured, strict=True)), 0.02)
        covariance = field.basis.T @ field.basis
        spread = self.matrix @ covariance @ self.matrix.T + 0.02**2 * np.eye(12)
        gain = covariance @ self.matrix.T @ np.linalg.inv(spread)
        self.mean = field.mean + gain @ (measured - self.matrix @ field.mean)
        # What the modes leave out keeps its prior, whose whole variance is one.
        self.sd = np.sqrt(1 - np.diag(gain @ self.matrix @ covariance))
        self.log_evidence = stats.multivariate_normal(self.matrix @ field.mean, spread).logpdf(
            measured
        )

    def problem(self, kind="forms"):
        matrix, names = self.matrix, (["m"], self.model.outputs)
        models = {
            "forms": self.model,
            "black box": forward.from_function(lambda m: matrix @ m, *names),
            "tensor": forward.from_tensor_function(lambda m: m @ matrix.T, *names),
        }
        return inverse.Problem(models[kind], self.prior, self.data)


@pytest.fixture(scope="module")
def source():
    return Source()


def test_laplace_is_exact_for_a_linear_field_and_its_result_is_whole(source, tmp_path):
    problem = source.problem()
    np.testing.assert_allclose(inverse.find_map(problem, seed=0)["m"], source.mean, atol=1e-5)
    inverse.laplace(problem, seed=0).to_netcdf(tmp_path / "result.nc")
    result = xr.load_datatree(tmp_path / "result.nc")
    assert result.attrs["log_evidence"] == pytest.approx(source.log_evidence, abs=1e-3)
    field = result["fields/m"]
    assert (abs(field["mean"] - source.mean) < 4.5 * source.sd / 4000**0.5).all()
    np.testing.assert_allclose(field["sd"], source.sd, rtol=4.5 / 8000**0.5)
    draws = inverse.field_draws(result, "m", 4000)
    np.testing.assert_allclose(draws.std(axis=0), field["sd"], rtol=4.5 / 8000**0.5)
    assert "The field m." in inverse.report(result, tmp_path).read_text("utf-8")
    inverse.write_field(result, "m", tmp_path / "m.vtu")
    grid = meshio.read(tmp_path / "m.vtu")
    node = cdist(grid.points[:, :2], field["points"]).argmin(axis=1)
    np.testing.assert_array_equal(grid.point_data["mean"], field["mean"][node])


@pytest.mark.parametrize(
    ("kind", "settings", "most_solves"),
    [
        ("forms", {}, 250),
        ("forms", {"surrogate": None}, 30_000),
        ("black box", {"surrogate": None, "executor": 0}, 20_000),
        pytest.param("tensor", {"sampler": inverse.PCN()}, np.inf, marks=pytest.mark.both_engines),
    ],
)
def test_a_linear_fields_posterior_is_its_closed_form(source, kind, settings, most_solves):
    result = inverse.sample(source.problem(kind), seed=0, ess=400, **settings)
    assert result.attrs["full_solves"] < most_solves
    draws = inverse.field_draws(result, "m", 10**6).reshape(4, -1, 121)
    for node in range(0, 121, 8):
        assert_moments(draws[..., node], source.mean[node], source.sd[node])


class Bent(forward.adjoint.Differentiable):
    """y = x₁ + bend · x₀² and y = x₀², among ten unknowns; it fails beyond `limit`."""

    parameters, outputs = ("x",), ("ridge", "square")

    def __init__(self, tally, limit=np.inf):
        self.shapes, self.tally, self.limit = {"x": (10,)}, tally, limit

    def linearised(self, point):
        self.tally()
        if (x := point["x"])[2] > self.limit:
            raise forward.SolveFailed("Newton's method diverged.")
        jacobian = np.pad([[x[0], 1], [2 * x[0], 0]], ((0, 0), (0, 8)))
        outputs = np.array([x[1] + x[0] ** 2 / 2, x[0] ** 2])
        return forward.adjoint.Linearised(forward.outcomes.Run(outputs), lambda w: w @ jacobian)

    def identity(self):
        return {"the limit": self.limit}


def bent_problem(model, readings):
    prior = inverse.Prior({"x": inverse.Normal(0.3, 1, size=10)})
    return inverse.Problem(model, prior, inverse.Observations(readings, 0.1))


@pytest.mark.both_engines
@pytest.mark.parametrize(
    "readings", [{"ridge": 1.0}, {"ridge": 1.0, "square": 1.5}], ids=["curved", "two peaks"]
)
def test_a_network_on_jacobians_gives_the_posterior_of_quadrature(readings, tally, tmp_path):
    problem = bent_problem(Bent(tally), readings)
    result = inverse.sample(problem, seed=0, ess=500, executor=0)
    assert result.attrs["surrogate"] == "JacobianNetwork"
    assert tally.count == result.attrs["full_solves"] < 1500
    x, y = np.meshgrid(*[np.linspace(-6, 6, 1200)] * 2)
    outputs = {"ridge": y + x**2 / 2, "square": x**2}
    misfit = sum((outputs[name] - value) ** 2 for name, value in readings.items()) / 0.01
    weights = np.exp(-(misfit + (x - 0.3) ** 2 + (y - 0.3) ** 2) / 2)
    draws = result.posterior["x"].values
    assert_mean(draws[..., 0] > 0, np.average(x > 0, weights=weights))
    for column, grid in enumerate((x, y)):
        mean = np.average(grid, weights=weights)
        assert_moments(
            draws[..., column], mean, np.average((grid - mean) ** 2, weights=weights) ** 0.5
        )


def test_a_trajectory_that_fails_inside_the_posterior_stops_the_run(tally):
    problem = bent_problem(Bent(tally, limit=2.0), {"ridge": 1.0, "square": 0.0})
    with pytest.raises(forward.SolveFailed, match=r"diverged.*inside the posterior"):
        inverse.sample(problem, seed=0, ess=100, surrogate=None, executor=0)


def test_laplace_serves_a_black_box_with_an_unknown_noise():
    case = LinearGaussian(size=2, count=60)
    data = inverse.Observations(
        dict(zip(case.outputs, case.values, strict=True)), inverse.LogNormal(0, 3)
    )
    result = inverse.laplace(
        inverse.Problem(case.black_box(), case.prior, data), seed=0, executor=0
    )
    squares = np.linalg.lstsq(case.matrix, case.values)[1][0]
    logarithms = np.log(result.posterior["noise"])
    assert logarithms.mean() == pytest.approx(np.log(squares / 60) / 2, abs=0.01)
    assert logarithms.std() == pytest.approx(120**-0.5, rel=0.05)


def test_a_surrogate_of_a_field_is_still_held_to_its_training_range():
    rng, line = np.random.default_rng(0), np.linspace(0, 1, 8)
    prior = inverse.Prior(
        {"m": inverse.GaussianField(line, sd=0.1, length=2), "q": inverse.Normal(5, 1)}
    )
    given = prior.draw(30, seed=0) | {"q": rng.random(30)}
    fit = surrogates.pod_gp(
        forward.Snapshots(given, {}, outputs={"y": given["m"][:, 2] + given["q"] / 100}), seed=0
    )
    with pytest.raises(inverse.NotConverged, match="'q' lies outside the surrogate's training"):
        inverse.sample(inverse.Problem(fit, prior, inverse.Observations({"y": 0.1}, 0.5)), seed=0)


def test_chains_that_cannot_cross_between_peaks_get_no_verdict(monkeypatch):
    monkeypatch.setattr("inverse.samplers.chains._WARM_UP_WINDOWS", (24, 48))
    monkeypatch.setattr(Mixture, "draw", lambda self, count, rng: np.full((count, 2), 9.0))
    model = forward.from_tensor_function(lambda x: [x[:, 0] ** 2], ["x"], ["y"])
    problem = inverse.Problem(
        model,
        inverse.Prior({"x": inverse.Normal(0, 1, size=2)}),
        inverse.Observations({"y": 1}, 0.01),
    )
    with pytest.raises(inverse.NotConverged, match="mix too slowly"):
        inverse.sample(problem, seed=0, start="laplace")
