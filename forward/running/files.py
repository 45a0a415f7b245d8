"""Files that are either whole or absent, and the ends of logs."""

import contextlib
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A draft that takes the path's place once it is written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    except OSError as error:
        error.add_note(f"{path} was not written; nothing else is harmed. Make room and run again.")
        raise
    finally:
        draft.unlink(missing_ok=True)


def tail(log: Path, size: int) -> str:
    """The last bytes of a log, as text."""
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - size, 0))
        return file.read().decode(errors="replace")
