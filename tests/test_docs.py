import re
import shutil
import subprocess
import sys

import pytest
import xarray as xr


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md", "docs/snapshots.md"])
def test_the_code_on_a_page_runs(page, root, run_script, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (root / page).read_text("utf-8"), re.DOTALL)
    shutil.copytree(root / "studies", tmp_path / "studies")
    assert "ess_bulk" in run_script("\n".join(blocks))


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
    assert (
        abs(result.posterior["viscosity"].mean() - 0.004) < 3 * result.posterior["viscosity"].std()
    )


def test_the_physics_informed_study(study):
    result, pictures = study("burgers_pinn")
    assert pictures == {"error"}
    assert result["informed"] < result["plain"] / 2
