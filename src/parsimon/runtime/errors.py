"""Errors, checks on scalar arguments, and the wording that messages share."""

import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any


class Unsupported(ValueError):
    """An object was asked for something that it cannot do. The message is a clause that says why."""


class NoSolutionError(ValueError):
    """The objective has no minimiser on these rows."""


def check_number(name: str, value: Any, low: float = 0.0, high: float = math.inf, *, strict: bool = False) -> float:
    """Return `value` as a float if it is finite and in range. `strict` leaves out both ends."""
    if isinstance(value, (float, Real)) and not isinstance(value, bool) and math.isfinite(value):
        number = float(value)
        if low < number < high or (not strict and number in (low, high)):
            return number
    if high < math.inf:
        wanted = f"{'strictly ' if strict else ''}between {low:g} and {high:g}"
    else:
        wanted = f"above {low:g}" if strict else f"of at least {low:g}"
    raise ValueError(f"{name} must be a number {wanted}; got {value!r}.")


def check_count(name: str, value: Any, low: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, Integral)) or int(value) < low:
        raise ValueError(f"{name} must be a whole number of at least {low}; got {value!r}.")
    return int(value)


def check_choice(name: str, value: Any, choices: Iterable[Any]) -> None:
    options = list(choices)
    if not isinstance(value, str | None) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}; got {value!r}.")


def check_flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise ValueError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def printable(text: Any) -> str:
    """The user's text with control characters escaped, so that it cannot drive a terminal."""
    return "".join(c if c.isprintable() or c == "\xa0" else repr(c)[1:-1] for c in str(text))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def listing(items: Iterable[Any], most: int = 8) -> str:
    """The first few items in words: "a, b and c", or "a, b and 5 more"."""
    words = [str(item) for item in items]
    if len(words) > most:
        words[most:] = [f"{len(words) - most} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
