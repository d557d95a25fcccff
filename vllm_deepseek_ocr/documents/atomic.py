"""Writing a file so that it is either whole or as it was."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path, *, is_shared: bool = False) -> Iterator[BinaryIO]:
    """`is_shared` is for a file that another run may be writing at the same time."""
    # Otherwise always the same name, so that what a killed run left is reused by the next.
    own = f".{uuid.uuid4().hex}" if is_shared else ""
    draft = path.with_name(f".{path.name}{own}.tmp")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except BaseException as error:
        draft.unlink(missing_ok=True)
        if isinstance(error, OSError) and error.filename is None:
            error.filename = str(path)
        raise


def write(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)
