import re
import shutil
import subprocess
import sys

import pytest
import xarray as xr
from posteriors import assert_moments


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("README.md", "ess_bulk"),
        ("docs/tutorial.md", "ess_bulk"),
        ("docs/snapshots.md", "ess_bulk"),
        ("docs/function.md", "ess_bulk"),
        ("docs/floods.md", "ess_bulk"),
        ("docs/forms.md", "ess_bulk"),
        ("docs/fields.md", "sd"),
        ("docs/executable.md", "[[0.68"),
        ("docs/choosing.md", "True"),
    ],
)
def test_the_code_on_a_page_runs(page, printed, root, run_script, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (root / page).read_text("utf-8"), re.DOTALL)
    shutil.copytree(root / "studies", tmp_path / "studies")
    assert printed in run_script("\n".join(blocks))


@pytest.fixture
def study(root, tmp_path):
    def run(name, *arguments):
        command = [sys.executable, root / "studies" / f"{name}.py", "--quick", "--out", tmp_path]
        subprocess.run([*command, *arguments], check=True, timeout=600)
        return xr.load_datatree(tmp_path / "result.nc"), {p.stem for p in tmp_path.glob("*.png")}

    return run


def test_the_fin_study(study):
    result, pictures = study("thermal_fin")
    assert (result.attrs["verdict"], pictures) == ("audited", {"temperature", "pairs", "fit"})


def test_the_fields_study(study):
    result, pictures = study("pod_fields")
    assert pictures >= {"shekel", "ackley", "burgers", "dam_break", "cubic", "ackley_validation"}
    assert result["burgers"]["error_u"].mean() < 0.1


def test_the_viscosity_study(study):
    result, pictures = study("burgers_viscosity")
    assert (result.attrs["verdict"], pictures) == ("exact", {"posterior"})
    assert_moments(result.posterior["viscosity"], *result.attrs["quadrature"])


def test_the_physics_informed_study(study):
    result, pictures = study("burgers_pinn")
    assert pictures == {"error"}
    assert result["informed"] < result["plain"] / 2


def test_the_learned_error_study(study, capfd):
    result, pictures = study("learned_error")
    assert "Audit failed" in capfd.readouterr().err  # of the basis alone
    assert pictures == {"basis_size", "predicted_error"}
    assert (result.attrs["surrogate"], result.attrs["verdict"]) == ("CorrectedModel", "audited")


def test_the_field_studies(study, root, tmp_path):
    assert len((root / "studies" / "own_form.py").read_text().splitlines()) <= 30
    result, pictures = study("own_form")
    assert (result.attrs["surrogate"], pictures) == ("SlopedNetwork", {"field"})
    field = result["fields/m"]
    at = [abs(field["points"] - place).sum("axis").argmin() for place in ([0.3, 0.75], [0.55, 0.2])]
    assert field["mean"][at[0]] > 0.2 > -0.2 > field["mean"][at[1]]
    result, _ = study("fin_field")
    assert result["fields/log_k"]["sd"].mean() < 0.8 * result["fields/log_k"]["prior_sd"].mean()
    assert (tmp_path / "log_k.vtu").is_file()


def test_the_membrane_study(study):
    theta = study("poisson_benchmark")[0].posterior["theta"]
    assert (abs(theta.mean(("chain", "draw")) - 1) < theta.std(("chain", "draw"))).all()


def test_the_executable_study_recovers_theiss_aquifer(study):
    posterior = study("own_executable")[0].posterior
    for name, true in (("transmissivity", 2e-3), ("storativity", 3e-4)):
        assert abs(posterior[name].mean() - true) < 3 * posterior[name].std() < true / 5


def test_the_lynx_and_hare_study_infers_both_noise_scales(study):
    posterior = study("lynx_hare")[0].posterior
    for name in ("sigma_hare", "sigma_lynx"):
        assert abs(posterior[name].mean() - 0.25) < 3 * posterior[name].std() < 0.15


def test_the_river_study(study):
    result, pictures = study("river")
    assert pictures == {"flood_ensemble", "posterior"}
    for name, true, prior_sd in (("n", 0.028, 0.0058), ("Q", 1080, 115)):
        draws = result.posterior[name]
        assert abs(draws.mean() - true) < 3 * draws.std()
        assert draws.std() < 0.6 * prior_sd  # this mesh is too coarse for the piers


def test_the_rivers_dam_break_study(study):
    result, pictures = study("river_dam_break")
    assert pictures == {"flood_30s", "flood_100s"}
    assert 0.5 < result["sd_ups"]["depth"].max() < 1.2  # the rise has an sd of 0.87
