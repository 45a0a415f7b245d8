"""Every way in which a solver can fail, and what is left running afterwards."""

import ctypes
import os
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

import forward
from forward.running import pool

X = {"x": np.arange(8.0)}


def failing_at_five(fault, **settings):
    def solve(x):
        print(f"solving at {x}")
        return fault() if x == 5 else [2 * x]

    return forward.from_function(solve, ["x"], ["y"], **settings)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda: 1 / 0, "division by zero"),
        (lambda: [np.nan], "gave nan for 'y'"),
        (lambda: sys.exit(3), "SystemExit(3)"),
        (lambda: os._exit(3), "killed its process (exit status 3)"),
        (lambda: ctypes.string_at(0), "killed its process (exit status -11)"),
        (lambda: time.sleep(600), "was ended after 2 s"),
        (lambda: 10**10**9, "was ended after 2 s"),  # holds the interpreter's lock
    ],
)
def test_a_failed_run_is_skipped_and_recorded_with_its_log(fault, reason):
    runs = forward.sweep(failing_at_five(fault, timeout=2), X)
    np.testing.assert_array_equal(runs.outputs["y"], [0, 2, 4, 6, 8, 12, 14])
    (failure,) = runs.failures
    assert failure.parameters == {"x": 5}
    assert reason in failure.reason
    assert failure.log.startswith("solving at 5.0")


def test_evaluate_has_no_row_to_skip_and_stops():
    with pytest.raises(forward.SolveFailed, match=r"(?s)x=5.0.*division by zero.*solving at 5"):
        failing_at_five(lambda: 1 / 0).evaluate(X)


def test_a_hang_is_ended_without_any_timeout_being_set(monkeypatch):
    monkeypatch.setattr(pool, "_LEAST_PATIENCE", 2.0)
    (failure,) = forward.sweep(failing_at_five(lambda: time.sleep(600)), X).failures
    assert "set timeout=" in failure.reason


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ([1.0, 2.0], r"shape \(2,\); expected \(1,\)"),
        (None, "it gave None"),
        (["1.0"], "expected 1 real numbers"),
        ([1j], "expected 1 real numbers"),
        ({"Z": 1.0}, "no value for 'y'"),
    ],
)
def test_outputs_of_the_wrong_length_or_type_are_refused_at_the_first_run(answer, message):
    calls = []
    model = forward.from_function(lambda x: calls.append(x) or answer, ["x"], ["y"])
    with pytest.raises(forward.SolveFailed, match=message):
        forward.sweep(model, X, executor=0)
    assert len(calls) == 1


def test_a_solver_that_never_works_is_an_error():
    with pytest.raises(forward.SolveFailed, match=r"no licence.*All 8 runs failed"):
        forward.sweep(forward.from_function(lambda x: sys.exit("no licence"), ["x"], ["y"]), X)


def test_workers_have_one_thread_each():
    def threads(x):
        from threadpoolctl import threadpool_info

        return [max(each["num_threads"] for each in threadpool_info())]

    assert forward.from_function(threads, ["x"], ["y"]).evaluate(X).max() == 1


def test_ctrl_c_ends_every_worker_and_its_children_and_keeps_the_store(tmp_path):
    (tmp_path / "script.py").write_text("""
import pathlib, subprocess, forward
def solve(x):
    if x > 3:
        child = subprocess.Popen(["sleep", "600"])
        pathlib.Path(f"{x}.started").touch()
        child.wait()
    return [x]
forward.sweep(forward.from_function(solve, ["x"], ["y"]), {"x": range(8)}, "store", executor=2)
""")
    with subprocess.Popen(
        [sys.executable, "script.py"],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as script:
        while not list(tmp_path.glob("*.started")) or len(list(tmp_path.glob("*/*/*.npz"))) < 4:
            assert script.poll() is None
            time.sleep(0.05)
        family = psutil.Process(script.pid).children(recursive=True)
        os.killpg(script.pid, signal.SIGINT)
        assert b"KeyboardInterrupt" in script.communicate(timeout=30)[1]
    assert len(family) >= 3
    alive = psutil.wait_procs(family, timeout=3)[1]
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in alive)
    assert sorted(forward.read_store(tmp_path / "store").outputs["y"]) == [0, 1, 2, 3]
    assert not list(tmp_path.glob("store/failed/*"))
