"""Inference and propagation on shallow water."""

import arviz as az
import meshio
import numpy as np
import pytest
import xarray as xr
from posteriors import assert_moments
from scipy import stats

import forward
import inverse
import surrogates
from surrogates import Moments

MESH = forward.Mesh.grid(np.linspace(0, 1, 6), np.linspace(0, 1, 4))
X = MESH.centres[:, 0]


def valley():
    """A channel, and a terrace that never wets."""
    mesh = forward.Mesh.grid(
        np.linspace(0, 1000, 21), [0, 25, 50, 75, 100], lambda x, y: 1 - x / 1000 + 30 * (y > 60)
    )
    return forward.ShallowWater(
        mesh.with_zones({"terrace": lambda x, y: y > 75}),
        manning={"terrace": "grass", ...: "n"},
        boundaries=[forward.Inflow("left", 100), forward.Level("right", 1.5)],
        gauges={"upper": (100, 20), "middle": (500, 20), "high": (500, 99), "sunk": (300, 99)},
    )


def test_roughness_matches_quadrature_and_what_the_data_cannot_say_is_flagged():
    model, limits = valley(), (0.02, 0.05)
    levels = model.evaluate({"n": 0.033, "grass": 0.03})[0] + [0.01, -0.01, 0.03, -0.03]
    data = inverse.Observations(dict(zip(model.outputs, levels, strict=True)), noise=0.02)
    prior = inverse.Prior(dict.fromkeys(model.parameters, inverse.Uniform(*limits)))
    result = inverse.sample(inverse.Problem(model, prior, data), sampler=inverse.Emcee(), seed=0)
    grid = np.linspace(0.029, 0.037, 41)
    weights = np.exp(-((model.evaluate({"n": grid, "grass": 0.03}) - levels) ** 2).sum(1) / 8e-4)
    mean = np.average(grid, weights=weights)
    assert_moments(
        result.posterior["n"], mean, np.average((grid - mean) ** 2, weights=weights) ** 0.5
    )
    for finding in ("'sunk' lie below", "reaches 'high', 'sunk'", "not informed 'grass':"):
        assert finding in result.attrs["cautions"]


def test_a_surrogate_of_the_depth_reads_the_models_gauges():
    model, values = valley(), {"n": np.linspace(0.02, 0.05, 12), "grass": 0.03}
    surrogate = surrogates.pod_gp(forward.sweep(model, values), seed=0)
    at = {"n": [0.024, 0.041], "grass": 0.03}
    np.testing.assert_allclose(surrogate.evaluate(at)[:, :2], model.evaluate(at)[:, :2], atol=1e-3)


class Linear:
    parameters, outputs = ("x",), ("sum", "gap")

    def moments(self, parameters):
        return Moments(parameters["x"] @ np.array([[1.0, 1], [1, -1]]), np.array([[[0.0], [1]]]))


@pytest.mark.both_engines
def test_outputs_of_any_surrogate_match_the_closed_form_and_arviz_plots_them(tmp_path):
    prior = inverse.Prior({"x": inverse.Normal(1500, 1, size=2)})
    inverse.propagate(Linear(), prior, seed=0, draws=10_001, kept=8000, above={"gap": 1}).to_netcdf(
        tmp_path / "spread.nc"
    )
    result = xr.load_datatree(tmp_path / "spread.nc")
    found = [[result[g][n].item() for n in Linear.outputs] for g in ("mean", "sd_ups", "sd_up")]
    np.testing.assert_allclose(found, [[3000, 0], np.sqrt([2, 2]), np.sqrt([2, 3])], atol=5e-3)
    gap = stats.norm(0, np.sqrt(3))
    np.testing.assert_allclose(result["quantiles"]["gap"], gap.ppf([0.05, 0.5, 0.95]), atol=0.15)
    assert result["exceedance"]["gap"] == pytest.approx(gap.sf(1), abs=0.02)
    assert az.plot_dist(result, group="predictions").viz["figure"].item().axes


@pytest.mark.both_engines
@pytest.mark.parametrize("times", [None, [1, 2, 4]])
def test_fields_match_the_expansion_of_every_draw(times, tmp_path):
    a = np.linspace(0.5, 1.5, 12)
    depth = np.maximum(a[:, None, None] * np.reshape(times or 1, (-1, 1)) / 2 - X, 0)
    layout = {"points": MESH.points, "cells": MESH.triangles}
    runs = forward.Snapshots({"a": a}, {"depth": depth if times else depth[:, 0]}, times, **layout)
    model, draws = (
        surrogates.pod_gp(runs, seed=0, rank=4),
        np.random.default_rng(0).uniform(0.5, 1.5, (4, 700)),
    )
    posterior = xr.DataTree.from_dict({"posterior": xr.Dataset({"a": (("chain", "draw"), draws)})})
    result = inverse.propagate(model, posterior, seed=0, above={"depth": 0.05}, kept=2800)

    prediction = model.predict({"a": draws.ravel()})
    mean, sd = prediction.mean["depth"], prediction.std["depth"]
    np.testing.assert_allclose(result["mean"]["depth"], mean.mean(axis=0), atol=1e-9)
    np.testing.assert_allclose(result["sd_ups"]["depth"], mean.std(axis=0), atol=1e-6)
    total = np.sqrt(mean.var(axis=0) + (sd**2).mean(axis=0))
    np.testing.assert_allclose(result["sd_up"]["depth"], total, rtol=1e-4, atol=1e-6)
    wet = stats.norm.sf(0.05, mean, sd + 1e-12).mean(axis=0)
    np.testing.assert_allclose(result["exceedance"]["depth"], wet, atol=0.03)
    np.testing.assert_allclose(result["quantiles"]["depth"][1], np.median(mean, axis=0), atol=0.03)

    inverse.write_vtu(result, tmp_path / "map.vtu", time=1)
    written = meshio.read(tmp_path / "map.vtu").cell_data
    np.testing.assert_allclose(written["depth_sd_up"][0], total[0] if times else total, 1e-4, 1e-6)
    assert {"depth_exceedance", "depth_q0.95"} < set(written)
    contours = inverse.flood_map(result, time=1).axes[0].collections[1:]
    inner, line, outer = (each.get_paths()[0].vertices[:, 0].mean() for each in contours)
    assert inner < line < outer
    assert line == pytest.approx(0.55, abs=0.1)


def test_propagation_names_what_is_missing():
    with pytest.raises(ValueError, match="needs 'x'"):
        inverse.propagate(Linear(), inverse.Prior({"y": inverse.Normal(0, 1)}), seed=0)
    with pytest.raises(TypeError, match="train one on a sweep"):
        inverse.propagate(valley(), inverse.Prior({"n": inverse.Normal(0, 1)}), seed=0)
