import errno
import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import forward
from forward.outcomes import Run
from forward.running.store import Store, key_of

X = {"x": np.arange(6.0)}


def doubling(tally, **settings):
    def solve(x):
        tally()
        return [2 * x if x != 4 else np.nan]

    return forward.from_function(solve, ["x"], ["y"], **settings)


def test_no_run_is_repeated_not_even_a_failed_one(tally, tmp_path):
    forward.sweep(doubling(tally), X, tmp_path / "store")
    runs = forward.sweep(doubling(tally), {"x": np.arange(8.0)[::-1]}, tmp_path / "store")
    assert tally.count == 8
    np.testing.assert_array_equal(runs.outputs["y"], [14, 12, 10, 6, 4, 2, 0])
    assert "to try again" in runs.failures[0].reason


def test_fields_come_back_with_every_bit(fin, tmp_path, monkeypatch):
    k = dict.fromkeys(fin.parameters, np.array([0.3, 2.0]))
    first = forward.sweep(fin, k, tmp_path)
    monkeypatch.setattr(forward.ThermalFin, "solve", None)
    again = forward.sweep(forward.ThermalFin(resolution=3), k, tmp_path)
    np.testing.assert_array_equal(again.fields["temperature"], first.fields["temperature"])
    with pytest.raises(ValueError, match="another solver: biot has changed"):
        forward.sweep(forward.ThermalFin(resolution=3, biot=0.2), k, tmp_path)


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=4))
def test_any_finite_numbers_survive(tmp_path_factory, values):
    store, point = Store(tmp_path_factory.mktemp("store")), {"v": np.array(values)}
    store.keep(point, Run(np.array(values)), with_fields=False)
    loaded, run = store.load(key_of(point), fields=False)
    assert loaded["v"].tolist() == run.outputs.tolist() == values


SOURCE = """
import numpy as np
GRAVITY = 9.81
TABLE = np.arange(2000.0)
class Pipe:
    length = 3
    def loss(self, x):
        return x * self.length
def helper(x):
    return Pipe().loss(x) + TABLE[1000]
def solve(x, extra=1):
    return [GRAVITY * helper(x) + extra]
"""


def model_of(source):
    exec(source, namespace := {"__name__": "__main__"})
    return forward.from_function(namespace["solve"], ["x"], ["y"])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("9.81", "9.80"),
        ("+ extra", "- extra"),
        ("extra=1", "extra=2"),
        ("length = 3", "length = 4"),
        ("x * self", "x / self"),
        ("class Pipe", "TABLE[1000] = 0\nclass Pipe"),
    ],
)
def test_a_change_to_anything_that_the_function_reaches_is_refused(old, new, tmp_path):
    forward.sweep(model_of(SOURCE), X, tmp_path, executor=0)
    forward.sweep(model_of(f"# a comment\n\n{SOURCE}\nUNUSED = 1"), X, tmp_path, executor=0)
    with pytest.raises(ValueError, match="made with another solver"):
        forward.sweep(model_of(SOURCE.replace(old, new)), X, tmp_path, executor=0)
    assert len(forward.read_store(tmp_path)) == 6


def test_a_changed_file_or_name_is_refused_until_the_user_vouches(tally, tmp_path):
    mesh, store = tmp_path / "mesh.txt", tmp_path / "store"
    mesh.write_text("coarse")
    forward.sweep(doubling(tally, files=[mesh]), {"x": [1, 2]}, store)
    mesh.write_text("fine")
    with pytest.raises(ValueError, match=r"the file 'mesh\.txt' has changed"):
        forward.sweep(doubling(tally, files=[mesh]), X, store)
    with pytest.raises(ValueError, match="made with the outputs 'y'"):
        forward.sweep(forward.from_function(abs, ["x"], ["z"]), X, store)
    (store / "solver.json").unlink()
    forward.sweep(doubling(tally, files=[mesh]), {"x": [1, 2]}, store)
    assert tally.count == 2


def test_a_full_disk_and_a_damaged_file_cost_only_their_own_solves(tally, tmp_path, monkeypatch):
    model, store = doubling(tally), tmp_path / "store"
    forward.sweep(model, {"x": [0, 1, 2]}, store, executor=0)

    def full(file, *_, **__):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", full)
        with pytest.raises(OSError, match="Make room"):
            forward.sweep(model, X, store, executor=0)
    files = list((store / "solves").iterdir())
    assert len(files) == len(forward.read_store(store)) == 3
    files[0].write_bytes(files[0].read_bytes()[:50])
    assert len(forward.sweep(model, {"x": [0, 1, 2]}, store, executor=0)) == 3
    assert tally.count == 5


def test_a_store_of_format_1_opens_and_a_newer_one_is_refused(root, tmp_path):
    store = shutil.copytree(root / "tests" / "forward" / "store_format_1", tmp_path / "store")
    runs = forward.read_store(store)
    np.testing.assert_array_equal(runs.outputs["y"], runs.parameters["x"] / 3)
    assert len(runs) == 2
    header = json.loads((store / "store.json").read_text())
    (store / "store.json").write_text(json.dumps(header | {"version": 2}))
    with pytest.raises(ValueError, match="Upgrade retrodict"):
        forward.read_store(store)
