"""Whether the rows' memory could mislead a test of a correlation: both columns must have it (Bartlett, 1935)."""

import numpy as np

from parsimon.data.schedule import Schedule
from parsimon.runtime.types import TINY, Array

_HARMLESS = 0.1  # added to a correlation's variance
_CHANCE = 12.0  # a periodogram over its mean: white noise passes this at one frequency in 160,000


def has_harmless_memory(values: Array, schedule: Schedule) -> bool:
    """Of centred columns with NaN in their gaps. Never so if the user has given clusters or times."""
    if schedule.groups is not None or schedule.time is not None or len(values) < 4:
        return False
    powers = np.abs(np.fft.rfft(np.nan_to_num(values.T))[:, 1:]) ** 2
    powers /= powers.mean(axis=1, keepdims=True) + TINY
    count = powers.shape[1]
    starts = 2 ** np.arange(count.bit_length()) - 1  # of octaves: slow memory shows in a few frequencies
    widths = np.diff(starts, append=count)
    smooth = np.add.reduceat(powers - 1, starts, axis=1) / np.sqrt(widths)
    peaks = np.maximum(powers - _CHANCE, 0)  # of seasons
    shared = (smooth @ smooth.T + peaks @ peaks.T) / count
    return bool(np.triu(shared, 1).max() < _HARMLESS)
