"""Total variation along a chain with positive weights, solved directly.

The dual variable is a flow: the running sum of weighted residuals. It stays within the strength, and equals it
where the fit steps down. Kernels solve a stretch of the chain, given the flows that enter and leave it.
"""

from typing import Any

import numpy as np

from parsimon.penalties.fused.network import signed
from parsimon.runtime.jit import helper, kernel, span
from parsimon.runtime.threads import cores, map_threads
from parsimon.runtime.types import EPS, Array

_VISITS_PER_POINT = 12  # past this the scan is slower than dynamic programming
_POINTS_PER_THREAD = 50_000
TIE = 8 * EPS  # levels are equal if they differ by this much of the numbers that went into them


@helper
def _weight(weights: Array | None, i: Any) -> float:
    if weights is None:
        return 1.0
    return weights[i]


@kernel
def _scan(
    y: Array, weights: Array | None, strength: float, inflow: float, outflow: float, out: Array
) -> tuple[int, float]:
    """Grow each segment until no level keeps its flows in bounds (Davies and Kovac 2001, Condat 2013).

    Points are read again after each step, so on a ramp it gives up. Returns the points done and the flow there.
    """
    size, start, visits, last_rounding = len(y), 0, 0, 0.0
    while start < size and visits <= _VISITS_PER_POINT * start + 2 * size:
        base, total, mass = y[start], inflow, 0.0
        low, high, floor, ceiling = -np.inf, np.inf, 0.0, 0.0
        i: Any = np.uint64(start)
        low_end = high_end = i
        for i in span(start, size):
            total += _weight(weights, i) * (y[i] - base)
            mass += _weight(weights, i)
            if i == np.uint64(size - 1):
                floor = ceiling = (total - outflow) / mass
                break
            reciprocal = 1 / mass
            floor, ceiling = (total - strength) * reciprocal, (total + strength) * reciprocal
            if ceiling < low or floor > high:
                break
            low_end = i if floor >= low else low_end
            high_end = i if ceiling <= high else high_end
            low, high = max(low, floor), min(high, ceiling)
        visits += signed(i) - start
        if ceiling < low:
            shift, stop, inflow = low, signed(low_end) + 1, strength
        elif floor > high:
            shift, stop, inflow = high, signed(high_end) + 1, -strength
        else:
            shift, stop = floor, size
        # No weighted residual exceeds twice the strength, which so bounds the terms of the segment's sum.
        level, rounding = base + shift, TIE * (abs(base) + abs(shift) + strength / _weight(weights, start))
        if start > 0 and abs(level - out[start - 1]) <= rounding + last_rounding:
            level = out[start - 1]
        for j in span(start, stop):
            out[j] = level
        start, last_rounding = stop, rounding
    return start, inflow


@kernel
def _program(
    y: Array, weights: Array | None, strength: float, inflow: float, outflow: float, out: Array, work: Array
) -> None:
    """Dynamic programming, in linear time (Johnson 2013).

    The derivative of the cost so far is piecewise linear. A double-ended queue holds its knots: the position of
    each, and the change of slope there.
    """
    size, base = len(y), y[0]
    position, bend, upper = work[: 2 * size], work[2 * size : 4 * size], work[4 * size :]
    first, last, left, right = size, size - 1, -inflow, -inflow
    for i in range(size):
        weight, target = _weight(weights, i), y[i] - base
        bound = -strength if i < size - 1 else -outflow
        at, height, slope = target, left, weight
        while first <= last and height + slope * (position[first] - at) < bound:
            height += slope * (position[first] - at)
            at, slope = position[first], max(slope + bend[first], weight)
            first += 1
        out[i] = at + (bound - height) / slope
        first -= 1
        position[first], bend[first] = out[i], slope
        at, height, slope = target, right, weight
        while first < last and height + slope * (position[last] - at) > strength:
            height += slope * (position[last] - at)
            at, slope = position[last], max(slope - bend[last], weight)
            last -= 1
        upper[i] = at + (strength - height) / slope
        last += 1
        position[last], bend[last] = upper[i], -slope
        left, right = -strength, strength
    level = out[size - 1]
    for i in range(size - 1, -1, -1):
        clipped = min(max(level, out[i]), upper[i])
        if i < size - 1 and abs(clipped - level) > TIE * (abs(level) + abs(base) + strength / _weight(weights, i)):
            level = clipped
        out[i] = base + level


@kernel
def descend_segments(
    values: Array, gradient: Array, strength: float, threshold: float, out: Array, work: Array
) -> tuple[int, float]:
    """The direction of steepest descent: each segment is a chain of its own, with full flows at its ends.

    `threshold` is the strength of the l1 term. Returns the number of segments, and the gradient's largest size.
    """
    size, start, count, largest, inflow = len(out), 0, 0, 0.0, 0.0
    y = work[5 * size :]
    for i in range(size):
        y[i] = -gradient[i] - threshold * np.sign(values[i])
        largest = max(largest, abs(gradient[i]))
    for stop in range(1, size + 1):
        if stop < size and values[stop] == values[start]:
            continue
        outflow = strength * np.sign(values[start] - values[stop]) if stop < size else 0.0
        _program(y[start:stop], None, strength, inflow, outflow, out[start:stop], work)
        if values[start] == 0:
            for i in span(start, stop):
                out[i] -= min(max(out[i], -threshold), threshold)
        start, inflow, count = stop, outflow, count + 1
    return count, largest


@kernel
def _gap(y: Array, weights: Array | None, strength: float, inflow: float, outflow: float, values: Array) -> float:
    """The gap at the flow that is full at every step and follows the residuals, within its bounds, in between."""
    gap, running, last = 0.0, inflow, np.uint64(len(y) - 1)
    for i in span(0, len(y)):
        residual = _weight(weights, i) * (y[i] - values[i])
        running += residual
        if i == last:
            flow = outflow
        elif values[i] != values[i + np.uint64(1)]:
            flow = running = strength if values[i] > values[i + np.uint64(1)] else -strength
        else:
            flow = min(max(running, -strength), strength)
        gap += (residual - (flow - inflow)) ** 2 / _weight(weights, i)
        inflow = flow
    return gap / 2


@kernel
def _next_step(values: Array, cut: int, direction: int) -> int:
    """The nearest place from `cut` on, in that direction, that is an end or has different values on its two sides."""
    while 0 < cut < len(values) and values[cut - 1] == values[cut]:
        cut += direction
    return min(max(cut, 0), len(values))


def _solve_stretch(y: Array, weights: Array | None, strength: float, inflow: float, outflow: float, out: Array) -> None:
    done, inflow = _scan(y, weights, strength, inflow, outflow, out)
    if done < len(y):
        rest = None if weights is None else weights[done:]
        _program(y[done:], rest, strength, inflow, outflow, out[done:], np.empty(5 * (len(y) - done)))


class _SplitChain:
    """Threads solve stretches as if they were apart. Each seam is then solved again between two steps that hold."""

    def __init__(self, y: Array, weights: Array | None, strength: float) -> None:
        self._y, self._weights, self._strength = y, weights, strength
        self.values = np.empty(len(y))

    def _stretch(self, start: int, stop: int) -> tuple[Array, Array | None, float]:
        return self._y[start:stop], None if self._weights is None else self._weights[start:stop], self._strength

    def _flows(self, *cuts: int) -> tuple[float, ...]:
        values = self.values
        return tuple(self._strength * np.sign(values[c - 1] - values[c]) if 0 < c < len(values) else 0.0 for c in cuts)

    def _mend(self, seam: int, seams: list[int]) -> int:
        """Returns the end of the stretch that was solved again."""
        start, stop, reach = seam, seam, 64
        while True:
            start, stop = _next_step(self.values, start - reach, -1), _next_step(self.values, stop + reach, 1)
            inflow, outflow = flows = self._flows(start, stop)
            _solve_stretch(*self._stretch(start, stop), inflow, outflow, self.values[start:stop])
            if self._flows(start, stop) == flows and stop not in seams:
                return stop
            reach = 2 * (stop - start)

    def solve(self, pieces: int) -> float:
        size = len(self.values)
        cuts = [size * i // pieces for i in range(pieces + 1)]

        def solve_apart(i: int) -> None:
            _solve_stretch(*self._stretch(*cuts[i : i + 2]), 0.0, 0.0, self.values[cuts[i] : cuts[i + 1]])

        def gap(i: int) -> float:
            start, stop = cuts[i : i + 2]
            inflow, outflow = self._flows(start, stop)
            return _gap(*self._stretch(start, stop), inflow, outflow, self.values[start:stop])

        map_threads(solve_apart, range(pieces))
        mended, seams = 0, cuts[1:-1]
        for seam in seams:
            if seam > mended:
                mended = self._mend(seam, seams)
        cuts = [_next_step(self.values, cut, 1) for cut in cuts]
        return sum(map_threads(gap, range(pieces)))


def denoise(y: Array, weights: Array | None, strength: float) -> tuple[Array, float]:
    """The minimiser and its duality gap."""
    if strength == 0:
        return y.copy(), 0.0
    if len(y) < 2 * _POINTS_PER_THREAD:
        values = np.empty(len(y))
        _solve_stretch(y, weights, strength, 0.0, 0.0, values)
        return values, _gap(y, weights, strength, 0.0, 0.0, values)
    chain = _SplitChain(y, weights, strength)
    gap = chain.solve(min(cores(), len(y) // _POINTS_PER_THREAD))
    return chain.values, gap
