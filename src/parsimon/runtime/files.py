"""Writing a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from parsimon.runtime.errors import printable


def check_destination(path: str | os.PathLike[str]) -> Path:
    """The file that writing to `path` would replace. Call it before long work, to fail early."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        cause = f"the folder {printable(target.parent)} does not exist"
    elif target.exists() and not target.is_file():
        cause = "it is a folder" if target.is_dir() else "it is not an ordinary file"
    elif not os.access(target.parent, os.W_OK):
        cause = "its folder is read-only"
    elif target.exists() and not os.access(target, os.W_OK):
        cause = "it is read-only"
    else:
        return target
    raise ValueError(f"Cannot write {printable(path)}: {cause}.")


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` only if the block ends without an error."""
    target = check_destination(path)
    # Not tempfile, whose files only their owner may read.
    draft = target.with_name(f".parsimon-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
        # Opened anew, because a text wrapper or an archive may have closed the first handle.
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
