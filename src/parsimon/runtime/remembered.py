"""A cache of one result, for a costly function of arrays that a fit and its verdict call in turn."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import numpy as np

Result = TypeVar("Result")


def _is_same(one: Any, other: Any) -> bool:
    return np.array_equal(one, other, equal_nan=all(np.asarray(each).dtype.kind == "f" for each in (one, other)))


def remember_last(function: Callable[..., Result]) -> Callable[..., Result]:
    """The positional arguments are compared by value, so nobody may change them later. Keywords are not compared."""
    last: list[tuple[tuple[Any, ...], Result]] = []

    @wraps(function)
    def remembered(*inputs: Any, **others: Any) -> Result:
        for known, result in last[:]:
            if all(map(_is_same, known, inputs)):
                return result
        last[:] = [(inputs, result := function(*inputs, **others))]
        return result

    return remembered
