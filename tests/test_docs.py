import re
import shutil

import pytest
import xarray as xr


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_the_code_on_a_page_runs(page, root, run_script, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (root / page).read_text("utf-8"), re.DOTALL)
    shutil.copytree(root / "studies", tmp_path / "studies")
    assert "ess_bulk" in run_script("\n".join(blocks))


def test_the_demo_writes_its_result_and_pictures(root, run_script, tmp_path):
    study = root / "studies" / "thermal_fin.py"
    data = study.with_name("sensors.csv")
    assert "k5" in run_script(study.read_text("utf-8"), "--quick", "--data", data, "--out", "out")
    assert xr.load_datatree(tmp_path / "out" / "result.nc").attrs["verdict"] == "audited"
    assert {path.stem for path in tmp_path.glob("out/*.png")} == {"temperature", "pairs", "fit"}
