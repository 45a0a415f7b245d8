"""VTU files, through meshio."""

import base64
import re
from pathlib import Path
from types import SimpleNamespace
from typing import Any

_TO_THE_PADDING = re.compile(r"[^=]*=*")


def read_vtu(path: Path) -> Any:
    """A ``meshio.Mesh``.

    A file's arrays stand end to end in base64, and meshio 5.3.5 relies on decoding to stop at each
    one's padding. Python 3.14.6 decodes on, which gives an error or wrong numbers.
    """
    from meshio.vtu import _vtu

    _vtu.base64 = SimpleNamespace(b64decode=_first_array, b64encode=base64.b64encode)
    return _vtu.read(path)


def _first_array(text: str) -> bytes:
    return base64.b64decode(_TO_THE_PADDING.match(text)[0])  # type: ignore[index]
