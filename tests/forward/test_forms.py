import basix.ufl
import numpy as np
import pytest
import ufl
from dolfinx import fem, mesh
from everything_cases import beam_model
from mpi4py import MPI
from poisson_benchmark import membrane
from ufl import dot, dS, ds, dx, exp, grad

import forward
import surrogates
from forward.affine import AffineModel
from forward.arrays import split


class Plate:
    def __init__(self, cells=6, degree=1):
        self.mesh = mesh.create_unit_square(MPI.COMM_SELF, cells, cells)
        self.space = fem.functionspace(self.mesh, ("Lagrange", degree))
        self.u, self.v = fem.Function(self.space), ufl.TestFunction(self.space)
        self.x = ufl.SpatialCoordinate(self.mesh)
        self.laplacian = dot(grad(self.u), grad(self.v))

    def constant(self, value=1.0):
        return fem.Constant(self.mesh, np.asarray(value, dtype=float))

    def function(self, *element):
        return fem.Function(fem.functionspace(self.mesh, element))

    def side(self, x, value):
        dofs = fem.locate_dofs_geometrical(self.space, lambda p: np.isclose(p[0], x))
        return fem.dirichletbc(
            value, dofs, *([] if isinstance(value, fem.Function) else [self.space])
        )

    def model(self, form, parameters, bcs=None, observations=None):
        bcs = [self.side(0, 0.0)] if bcs is None else bcs
        observations = observations or {"a": (0.4, 0.3), "b": (1, 1)}
        return forward.from_forms(
            form, self.u, parameters=parameters, observations=observations, bcs=bcs
        )


def assert_taylor(model, values):
    """In each parameter's own direction, the remainder after the gradient is of second order."""
    rng = np.random.default_rng(0)
    (outputs,), (jacobian,) = model.linearise(split(values[None], model.shapes))
    for name in model.parameters:
        direction = np.zeros_like(values)
        own = split(direction[None], model.shapes)[name]
        own[...] = rng.uniform(0.5, 1, own.shape)
        steps = np.array([[2e-3], [1e-3]]) * direction
        changes = model.evaluate(split(values + steps, model.shapes)) - outputs
        coarse, fine = np.linalg.norm(changes - steps @ jacobian.T, axis=1)
        assert np.linalg.norm(changes[1]) > 1e-7, name
        assert fine < 1e-12 or coarse / fine == pytest.approx(4, abs=0.1), name


def test_aristoff_and_bangerths_ten_vectors(shared_data):
    folder = shared_data / "aristoff_bangerth" / "testing"
    theta = [np.loadtxt(folder / f"input.{n}.txt").ravel() for n in range(10)]
    expected = [np.loadtxt(folder / f"output.{n}.z.txt").ravel() for n in range(10)]
    np.testing.assert_allclose(membrane().evaluate({"theta": theta}), expected, rtol=0, atol=1e-9)


def test_a_nonlinear_form_converges_to_its_closed_form():
    """((1 + c u) u′)′ = 0 from 0 to 1 makes u + c u²/2 linear in x."""
    errors = []
    for cells in (8, 16, 32):
        p = Plate(cells)
        c = p.constant()
        ends = [p.side(0, 0.0), p.side(1, 1.0)]
        model = p.model((1 + c * p.u) * p.laplacian * dx, {"c": c}, ends, {"mean": p.u * dx})
        errors.append(abs(model.evaluate({"c": 3})[0, 0] - ((4**3 - 1) / 22.5 - 1) / 3))
    assert np.log2(np.divide(errors[:-1], errors[1:])) == pytest.approx(2, abs=0.15)


def test_gradients_in_every_kind_of_parameter():
    p = Plate(4, degree=2)
    c, wind, left = p.constant(), p.constant([1, 1]), p.constant()
    m, k, right = p.function("Lagrange", 1), p.function("DG", 0), fem.Function(p.space)
    flux = -exp(m) * (1 + p.u**2) * grad(p.u)
    form = (-dot(flux, grad(p.v)) + (dot(wind, grad(p.u)) + k * ufl.sin(p.u) - c**2) * p.v) * dx
    form += c * ufl.avg(p.u) * ufl.avg(p.v) / 10 * dS
    stripes = forward.Regions(k, lambda x: np.floor(4 * x[1]) - 1)
    parameters = {"c": c, "wind": wind, "left": left, "right": right, "m": m, "stripes": stripes}
    parameters["bottom"] = forward.Regions(k, lambda x: x[1] < 0.25)
    observations = {"point": (0.3, 0.6), "flux": flux[0] * ds, "warm": (p.u - 20) * dx, "k": k * dx}
    model = p.model(form, parameters, [p.side(0, left), p.side(1, right)], observations)
    assert [model.shapes[n] for n in ("c", "wind", "stripes", "bottom")] == [(), (2,), (3,), ()]
    size = sum(int(np.prod(shape)) for shape in model.shapes.values())
    assert_taylor(model, np.random.default_rng(1).uniform(0.2, 1, size))


def transport(wind, **more):
    """Affine in a conductivity per half and in the source, with a warm side."""
    p = Plate(10)
    k, source = p.function("DG", 0), p.constant()
    form = (k * p.laplacian + (wind * p.u.dx(0) - source * p.x[1]) * p.v) * dx
    parameters = {"k": forward.Regions(k, lambda x: np.floor(2 * x[1])), "source": source}
    observations = {"a": (0.4, 0.3), "edge": p.u * ds} | {n: f(p.u) for n, f in more.items()}
    return p.model(form, parameters, [p.side(0, 2.0), p.side(1, 0.5)], observations)


@pytest.mark.parametrize(
    ("wind", "projection"), [(0, "galerkin"), (3, "galerkin"), (3, "least_squares")]
)
def test_affine_forms_get_a_reduced_basis_and_if_symmetric_a_bound(wind, projection, tmp_path):
    model, general = transport(wind), transport(wind, square=lambda u: u**2 * dx)
    assert isinstance(model, AffineModel)
    assert not isinstance(general, AffineModel)
    values = split(np.random.default_rng(0).uniform(0.5, 4, (50, 3)), model.shapes)
    truth = general.evaluate(values)[:, :2]
    np.testing.assert_allclose(model.evaluate(values), truth, rtol=1e-11)
    assert_taylor(model, np.array([0.7, 2, 1.5]))

    bounds = dict.fromkeys(model.parameters, (0.5, 4))
    small, large = (
        surrogates.greedy_basis(model, bounds, size=n, seed=0, projection=projection)
        for n in (3, 16)
    )
    surrogates.save(large, tmp_path / "basis")
    loaded = surrogates.load(tmp_path / "basis")
    np.testing.assert_allclose(loaded.evaluate(values), truth, rtol=2e-4)
    with forward.engine.interpreted():
        state = small.state(values)
    np.testing.assert_allclose(state.outputs, small.evaluate(values), rtol=1e-9)
    assert (small.certificate is None) == bool(wind)
    if not wind:
        errors, bound = abs(small.evaluate(values) - truth), small.bound(values)
        assert (errors <= bound).all()
        assert np.median(bound / errors) < 100


def test_a_solid_of_two_layers_conducts_in_series():
    cube = mesh.create_unit_cube(MPI.COMM_SELF, 16, 14, 14)
    space = fem.functionspace(cube, ("Lagrange", 1))
    k, u = fem.Function(fem.functionspace(cube, ("DG", 0))), fem.Function(space)
    w, v = ufl.TrialFunction(space), ufl.TestFunction(space)
    cells = np.arange(len(k.x.array), dtype=np.int32)
    tags = mesh.meshtags(
        cube,
        3,
        cells,
        np.where(mesh.compute_midpoints(cube, 3, cells)[:, 0] < 0.5, 7, 3).astype(np.int32),
    )
    heated = ufl.conditional(ufl.SpatialCoordinate(cube)[0] > 1 - 1e-9, 1, 0)
    model = forward.from_forms(
        k * dot(grad(w), grad(v)) * dx == heated * v * ds,
        u,
        bcs=fem.dirichletbc(0.0, fem.locate_dofs_geometrical(space, lambda x: x[0] < 1e-9), space),
        parameters={
            "near": forward.Regions(k, tags, tag=7),
            "far": forward.Regions(k, tags, tag=3),
        },
        observations={"end": (1, 0.33, 0.71)},
    )
    assert model.evaluate({"near": 2, "far": 5})[0, 0] == pytest.approx(0.5 / 2 + 0.5 / 5)


def test_stokes_flow_in_a_channel_is_poiseuilles():
    p = Plate(3)
    kinds = [basix.ufl.element("P", "triangle", *each) for each in ((2,), (1,))]
    kinds[0] = basix.ufl.blocked_element(kinds[0], (2,))
    space = fem.functionspace(p.mesh, basix.ufl.mixed_element(kinds))
    both, viscosity = fem.Function(space), p.constant()
    (u, pressure), (v, q) = ufl.split(both), ufl.TestFunctions(space)
    form = (
        viscosity * ufl.inner(grad(u), grad(v)) - pressure * ufl.div(v) - q * ufl.div(u) - v[0]
    ) * dx
    velocity = space.sub(0).collapse()[0]
    walls = fem.locate_dofs_geometrical(
        (space.sub(0), velocity), lambda x: np.isclose(abs(x[1] - 0.5), 0.5)
    )
    still = fem.dirichletbc(fem.Function(velocity), walls, space.sub(0))
    model = forward.from_forms(
        form, both, bcs=[still], parameters={"mu": viscosity}, observations={"at": (0.4, 0.2)}
    )
    assert model.outputs == ("at_0", "at_1", "at_2")
    np.testing.assert_allclose(model.evaluate({"mu": 0.5}), [[0.2 * 0.8, 0, 0]], atol=1e-12)
    assert_taylor(model, np.array([0.5]))


def test_a_large_elastic_beam_bends_as_a_slender_one_does():
    model = beam_model(10)
    stiff, soft = model.evaluate({"m": np.outer([0, -1], np.ones(model.shapes["m"]))})[:, -1]
    # q L⁴ / 8 E I in plane strain, and the shear's q L² / 2 κ G A.
    assert stiff == pytest.approx(-0.01 * (4**4 * 12 / 8 / (8 / 3) + 4**2 * 0.6), rel=0.03)
    assert soft == pytest.approx(np.e * stiff)


def test_a_switch_is_not_taken_for_affine_and_later_changes_do_not_reach_the_model():
    p = Plate(10)
    front, source = p.constant(), p.constant(2)
    form = (p.laplacian - ufl.conditional(p.x[0] < front, source, 0) * p.v) * dx
    model = p.model(
        form,
        {"front": front},
        observations={"edge": p.u * ufl.conditional(p.x[0] > 0.999, 1, 0) * ds},
    )
    source.value = 100
    np.testing.assert_allclose(model.evaluate({"front": [0.3, 0.6]})[:, 0], [0.09, 0.36])


def bratu():
    p = Plate()
    rate = p.constant()
    return p.model((p.laplacian - rate * exp(p.u) * p.v) * dx, {"rate": rate})


def test_workers_build_their_own_model_and_a_divergence_is_named(tmp_path):
    rates = {"rate": [0.5, 5.0, 0.1]}  # there is no solution above 0.88
    with pytest.raises(TypeError, match="built_by"):
        forward.sweep(here := bratu(), rates, executor=2)
    runs = forward.sweep(forward.built_by(bratu), rates, store=tmp_path, executor=1)
    assert "rate=5.0 failed: Newton's method diverged" in str(runs.failures[0])
    np.testing.assert_array_equal(runs.fields["u"], forward.sweep(here, rates).fields["u"])
    forward.sweep(here, rates, store=tmp_path)
    p = Plate()
    other = p.model(
        (p.laplacian - (rate := p.constant()) * exp(2 * p.u) * p.v) * dx, {"rate": rate}
    )
    with pytest.raises(ValueError, match="a form"):
        forward.sweep(other, rates, store=tmp_path)


def test_bad_forms_are_refused_by_name():
    p = Plate()
    c, k = p.constant(), p.function("DG", 0)
    form = (c * p.laplacian - (p.x[0] - 0.5) * p.v) * dx
    left = forward.Regions(k, lambda x: x[0] < 0.5)
    for arguments, message in [
        ((form, {"c": c, "idle": p.constant()}), "nothing depends on the parameter 'idle'"),
        ((form, {"c": c}, []), "singular.*boundary condition"),
        ((form, {"c": 1.0}), "'c' is a float"),
        ((form, {"c": p.u}), "unknown itself"),
        ((form, {"k": forward.Regions(k, lambda x: x[0] > 2)}), "'k' holds no cell"),
        ((form, {"k": k, "left": left}), "'k' and 'left' set the same"),
        ((form, {"c": c}, None, {"T": (1.5, 0.2)}), r"'T' at \(1.5, 0.2\).*nearest.*\(1, 0.2\)"),
        ((form, {"c": c}, None, {"T": p.u}), "'T' is no integral"),
        ((c * p.v * dx, {"c": c}), "must hold the unknown"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            p.model(*arguments)


def test_parameters_go_by_name_and_opposed_winds_are_not_symmetric():
    p = Plate()
    east, west = p.constant(), p.constant()
    model = p.model(
        (p.laplacian + ((east - west) * p.u.dx(0) - 1) * p.v) * dx, {"east": east, "west": west}
    )
    np.testing.assert_array_equal(
        model.solve({"west": 0.2, "east": 1.0}).outputs, model.evaluate({"east": 1, "west": 0.2})[0]
    )
    basis = surrogates.greedy_basis(
        model, dict.fromkeys(model.parameters, (0.1, 1)), size=6, seed=0
    )
    np.testing.assert_allclose(
        *(each.evaluate({"east": 1, "west": 0.2}) for each in (basis, model)), rtol=1e-5
    )
