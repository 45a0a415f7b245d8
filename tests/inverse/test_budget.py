"""What a budget buys, and how it is spent. Solves are counted by the solver itself."""

import re
import warnings

import numpy as np
import pytest
import suite

import inverse

QUICK = {"sampler": inverse.Emcee()}


def test_a_black_box_has_a_budget_unless_exact_draws_are_asked_for():
    problem = suite.build(suite.CASES["cooling"])[0]
    assert inverse.plan(problem).max_solves == 300 * (3 + 2)
    assert None not in inverse.plan(problem).surrogates
    assert inverse.plan(problem, exact=True).max_solves is None
    assert inverse.plan(problem, surrogate=None).max_solves is None


@pytest.mark.parametrize(("name", "limit"), [("curved", 50), ("cooling", 55), ("layers_10", 55)])
def test_a_short_budget_is_spent_and_gives_a_bound_that_holds(name, limit):
    with pytest.warns(inverse.ApproximateWarning, match=r"About \d+ more") as caught:
        row, result = suite.run(name, 0, max_solves=limit, **QUICK)
    assert row.verdict == "approximate"
    assert 0.9 * limit <= row.solves == result.attrs["full_solves"] <= limit
    assert row.shift <= row.audit_bound <= 1
    assert not row.exceeds
    assert result.attrs["ess"] >= 1000
    # The advice is of use: twice the further solves that it names reach the tolerance.
    advised = int(re.search(r"max_solves=(\d+)", str(caught[0].message))[1])
    assert suite.run(name, 0, max_solves=2 * advised - limit, **QUICK)[0].verdict == "audited"


def test_a_budget_that_vouches_for_nothing_raises_with_the_best_draws():
    row, result = suite.run("lotka_volterra", 0, max_solves=40, **QUICK)
    assert row.verdict == result.attrs["verdict"] == "not converged"
    assert "Raise max_solves above 40" in row.message
    assert 36 <= row.solves <= 40
    assert "posterior" in result.children


def test_a_correction_that_cannot_finish_is_not_begun():
    with pytest.warns(inverse.ApproximateWarning):
        row, result = suite.run("curved", 0, max_solves=150, exact=True, **QUICK)
    assert (row.verdict, result.attrs["correction"]) == ("approximate", "")
    assert result.attrs["ess"] >= 1000
    assert result.attrs["more_solves"] >= 1000


@pytest.mark.parametrize("name", ["curved", "mirror"])
def test_the_announced_cost_ends_within_a_factor_of_two(name, capsys):
    row, _ = suite.run(name, 0, **QUICK)
    announced = re.findall(r"Expect roughly ([\d,]+) solves", capsys.readouterr().err)
    assert 0.5 <= int(announced[-1].replace(",", "")) / row.solves <= 2


def test_a_larger_budget_trains_on_the_stored_solves_of_a_smaller(tmp_path):
    with pytest.warns(inverse.ApproximateWarning):
        first, _ = suite.run("curved", 0, max_solves=45, store=tmp_path, **QUICK)
    second, result = suite.run("curved", 0, store=tmp_path, **QUICK)
    assert second.verdict == "audited"
    assert len(inverse.emulator_of(result).solves[0]) >= first.solves + second.solves - 2


def test_a_batch_fills_every_round():
    case, sizes = suite.CASES["cooling"], []
    problem = suite.build(case)[0]

    class Cluster:
        parameters, outputs = problem.model.parameters, problem.model.outputs

        def evaluate(self, parameters):
            sizes.append(len(parameters["p0"]))
            return case.outputs(np.column_stack([parameters[name] for name in self.parameters]))

    problem = inverse.Problem(Cluster(), problem.prior, problem.observations)
    with warnings.catch_warnings(action="error", category=inverse.ApproximateWarning):
        attrs = inverse.sample(problem, seed=0, batch=32, executor=0, **QUICK).attrs
    assert attrs["rounds"] <= 10
    assert sum(sizes) == attrs["full_solves"] >= 0.95 * 32 * attrs["rounds"]
