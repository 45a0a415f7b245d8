"""A predicted output that is undefined for a part of the posterior."""

import numpy as np
import pytest
import xarray as xr
from posteriors import assert_moments

import forward
import inverse
from forward.engine import tf
from inverse.analysis.calibration import _truths

OUTPUTS = ["measured", "forecast", "never", "always"]


def forecasts(a):
    return [a, tf.where(a > 1, a, np.float64(np.inf)), np.nan, a]


@pytest.fixture(scope="module")
def problem():
    model = forward.from_tensor_function(forecasts, ["a"], OUTPUTS)
    prior = inverse.Prior({"a": inverse.Uniform(0, 2)})
    return inverse.Problem(model, prior, inverse.Observations({"measured": 1.0}, 0.1))


def test_the_result_says_for_what_share_and_everything_reads_it(problem, tmp_path):
    inverse.sample(problem, seed=0).to_netcdf(tmp_path / "result.nc")
    result = xr.load_datatree(tmp_path / "result.nc")
    assert_moments(result.posterior["a"], 1, 0.1)
    forecast = result.predictions["forecast"]
    np.testing.assert_array_equal(np.isnan(forecast), result.posterior["a"] <= 1)
    assert (share := forecast.attrs["undefined_share"]) == np.isnan(forecast).mean()
    assert "undefined_share" not in result.predictions["always"].attrs
    assert f"'forecast' is undefined for {share:.0%} of the draws" in result.attrs["cautions"]
    gains = inverse.rank_sensors(result, 0.01)["information_gain"]
    assert gains["always"] > 2 * gains["forecast"] > gains["never"] == 0
    page = inverse.report(result, tmp_path).read_text("utf-8")
    assert f"forecast (undefined for {share:.0%}" in page
    assert "undefined for all draws" in page
    inverse.write_summary(result, tmp_path / "summary.csv")


def test_calibration_keeps_the_truths_whose_forecast_is_undefined(problem):
    truths, outputs = _truths(problem, 40, None, None, np.random.default_rng(0))
    assert len(truths) == 40
    np.testing.assert_allclose(outputs, truths)
