import arviz as az
import numpy as np
import pytest
import xarray as xr
from posteriors import LinearGaussian, assert_moments
from scipy import stats

import forward
import inverse


def sample(values, noise, **settings):
    model = forward.from_tensor_function(
        lambda a, v: [a + v[:, 0], a - v[:, 1], a, 10 * a], ["a", "v"], ["p", "q", "r", "flow m3/s"]
    )
    prior = inverse.Prior({"v": inverse.Normal(0, 1, size=2), "a": inverse.LogNormal(0, 0.5)})
    problem = inverse.Problem(model, prior, inverse.Observations(values, noise))
    return inverse.sample(problem, sampler=inverse.Emcee(), **{"seed": 0} | settings)


@pytest.fixture(scope="module")
def result():
    return sample({"r": 1.2, "p": 0.7, "q": 2.0}, noise=0.5)


def test_every_group_holds_what_its_name_says(result):
    a, v = result.posterior["a"].values, result.posterior["v"].values
    assert a.shape[0] == 4
    assert v.shape == (*a.shape, 2)
    assert list(result.observed_data["output"]) == ["r", "p", "q"]
    outputs = np.stack([a, a + v[..., 0], a - v[..., 1]], axis=-1)
    expected = stats.norm(outputs, 0.5).logpdf([1.2, 0.7, 2.0])
    np.testing.assert_allclose(result.log_likelihood["observed"], expected)
    assert_moments((result.posterior_predictive["observed"] - outputs)[..., 1], 0, 0.5)
    np.testing.assert_allclose(result.predictions["flow m3\N{DIVISION SLASH}s"], 10 * a)
    assert stats.kstest(result.prior["a"].values[0], stats.lognorm(0.5).cdf).pvalue > 0.5
    assert result.sample_stats["lp"].shape == a.shape


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_arviz_reads_it_and_it_survives_a_file(result, tmp_path):
    summary = az.summary(result, round_to="none")
    assert summary[["ess_bulk", "ess_tail"]].min(axis=None) == pytest.approx(
        result.attrs["ess"], abs=1
    )
    assert np.isfinite(az.loo(result).elpd)
    result.to_netcdf(tmp_path / "result.nc")
    loaded = xr.load_datatree(tmp_path / "result.nc")
    xr.testing.assert_equal(loaded, result)
    assert loaded.attrs == result.attrs
    assert (loaded.attrs["format_version"], loaded.attrs["seed"]) == (1, 0)
    assert "retrodict" in loaded.attrs["versions"]


def test_it_ends_with_the_verdict_the_solves_and_the_time(capsys):
    result = sample({"r": 1.2}, noise=0.5, seed=5)
    verdict, _, cost = capsys.readouterr().err.splitlines()[-3:]
    assert verdict.startswith("Verdict: exact")
    assert (
        cost == f"{result.attrs['full_solves']:,} full solves in {result.attrs['seconds']:.1f} s."
    )


@pytest.mark.parametrize(
    ("values", "noise", "message"),
    [
        ({"r": -5}, lambda: 0.1, "misses 'r'"),
        ({"r": 1000}, lambda: 1, "'a' at the far edge"),
        ({"r": -5}, lambda: inverse.HalfNormal(0.05), "misses 'r'|'noise' at the far edge"),
    ],
)
def test_misfits(values, noise, message):
    with pytest.warns(inverse.MisfitWarning, match=message):
        sample(values, noise())


def test_a_likelihood_that_is_zero_everywhere_says_so():
    model = forward.from_tensor_function(lambda x: [-(x**2)], ["x"], ["y"])
    data = inverse.Observations({"y": 1}, inverse.LogNormalNoise(0.1))
    with pytest.raises(inverse.NotConverged, match="zero or undefined at all"):
        inverse.sample(
            inverse.Problem(model, inverse.Prior({"x": inverse.Normal(0, 1)}), data), seed=0
        )


def test_a_black_box_can_be_sampled_itself_without_gradients(tally):
    case = LinearGaussian(size=2)
    result = inverse.sample(case.problem(case.black_box(tally)), surrogate=None, seed=0)
    assert (result.attrs["verdict"], result.attrs["full_solves"]) == ("exact", tally.count)
    assert result.attrs["sampler"].startswith("Emcee")
    case.check(result)
