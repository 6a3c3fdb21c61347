"""`save` and `load`: a ZIP archive of a JSON tree and its arrays."""

import json
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import IO, Any

from sklearn.utils.validation import check_is_fitted

from parsimon.runtime.errors import printable
from parsimon.runtime.files import MODEL, atomic_write
from parsimon.storage.models import ESTIMATOR_KINDS
from parsimon.storage.tree import Decoder, Encoder
from parsimon.storage.upgrades import FORMAT

_TREE, _ARRAYS = "parsimon.json", "arrays.bin"
_ESTIMATORS = {kind.cls for kind in ESTIMATOR_KINDS}
# How much larger than the file each member may be. Deflate cannot pass 1,032, and parsed JSON outgrows its text.
_MOST_GROWTH = {_TREE: 50, _ARRAYS: 1032}


def save(model: Any, file: str | os.PathLike[str], *, notes: dict[str, Any] | None = None) -> None:
    """Write a fitted estimator to a file that holds no code. If that fails, an existing file is left as it was.

    `notes` is a dict of your own plain values, which comes back as the loaded model's `notes_`. It defaults to the
    notes that the model was loaded with.
    """
    if type(model) not in _ESTIMATORS:
        raise ValueError(f"save takes one of parsimon's own estimators, and then a file; got {type(model).__name__}.")
    check_is_fitted(model)
    notes = getattr(model, "notes_", {}) if notes is None else notes
    if not isinstance(notes, dict):
        raise ValueError(f"notes must be a dict; got {type(notes).__name__}.")
    encoder = Encoder()
    tree = {"format": FORMAT, "release": version("parsimon")}
    tree |= {"notes": encoder.encode(notes, "notes"), "model": encoder.encode(model, "model")}
    text = json.dumps(tree, separators=(",", ":"), allow_nan=False).encode()
    is_too_regular = len(text) > _MOST_GROWTH[_TREE] * len(zlib.compress(text))
    with atomic_write(file, MODEL) as stream, zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(_member(_TREE, zipfile.ZIP_STORED if is_too_regular else zipfile.ZIP_DEFLATED), text)
        with archive.open(_member(_ARRAYS, zipfile.ZIP_DEFLATED), "w", force_zip64=True) as arrays:
            encoder.write_arrays(arrays)


def _member(name: str, compression: int) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name)  # with no date, so that equal models give equal files
    member.compress_type = compression
    return member


def load(file: str | os.PathLike[str]) -> Any:
    """The estimator that `save` wrote, in this release or an earlier one. Its notes are in `notes_`."""
    with open(file, "rb") as stream:
        size = os.fstat(stream.fileno()).st_size
        with _reading(file):
            archive = zipfile.ZipFile(stream)
            with _open_member(archive, _TREE, size) as text:
                tree = json.loads(text.read(_MOST_GROWTH[_TREE] * size))
            is_newer, release = tree["format"] > FORMAT, tree.get("release")
        if is_newer:
            raise ValueError(
                f"{printable(file)} has format {tree['format']}, from a newer parsimon ({printable(release)}). "
                f"This release reads up to format {FORMAT}: upgrade parsimon."
            )
        with _reading(file), _open_member(archive, _ARRAYS, size) as arrays:
            decoder = Decoder(arrays, archive.getinfo(_ARRAYS).file_size, tree["format"])
            notes, model = decoder.decode(tree["notes"]), decoder.decode(tree["model"])
            if arrays.read(1):  # the checksum is compared at the end
                raise ValueError("it has bytes left over")
            if tree["format"] < 1 or type(model) not in _ESTIMATORS or not isinstance(notes, dict):
                raise ValueError("it holds no model")
    model.notes_ = notes
    return model


def _open_member(archive: zipfile.ZipFile, name: str, file_size: int) -> IO[bytes]:
    if name not in archive.namelist():
        raise ValueError(f"it has no {name}")
    member = archive.getinfo(name)
    is_ours = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    if not is_ours or member.file_size > _MOST_GROWTH[name] * file_size:
        raise ValueError(f"{name} claims more than the file can hold")
    return archive.open(member)


@contextmanager
def _reading(file: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # damage can surface as any error of zipfile, json, NumPy or pandas
        cause = printable(f"no entry {error}" if isinstance(error, KeyError) else error)[:200].rstrip(".")
        raise ValueError(f"{printable(file)} is damaged, or is not a parsimon model: {cause}.") from error
