"""Whether an effect is spread over the rows, or rests on a few. Outliers and unequal variances show in no deviance."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from parsimon.data.block import Block, Curvature
from parsimon.data.design import Design
from parsimon.data.matrix import side_by_side
from parsimon.data.noise import effective_rows
from parsimon.inference.support.likelihoods import Likelihood
from parsimon.inference.support.pool import Fit
from parsimon.inference.support.projection import ROUNDING
from parsimon.numerics.tolerances import TINY
from parsimon.runtime.threads import slices
from parsimon.runtime.types import Array, Indices

_CHUNK_ENTRIES = 2**22
_LEAST_SPARE = 0.1  # one less a leverage: a row that the fit passes through says nothing of the noise


class Unevenness(NamedTuple):
    """Of the rows, or blocks of rows, that one member's effect rests on."""

    inflation: float  # the jackknife's variance of the effect, over the model's
    rows: float  # how many, in effect

    def beyond(self, errors: float) -> float:
        """The inflation, less so many of its own standard errors: a jackknife is noisy itself."""
        return self.inflation / (1 + errors * math.sqrt(2 / self.rows))


def _hidden_leverage(likelihood: Likelihood, fit: Fit, counts: Array) -> float:
    """What a narrowed part leaves out of an observation's leverage, on average."""
    return float(fit.hidden.sum() / (counts.sum() * likelihood.design.outputs))


def rows_worth(likelihood: Likelihood, fit: Fit, counts: Array) -> float:
    """Of unevenly weighted rows, by each one's residual from the fit to the others."""
    coords, spans = fit.coefficients()
    fitted, hidden = fit.effects.T @ spans, _hidden_leverage(likelihood, fit, counts)

    def squares(design: Design, curvature: Curvature, pulls: Array) -> Array:
        block = design.block(coords)
        spare = np.maximum(1 - hidden - _leverage(block, spans, curvature), _LEAST_SPARE)
        return (((pulls - curvature.times(block.predict(fitted))) / spare) ** 2).sum(axis=(0, 1))

    weighted = likelihood.design.total(squares, likelihood.curvature, likelihood.pulls, combine=side_by_side)
    return effective_rows(likelihood.weights, weighted / likelihood.weights / likelihood.weights)


def effect_directions(likelihood: Likelihood, fit: Fit) -> Array:
    """For each member, the score along its fitted effect, as (responses, the fit's basis)."""
    noise, owns = likelihood.noise(fit.squares, fit.dimension), map(fit.own_directions, range(len(fit.members)))
    return np.array([np.linalg.solve(noise, (own.T @ (own @ fit.effects)).T) for own in owns])


def score_variances(likelihood: Likelihood, fit: Fit, directions: Array) -> Array:
    """Under the model of the noise."""
    noise = likelihood.noise(fit.squares, fit.dimension)
    return np.einsum("ksm,st,ktm->k", directions, noise, directions) / likelihood.observations + TINY


def unevenness(likelihood: Likelihood, fit: Fit, counts: Array, directions: Array) -> list[Unevenness]:
    """For the score in each direction, on independent rows."""
    (coords, spans), variances = fit.coefficients(), score_variances(likelihood, fit, directions)
    hidden = _hidden_leverage(likelihood, fit, counts)
    influence = partial(_influence, coords, spans, fit.effects.T @ spans, directions @ spans, hidden)
    leverage, jackknife, shares, squares = likelihood.design.total(
        influence, likelihood.curvature, likelihood.pulls, counts
    )
    bias = 1 - leverage / counts.sum()  # with even noise, the jackknife runs high by this
    rows = (shares**2 + TINY) / (squares + TINY)
    return list(map(Unevenness, (bias * jackknife / variances).tolist(), rows.tolist()))


def _leverage(block: Block, spans: Array, curvature: Curvature) -> Array:
    """Of each row, as a mean over its outputs."""
    parts = slices(len(spans), max(1, _CHUNK_ENTRIES // curvature.diagonal.size))
    predictions = (block.predict(spans[part]) for part in parts)
    return np.asarray(sum((eta * curvature.times(eta)).sum(axis=0).mean(axis=0) for eta in predictions))


def _influence(
    coords: Indices, spans: Array, fitted: Array, directions: Array, hidden: float, design: Design,
    curvature: Curvature, pulls: Array, counts: Array,
) -> tuple[Any, ...]:  # fmt: skip
    """Sums over rows: of their leverage and, for each direction, of the jackknife's terms, their shares and squares."""
    block, step = design.block(coords), max(1, _CHUNK_ENTRIES // pulls.size)
    leverage = _leverage(block, spans, curvature) / counts + hidden
    spare = np.maximum(1 - leverage, _LEAST_SPARE if hidden else ROUNDING)
    left_out = (pulls - curvature.times(block.predict(fitted))) / spare
    sums = np.empty((3, len(directions)))
    for part in slices(len(directions), step):
        eta = block.predict(directions[part].reshape(-1, len(coords))).reshape(-1, *left_out.shape)
        shares = (eta * curvature.times(eta)).sum(axis=(1, 2))
        terms = np.einsum("kson,son->kn", eta, left_out)
        sums[:, part] = terms**2 @ (1 / counts), shares.sum(axis=1), shares**2 @ (1 / counts)
    return float(leverage @ counts), *sums
