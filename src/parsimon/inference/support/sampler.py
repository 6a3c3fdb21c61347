"""A Gibbs sampler over models, which asks who else could stand in each member's place.

A model of `k` parts has the weight `k! * exp(-(deviance + prices) / 2)`. Each step weighs all the parts for one seat,
and those exact weights are what is averaged, so that few sweeps are needed.
"""

import math
from typing import NamedTuple

from parsimon.inference.support.projection import ModelBasis, gains, join, leave
from parsimon.runtime.jit import helper, kernel, plain_zero, routine, span
from parsimon.runtime.types import Array, Indices, Mask

_NEGLIGIBLE = -16.0  # the log of a weight, over the largest
_NEVER = -1e300
_EMPTY = -1


class Seating(NamedTuple):
    seats: Indices  # the members that may change, or `_EMPTY`
    settled: int  # how many others there are
    order: Indices  # the parts that may take a seat, in an order that does not depend on that of X
    is_open: Mask  # those
    prices: Array  # by rank
    temper: float  # with the noise's size fitted, a likelihood ratio runs high by the dimensions used up
    watched: Indices  # members of the reference model
    likeness: Array  # (watched, parts)
    needed: Array  # for each watched member, the evidence below which it counts as replaced
    shares: Array  # (watched, parts): summed chances that the part stands in its place
    best: Indices  # the seats of the likeliest model so far
    scores: Array  # the log weights of the present model and of that one
    falls: Array  # (2, parts)
    ranks: Indices  # (2, parts)
    logs: Array  # (parts)
    weights: Array  # (parts)


@helper
def _exp(value: float) -> float:
    """Of a number that is at most 0, to six digits. Unlike the library's, it vectorises."""
    small = max(value, _NEGLIGIBLE) / 256
    result = 1 + small * (1 + small * (1 / 2 + small * (1 / 6 + small * (1 / 24 + small / 120))))
    for _ in range(8):
        result *= result
    return result if value > _NEGLIGIBLE else 0.0


@routine
def _weigh(model: ModelBasis, chain: Seating, likeness: Array, least: float, vacancy: float) -> float:
    """The log weight of each part that is likelier than `least`, and its chance of the seat. Returns that of none."""
    falls, ranks, logs, weights = chain.falls[0], chain.ranks[0], chain.logs, chain.weights
    gains(model, falls, ranks)
    size = chain.settled + 1
    for part in chain.seats:
        size += part != _EMPTY
    bonus, prices, is_open = math.log(size), chain.prices, chain.is_open
    top = math.log(vacancy) if vacancy else _NEVER
    for part in span(0, len(logs)):
        may_sit = (ranks[part] > 0) & is_open[part] & (likeness[part] >= least)
        logs[part] = chain.temper * (falls[part] - prices[ranks[part]]) / 2 + bonus if may_sit else _NEVER
    for part in span(0, len(logs)):
        top = max(top, logs[part])
    if top == _NEVER:
        weights[:] = 0.0
        return 1.0
    total = empty = vacancy * math.exp(-top) if vacancy else 0.0
    for part in span(0, len(logs)):
        weights[part] = _exp(logs[part] - top)
        total += weights[part]
    for part in span(0, len(logs)):
        weights[part] *= 1 / total
    return empty / total


@routine
def _seat(model: ModelBasis, chain: Seating, seat: int, former: int, uniform: float) -> None:
    """`uniform` is negative for no part."""
    chosen = plain_zero() + _EMPTY
    for part in chain.order:
        if uniform < 0:
            break
        if chain.weights[part]:
            chosen, uniform = part, uniform - chain.weights[part]
    chain.seats[seat] = chosen
    if former != _EMPTY and chain.logs[former] > _NEVER:
        chain.scores[0] -= chain.logs[former]
    if chosen != _EMPTY:
        join(model, chosen)
        chain.scores[0] += chain.logs[chosen]
    if chain.scores[0] > chain.scores[1] + 1e-6:
        chain.scores[1] = chain.scores[0]
        for index in range(len(chain.seats)):
            chain.best[index] = chain.seats[index]


@routine
def _vacate(model: ModelBasis, chain: Seating, seat: int) -> int:
    former, chain.seats[seat] = chain.seats[seat], _EMPTY
    if former != _EMPTY:
        leave(model, former)
    return former


@routine
def _redraw_stand_in(model: ModelBasis, chain: Seating, index: int, uniform: float) -> None:
    """The stand-in is the member most like the watched one. Drawn given that it stays so, it has no label to lose."""
    likeness, watched = chain.likeness[index], chain.watched[index]
    seat, first, second = plain_zero() + _EMPTY, -1.0, -1.0
    for place, part in enumerate(chain.seats):
        if part != _EMPTY and likeness[part] > first:
            seat, first, second = place, likeness[part], first
        elif part != _EMPTY:
            second = max(second, likeness[part])
    if seat == _EMPTY:
        return
    former = _vacate(model, chain, seat)
    empty, shares = _weigh(model, chain, likeness, second, 0.0), chain.shares[index]
    shares[watched] += chain.weights[watched]
    if chain.weights[watched] < 1 - 1e-6:
        alone, beside = chain.falls[0], chain.falls[1]
        join(model, watched)
        gains(model, beside, chain.ranks[1])
        leave(model, watched)
        for part in chain.order:
            if part != watched and alone[watched] + beside[part] - alone[part] < chain.needed[index]:
                shares[part] += chain.weights[part]
    _seat(model, chain, seat, former, uniform - empty)


@kernel
def sweep(model: ModelBasis, chain: Seating, uniforms: Array) -> None:
    """One for each row of `uniforms`, which has an entry for each seat and each watched member."""
    seats = len(chain.seats)
    for draws in uniforms:
        empty = 1.0
        for seat in range(seats):
            former, vacancies = _vacate(model, chain, seat), 0.0
            for part in chain.seats:
                vacancies += part == _EMPTY
            if not seat or former != _EMPTY or chain.seats[seat - 1] != _EMPTY:  # else the weights are the last seat's
                empty = _weigh(model, chain, chain.likeness[0], -1.0, vacancies)
            _seat(model, chain, seat, former, draws[seat] - empty)
        for index in range(len(chain.watched)):
            _redraw_stand_in(model, chain, index, draws[seats + index])
