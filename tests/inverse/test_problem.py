import pytest

import forward
import inverse


@pytest.fixture
def unsolvable(fin, monkeypatch):
    monkeypatch.setattr(fin, "factorise", lambda *_, **__: pytest.fail("solved before refusing"))
    return fin


def problem(model, values=None, **changes):
    marginals = {k: inverse.LogUniform(0.1, 10) for k in model.parameters} | changes
    prior = inverse.Prior({name: each for name, each in marginals.items() if each})
    return inverse.Problem(model, prior, inverse.Observations(values or {"post": 0.5}, noise=0.1))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (lambda: {"k3": None}, "'k3' must be added to the prior"),
        (lambda: {"k3": None, "K3": inverse.HalfNormal(1)}, "'K3' in the prior.*Did you mean 'k3'"),
        (lambda: {"k2": inverse.Normal(5, 0.1)}, "prior of 'k2' allows values from -inf"),
        (lambda: {"k2": inverse.Uniform(-0.1, 3)}, "prior of 'k2' allows values from -0.1"),
        (lambda: {"k2": inverse.HalfNormal(1, size=2)}, "'k2' is a vector"),
        (lambda: {"values": {"fin1_lft": 1}}, "'fin1_lft' in the obs.*Did you mean 'fin1_left'"),
        (lambda: {"values": {"post": 1, "POST": 2}}, "'post' is used 2 times"),
    ],
)
def test_mismatches_are_refused_by_name_before_any_solve(unsolvable, changes, message):
    with pytest.raises(ValueError, match=message):
        problem(unsolvable, **changes())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"seed": None}, "seed"),
        ({"ess": 0}, "ess"),
        ({"exact": "yes"}, "exact"),
        ({"max_solves": 0}, "max_solves"),
        ({"surrogate": "pod"}, "surrogate"),
        ({"sampler": inverse.HMC}, "sampler"),
        ({"sampler": inverse.Emcee(walkers=6)}, "at least 10"),
        ({"surrogate": forward.from_tensor_function(abs, ["k1"], ["post"])}, "'k2'.*surrogate"),
    ],
)
def test_bad_settings_are_refused_before_any_solve(unsolvable, settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        inverse.sample(problem(unsolvable), **{"seed": 0} | settings)


def test_letter_case_counts_only_where_it_tells_outputs_apart(fin):
    assert problem(fin, {"Root": 1, "FIN2_LEFT": 2}).observed == ("root", "fin2_left")
    model = forward.from_function(abs, ["x"], ["T", "t"])
    assert problem(model, {"t": 1}).observed == ("t",)
