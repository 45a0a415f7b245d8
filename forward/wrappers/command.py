"""A model from an executable."""

import math
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from forward.arrays import Batch
from forward.device import with_gpus
from forward.model import BlackBox
from forward.names import listing
from forward.outcomes import Run, WrongOutputs
from forward.running.files import tail
from forward.running.fingerprint import file_digest
from forward.running.optional import is_optional
from forward.running.store import Location
from forward.wrappers import templates as places
from forward.wrappers.answers import as_outputs, parsed

_MAX_OUTPUT_BYTES = 50_000_000
_LOG_BYTES = 2**14
_STDOUT, _STDERR = "retrodict.stdout", "retrodict.stderr"


class Command(BlackBox):
    """A program that is run in a fresh folder for every solve.

    Args:
        command: the program and its arguments, which may hold ``{{parameter}}``. The program and
            any `Path` are found from the current folder; other names, from the run's.
        templates: ``{file name: template}``, where a template is a `Path` or the text itself.
        files: files and folders to copy into each run's folder.
        read: the output file's name; or a function from the run's folder to the outputs; by
            default, what the program prints. Text holds numbers in order, or ``name = value``.
        timeout: seconds after which a run counts as hung.
        shell: give `command`, as one string, to the shell.
        environment: variables to set for the program.
        folder: where runs are made, and failed ones stay; by default the temporary folder.
    """

    def __init__(
        self,
        command: str | Sequence[Location],
        parameters: Iterable[str],
        outputs: Iterable[str],
        *,
        templates: Mapping[str, Location] | None = None,
        files: Iterable[Location] = (),
        read: str | Callable[[Path], Any] | None = None,
        timeout: float | None = None,
        shell: bool = False,
        environment: Mapping[str, str] | None = None,
        folder: Location | None = None,
    ) -> None:
        super().__init__(parameters, outputs, timeout, files)
        self.shell, self.read, self.environment = shell, read or _STDOUT, dict(environment or {})
        self.folder = folder and Path(folder).absolute()
        self.arguments = _arguments(command, shell)
        self.templates = {name: _template(name, text) for name, text in (templates or {}).items()}
        texts = {f"the template {name!r}": text for name, text in self.templates.items()}
        texts["the command"] = "\n".join(each for each in self.arguments if isinstance(each, str))
        used = set().union(*(places.names_in(t, self.parameters, at) for at, t in texts.items()))
        if unused := [name for name in self.parameters if name not in used]:
            raise ValueError(
                f"the program is never given {listing(unused)}. Write {{{{{unused[0]}}}}} in a "
                "template or in the command."
            )

    def identity(self) -> dict[str, object]:
        words = shlex.split(str(self.arguments[0])) if self.shell else self.arguments
        named = [Path(word) for word in words if os.path.isabs(word) and os.path.isfile(word)]  # noqa: PTH113, PTH117
        return super().identity() | {
            "the command": [Path(each).name if Path(each) in named else each for each in words],
            "a template": self.templates,
            "the environment": self.environment,
            "the reader": self.read,
            **{f"the file {file.name!r}": file_digest(file) for file in named},
        }

    def solve(self, point: Batch) -> Run:
        if self.folder:
            Path(self.folder).mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="retrodict-run-", dir=self.folder or None))
        print(f"The run's folder is {folder}", flush=True)  # for the log of a run that hangs
        self._prepare(folder, point)
        words = [places.filled(w, point) if isinstance(w, str) else w for w in self.arguments]
        with (folder / _STDOUT).open("wb") as out, (folder / _STDERR).open("wb") as errors:
            status = subprocess.run(
                words[0] if self.shell else words,
                shell=self.shell,
                cwd=folder,
                env=with_gpus() | self.environment,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=errors,
            ).returncode
        try:
            if status:
                raise ChildProcessError(f"the program's exit status is {status}")
            outputs = as_outputs(self._answer(folder), self.outputs)
        except (ChildProcessError, WrongOutputs) as error:
            for name in (_STDOUT, _STDERR):
                sys.stdout.write(tail(folder / name, _LOG_BYTES))
            raise type(error)(f"{error} (see {folder})") from None
        named = zip(self.outputs, outputs, strict=True)
        if all(math.isfinite(value) or is_optional(name) for name, value in named):
            shutil.rmtree(folder, ignore_errors=True)
        return Run(outputs)

    def _prepare(self, folder: Path, point: Batch) -> None:
        for source in self.files:
            (shutil.copytree if source.is_dir() else shutil.copy)(source, folder / source.name)
        if isinstance(self.read, str) and self.read not in self.templates:
            (folder / self.read).unlink(missing_ok=True)  # a copied case may hold an old result
        for name, text in self.templates.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(places.filled(text, point).encode(errors="surrogateescape"))

    def _answer(self, folder: Path) -> Any:
        import ftfy

        if callable(self.read):
            return self.read(folder)
        if not (file := folder / self.read).is_file():
            raise ChildProcessError(f"the program wrote no {self.read!r}")
        if file.stat().st_size > _MAX_OUTPUT_BYTES:
            raise WrongOutputs(f"{self.read!r} is over 50 MB; pass read= a function of the folder")
        return parsed(ftfy.guess_bytes(file.read_bytes())[0], self.outputs)


def _arguments(command: str | Sequence[Location], shell: bool) -> list[str | Path]:
    if shell:
        if not isinstance(command, str):
            raise TypeError("with shell=True the command is one string; quote paths with shlex.")
        return [command]
    words = shlex.split(command) if isinstance(command, str) else list(command)
    if not words or (program := shutil.which(words[0])) is None:
        raise FileNotFoundError(
            f"{str(words[0]) if words else ''!r} is not a program that can be run. Give its path, "
            "and make it executable; pipes and redirections need shell=True."
        )
    rest = [Path(word).absolute() if isinstance(word, os.PathLike) else str(word) for word in words]
    return [Path(program).absolute(), *rest[1:]]


def _template(name: str, template: Location) -> str:
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise ValueError(f"the template's name {name!r} must lie inside the run's folder.")
    if isinstance(template, str) and "{{" in template:
        return template
    # Bytes in any encoding, and the line ends, reach the program as they were.
    return Path(template).read_bytes().decode(errors="surrogateescape")
