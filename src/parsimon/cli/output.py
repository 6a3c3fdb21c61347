"""Standard output holds the result alone; everything else goes to standard error."""

import json
import sys
from typing import Any

from parsimon.runtime.errors import printable


def note(*messages: str) -> None:
    for message in messages:
        print(printable(" ".join(message.splitlines())), file=sys.stderr, flush=True)


def show(result: str | dict[str, Any]) -> None:
    text = result if isinstance(result, str) else json.dumps(result, indent=2, allow_nan=False)
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))
