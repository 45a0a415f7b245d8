import re
import runpy
import shutil
import socket
import subprocess
import sys

import everything
import matplotlib.pyplot as plt
import pytest
import xarray as xr
from posteriors import assert_moments

PRINTED = {
    "docs/tutorial.md": "ess_bulk",
    "docs/snapshots.md": "ess_bulk",
    "docs/function.md": "ess_bulk",
    "docs/floods.md": "ess_bulk",
    "docs/forms.md": "ess_bulk",
    "docs/fields.md": "sd",
    "docs/trusting.md": "calibrated: 0",
    "docs/executable.md": "[[0.68",
    "docs/long-runs.md": "14.0",
    "docs/choosing.md": "True",
}


def code_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


@pytest.fixture
def run_main(root, tmp_path, monkeypatch):
    """Runs a script in this process, which spares it the seconds that TensorFlow takes to load."""
    shutil.copytree(root / "studies", tmp_path / "studies")
    monkeypatch.chdir(tmp_path)

    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [*map(str, (script, *arguments))])
        runpy.run_path(str(script), run_name="__main__")

    yield run
    plt.close("all")


@pytest.mark.parametrize("page", PRINTED)
def test_the_code_on_a_page_runs(page, root, run_main, tmp_path, capfd):
    (tmp_path / "page.py").write_text(code_of(root / page), "utf-8")
    run_main(tmp_path / "page.py")
    assert PRINTED[page] in capfd.readouterr().out


def test_the_readmes_script_runs_in_a_fresh_process(root, run_script):
    assert "ess_bulk" in run_script(code_of(root / "README.md"))


def test_the_servers_page_runs(root, run_script):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = str(free.getsockname()[1])
    command = [sys.executable, "-u", root / "studies" / "wave_server.py", port]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            server.stdout.readline()
            assert "[[250.]]" in run_script(
                code_of(root / "docs/umbridge.md").replace("4242", port)
            )
        finally:
            server.kill()


def test_no_code_is_left_out_and_no_link_is_broken(root):
    for page in [root / "README.md", *root.glob("docs/*.md")]:
        text, name = page.read_text("utf-8"), page.relative_to(root).as_posix()
        assert set(re.findall(r"```(\w+)", text)) <= {"python", "sh"}, name
        assert not code_of(page) or name in [*PRINTED, "README.md", "docs/umbridge.md"]
        for file, anchor in re.findall(r"\]\(([\w./-]+)#?([\w-]*)\)", text):
            titles = re.findall(r"(?m)^#+ (.*)", (page.parent / file).read_text("utf-8"))
            anchors = ["", *(re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles)]
            assert anchor in anchors, (name, file, anchor)


def test_every_public_name_is_in_the_reference_and_is_timed(root):
    written = runpy.run_path(str(root / "docs" / "write_api.py"))
    assert written["PAGE"].read_text("utf-8") == written["page"](), "run docs/write_api.py"
    assert not re.search(r"<(module|function|class) ", written["page"]()), "differs by machine"
    assert not everything.missing()


@pytest.fixture
def study(root, run_main, tmp_path):
    def run(name):
        run_main(root / "studies" / f"{name}.py", "--quick", "--out", tmp_path)
        return xr.load_datatree(tmp_path / "result.nc"), {p.stem for p in tmp_path.glob("*.png")}

    return run


def test_the_fin_study(study, capfd, tmp_path):
    result, pictures = study("thermal_fin")
    assert capfd.readouterr().err.endswith(f"{tmp_path / 'report.html'}\n")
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
    assert (result.attrs["surrogate"], pictures) == ("JacobianNetwork", {"field"})
    field = result["fields/m"]
    at = [
        abs(field["points"] - place).sum("axis").values.argmin()
        for place in ([0.3, 0.75], [0.55, 0.2])
    ]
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
