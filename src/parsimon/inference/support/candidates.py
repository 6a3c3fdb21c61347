"""The parts that a model may be made of, and all that the search reads from the rows of X."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from parsimon.data.block import Block, Curvature
from parsimon.data.design import Design
from parsimon.data.matrix import side_by_side
from parsimon.data.noise import Noise, effective_rows
from parsimon.engine.arrow import MANY_LEVELS, is_arrow, sparse_gram
from parsimon.inference.support.likelihoods import Likelihood
from parsimon.inference.support.sweep import Fit, Pool
from parsimon.inference.support.wide import narrow
from parsimon.runtime.threads import slices
from parsimon.runtime.types import Array, Indices, Mask, Sparse

_CHUNK_ENTRIES = 2**22
_FEWEST_RIVALS, _MOST_RIVALS = 12, 200  # that a screen keeps for each member
_CLOSE = 25.0  # in deviance: a rival further behind has no weight
_ADDITIONS = 30
_LEAST_SPARE = 0.1  # one less a leverage: a row that the fit passes through says nothing of the noise
_FAINT = 0.02  # of what a close rival gains: a part that gains less cannot help to explain a member


class Unevenness(NamedTuple):
    """Of the rows that one member's effect rests on."""

    inflation: float  # the jackknife's variance of the effect, over the model's
    rows: float  # how many rows, in effect


@dataclass
class Candidates:
    """Sets of columns that enter a model together."""

    membership: Sparse  # (parts, columns), in CSR format
    is_eligible: Mask
    fixed: Indices  # the columns that are in every model
    noise: Noise | None  # None if rows are not observations that repeat one law
    known_squares: dict[bytes, Array] = field(default_factory=dict)

    def columns(self, part: int) -> Indices:
        return self.membership.indices[self.membership.indptr[part] : self.membership.indptr[part + 1]]

    def coords(self, likelihood: Likelihood, parts: Iterable[int]) -> Indices:
        """In the order of a `Fit`'s slots. Parts that overlap repeat their columns."""
        return likelihood.coords(np.concatenate([self.fixed, *map(self.columns, parts)]))

    def pool(self, likelihood: Likelihood, parts: list[int]) -> Pool:
        """The widest part is narrowed, if it is most of the pool and its columns seldom share a row."""
        design, parts = likelihood.design, sorted(parts, key=lambda part: len(self.columns(part)))
        coords = self.coords(likelihood, parts)
        sizes = np.append(len(self.fixed), np.diff(self.membership.indptr)[parts]) * len(
            likelihood.coords(np.arange(1))
        )
        distinct, position = np.unique(coords, return_inverse=True)
        basis = sp.csr_array(
            (np.ones(len(coords)), coords, np.arange(len(coords) + 1)),
            (len(coords), design.units.width * design.outputs),
        )
        is_wide = (
            bool(parts) and sizes[-1] > max(MANY_LEVELS, 2 * sizes[:-1].sum()) and self._is_disjoint(design, parts[-1])
        )

        def products(design: Design, curvature: Curvature, pulls: Array) -> tuple[Any, Array]:
            block = design.block(distinct)
            return sparse_gram(block, curvature) if is_wide else block.gram(curvature), block.correlate(pulls)

        gram, cross = design.total(products, likelihood.curvature, likelihood.pulls)
        gram, cross, hidden = gram[position][:, position], cross.T[position], {}
        if is_wide:
            directions, hidden[parts[-1]] = narrow(gram, cross, int(sizes[-1]))
            turn = sp.block_diag([sp.eye_array(int(sizes[:-1].sum())), directions.T], format="csr")
            gram, cross, basis, sizes[-1] = (
                (turn @ gram @ turn.T).toarray(),
                turn @ cross,
                turn @ basis,
                directions.shape[1],
            )
        fixed, *slots = np.split(np.arange(len(gram)), sizes.cumsum()[:-1])
        return Pool(gram, cross, likelihood.total, dict(zip(parts, slots, strict=True)), fixed, basis, hidden)

    def _is_disjoint(self, design: Design, part: int) -> bool:
        return not design.matrix.is_chunked and is_arrow(design.block(self.columns(part) * design.outputs))

    def squared_norms(self, likelihood: Likelihood) -> Array:
        """The diagonal of the Hessian in all coefficients."""
        design, own = likelihood.design, likelihood.curvature.own() + 1e-300
        if (key := own.tobytes()) not in self.known_squares:
            scale = 1.0 if design.units.scale is None else design.units.scale
            spreads = np.zeros((design.units.width, len(own)))
            for output, weights in enumerate(own):
                sd = np.asarray(design.matrix.summarise(weights, True).sd)
                spreads[: design.units.features, output] = (sd * scale) ** 2
            sums, totals = design.correlate(own[None]).reshape(spreads.shape), own.sum(axis=1)
            if not likelihood.is_exact:
                return (spreads * totals + sums**2 / totals).ravel()
            self.known_squares[key] = (spreads * totals + sums**2 / totals).ravel()
        return self.known_squares[key]

    def screen(self, likelihood: Likelihood, fit: Fit) -> list[int]:
        """The parts that look best as additions or in a member's place, the most pressing first. One product with X."""
        design, curvature, squares = likelihood.design, likelihood.curvature, self.squared_norms(likelihood)
        whitener = likelihood.whitener(fit.squares) * np.sqrt(likelihood.observations)
        coords, spans = fit.coefficients()
        fitted, effects = fit.effects.T @ spans, fit.effects @ whitener.T

        def correlate_residuals(rows: Design, curvature: Curvature, pulls: Array) -> Array:
            return rows.correlate(pulls - curvature.times(rows.block(coords).predict(fitted)))

        scores = whitener @ design.total(correlate_residuals, curvature, likelihood.pulls)
        loadings = design.hessian_times(coords, curvature, spans)
        left = np.maximum(squares - np.einsum("mj,mj->j", loadings, loadings), 1e-9 * squares) + 1e-300
        is_open, sizes = self.is_eligible.copy(), np.diff(self.membership.indptr)
        is_open[list(fit.members)] = False
        open_parts = np.flatnonzero(is_open)

        urgency = np.zeros(len(open_parts))

        def note(gains: Array, fewest: int, close: float) -> None:
            gains = (self.membership @ gains.reshape(-1, design.outputs).sum(axis=1) - sizes)[open_parts]
            count = min(max(fewest, int((gains > close).sum())), _MOST_RIVALS, len(gains))
            best = np.argpartition(-gains, count - 1)[:count] if count else open_parts
            urgency[best] = np.maximum(urgency[best], gains[best] / close)

        note((scores**2).sum(axis=0) / left, _ADDITIONS, _CLOSE / 2)
        for index in range(len(fit.members)):
            own = fit.own_directions(index)
            shared, effect = own @ loadings, own @ effects
            gains = ((scores + effect.T @ shared) ** 2).sum(axis=0) / (left + (shared**2).sum(axis=0))
            evidence = float((effect**2).sum())
            note(gains, _FEWEST_RIVALS, max(evidence - _CLOSE, evidence / 4, 1.0))
        return open_parts[np.argsort(-urgency, kind="stable")[: np.count_nonzero(urgency > _FAINT)]].tolist()

    def _hidden_leverage(self, likelihood: Likelihood, fit: Fit) -> float:
        """What a narrowed part leaves out of an observation's leverage, on average."""
        assert self.noise is not None
        return float(fit.hidden.sum() / (self.noise.counts.sum() * likelihood.design.outputs))

    def effective_rows(self, likelihood: Likelihood, fit: Fit) -> float:
        """What unevenly weighted rows are worth, by each one's residual from the fit to the others."""
        coords, spans = fit.coefficients()
        fitted, hidden = fit.effects.T @ spans, self._hidden_leverage(likelihood, fit)

        def squares(design: Design, curvature: Curvature, pulls: Array) -> Array:
            block = design.block(coords)
            spare = np.maximum(1 - hidden - _leverage(block, spans, curvature), _LEAST_SPARE)
            return (((pulls - curvature.times(block.predict(fitted))) / spare) ** 2).sum(axis=(0, 1))

        weighted = likelihood.design.total(squares, likelihood.curvature, likelihood.pulls, combine=side_by_side)
        return effective_rows(likelihood.weights, weighted / likelihood.weights / likelihood.weights)

    def unevenness(self, likelihood: Likelihood, fit: Fit) -> list[Unevenness]:
        """For each member, along its fitted effect. Outliers and unequal variances show here, and in no deviance."""
        if self.noise is None or not (likelihood.has_free_noise or self.noise.is_uneven) or not fit.members:
            return [Unevenness(1.0, np.inf)] * len(fit.members)
        noise, (coords, spans) = likelihood.noise(fit.squares, fit.dimension), fit.coefficients()
        owns = map(fit.own_directions, range(len(fit.members)))
        directions = np.array([np.linalg.solve(noise, (own.T @ (own @ fit.effects)).T) for own in owns])
        variances = np.einsum("ksm,st,ktm->k", directions, noise, directions) / likelihood.observations + 1e-300
        influence = partial(
            _influence, coords, spans, fit.effects.T @ spans, directions @ spans, self._hidden_leverage(likelihood, fit)
        )
        leverage, jackknife, shares, squares = likelihood.design.total(
            influence, likelihood.curvature, likelihood.pulls, self.noise.counts
        )
        bias = 1 - leverage / self.noise.counts.sum()  # with even noise, the jackknife runs high by this
        rows = (shares**2 + 1e-300) / (squares + 1e-300)
        return [Unevenness(*pair) for pair in zip((bias * jackknife / variances).tolist(), rows.tolist(), strict=True)]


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
    left_out = (pulls - curvature.times(block.predict(fitted))) / np.maximum(
        1 - leverage, _LEAST_SPARE if hidden else 1e-11
    )
    sums = np.empty((3, len(directions)))
    for part in slices(len(directions), step):
        eta = block.predict(directions[part].reshape(-1, len(coords))).reshape(-1, *left_out.shape)
        shares = (eta * curvature.times(eta)).sum(axis=(1, 2))
        terms = np.einsum("kson,son->kn", eta, left_out)
        sums[:, part] = terms**2 @ (1 / counts), shares.sum(axis=1), shares**2 @ (1 / counts)
    return float(leverage @ counts), *sums
