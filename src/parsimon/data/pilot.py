"""The rows' dependence, judged beside the few columns that go best with the target. No model has to be fitted first."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import chdtri

from parsimon.data.dependence import SCREEN, Explanation, Inquiry
from parsimon.data.design import Design, Units
from parsimon.data.matrix import Matrix
from parsimon.data.noise import DependentNoise, Noise
from parsimon.data.responses import FALSE_ALARM, Responses, combined, inner, orthonormal
from parsimon.data.serial import is_white
from parsimon.data.whitening import Whitening
from parsimon.numerics.tolerances import TINY
from parsimon.runtime.threads import slices
from parsimon.runtime.types import Array

GLIMPSE = 4096  # rows: memory too faint to show in so many misleads no rule for alpha
_COLUMNS, _ROWS_PER_COLUMN = 10, 6
_CHANCE = 0.025  # that some useless column is kept
_DRAWS, _CHUNK_ENTRIES = 60, 2**22


def may_be_dependent(noise: Noise, first: Array, series: int = 1) -> bool:
    """By the targets on the first rows of the schedule, as (targets, rows). They were picked from so many `series`."""
    if (schedule := noise.schedule) is None:
        return False
    if schedule.is_grouped:
        return True
    first = first[:, :GLIMPSE]
    return noise.has_order and not is_white(first, np.arange(first.shape[1]), SCREEN / len(first) / series).all()


def most_dependent(values: Array) -> int:
    """The column whose values are most like those of the row before."""
    values = values - values.mean(axis=0)
    values /= np.abs(values).max(axis=0) + TINY
    lagged, squares = np.einsum("ij,ij->j", values[1:], values[:-1]), np.einsum("ij,ij->j", values, values)
    return int(np.argmax(lagged / (squares + TINY)))


class Pilot:
    """`residuals` are those of the empty model, and like `targets` are (targets, rows). `own` columns are not used."""

    def __init__(
        self,
        matrix: Matrix,
        targets: Array,
        residuals: Array,
        weights: Array,
        noise: Noise,
        own: Array | slice = slice(0),
    ) -> None:
        assert noise.schedule is not None
        weights, self._noise = weights / weights.sum(), noise
        residuals = residuals - residuals @ weights[:, None]
        roots, sizes = np.sqrt(weights)[None], np.sqrt(residuals**2 @ weights)[:, None] + TINY
        values = (residuals / sizes * roots)[:, None]
        self._responses = Responses(
            values, roots, targets, noise.schedule.suited_to(targets), float(noise.counts.sum())
        )
        units = Units.of(matrix.summarise(weights, True), True, True)
        np.asarray(units.scale)[own] = 0.0
        self._design, self._price = Design(matrix, units, 1), chdtri(len(values), _CHANCE / units.features)
        scores = np.square(self._design.correlate(values * roots)[:, :-1]).sum(axis=0)
        best = np.argsort(-scores, kind="stable")[: np.clip(len(weights) // _ROWS_PER_COLUMN, 1, _COLUMNS)]
        self._columns = self._design.predict(np.append(best, units.features), np.eye(len(best) + 1)) * roots

    def _explanation(self, kept: list[int]) -> Explanation:
        return Explanation(kept, self._columns[[*kept, -1]], self._price * len(kept))

    def _choose(self, whitening: Whitening, start: Explanation | None = None, caution: float = 1.0) -> Explanation:
        """By backward elimination."""
        kept = list(range(len(self._columns) - 1))
        while kept:
            rises = self._responses.rises(self._columns[[*kept, -1]], whitening)[:-1]
            if rises.min() > caution * self._price:
                break
            del kept[rises.argmin()]
        return self._explanation(kept)

    def noise(self, with_design_effect: bool, alarm: float = FALSE_ALARM) -> Noise:
        responses, plain = replace(self._responses, alarm=alarm), self._choose(Whitening())
        basis = orthonormal(plain.columns if plain.key else self._columns)[0]
        index = combined(inner(responses.values, basis), basis) / responses.roots
        inquiry = Inquiry(responses, self._explanation([]), plain, index, self._choose, self._noise.has_order)
        whitening, model = inquiry.result()
        if not whitening.stages:
            return self._noise
        noise = DependentNoise(self._noise.counts, self._noise, responses.roots, whitening, schedule=responses.schedule)
        if not with_design_effect:
            return noise
        slopes = responses.residuals(model.columns, whitening).values[:1] * responses.roots
        together, apart = map(partial(self._luckiest, slopes), (noise, self._noise))
        return replace(noise, design_effect=max(together / apart, 1.0))

    def _luckiest(self, slopes: Array, noise: Noise) -> float:
        """The largest squared score that noise like these residuals gives any column, on average."""
        rng, total = np.random.default_rng(0), TINY
        for part in slices(_DRAWS, _CHUNK_ENTRIES // (slopes.size + self._design.units.width)):
            scores = self._design.correlate(noise.redrawn(slopes, rng, part.stop - part.start))
            total += np.square(scores[:, :-1]).max(axis=1).sum()
        return float(total)
