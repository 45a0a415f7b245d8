"""Surrogates as single files: NumPy's .npz, with a JSON header and no pickle."""

import dataclasses
import json
import os
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from forward.affine import AffineSystem
from forward.functions import TensorModel
from forward.running.files import replacing
from surrogates.emulator.model import Emulator, Gaps
from surrogates.emulator.process import Process, Settings
from surrogates.emulator.regression import Barrier, Regression, Transform
from surrogates.inputs import Inputs
from surrogates.kernels import Kernel
from surrogates.modal.basis import Basis
from surrogates.modal.gaussian_process import GaussianProcess
from surrogates.modal.model import PodModel, Readout
from surrogates.modal.regression import NetworkRegression
from surrogates.networks.fitting import Networks
from surrogates.reduced.burgers import ReducedBurgers
from surrogates.reduced.certificate import Certificate
from surrogates.reduced.corrected import CorrectedModel
from surrogates.reduced.equations import Equations
from surrogates.reduced.model import ReducedModel

FORMAT = "retrodict surrogate"
VERSION = 4
# These classes' names and fields are the format: changing one needs a new version and a migration.
# Earlier versions lack some fields, whose defaults give their behaviour.
_KINDS = {
    kind.__name__: kind
    for kind in (
        *(ReducedModel, AffineSystem, Equations, Certificate, ReducedBurgers, CorrectedModel),
        *(PodModel, Inputs, Basis, Readout, NetworkRegression, Networks, GaussianProcess, Kernel),
        *(Emulator, Gaps, Regression, Transform, Barrier, Process, Settings),
    )
}


def save(surrogate: TensorModel, path: str | os.PathLike[str]) -> None:
    """Write one file that loads on either engine. An old one stays until the new one is whole."""
    if not isinstance(
        surrogate, PodModel | ReducedModel | ReducedBurgers | CorrectedModel | Emulator
    ):
        raise TypeError(
            f"a {type(surrogate).__name__} cannot be saved. Only trained surrogates can; "
            "keep a function of your own as source code."
        )
    with replacing(Path(path)) as file:
        write(surrogate, file)


def load(path: str | os.PathLike[str]) -> Any:
    """A saved surrogate. It predicts as the original did, but a reduced basis cannot be refined."""
    with Path(path).open("rb") as file:
        return read(file, str(path))


def write(surrogate: TensorModel, file: IO[bytes]) -> None:
    """`save`, to an open file."""
    arrays: dict[str, Any] = {}
    header = {"format": FORMAT, "version": VERSION, "surrogate": _encode(surrogate, arrays)}
    np.savez(file, header=json.dumps(header), allow_pickle=False, **arrays)


def read(file: IO[bytes], name: str) -> Any:
    """`load`, from an open file that errors call by this name."""
    try:
        arrays = np.load(file, allow_pickle=False)
        header = json.loads(arrays["header"].item())
        if header["format"] == FORMAT and header["version"] <= VERSION:
            return _decode(header["surrogate"], arrays)
        found = f"{header['format']} {header['version']}"
    except (
        ValueError,
        LookupError,
        TypeError,
        EOFError,
        OSError,
        NotImplementedError,
        zipfile.BadZipFile,
    ) as error:
        raise ValueError(
            f"{name} is damaged, or is not a saved surrogate ({error}). Copy or save it again."
        ) from error
    raise ValueError(
        f"{name} has the newer format {found!r}, and this release reads up to version {VERSION}. "
        "Upgrade retrodict."
    )


def _encode(value: Any, arrays: dict[str, Any]) -> Any:
    if (names := _saved_fields(value)) is not None:
        if type(value) not in _KINDS.values():
            raise TypeError(f"a {type(value).__name__} cannot be saved: no file could restore it.")
        fields = {name: _encode(getattr(value, name), arrays) for name in names}
        return {"kind": type(value).__name__, "fields": fields}
    if isinstance(value, np.ndarray):
        arrays[key := f"array{len(arrays)}"] = value
        return {"array": key}
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            return {"pairs": _encode([*value.items()], arrays)}
        return {"mapping": {key: _encode(item, arrays) for key, item in value.items()}}
    if isinstance(value, list | tuple):
        return [_encode(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _saved_fields(value: Any) -> list[str] | None:
    """Of a dataclass or a named tuple."""
    if dataclasses.is_dataclass(value):
        return [each.name for each in dataclasses.fields(value) if each.metadata.get("saved", True)]
    return list(value._fields) if hasattr(value, "_fields") else None


def _decode(value: Any, arrays: Any) -> Any:
    match value:
        case {"kind": kind, "fields": fields}:
            return _KINDS[kind](**{name: _decode(item, arrays) for name, item in fields.items()})
        case {"array": key}:
            return arrays[key]
        case {"mapping": mapping}:
            return {key: _decode(item, arrays) for key, item in mapping.items()}
        case {"pairs": pairs}:
            return dict(_decode(pairs, arrays))
        case list():
            return tuple(_decode(item, arrays) for item in value)
    return value
