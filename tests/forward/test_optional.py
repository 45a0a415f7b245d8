"""Outputs that a run may leave undefined."""

import sys

import numpy as np
import pytest

import forward
from forward.outcomes import Failure
from forward.running.runner import Runner
from forward.running.store import key_of

X, NAMES = {"x": np.array([2.0, 0.0])}, (["x"], ["measured", "forecast"])
EXPECTED = [[2, 2], [0, np.nan]]


def forecasting(undefined, tally=lambda: None):
    return forward.from_function(lambda x: (tally(), [x, x or undefined])[1], *NAMES)


def outputs(runner, batch=X):
    return [run.outputs for run in runner.runs(batch)]


@pytest.mark.parametrize("undefined", [np.nan, -np.inf, None])
def test_a_store_serves_runners_with_and_without_optional_outputs(undefined, tally, tmp_path):
    model = forecasting(undefined, tally)
    for folder, swept_first in ((tmp_path / "a", True), (tmp_path / "b", False)):
        if swept_first:
            assert len(forward.sweep(model, X, folder, 0).failures) == 1
        before = tally.count
        for _ in range(2):
            np.testing.assert_array_equal(outputs(Runner(model, folder, 0, optional=[1])), EXPECTED)
        (failure,) = forward.sweep(model, X, folder, 0).failures
        assert "for 'forecast'" in failure.reason
        assert tally.count - before == (1 if swept_first else 2)
        assert len(forward.read_store(folder)) == 1
        assert Runner(model, folder, 0).stored(key_of(failure.parameters)) is None
        assert Runner(model, folder, 0, optional=[1]).stored(key_of(failure.parameters))


@pytest.mark.parametrize("undefined", [np.nan, None])
def test_any_other_output_still_fails_the_run_and_is_remembered(undefined, tally, tmp_path):
    model = forecasting(undefined, tally)
    for _ in range(2):
        _, failure = Runner(model, tmp_path / "store", 0, optional=[0]).outcomes(X)
        assert isinstance(failure, Failure)
    assert tally.count == 2


def test_workers_events_and_runners_beside_keep_the_option():
    model = forward.Events({"flood": forecasting(None)})
    runner = Runner(model, None, 1, optional=[1]).beside(model, "other")
    np.testing.assert_array_equal(outputs(runner), EXPECTED)


@pytest.mark.parametrize("text", ["1 NaN", "measured = 1\nforecast = -inf", "[1, null]"])
def test_a_program_may_leave_one_undefined_and_leaves_no_folder(text, tmp_path):
    command = [sys.executable, "-c", f"print({text!r})", "{{x}}"]
    model = forward.from_command(command, *NAMES, folder=tmp_path)
    found = outputs(Runner(model, None, 0, optional=[1]), {"x": np.ones(1)})
    np.testing.assert_array_equal(found, [[1, np.nan]])
    assert not list(tmp_path.iterdir())
