import fin_case
import pytest
from posteriors import LinearGaussian

import inverse


def test_a_plan_costs_no_solve_and_reads_as_text(tally):
    case = LinearGaussian()
    problem = case.problem(case.black_box(tally))
    plan = inverse.plan(problem, tolerance=0.05, max_solves=300)
    assert tally.count == 0
    assert plan == inverse.plan(problem, tolerance=0.05, max_solves=300)
    for words in ("Gaussian process", "HMC", "tolerance of 0.05", "300 full solves"):
        assert words in str(plan)


def test_the_surrogate_follows_what_the_model_can_do(fin):
    small, large = LinearGaussian(), LinearGaussian(size=101)
    plans = {
        "a reduced basis": inverse.plan(fin_case.problem(fin)),
        "none": inverse.plan(small.problem(small.tensor_model())),
        "a Gaussian process": inverse.plan(large.problem(large.black_box())),
        "the given": inverse.plan(small.problem(small.black_box()), surrogate=small.tensor_model()),
    }
    for words, plan in plans.items():
        assert str(plan).startswith(f"Surrogate: {words}")


@pytest.mark.parametrize("tolerance", [0, 2, "0.1", float("nan")])
def test_a_tolerance_that_cannot_be_meant_is_refused(tolerance):
    case = LinearGaussian()
    with pytest.raises(ValueError, match=r"tolerance is .*expected a share of a posterior sd"):
        inverse.sample(case.problem(case.black_box()), seed=0, tolerance=tolerance)
