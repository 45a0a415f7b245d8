import os
import threading
import time

import loky
import numpy as np
import pytest

import forward

needs_two_cores = pytest.mark.skipif(loky.cpu_count() < 2, reason="needs two cores")


@needs_two_cores
def test_long_sweeps_use_workers_and_keep_the_order():
    def slow(x):
        time.sleep(0.25)
        return [x, os.getpid()]

    runs = forward.sweep(forward.from_function(slow, ["x"], ["x", "pid"]), {"x": np.arange(24)})
    np.testing.assert_array_equal(runs.outputs["x"], np.arange(24))
    assert len(set(runs.outputs["pid"]) - {os.getpid()}) >= 2


@needs_two_cores
def test_a_script_without_a_main_guard_gets_the_same_bits_from_workers(run_script):
    printed = run_script("""
import numpy as np, forward, psutil
print("started")
fin = forward.ThermalFin(2)
k = {name: np.linspace(0.2, 3, 30) for name in fin.parameters}
here = forward.sweep(fin, k)
forward.running.executors._WORTH_STARTING_SECONDS = 0
there = forward.sweep(fin, k)
print(np.array_equal(here.fields["temperature"], there.fields["temperature"]))
print(len(psutil.Process().children()) > 1)
""")
    assert printed.split() == ["started", "True", "True"]


def test_a_model_that_cannot_travel_runs_here_and_says_what_to_do(capsys):
    lock = threading.Lock()
    model = forward.from_function(lambda x: [x + lock.locked()], ["x"], ["y"])
    np.testing.assert_array_equal(model.evaluate({"x": np.arange(3)}), [[0], [1], [2]])
    assert "Create that object inside the model's function" in capsys.readouterr().err


def test_a_solver_may_reuse_its_arrays():
    buffer = np.zeros(1)

    def solve(v):
        v *= 2
        buffer[0] = v.sum()
        return buffer

    given = np.ones((3, 2)).cumsum(axis=0)
    runs = forward.sweep(forward.from_function(solve, ["v"], ["y"]), {"v": given})
    np.testing.assert_array_equal(runs.outputs["y"], [4, 8, 12])
    np.testing.assert_array_equal(runs.parameters["v"][:, 0], [1, 2, 3])


def test_split_keeps_each_run_whole():
    x = np.arange(10.0)
    runs = forward.Snapshots({"x": x}, {"u": x[:, None, None] * np.ones((3, 4))}, times=[0, 1, 2])
    first, rest = runs.split(0.8, seed=0)
    assert (len(first), len(rest)) == (8, 2)
    assert sorted([*first.parameters["x"], *rest.parameters["x"]]) == list(x)
    np.testing.assert_array_equal(rest.fields["u"][:, 2, 3], rest.parameters["x"])
    with pytest.raises(ValueError, match=r"'u' has shape \(9, 4\); expected \(10, nodes\)"):
        forward.Snapshots({"x": x}, {"u": np.ones((9, 4))})
