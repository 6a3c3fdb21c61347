"""A file's bytes, unpacked, and its kind. Both come from the content, because endings are often wrong."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any, Literal, NamedTuple

MOST_BYTES = 2 * 2**30
MOST_CELLS = 250_000_000  # of a table that a small file can describe: 2 GB as numbers

_PACKERS: dict[bytes, Any] = {rb"\x1f\x8b": gzip.open, rb"BZh\d1AY&SY": bz2.open, rb"\xfd7zXZ\0": lzma.open}
_ZIP, _OLD_EXCEL, _PARQUET = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1\x15"
_SPSS, _STATA = (b"$FL2", b"$FL3"), re.compile(rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01")
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
# Comments and rows of zeros, and then a whole line of index:value pairs.
_SVMLIGHT = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:[-+.\deE \t]*+(?:#.*+)?\r?\n)*+[ \t]*+(?:[-+.,\deE]++[ \t]++)?"
    rb"(?:(?:qid|\d++):[^\s:#,;]++[ \t]*+)++(?:[#\r\n]|\Z)"
)


class Source(NamedTuple):
    path: Path
    content: bytes
    kind: Literal["text", "workbook", "parquet", "svmlight", "SPSS", "Stata"]
    is_plain: bool = False  # whether the content can be read again from the path, as it is


def open_source(path: Path) -> Source:
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Name one file in it.")
    try:
        check_size(path, path.stat().st_size)
        with path.open("rb") as file:
            head = file.peek(16)
            unpack = next((opener for magic, opener in _PACKERS.items() if re.match(magic, head)), None)
            content = _read_all(path, unpack(file) if unpack else file)
        if content.startswith(_ZIP) and not _is_workbook(content):
            content = _only_member(path, zipfile.ZipFile(io.BytesIO(content)))
    except (OSError, EOFError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
    if content.startswith((_ZIP, _OLD_EXCEL)):
        return Source(path, content, "workbook")
    if content.startswith(_PARQUET):
        return Source(path, content, "parquet")
    if content.startswith(_SPSS):
        return Source(path, content, "SPSS")
    if _STATA.match(content):
        return Source(path, content, "Stata")
    is_plain = path.is_file() and content.startswith(head)
    return Source(path, content, "svmlight" if _SVMLIGHT.match(content) else "text", is_plain)


def is_parquet(path: Path) -> bool:
    """Whether it is an ordinary Parquet file, which can be read in pieces."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_PARQUET)) == _PARQUET


def check_size(what: object, size: int, most: int = MOST_BYTES) -> None:
    if size > most:
        raise ValueError(f"{what} is larger than the limit of {most / 2**30:g} GiB unpacked. Load it in Python.")


def check_cells(what: object, rows: int, columns: int, most: int = MOST_CELLS) -> None:
    if rows * columns > most:
        raise ValueError(f"{what} spans {rows:,} rows and {columns:,} columns, past the limit of {most:,} cells.")


def _read_all(path: Path, stream: io.BufferedIOBase) -> bytes:
    content = io.BytesIO()
    while content.write(stream.read(2**22)):
        check_size(path, content.tell())
    return content.getvalue()


def _is_workbook(content: bytes) -> bool:
    return not _WORKBOOK_PARTS.isdisjoint(zipfile.ZipFile(io.BytesIO(content)).namelist())


def _only_member(path: Path, archive: zipfile.ZipFile) -> bytes:
    members = [info for info in archive.infolist() if not info.is_dir() and not info.filename.startswith("__MACOSX")]
    if len(members) != 1:
        raise ValueError(f"{path} holds {len(members)} files; it must hold one table.")
    check_size(path, members[0].file_size)
    return archive.read(members[0])
