"""The contents of a folder, through its links. Nothing heavy is imported here."""

import os
from collections.abc import Iterator
from pathlib import Path


def walk(folder: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Each folder once, with its files. Names that start with _ or . are a writer's own records, and are skipped."""
    seen = set()
    for root, folders, names in os.walk(folder, onerror=_raise, followlinks=True):
        if (real := os.path.realpath(root)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(("_", ".")) or "=" in name)
        yield Path(root), [Path(root, name) for name in names if not name.startswith(("_", "."))]


def _raise(error: OSError) -> None:
    raise error
