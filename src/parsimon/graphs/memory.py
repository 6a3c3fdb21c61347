"""How far the rows' memory can mislead a test of a correlation: both columns must have it (Bartlett, 1935)."""

import math

import numpy as np

from parsimon.runtime.types import TINY, Array

_USUAL, _WORST = 0.1, 1.0  # added to the variance of the mean pair's correlation, and to that of any pair
_PEAK = 12.0  # a periodogram over its mean: white noise passes this at one frequency in 160,000
_CHANCE = 10.0  # standard errors of a sum of products, whose tails are long


def shared_memory(series: Array) -> Array:
    """For each pair of these centred series, what it adds to the variance of their correlation, if beyond chance."""
    spectra = np.fft.rfft(series)[:, 1:]
    powers, count = spectra.real**2 + spectra.imag**2, spectra.shape[1]
    if not count:
        return np.zeros((len(series),) * 2)
    powers /= powers.mean(axis=1, keepdims=True) + TINY
    starts = 2 ** np.arange(count.bit_length()) - 1  # of octaves, since slow memory shows in a few frequencies
    smooth = np.add.reduceat(powers - 1, starts, axis=1) / np.sqrt(np.diff(starts, append=count))
    peaks = np.maximum(powers - _PEAK, 0)  # of seasons
    shared = (smooth @ smooth.T + peaks @ peaks.T) / count
    np.fill_diagonal(shared, 0.0)
    return shared * (shared > min(_CHANCE * math.sqrt(len(starts)) / count, _WORST))


def is_mild(shared: Array) -> bool:
    """Whether to add it to the variances is enough, with no model of the memory."""
    return bool(shared.mean() < _USUAL and shared.max() < _WORST)
