"""The sizes of a signal's steps: differences between the means of neighbouring segments."""

import numpy as np

from parsimon.inference.support.sizes import errors_for
from parsimon.penalties.differences.line import ObservedLine
from parsimon.penalties.differences.serial import SerialNoise
from parsimon.runtime.types import TINY, Array, Indices


def jumps(line: ObservedLine, firm: Indices, level: float) -> Array:
    """At each of these rows of D, which are in order: the jump and its two ends."""
    segment, noise, count = np.searchsorted(firm, line.points), line.serial, len(firm) + 1
    y, masses = line.y - noise.season if noise else line.y, np.bincount(segment, line.weights, count) + TINY
    means, lengths = np.bincount(segment, line.weights * y, count) / masses, np.bincount(segment, minlength=count)
    spare = max(len(y) - count, 1)
    # Each segment keeps its own noise, where that is the larger.
    squares = np.bincount(segment, line.weights * (y - means[segment]) ** 2, count)
    variances = np.maximum(squares.sum() / spare, squares / np.maximum(lengths - 1, 1)) / masses
    variances, freedoms = variances[1:] + variances[:-1], np.full(len(firm), spare)
    if noise:
        variances = _serial_variances(noise, np.maximum(lengths, 1))
        freedoms = np.minimum(spare, noise.freedom(np.maximum(lengths[1:], lengths[:-1])))
    errors = [errors_for(level / (line.length - 1), level, freedom) for freedom in freedoms.tolist()]
    return np.diff(means)[:, None] + np.outer(np.sqrt(variances) * errors, [0, -1, 1])


def _serial_variances(noise: SerialNoise, lengths: Indices) -> Array:
    covariances = noise.process.autocovariances(int(lengths.sum()))
    of_sums = np.append(0, np.cumsum(2 * covariances.cumsum() - covariances[0]))  # of 0, 1, 2, ... points in a row
    before, after = lengths[:-1], lengths[1:]
    shared = of_sums[before + after] - of_sums[before] - of_sums[after]
    variances = of_sums[before] / before**2 + of_sums[after] / after**2 - shared / (before * after)
    return noise.spread**2 * np.maximum(variances, 0)
