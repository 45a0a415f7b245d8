"""A digest of a function and all that it can reach, which is the same in every process.

Pickles will not do: they name a function without its code, and differ from run to run.
"""

import ctypes
import dis
import hashlib
import importlib.util
import logging
import operator
import os
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

_OURS = ("forward", "surrogates", "inverse")


def is_users(module: object) -> bool:
    """Whether a module is neither installed nor part of retrodict."""
    if not issubclass(type(module), ModuleType):
        return False
    # Its own dictionary, for a lazy module loads itself when an attribute is asked for.
    names = object.__getattribute__(module, "__dict__")
    name = str(names.get("__name__"))
    return name == "__main__" or _is_users_file(name, names.get("__file__"))


def _is_users_file(module: str, file: object) -> bool:
    if not isinstance(file, str) or module.partition(".")[0] in _OURS:
        return False
    return "-packages" not in file and not file.startswith(_STANDARD_LIBRARY)


_STANDARD_LIBRARY = (sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib"))


def file_digest(path: str | os.PathLike[str]) -> str:
    """Of a file's contents, or of all the files in a folder."""
    if Path(path).is_dir():
        return digest({each.name: file_digest(each) for each in Path(path).iterdir()})
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(value: object, within: tuple[int, ...] = (), known: dict[int, Any] | None = None) -> str:
    """Comments, line numbers and file names do not count."""
    if value is None or isinstance(value, str | bytes | int | float | complex | os.PathLike):
        return hashlib.sha256(repr(value).encode()).hexdigest()
    known = {} if known is None else known
    if id(value) in within:
        return "itself"
    if id(value) not in known:
        parts = [digest(part, (*within, id(value)), known) for part in _parts(value)]
        unordered = isinstance(value, set | frozenset)
        # The value is kept so that no other takes its id.
        known[id(value)] = digest("".join(sorted(parts) if unordered else parts)), value
    return known[id(value)][0]


def _parts(value: Any) -> Any:
    match value:
        case list() | tuple() | set() | frozenset():
            return value
        case Mapping():
            return [part for pair in value.items() for part in pair]
        case np.ndarray() | np.generic() if not value.dtype.hasobject:
            return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        case CodeType():
            return value.co_code, value.co_names, value.co_varnames, value.co_consts
        case ModuleType():
            return _of_module(value)
        case FunctionType() | type():
            return _of_definition(value)
        case MethodType():
            return value.__func__, value.__self__
        case property():
            return [value.fget]
        case ctypes.CDLL():
            return [file_digest(value._name) if Path(value._name).is_file() else value._name]
        case logging.Logger():
            return []
    if hasattr(value, "__wrapped__"):  # a cached or compiled function
        return [value.__wrapped__]
    if hasattr(type(value), "identity") and not callable(value):
        return [operator.methodcaller("identity")(value)]
    try:
        recipe = value.__reduce_ex__(4)
    except Exception:
        return [type(value)]  # a lock, an open file
    return (
        [recipe]
        if isinstance(recipe, str)
        else [*recipe[:3], *(list(x or ()) for x in recipe[3:5])]
    )


def _of_module(module: ModuleType) -> Any:
    if not is_users(module):
        package = module.__name__.partition(".")[0]
        return package, str(getattr(sys.modules.get(package), "__version__", ""))
    if not str(getattr(module, "__file__", ".py")).endswith(".py"):
        return [file_digest(str(module.__file__))]
    return [{name: item for name, item in vars(module).items() if not name.startswith("__")}]


def _of_definition(definition: Any) -> Any:
    module, is_class = sys.modules.get(definition.__module__), isinstance(definition, type)
    cells = [] if is_class else [cell.cell_contents for cell in definition.__closure__ or ()]
    home = module if is_class else sys.modules.get(definition.__globals__.get("__name__"))
    if home is not None and not is_users(home):
        return home, definition.__qualname__, cells
    if is_class:
        skipped = ("__module__", "__firstlineno__", "__slotnames__", "__dict__", "__weakref__")
        return definition.__bases__, {k: v for k, v in vars(definition).items() if k not in skipped}
    code, defaults = definition.__code__, (definition.__defaults__, definition.__kwdefaults__)
    return code, defaults, cells, list(_used_by(code, definition.__globals__))


def _used_by(code: CodeType, namespace: dict[str, Any]) -> Iterator[object]:
    """The global values that some code reads, and the user's files that it imports."""
    for instruction in dis.get_instructions(code):
        name = instruction.argval
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and name in namespace:
            yield namespace[name]
        elif instruction.opname == "IMPORT_NAME" and (top := name.partition(".")[0]):
            spec = importlib.util.find_spec(top)
            if spec and spec.has_location and _is_users_file(top, spec.origin):
                file = Path(str(spec.origin))
                files = file.parent.rglob("*.py") if spec.submodule_search_locations else [file]
                yield [file_digest(each) for each in sorted(files)]
        elif isinstance(name, CodeType):
            yield from _used_by(name, namespace)
