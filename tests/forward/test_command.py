import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import forward
from forward.wrappers.answers import as_outputs, parsed
from forward.wrappers.templates import filled

PROGRAM = """
import os, sys, time
a, b = map(float, open("deck.txt").read().split())
print("iterating")
if a == 1:
    open("result.txt", "w").write("sum = 1")
    sys.exit("diverged")
if a == 2:
    sys.exit(0)
if a == 3:
    time.sleep(600)
open("result.txt", "w").write(f"product = {a * b!r}\\nsum = {a + b!r}\\n")
"""


@pytest.fixture
def folder(tmp_path):
    """A name that a shell would act on."""
    folder = tmp_path / "my case; $(touch hacked) 'x"
    folder.mkdir()
    (folder / "solver.py").write_text(PROGRAM)
    (folder / "result.txt").write_text("sum = 0\nproduct = 0")
    return folder


def solver(folder):
    return forward.from_command(
        [sys.executable, "-S", folder / "solver.py"],
        ["a", "b"],
        ["sum", "product"],
        templates={"deck.txt": "{{a}} {{ b }}"},
        files=[folder / "result.txt"],
        read="result.txt",
        timeout=3,
        folder=folder / "runs",
    )


def test_runs_get_fresh_folders_and_only_failed_ones_keep_them(folder):
    runs = forward.sweep(solver(folder), {"a": [0.1, 1, 2, 3, 4], "b": 1 / 3})
    np.testing.assert_array_equal(runs.outputs["sum"], [0.1 + 1 / 3, 4 + 1 / 3])
    half_written, stale, hung = runs.failures
    assert "exit status is 1" in half_written.reason
    assert "iterating\ndiverged" in half_written.log
    assert "wrote no 'result.txt'" in stale.reason
    assert "ended after 3 s" in hung.reason
    kept = {(run / "deck.txt").read_text()[:3]: run for run in (folder / "runs").iterdir()}
    assert sorted(kept) == ["1.0", "2.0", "3.0"]
    assert str(kept["3.0"]) in hung.log
    assert not [*folder.parent.rglob("hacked"), *Path().glob("hacked")]


def test_a_changed_program_is_refused_by_its_store(folder):
    forward.sweep(solver(folder), {"a": 5, "b": 1}, folder / "store")
    (folder / "solver.py").write_text(PROGRAM.replace("a + b", "a - b"))
    with pytest.raises(ValueError, match=r"'solver\.py' has changed"):
        forward.sweep(solver(folder), {"a": 5, "b": 1}, folder / "store")


def test_arguments_are_never_shell_syntax_unless_a_shell_is_asked_for():
    plain = forward.from_command(["echo", "{{$(x)}}", "; 7"], ["$(x)"], ["a", "b"])
    np.testing.assert_array_equal(plain.evaluate({"$(x)": 2.5}), [[2.5, 7]])
    piped = forward.from_command("echo {{x:.0f}} | tr 1 9", ["x"], ["y"], shell=True)
    np.testing.assert_array_equal(piped.evaluate({"x": 12}), [[92]])


def test_a_reader_of_ones_own_and_a_vector():
    model = forward.from_command(
        ["cp", "in/v.txt", "copy"],
        ["v"],
        ["first", "second", "again"],
        templates={"in/v.txt": "{{v}} {{v[1]:.1e}}"},
        read=lambda folder: np.loadtxt(folder / "copy"),
    )
    np.testing.assert_array_equal(model.evaluate({"v": [[1, 2.46]]}), [[1, 2.46, 2.5]])


@pytest.mark.parametrize(
    ("command", "settings", "message"),
    [
        ("no-such-solver {{k}}", {}, "is not a program"),
        ("echo {{K}}", {}, "Did you mean 'k'"),
        ("echo", {}, "never given 'k'"),
        ("echo {{k:d}}", {}, "no format of a number"),
        ("echo", {"templates": {"../deck": "{{k}}"}}, "inside the run's folder"),
    ],
)
def test_a_wrong_set_up_is_refused_before_any_run(command, settings, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        forward.from_command(command, ["k"], ["y"], **settings)


@pytest.mark.parametrize(
    "text",
    [
        "1.5 -2e3",
        "Solver 3.1\r\n\r\n  0.15D+01\r\n -2.0d3\r\n",
        "step 12 done\nFLOW: -2000\nlevel = 1.5  # m",
        "level = 9\nflow = 9\nlevel = 1.5\nflow = -2000",
        "flow;level\n-2000;1.5\n",
        '{\n "flow": -2000,\n "level": 1.5\n}',
        '{"flow": -2000, "level": 1.5}',
        "[1.5, -2000]",
        '"time","flow","level"\n0,1,1\n9,"-2000",1.5',
        "name,value\nlevel,1.5\nflow,-2000",
    ],
)
def test_output_as_programs_write_it(text):
    names = ["level", "flow"]
    assert as_outputs(parsed(text, names), names).tolist() == [1.5, -2000]


@pytest.mark.parametrize("text", ["level = 1,5\nflow = 2,5", "level;flow\n1,5;2,5", "level = 1"])
def test_output_that_cannot_be_read_is_never_guessed(text):
    with pytest.raises(ValueError, match="it gave"):
        as_outputs(parsed(text, ["level", "flow"]), ["level", "flow"])


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_a_value_passes_through_a_template_and_the_reader_to_the_last_bit(value):
    assert parsed(filled("y = {{x}}", {"x": np.array(value)}), ["y"]) == {"y": value}


def test_a_header_that_numpy_wrote_as_a_comment_says_which_column_is_which():
    assert parsed("# b a\n9 9\n2.0 1.0\n", ["a", "b"]) == {"a": 1, "b": 2}
    assert parsed("# first a and then b\n1 2\n", ["a", "b"]) == [1, 2]
