"""Names of columns, lists of them and patterns, as options give them. Nothing heavy is imported here."""

import fnmatch
import re
from collections.abc import Collection, Iterable

WILDCARD = re.compile(r"[*?[]")


def expand(entries: Iterable[str], header: Iterable[str]) -> list[str]:
    """The columns that these stand for. A name or a pattern that matches nothing stays as it is."""
    names, found = dict.fromkeys(header), []
    for entry in map(str.strip, entries):
        if whole := matches(entry, names):
            found += whole
            continue
        for piece in map(str.strip, entry.split(",")):
            found += matches(piece, names) or [piece]
    return list(dict.fromkeys(found))


def spelled_out(entries: Iterable[str], header: Iterable[str]) -> set[str]:
    """The columns that these name exactly."""
    names, found = set(header), set[str]()
    for entry in map(str.strip, entries):
        found.update([entry] if entry in names else map(str.strip, entry.split(",")))
    return found & names


def matches(entry: str, names: Collection[str]) -> list[str]:
    """An exact name wins. Then brackets are plain text, as in `dose [mg]*`, and only then a set of characters."""
    if entry in names:
        return [entry]
    for pattern in (entry.replace("[", "[[]"), entry) if WILDCARD.search(entry) else ():
        if found := list(filter(re.compile(fnmatch.translate(pattern)).match, names)):
            return found
    return []


def split_labels(text: str) -> list[str]:
    """At semicolons if it has any, so that a label may hold a comma."""
    return [label.strip() for label in text.split(";" if ";" in text else ",")]
