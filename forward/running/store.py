"""A folder with a file per finished solve, so that no kill and no full disk can spoil another.

store.json      the format's version, and the names of the parameters and outputs
solver.json     digests of what the solver is made of
solves/KEY.npz  parameters, outputs and fields; KEY is a digest of the parameters' bits.
                An output is NaN where it was optional and the run left it undefined
failed/KEY.json parameters, reason and log
notes/          what resumed work must find as it was: a sample's start, a search's trials
"""

import hashlib
import json
import os
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from forward import progress
from forward.arrays import Batch
from forward.names import listing
from forward.outcomes import Failure, Run
from forward.running.files import replacing

FORMAT = "retrodict store"
VERSION = 1

type Location = str | os.PathLike[str]


def key_of(point: Batch) -> str:
    """The name under which a run is kept."""
    bits = np.hstack([np.ravel(value) for value in point.values()]).astype("<f8") + 0.0  # no -0
    return hashlib.sha256(bits.tobytes()).hexdigest()[:32]


class Store:
    """The folder at a path, which is made if need be."""

    def __init__(self, path: Location) -> None:
        self.path = Path(path).expanduser().absolute()
        found = self.header()
        if found and (found.get("format") != FORMAT or found["version"] > VERSION):
            raise ValueError(
                f"{path} has the format {found.get('format')!r} {found.get('version')}, and this "
                f"release reads stores up to version {VERSION}. Upgrade retrodict."
            )
        if not found:
            self._write("store.json", {"format": FORMAT, "version": VERSION})

    def header(self) -> dict[str, Any]:
        """The format, and once a model has claimed the store, its names."""
        return self._read("store.json") or {}

    def claim(
        self, parameters: Sequence[str], outputs: Sequence[str], digests: Mapping[str, str]
    ) -> None:
        """Refuse a store that holds another solver's runs."""
        names = {"parameters": list(parameters), "outputs": list(outputs)}
        header, before, used = self.header(), self._read("solver.json"), bool(self.keys())
        for kind, now in names.items():
            if used and header.get(kind) != now:
                then = listing(header.get(kind, []))
                raise ValueError(
                    f"the store {self.path} was made with the {kind} {then}, "
                    f"and this model has {listing(now)}. Give it a new store."
                )
        if used and before not in (None, digests):
            changed = [
                part for part in {**before, **digests} if before.get(part) != digests.get(part)
            ]
            raise ValueError(
                f"the store {self.path} was made with another solver: {changed[0]} has changed. "
                "Give it a new store; or, if its results are surely the same, delete the store's "
                "solver.json."
            )
        if before != digests or header | names != header:
            for stale in self.path.glob("failed/*.json"):  # the solver may have been mended
                stale.unlink()
            self._write("store.json", header | names)
            self._write("solver.json", digests)

    def keys(self) -> list[str]:
        """Of the finished solves."""
        return sorted(file.stem for file in self.path.glob("solves/*.npz"))

    def load(self, key: str, fields: bool) -> tuple[Batch, Run] | None:
        """A finished solve; ``None`` if there is none, or if it lacks fields that are wanted."""
        try:
            with (self.path / "solves" / f"{key}.npz").open("rb") as file:
                arrays = np.load(file, allow_pickle=False)
                record = json.loads(arrays["header"].item())
                if fields and record["fields"] is None:
                    return None
                names = record["fields"] if fields else []
                kept = {name: arrays[f"arr_{at}"] for at, name in enumerate(names)}
        except FileNotFoundError:
            return None
        except (ValueError, LookupError, EOFError, zipfile.BadZipFile):
            progress.say(f"The stored solve {key} is damaged, and does not count.")
            return None
        return _point(record), Run(np.array(record["outputs"], dtype=np.float64), kept)

    def failure(self, point: Batch) -> Failure | None:
        """How the run at this point failed, if it did."""
        name = f"failed/{key_of(point)}.json"
        record = self._read(name)
        retry = f"(on an earlier try; delete {self.path / name} to try again)"
        return record and Failure(point, f"{record['reason']} {retry}", record["log"])

    def keep(self, point: Batch, run: Run, with_fields: bool) -> None:
        """Write a finished solve. JSON keeps every bit of a finite float."""
        record = {"parameters": _plain(point), "outputs": run.outputs.tolist()}
        header = json.dumps(record | {"fields": list(run.fields) if with_fields else None})
        with replacing(self.path / "solves" / f"{key_of(point)}.npz") as file:
            np.savez(file, *run.fields.values(), header=header, allow_pickle=False)

    def keep_failure(self, failure: Failure) -> None:
        """Write a failed one."""
        point = failure.parameters
        record = {"parameters": _plain(point), "reason": failure.reason, "log": failure.log}
        self._write(f"failed/{key_of(point)}.json", record)

    def note(self, name: str) -> Any:
        """A value that `keep_note` wrote, or ``None``."""
        return self._read(f"notes/{name}.json")

    def keep_note(self, name: str, value: Any) -> None:
        """Write anything that JSON can hold."""
        self._write(f"notes/{name}.json", value)

    def remembered(self, name: str, compute: Callable[[], Any]) -> Any:
        """A note, which is computed only the first time."""
        if (value := self.note(name)) is None:
            self.keep_note(name, value := compute())
        return value

    def _read(self, name: str) -> Any:
        try:
            return json.loads((self.path / name).read_bytes())
        except FileNotFoundError:
            return None
        except ValueError as error:
            raise ValueError(f"{self.path / name} is damaged ({error}); delete it.") from error

    def _write(self, name: str, value: Any) -> None:
        with replacing(self.path / name) as file:
            file.write(json.dumps(value, indent=1).encode())


def _plain(point: Batch) -> dict[str, Any]:
    return {name: np.asarray(value).tolist() for name, value in point.items()}


def _point(record: dict[str, Any]) -> Batch:
    return {name: np.asarray(value, np.float64) for name, value in record["parameters"].items()}
