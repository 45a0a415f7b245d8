"""Each move alone. In a full run the others would cover for a broken one."""

import fin_case
import numpy as np
import pytest
from posteriors import ALL_SAMPLERS, LinearGaussian, assert_moments

import forward
import inverse
import surrogates
from forward import engine
from forward.engine import tfp
from forward.running.runner import Runner
from inverse.problem.budget import Budget, Stalled
from inverse.problem.points import Points
from inverse.problem.solver import SolverTarget
from inverse.problem.targets import TensorTarget
from inverse.samplers.chains import Chains
from inverse.samplers.draws import Draws, by_group, collect
from inverse.samplers.mixture import Mixture, jump
from inverse.samplers.tempering import Population, temper

pytestmark = pytest.mark.both_engines


@pytest.fixture(scope="module")
def linear():
    case = LinearGaussian(size=5, count=4)
    model = case.tensor_model()
    return case, TensorTarget(case.problem(model), model)


def check(case, steps):
    values = by_group(Draws.from_steps(None, steps).points.values)
    for index, sd in enumerate(np.sqrt(np.diag(case.covariance))):
        assert_moments(values[..., index], case.mean[index], sd)


@pytest.mark.parametrize("sampler", ALL_SAMPLERS)
def test_a_kernel_without_jumps_finds_and_keeps_its_target(linear, sampler):
    case, target = linear
    rng = np.random.default_rng(0)
    chains = Chains(target, ALL_SAMPLERS[sampler], temper(target, rng, 4, 128), rng)
    chains.points = target.evaluate(rng.normal(size=chains.points.z.shape))
    steps = []
    for _ in range(700):
        moves = chains.take_turns(
            lambda turn, others: chains.kernel.move(chains.points[turn], others, rng)
        )
        steps.append((chains.points, moves))
    check(case, steps[300:])
    assert np.mean([moves["acceptance_rate"] for _, moves in steps[300:]]) > 0.2


@pytest.mark.parametrize("step", [None, 0.5])
def test_jumps_from_a_poor_mixture_keep_their_target(linear, step):
    case, target = linear
    rng, root = np.random.default_rng(0), np.linalg.cholesky(case.covariance)
    centres = case.mean + np.outer([-0.7, 1], root[:, 0])
    mixture = Mixture(np.array([0.2, 0.8]), centres, np.stack([0.7 * root, 1.4 * root]))
    points, steps = target.evaluate(mixture.draw(128, rng)), []
    for _ in range(500):
        points, _ = jump(target, points, mixture, rng, step)
        steps.append((points, {}))
    check(case, steps[100:])


@pytest.mark.parametrize("from_modes", [False, True])
def test_tempering_reaches_the_posterior_from_the_prior_and_from_a_poor_fit(linear, from_modes):
    case, target = linear
    root = np.linalg.cholesky(case.covariance)
    poor = Mixture(np.ones(1), case.mean[None] + root[:, 0], 2 * root[None])
    z = temper(target, np.random.default_rng(0), 16, 256, poor, from_modes=from_modes).particles.z
    white = np.linalg.solve(root, (z - case.mean).T).T.reshape(16, 256, 5)
    # The groups are independent, so their scatter is the Monte Carlo error.
    for moments in (white.mean(axis=1), (white**2).mean(axis=1) - 1):
        assert (abs(moments.mean(axis=0)) < 4.5 * moments.std(axis=0, ddof=1) / 4).all()
        assert moments.std(axis=0).max() < 0.25


def test_the_densitys_gradient_matches_differences_through_surrogate_and_solver(fin):
    problem = fin_case.problem(fin)
    reduced = surrogates.greedy_basis(fin, problem.prior.bounds(), size=8, seed=0)
    z = np.array([[-0.7, 0.7, -0.6, 0.4, 0.7]])
    for target in (
        TensorTarget(problem, reduced),
        SolverTarget(problem, Budget(), Runner(problem.model)),
    ):
        program = engine.compiled(
            lambda z, t=target: tfp.math.value_and_gradient(t.log_density, z),
            calls_host=not target.cheap,
        )
        value, gradient = program(z)
        up, down = (target.evaluate(z + step * np.eye(5)).log_density() for step in (1e-5, -1e-5))
        np.testing.assert_allclose(gradient[0], (up - down) / 2e-5, rtol=1e-4, atol=1e-4)
        np.testing.assert_allclose(value, target.evaluate(z).log_density(), rtol=1e-9)


def frozen(values):
    values = np.reshape(values, (-1, 1))
    return Points(values, values, values[:, 0], values[:, 0], values, values)


@pytest.mark.parametrize("positions", [np.zeros(2048), np.random.default_rng(0).normal(size=2048)])
def test_frozen_chains_never_pass_however_many(linear, positions):
    with pytest.raises(Stalled, match="mix too slowly"):
        collect(
            linear[1],
            lambda count: [(frozen(positions), {})] * count,
            chains=2048,
            ess=1000,
            expected_time=0.1,
            keep=id,
        )


def test_a_group_holds_its_chains_first_halves_and_then_their_second_ones():
    steps = [(frozen(100 * np.arange(8) + step), {}) for step in range(4)]
    stored = by_group(Draws.from_steps(None, steps).points.values[:, 0])
    np.testing.assert_array_equal(stored[1], [200, 201, 300, 301, 202, 203, 302, 303])


def test_a_stranded_walker_does_not_become_a_mode():
    model = forward.from_tensor_function(lambda x: [x], ["x"], ["y"])
    prior, data = inverse.Prior({"x": inverse.Normal(0, 1)}), inverse.Observations({"y": 0}, 0.01)
    target, rng = TensorTarget(inverse.Problem(model, prior, data), model), np.random.default_rng(0)
    particles = target.evaluate(np.r_[rng.normal(0, 0.01, 127), 3.0][:, None])
    draws = Chains(target, inverse.Emcee(), Population(particles, []), rng).converge(1000, id)
    assert abs(draws.points.values).max() < 0.06
