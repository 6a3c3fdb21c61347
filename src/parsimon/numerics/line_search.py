"""The backtracking search."""

from collections.abc import Callable
from typing import TypeVar

Trial = TypeVar("Trial")


def backtrack(
    trial_at: Callable[[float], Trial],
    is_acceptable: Callable[[Trial, float], bool],
    *,
    first: float = 1.0,
    shrink: float = 0.5,
    tries: int = 40,
) -> tuple[Trial | None, float]:
    """The first acceptable trial along a step that keeps shrinking, and its length. None and 0 if there is none."""
    length = first
    for _ in range(tries):
        trial = trial_at(length)
        if is_acceptable(trial, length):
            return trial, length
        length *= shrink
    return None, 0.0
