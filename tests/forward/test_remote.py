"""UM-Bridge servers and Dask clusters, as real processes on loopback."""

import os
import socket
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest

import forward
from forward.running.runner import Runner

SERVER = """
import functools, sys, umbridge

class Model(umbridge.Model):
    def get_input_sizes(self, config): return [1, 2]
    def get_output_sizes(self, config): return [1, 1]
    def supports_evaluate(self): return True
    def __call__(self, inputs, config):
        (a,), (b, c) = inputs
        return [[config.get("gain", 1) / a], [{0: float("nan"), -1: None}.get(b - c, b - c)]]

umbridge.um.web.run_app = functools.partial(umbridge.um.web.run_app, host="127.0.0.1")
umbridge.serve_models([Model("forward")], int(sys.argv[1]))
"""


@pytest.fixture
def server():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [sys.executable, "-u", "-c", SERVER, str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert "Running on" in process.stdout.readline()
        yield f"http://127.0.0.1:{port}", process
        process.kill()


def test_a_umbridge_server_is_a_model_and_its_outage_is_no_failed_solve(server, tmp_path):
    url, process = server
    model = forward.from_umbridge(url, ["a", "v"], ["inverse", "gap"], config={"gain": 3})
    runs = forward.sweep(model, {"a": [2, 0, 4], "v": [[5, 1]] * 3}, tmp_path)
    np.testing.assert_array_equal(runs.outputs["inverse"], [1.5, 0.75])
    np.testing.assert_array_equal(runs.outputs["gap"], [4, 4])
    assert runs.failures[0].parameters["a"] == 0
    undefined = {"a": np.ones(2), "v": np.array([[1.0, 1], [1, 2]])}
    for run in Runner(model, None, 0, optional=[1]).runs(undefined):
        np.testing.assert_array_equal(run.outputs, [3, np.nan])
    with pytest.raises(ValueError, match=r"sizes \[1, 1\], but 1 are named"):
        forward.from_umbridge(url, ["a", "v"], ["y"])
    with pytest.raises(ValueError, match=r"offers \['forward'\]"):
        forward.from_umbridge(url, ["a", "v"], ["y", "z"], name="posterior")
    with pytest.raises(forward.SolveFailed, match="not 2 values"):
        model.evaluate({"a": 1, "v": 1})
    process.kill()
    process.wait()
    with pytest.raises(ConnectionError, match="does not answer"):
        forward.sweep(model, {"a": 7, "v": [[5, 1]]}, tmp_path)
    assert len(list(tmp_path.glob("failed/*"))) == 1


def test_a_cluster_survives_a_solver_that_crashes_or_hangs(client):
    def solve(x):
        return os._exit(1) if x == 2 else [time.sleep(600 * (x == 3)) or x, os.getppid()]

    model = forward.from_function(solve, ["x"], ["y", "parent"], timeout=2)
    runs = forward.sweep(model, {"x": np.arange(12)}, executor=client)
    assert runs.outputs["y"].tolist() == [0, 1, *range(4, 12)]
    assert ["killed" in runs.failures[0].reason, "ended" in runs.failures[1].reason] == [True] * 2
    assert set(runs.outputs["parent"]) <= set(client.run(os.getpid).values())


def test_a_dask_worker_that_is_killed_in_mid_sweep_loses_nothing(client, tally, tmp_path):
    victim = psutil.Process(next(iter(client.run(os.getpid).values())))

    def kill_soon():
        while tally.count < 10:
            time.sleep(0.01)
        victim.kill()

    killer = threading.Thread(target=kill_soon, daemon=True)
    killer.start()
    model = forward.from_function(lambda x: [time.sleep(0.05) or tally() or x], ["x"], ["y"])
    runs = forward.sweep(model, {"x": np.arange(40)}, tmp_path / "store", client)
    assert not killer.is_alive()
    assert runs.outputs["y"].tolist() == list(range(40))
    assert len(forward.read_store(tmp_path / "store")) == 40
    assert tally.count <= 43  # only what was on its way back
