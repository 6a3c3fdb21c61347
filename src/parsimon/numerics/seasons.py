"""Seasons: the strongest cycle in a series, and the columns that take it out."""

import numpy as np
from scipy import fft

from parsimon.runtime.types import Array

_FEWEST_CYCLES = 3  # a slower wave cannot be told from a drift
_PADDING = 4  # frequencies tried for each one that the series resolves
_MOST_SLOTS = 4  # for each point: positions sparser than this are rounded more coarsely


def strongest_frequency(values: Array, positions: Array) -> float:
    """In cycles for each unit of `positions`, or 0 if there are too few. Leading axes of `values` share the cycle.

    The positions may repeat, have gaps and come in any order. Their usual step should be about 1.
    """
    elapsed = positions - positions.min()
    step = max(1.0, elapsed.max() / (_MOST_SLOTS * len(elapsed)))
    slots = np.rint(elapsed / step).astype(int)
    span = int(slots.max()) + 1
    if span < 2 * _FEWEST_CYCLES + 2:
        return 0.0
    size = 2 * fft.next_fast_len(_PADDING * span // 2, real=True)
    series = [np.bincount(slots, row - row.mean()) for row in values.reshape(-1, len(slots))]
    power = (np.abs(fft.rfft(series, size)) ** 2).sum(axis=0)
    first = -(-_FEWEST_CYCLES * size // span)
    peak = first + int(power[first:].argmax())
    if peak == len(power) - 1 or not power[peak - 1] < power[peak]:
        return float(peak / size / step)
    # The top of the parabola through its neighbours.
    before, top, after = np.sqrt(power[peak - 1 : peak + 2])
    return float((peak + (after - before) / (2 * (2 * top - before - after))) / size / step)


def harmonics(positions: Array, frequency: float, count: int = 1) -> Array:
    """A cosine and a sine for each of the first multiples of the frequency, as rows. Some may be zero or dependent."""
    angles = 2 * np.pi * frequency * np.outer(np.arange(1, count + 1), positions - positions.min())
    return np.stack([np.cos(angles), np.sin(angles)], axis=1).reshape(2 * count, -1)
