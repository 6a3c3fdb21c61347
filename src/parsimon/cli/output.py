"""Standard output holds the result alone; everything else goes to standard error."""

import json
import shlex
import sys
from dataclasses import dataclass, field
from typing import Any

from parsimon.runtime.errors import printable


@dataclass
class Transcript:
    """What this run was asked and has said, for its report."""

    command: str = ""
    notes: list[str] = field(default_factory=list)

    def begin(self, arguments: list[str]) -> None:
        self.command, self.notes = shlex.join(["parsimon", *arguments]), []


transcript = Transcript()


def note(*messages: str) -> None:
    for message in messages:
        transcript.notes.append(line := printable(" ".join(message.splitlines())))
        print(line, file=sys.stderr, flush=True)


def show(result: str | dict[str, Any]) -> None:
    text = result if isinstance(result, str) else json.dumps(result, indent=2, allow_nan=False)
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))
