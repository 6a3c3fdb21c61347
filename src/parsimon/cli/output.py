"""Standard output holds the result alone; everything else goes to standard error."""

import json
import math
import re
import shlex
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from parsimon.runtime.errors import printable


@dataclass
class Transcript:
    """What this run was asked and has said, for its report. That is passed on, so files go by their names alone."""

    arguments: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)  # those that it reads and writes
    notes: list[str] = field(default_factory=list)

    def begin(self, arguments: list[str]) -> None:
        self.arguments, self.files, self.notes = arguments, [], []

    def _names(self) -> dict[Path, str]:
        names: dict[Path, str] = {}
        for file in self.files:
            name = file.name or "."
            while name in names.values():  # from another folder
                name = f"other-{name}"
            names[file] = name
        return {file: name for file, name in names.items() if name != str(file)}

    def shareable_command(self) -> str:
        names, words = self._names(), ["parsimon"]
        for argument in self.arguments:
            value = re.sub(r"^--[\w-]+=", "", argument)
            words.append(argument.removesuffix(value) + names.get(Path(value), value))
        return shlex.join(words)

    def shareable_notes(self) -> list[str]:
        notes = list(self.notes)
        for file, name in self._names().items():
            for spelling in map(printable, [file.resolve(), file]):
                notes = [line.replace(spelling, name) for line in notes]
        return notes


transcript = Transcript()


def note(*messages: str) -> None:
    for message in messages:
        transcript.notes.append(line := printable(" ".join(message.splitlines())))
        print(line, file=sys.stderr, flush=True)


def for_json(value: Any) -> Any:
    """JSON has no infinity and no NaN, which become null, and no date or NumPy number."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, dict):
        return {key if isinstance(key, str) else str(key): for_json(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple | range):
        return list(map(for_json, value))
    if getattr(value, "ndim", 0) == 1 and value.dtype.kind == "f":  # a signal has millions
        return [number if math.isfinite(number) else None for number in value.tolist()]
    return for_json(value.tolist()) if hasattr(value, "tolist") else str(value)


def show(result: str | dict[str, Any]) -> None:
    text = result if isinstance(result, str) else json.dumps(result, indent=2, allow_nan=False)
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except OSError as error:
        raise OSError(error.errno, error.strerror, "standard output") from error
