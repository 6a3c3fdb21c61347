"""Names that stay apart within one output."""

from collections.abc import Iterable


def distinct(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """The same names, but one that repeats another or is `taken` gets a number, as in "row (2)"."""
    names, used = list(names), dict.fromkeys(taken, 1)
    given, result = set(names), []
    for name in names:
        new = name
        while new in used or (new != name and new in given):
            used[name] += 1
            new = f"{name} ({used[name]})"
        used[new] = 1
        result.append(new)
    return result
