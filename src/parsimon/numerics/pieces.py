"""Ways to cut a series into polynomial pieces, from many pieces down to one. The pieces need not meet.

It starts from short blocks. Each cut moves to the best place between its neighbours, and goes if it gains less than a
price, which rises. That is a local search, and costs about `n log n`.
"""

from collections.abc import Iterator

import numpy as np

from parsimon.runtime.jit import helper, kernel, plain_zero, routine
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import TINY, Array, Indices

_FIRST_LENGTH = 4  # points for a constant; higher orders need more to show a change
_FIRST_PRICE = 3.0  # noise variances for each coefficient: most cuts that chance places gain more
_PRICE_GROWTH = 1.4


@helper
def _running_constant(y: Array, weights: Array, first: int, stop: int, step: int, losses: Array) -> None:
    mass, total, squares = 0.0, 0.0, 0.0
    for i in range(first, stop, step):
        value = y[i] - y[first]
        mass += weights[i]
        total += weights[i] * value
        squares += weights[i] * value * value
        losses[i] = squares - total * total / mass


@routine
def _running_losses(
    y: Array, weights: Array, x: Array, first: int, stop: int, step: int, factor: Array, losses: Array
) -> None:
    """The sum of squares that a polynomial leaves from `first` to each point, by Gentleman's rotations."""
    terms = len(factor) - 1
    if terms == 1:
        _running_constant(y, weights, first, stop, step, losses)
        return
    for j in range(terms):
        for k in range(terms + 1):
            factor[j, k] = 0.0
    loss = 0.0
    for i in range(first, stop, step):
        weight, power = weights[i], 1.0
        for j in range(terms):  # the last row of `factor` is the new point
            factor[terms, j] = power
            power *= x[i] - x[first]
        factor[terms, terms] = y[i] - y[first]
        for j in range(terms):
            entry = factor[terms, j]
            pivot = factor[j, j] + weight * entry * entry
            if pivot > 0:
                share = weight / pivot
                weight = share * factor[j, j]
                factor[j, j] = pivot
                for k in range(j + 1, terms + 1):
                    factor[terms, k] -= entry * factor[j, k]
                    factor[j, k] += share * entry * factor[terms, k]
        loss += weight * factor[terms, terms] ** 2
        losses[i] = loss


@kernel
def _sweep(
    y: Array, weights: Array, x: Array, price: float, cuts: Indices, gains: Array, factor: Array, losses: Array
) -> int:
    """Moves or drops each cut, and returns how many are left. A row of `cuts` is a place and its last window."""
    kept, last, is_spared = 1, len(cuts) - 1, False
    forward = plain_zero() + 1
    for j in range(1, last):
        place, first, stop = cuts[j, 0], cuts[j, 1], cuts[j, 2]
        gain = gains[j]
        if not is_spared and (first != cuts[kept - 1, 0] or stop != cuts[j + 1, 0]):
            first, stop = cuts[kept - 1, 0], cuts[j + 1, 0]
            _running_losses(y, weights, x, first, stop, forward, factor, losses[0])
            _running_losses(y, weights, x, stop - 1, first, -forward, factor, losses[1])
            least = np.inf
            for i in range(first + 1, stop):
                if losses[0, i - 1] + losses[1, i] < least:
                    place, least = i, losses[0, i - 1] + losses[1, i]
            gain = losses[0, stop - 1] - least
        # The neighbour of a cut that goes waits for the next sweep, so that pieces grow evenly.
        is_spared = not is_spared and not gain >= price
        if not is_spared:
            cuts[kept, 0], cuts[kept, 1], cuts[kept, 2], gains[kept] = place, first, stop, gain
            kept += 1
    cuts[kept, 0] = cuts[last, 0]
    return kept + 1


def partitions(y: Array, weights: Array, x: Array, order: int, variance: float) -> Iterator[tuple[Indices, Array]]:
    """The first point of each piece, and what each cut gains. `variance` is about that of the noise."""
    places = np.append(np.arange(0, len(y), _FIRST_LENGTH * (order + 1) ** 2), len(y))
    cuts, gains = np.zeros((len(places), 3), np.int64), np.zeros(len(places))
    cuts[:, 0] = places
    factor, losses = np.empty((order + 2, order + 2)), np.empty((2, len(y)))
    price = _FIRST_PRICE * (order + 1) * variance + TINY
    while True:
        checkpoint()
        count = _sweep(y, weights, x, price, cuts, gains, factor, losses)
        is_settled, cuts = count == len(cuts), cuts[:count]
        if count == 2:
            yield np.zeros(1, np.int64), np.zeros(0)
            return
        if is_settled:
            yield cuts[:-1, 0].copy(), gains[1 : count - 1].copy()
            price = _PRICE_GROWTH * gains[1 : count - 1].min()


def without_pieces(values: Array, weights: Array, x: Array, starts: Indices, order: int) -> Array:
    """What a polynomial on each piece leaves of `values`, which have the points along their last axis."""
    lengths = np.diff(starts, append=len(x))

    def less(rest: Array, shape: Array | float) -> Array:
        weighted = weights * shape
        sizes = np.add.reduceat(weighted * rest, starts, axis=-1) / (np.add.reduceat(weighted * shape, starts) + TINY)
        return rest - shape * np.repeat(sizes, lengths, axis=-1)

    shapes: list[Array | float] = [1.0]
    for degree in range(1, order + 1):
        power = (x - np.repeat(x[starts], lengths)) ** degree
        for shape in shapes:
            power = less(power, shape)
        shapes.append(power * np.repeat(lengths > degree, lengths))
    for shape in shapes:
        values = less(values, shape)
    return values
