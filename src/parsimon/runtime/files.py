"""Writing a file whole or not at all, and only over a file of its own kind."""

import os
import re
import secrets
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from parsimon.runtime.errors import printable

_HEAD_BYTES = 2**16
_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class FileKind(NamedTuple):
    noun: str
    start: bytes  # a pattern for the first bytes of such a file, from any release


def _header(pattern: bytes) -> bytes:
    """Of a table with either separator, and perhaps a byte-order mark."""
    return rb"(\xef\xbb\xbf)?(" + pattern.replace(b",", rb"[,\t]") + rb")"


MODEL = FileKind("a parsimon model", rb"(?s)PK\x03\x04.{26}parsimon\.json")
REPORT = FileKind("a parsimon report", rb"(?s)\s*<!DOCTYPE html>.* \xc2\xb7 parsimon</title>")
_FINDINGS = rb'(column,(group,)?"?coefficient|source,target,weight|after,from,level|at,(value|series)).*,status,reason'
_DIFFERENCES = rb"source,target,first,second,difference,"
_NAMED = rb'((prediction|probability)_[^\x2c\t\n]*|"(prediction|probability)_([^"]|"")*")'  # by a target or a class
_PREDICTIONS = rb"row,(.*,)?(prediction|" + _NAMED + rb")\r?\n"
RESULTS = FileKind("a table of parsimon's results", _header(b"|".join([_FINDINGS, _DIFFERENCES, _PREDICTIONS])))
EDGE_LIST = FileKind("a list of edges", _header(rb"source,target,weight(,(estimate,lower,upper,)?status,reason)?\r?\n"))
GRAPHML = FileKind("a GraphML file", rb"<\?xml[^>]*>\s*<graphml")
EXPERIMENT = FileKind("a table of parsimon's experiments", _header(rb".* lower,.* upper\b"))
NODE_TABLE = FileKind("a table of a network's nodes", _header(rb"node,group,.*,x,y\r?\n"))
FIGURE = FileKind(
    "a Matplotlib figure",
    rb"(?s)\x89PNG.*Software\x00Matplotlib|%PDF-1\.4\n%\xac\xdc \xab\xba|<\?xml[^>]*>\s*<!DOCTYPE svg.*Matplotlib v",
)


def check_destination(path: str | os.PathLike[str], kind: FileKind) -> Path:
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
    elif target.exists() and not _is_empty_or(kind, target):
        cause = f"it exists, and is not {kind.noun}. Name another file, or delete that one first"
    else:
        return target
    raise ValueError(f"Cannot write {printable(path)}: {cause}.")


def _is_empty_or(kind: FileKind, path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    return not head or re.match(kind.start, head) is not None


@contextmanager
def atomic_write(path: str | os.PathLike[str], kind: FileKind) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` only if the block ends without an error."""
    target = check_destination(path, kind)
    # Not tempfile, whose files only their owner may read.
    draft = target.with_name(f".parsimon-{secrets.token_hex(8)}.tmp")
    try:
        with _temporary(draft):
            with draft.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
            # Opened anew, because a text wrapper or an archive may have closed the first handle.
            with draft.open("r+b") as written:
                os.fsync(written.fileno())
            draft.replace(target)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(draft)):  # from an input that the block reads
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error


@contextmanager
def _temporary(draft: Path) -> Iterator[None]:
    """Remove the file afterwards, even if a signal ends the process. A program's own handlers stay as they are."""

    def end(number: int, _: object) -> None:
        draft.unlink(missing_ok=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    is_main = threading.current_thread() is threading.main_thread()  # no other may set a handler
    fatal = [number for number in _ENDING_SIGNALS if is_main and signal.getsignal(number) == signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, end)
    try:
        yield
    finally:
        draft.unlink(missing_ok=True)
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
