"""What is made from a result shows its verdict."""

import warnings

import matplotlib.pyplot as plt
import meshio
import numpy as np
import pytest
import xarray as xr

import forward
import inverse
import surrogates

MESH = forward.Mesh.grid(np.linspace(0, 1, 6), np.linspace(0, 1, 4))
PRIOR = inverse.Prior({"a": inverse.Uniform(0.5, 1.5)})
APPROXIMATE = {"verdict": "approximate", "audit_bound": 0.37, "tolerance": 0.1, "more_solves": 1200}
UNFINISHED = {"verdict": "not converged", "reason": "Raise max_solves."}


@pytest.fixture(autouse=True)
def strict():
    warnings.simplefilter("error", inverse.VerdictWarning)
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def problem():
    model = forward.from_function(lambda a: [a, a**2], ["a"], ["level", "peak"])
    return inverse.Problem(model, PRIOR, inverse.Observations({"level": 1.0}, 0.05))


@pytest.fixture(scope="module")
def result(problem):
    return inverse.sample(problem, seed=0, sampler=inverse.Emcee(), executor=0, ess=200)


@pytest.fixture(scope="module")
def depths():
    a = np.linspace(0.5, 1.5, 12)
    fields = {"depth": np.maximum(a[:, None] / 2 - MESH.centres[:, 0], 0)}
    runs = forward.Snapshots({"a": a}, fields, points=MESH.points, cells=MESH.triangles)
    return surrogates.pod_gp(runs, seed=0, rank=4)


def with_attrs(result, attrs):
    copy = result.copy()
    copy.attrs = result.attrs | attrs
    return copy


def shown(result, depths, folder):
    """All that is made from the result, as the text that a reader would see."""
    inverse.propagate(depths, result, seed=0, draws=256).to_netcdf(folder / "spread.nc")
    spread = xr.load_datatree(folder / "spread.nc")
    assert spread.attrs["verdict"] == result.attrs["verdict"]
    assert inverse.rank_sensors(result, 0.1).attrs["verdict"] == result.attrs["verdict"]
    inverse.write_vtu(spread, folder / "map.vtu")
    inverse.write_summary(result, folder / "summary.csv")
    return [
        inverse.flood_map(spread).get_suptitle(),
        " ".join(meshio.read(folder / "map.vtu").cell_data),
        (folder / "summary.csv").read_text("utf-8"),
    ]


def test_audited_draws_and_a_priors_need_no_caveat(result, depths, tmp_path):
    assert not any("erdict" in text for text in shown(result, depths, tmp_path))
    assert not inverse.flood_map(inverse.propagate(depths, PRIOR, seed=0, draws=256)).get_suptitle()


def test_approximate_draws_are_shown_with_their_bound(result, depths, tmp_path):
    for text in shown(with_attrs(result, APPROXIMATE), depths, tmp_path):
        assert "Verdict: approximate. The posterior's means may be off by 0.37 sd." in text


def test_each_use_of_draws_without_a_verdict_warns_and_says_so(result, depths, tmp_path):
    with pytest.warns(inverse.VerdictWarning, match="Raise max_solves") as caught:
        texts = shown(with_attrs(result, UNFINISHED), depths, tmp_path)
    assert [w.filename for w in caught if w.category is inverse.VerdictWarning] == [__file__] * 5
    assert all("Verdict: not converged. Do not use" in text for text in texts)


def test_draws_from_elsewhere_have_no_known_verdict(result, depths):
    foreign = xr.DataTree.from_dict({"posterior": result["posterior"].dataset})
    with pytest.warns(inverse.VerdictWarning):
        assert inverse.propagate(depths, foreign, seed=0).attrs["verdict"] == "unknown"


def test_a_field_from_laplace_says_that_nothing_checked_it(tmp_path):
    field = inverse.GaussianField(np.linspace(0, 1, 10), sd=1, length=0.5)
    model = forward.from_function(lambda m: [m[3]], ["m"], ["y"])
    problem = inverse.Problem(model, inverse.Prior({"m": field}), inverse.Observations({"y": 1}, 1))
    result = inverse.laplace(problem, seed=0, starts=1, executor=0)
    assert "Nothing has checked Laplace" in (
        title := inverse.plot_field(result, "m").get_suptitle()
    )
    inverse.write_field(result, "m", tmp_path / "m.vtu")
    assert title in meshio.read(tmp_path / "m.vtu").point_data


def test_a_run_without_draws_is_refused_with_its_reason(result, depths):
    empty = with_attrs(result.drop_nodes("posterior"), UNFINISHED)
    with pytest.raises(ValueError, match=r"no draws\. The cause: Raise max_solves"):
        inverse.propagate(depths, empty, seed=0)


def test_the_report_gives_the_bound_the_roughness_and_a_foreign_floods_verdict(
    result, depths, tmp_path
):
    with pytest.warns(inverse.VerdictWarning):
        floods = inverse.propagate(depths, with_attrs(result, UNFINISHED), seed=0, draws=256)
    with pytest.raises(TypeError, match="pass a flood as floods="):
        inverse.report(floods, tmp_path)
    rough = with_attrs(result, APPROXIMATE | {"roughness": 0.42})
    with pytest.warns(inverse.VerdictWarning):
        head, body = inverse.report(rough, tmp_path, floods=floods).read_text().split("<h2>", 1)
    for fact in ("box doubt", "up to 0.37 of", "About 1,200 more", "draws.</strong> Verdict: not"):
        assert fact in head
    assert "scatter is 0.42 times the noise" in body
