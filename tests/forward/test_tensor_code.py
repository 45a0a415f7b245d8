import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import forward
from forward import engine
from forward.engine import tf, tfp
from forward.linalg import solve_positive

pytestmark = pytest.mark.both_engines


@settings(max_examples=8)
@given(size=st.integers(1, 30), decades=st.integers(0, 8), seed=st.integers(0, 99))
def test_batched_solves_match_lapack_whatever_the_scaling(size, decades, seed):
    rng = np.random.default_rng(seed)
    scales = 10 ** rng.uniform(-decades, decades, size)
    roots = rng.normal(size=(7, size, size + 2))
    plain, right = roots @ roots.transpose(0, 2, 1), rng.normal(size=(7, size))
    matrices = plain * np.outer(scales, scales)
    solution, log_determinant = engine.compiled(solve_positive)(matrices.T, (right * scales).T)
    expected = np.linalg.solve(plain, right[..., None])[..., 0]
    np.testing.assert_allclose(solution.T * scales, expected, rtol=1e-8, atol=1e-10)
    expected = np.linalg.slogdet(plain)[1] + 2 * np.log(scales).sum()
    np.testing.assert_allclose(log_determinant, expected, atol=1e-8)


def test_tensorflow_goes_on_without_xla_before_its_programs_fill_the_memory(monkeypatch, capsys):
    if engine.name() == "jax":
        pytest.skip("JAX frees its programs")
    monkeypatch.setattr(engine, "_MOST_PROGRAMS", 1)
    monkeypatch.setattr(engine, "_programs", itertools.count())

    def beyond_xla(x):
        return engine.on_host(lambda x: [2 * x], x, [()])[0]

    with pytest.raises(tf.errors.InvalidArgumentError, match="XLA"):
        engine.compiled(beyond_xla)(np.array(1.0))
    assert [engine.compiled(beyond_xla)(np.array(x)) for x in (1.0, 2.0)] == [2, 4]
    assert capsys.readouterr().err.count("goes on without XLA") == 1


def test_batched_solves_have_the_right_derivative():
    rng = np.random.default_rng(0)
    base, direction = (m @ m.T for m in rng.normal(size=(2, 6, 9)))
    right = rng.normal(size=6)

    def total(t):
        x, log_determinant = solve_positive(
            base[..., None] + direction[..., None] * t, right[:, None] * t
        )
        return tf.reduce_sum(x, axis=0) + log_determinant

    t = np.array([0.5, 2.0])
    _, gradient = engine.compiled(lambda t: tfp.math.value_and_gradient(total, t))(t)
    function = engine.compiled(total)
    np.testing.assert_allclose(gradient, (function(t + 1e-6) - function(t - 1e-6)) / 2e-6, 1e-6)


@pytest.mark.parametrize("count", [1, 63, 64, 65, 9000])
def test_tensor_functions_take_any_batch_in_float64(count):
    model = forward.from_tensor_function(
        lambda a, v: [6e6 + a, tf.reduce_sum(v, axis=1), 0.1], ["a", "v"], ["x", "sum", "constant"]
    )
    a, v = 1e-3 * np.arange(count), np.arange(2.0 * count).reshape(count, 2)
    expected = np.column_stack([6e6 + a, v.sum(axis=1), np.full(count, 0.1)])
    np.testing.assert_array_equal(model.evaluate({"v": v, "a": a}), expected)


def test_a_tensor_function_with_too_few_outputs_is_refused():
    model = forward.from_tensor_function(lambda a: [a], ["a"], ["x", "y"])
    with pytest.raises(ValueError, match=r"expected \(64, 2\).*'x', 'y'"):
        model.evaluate({"a": 1})
