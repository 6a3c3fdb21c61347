"""Least squares on one Gram matrix, kept up to date as parts join and leave the model."""

import math
from typing import NamedTuple

from parsimon.runtime.jit import helper, kernel, plain_zero, routine, span
from parsimon.runtime.types import Array, Indices, Mask

DEPENDENT = 1e-8  # a direction with less than this share of its squared length to itself is not a new one
ROUNDING = 1e-11  # of the response's mean square: no residual counts as smaller
_SMALL_SHARE = 0.3  # below it, seven terms of the series give eleven digits


class ModelBasis(NamedTuple):
    """An orthonormal basis of a model's columns. The positions are those of a pool, followed by its responses."""

    gram: Array
    starts: Indices  # of each part's positions. Those before the first are in every model
    hidden: Indices  # the rank that each part has besides its positions
    observations: float
    dispersion: float  # 0 if the noise's size is fitted
    is_member: Mask
    size: Indices  # one entry: how many directions there are
    pivots: Indices  # the position that brought in each
    loadings: Array  # (directions, positions)
    left: Array  # of each position's squared length
    cross: Array  # (responses, positions): products of what is left
    work: Array  # (3, the widest part or the responses, the same)


@helper
def _account(model: ModelBasis, direction: Array, sign: float) -> None:
    left, first = model.left, len(direction) - len(model.cross)
    for j in span(0, len(left)):
        left[j] += sign * direction[j] ** 2
    for response in range(len(model.cross)):
        cross, factor = model.cross[response], sign * direction[first + response]
        for j in span(0, len(left)):
            cross[j] += factor * direction[j]


@routine
def _extend(model: ModelBasis, first: int, stop: int) -> None:
    for position in range(first, stop):
        if model.left[position] <= DEPENDENT or model.size[0] == len(model.pivots):
            continue
        size, scale = model.size[0], 1 / math.sqrt(model.left[position])
        new, given = model.loadings[size], model.gram[position]
        for j in span(0, len(new)):
            new[j] = scale * given[j]
        for earlier in range(size):
            old = model.loadings[earlier]
            factor = scale * old[position]
            for j in span(0, len(new)):
                new[j] -= factor * old[j]
        _account(model, new, -1.0)
        model.pivots[size], model.size[0] = position, size + 1


@kernel
def join(model: ModelBasis, part: int) -> None:
    """Part -1 is the positions that are in every model."""
    if part < 0:
        _extend(model, plain_zero(), model.starts[0])
    else:
        _extend(model, model.starts[part], model.starts[part + 1])
        model.is_member[part] = True


@kernel
def leave(model: ModelBasis, part: int) -> None:
    for index in range(model.size[0] - 1, -1, -1):
        if not model.starts[part] <= model.pivots[index] < model.starts[part + 1]:
            continue
        last = model.size[0] - 1
        for row in range(index, last):  # rotate the direction to the end
            upper, lower, pivot = model.loadings[row], model.loadings[row + 1], model.pivots[row + 1]
            length = math.sqrt(upper[pivot] ** 2 + lower[pivot] ** 2)
            cosine, sine = upper[pivot] / length, lower[pivot] / length
            for j in span(0, len(upper)):
                upper[j], lower[j] = cosine * upper[j] + sine * lower[j], cosine * lower[j] - sine * upper[j]
            model.pivots[row] = pivot
        _account(model, model.loadings[last], 1.0)
        model.size[0] = last
    model.is_member[part] = False
    for other in range(len(model.is_member)):  # a column that it spanned may be needed now
        if model.is_member[other]:
            _extend(model, model.starts[other], model.starts[other + 1])


@routine
def _factor(matrix: Array, size: int, least: float) -> float:
    """Cholesky's, in place. A pivot that is not above `least` leaves a zero column. Returns the log determinant."""
    total = 0.0
    for i in range(size):
        for j in range(i + 1):
            value = matrix[i, j]
            for k in range(j):
                value -= matrix[i, k] * matrix[j, k]
            if j < i:
                matrix[i, j] = value / matrix[j, j] if matrix[j, j] else 0.0
            else:
                matrix[i, i] = math.sqrt(value) if value > least else 0.0
                total += math.log(max(value, least))
    return total


@routine
def _solve(factor: Array, values: Array, size: int) -> None:
    for i in range(size):
        value = values[i]
        for j in range(i):
            value -= factor[i, j] * values[j]
        values[i] = value / factor[i, i] if factor[i, i] else 0.0


@routine
def _block_fall(model: ModelBasis, part: int, ranks: Indices) -> float:
    """By Wilks's ratio. `work[0]` holds the factor of the residuals' covariance."""
    first, responses = model.starts[part], len(model.cross)
    size, noise, block, effects = model.starts[part + 1] - first, model.work[0], model.work[1], model.work[2]
    for i in range(size):
        for j in range(i):
            block[i, j] = model.gram[first + i, first + j]
        for direction in range(model.size[0] if i else 0):
            loadings = model.loadings[direction]
            for j in range(i):
                block[i, j] -= loadings[first + i] * loadings[first + j]
        block[i, i] = model.left[first + i]
    _factor(block, size, DEPENDENT)
    for i in range(size):
        ranks[part] += block[i, i] > 0
    explained = 0.0
    for response in range(responses):
        own = effects[response]
        for i in range(size):
            own[i] = model.cross[response, first + i]
        _solve(block, own, size)
        for i in range(size):
            for earlier in range(response):
                own[i] -= noise[response, earlier] * effects[earlier, i]
            own[i] /= noise[response, response]
            explained += own[i] ** 2
    if model.dispersion:
        return explained
    if min(size, responses) == 1:
        return -math.log(max(1 - explained, ROUNDING))
    for a in range(responses):
        for b in range(a + 1):
            block[a, b] = 1.0 if a == b else 0.0
            for i in range(size):
                block[a, b] -= effects[a, i] * effects[b, i]
    return -_factor(block, responses, ROUNDING)


@routine
def _scalar_falls(model: ModelBasis, precision: float, falls: Array, ranks: Indices) -> None:
    """The usual case of `_block_fall`, in loops that vectorise."""
    left, cross = model.left[model.starts[0] :], model.cross[0, model.starts[0] :]
    for part in span(0, len(falls)):
        ranks[part] = left[part] > DEPENDENT
        falls[part] = precision * cross[part] ** 2 / left[part] if left[part] > DEPENDENT else 0.0
    if model.dispersion:
        return
    for part in span(0, len(falls)):  # minus the log of one less a share, by the series of an inverse tangent
        share = falls[part]
        u = share / (2 - min(share, _SMALL_SHARE))
        v = u * u
        series = 2 * u * (1 + v * (1 / 3 + v * (1 / 5 + v * (1 / 7 + v * (1 / 9 + v * (1 / 11 + v / 13))))))
        falls[part] = series if share < _SMALL_SHARE else -share
    for part in range(len(falls)):
        if falls[part] < 0:
            falls[part] = -math.log(max(1 + falls[part], ROUNDING))


@kernel
def gains(model: ModelBasis, falls: Array, ranks: Indices) -> None:
    """For each part: the fall in deviance if it joins, and the rank that it adds."""
    responses, noise = len(model.cross), model.work[0]
    first = len(model.left) - responses
    for a in range(responses):
        for b in range(a + 1):
            noise[a, b] = model.cross[a, first + b]
        noise[a, a] = model.dispersion or max(noise[a, a], ROUNDING) + 1e3 * ROUNDING * (responses > 1)
    scalars = plain_zero()
    while responses == 1 and scalars < len(falls) and model.starts[scalars + 1] == model.starts[scalars] + 1:
        scalars += 1
    _scalar_falls(model, 1 / noise[0, 0], falls[:scalars], ranks)
    _factor(noise, responses, ROUNDING**2)
    for part in range(scalars, len(falls)):
        ranks[part] = 0
        falls[part] = 0.0 if model.is_member[part] else _block_fall(model, part, ranks)
    for part in span(0, len(falls)):
        falls[part] *= model.observations
    if len(falls) and not model.is_member[-1]:  # only the last part can be narrowed
        ranks[len(falls) - 1] += model.hidden[-1]
