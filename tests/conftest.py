import math
import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness import Tally
from hypothesis import settings

import forward
from forward import engine

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

# All tests get XLA, however many came before. In fewer pieces, its programs fit one process.
engine._MOST_PROGRAMS = math.inf
os.environ["XLA_FLAGS"] = f"{engine._QUICK_COMPILATION} --xla_cpu_parallel_codegen_split_count=2"

ROOT = Path(__file__).parents[1]


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call():
    del os.environ["PYTEST_CURRENT_TEST"]  # a changed environment would restart every worker
    return (yield)


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the outside data are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def fin():
    return forward.ThermalFin(resolution=3)


@pytest.fixture
def tally(tmp_path):
    return Tally(tmp_path / "tally")


@pytest.fixture(scope="module")
def client():
    from distributed import Client

    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with Client(n_workers=2, memory_limit=0, set_as_default=False, **settings) as client:
        yield client


@pytest.fixture
def run_script(tmp_path):
    """Runs code as a user's script, in a fresh process and with no __main__ guard."""

    def run(code, *arguments):
        script = tmp_path / "script.py"
        script.write_text(code)
        command = [sys.executable, script, *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
