"""A cache of one result, for a costly function of arrays that a fit and its verdict call in turn."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import numpy as np

Result = TypeVar("Result")


def remember_last(function: Callable[..., Result]) -> Callable[..., Result]:
    """The positional arguments are compared by value, so nobody may change them later. Keywords are not compared."""
    last: list[tuple[tuple[Any, ...], Result]] = []

    @wraps(function)
    def remembered(*inputs: Any, **others: Any) -> Result:
        for known, result in last[:]:
            if all(map(np.array_equal, known, inputs)):
                return result
        last[:] = [(inputs, result := function(*inputs, **others))]
        return result

    return remembered
