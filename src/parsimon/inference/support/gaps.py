"""The verdict where cells of X were filled: it is repeated on better fills, until they suit the model that it finds."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from parsimon.data.data import Data
from parsimon.data.imputation import Imputation
from parsimon.engine.chunked_objective import row_objective
from parsimon.engine.composite import Composite
from parsimon.inference.support.judge import Judged
from parsimon.inference.support.search import Search
from parsimon.runtime.types import TINY, Array, Indices

_ROUNDS = 4
_ROWS_PER_COLUMN, _USUAL_CORE = 4, 150  # the columns that predict each other, unless the model itself has more
_MOST_LEVELS = 100  # a category with more predicts no other column
_RATIOS = np.append(0, 2.0 ** np.arange(-4, 11))  # of the gaps' mean variance to that of the noise
_WORTH_WEIGHTS = 6.0  # in deviance


@dataclass
class Refilling:
    engine: Composite  # with the fit's own fills
    data: Data
    judge: Callable[[Composite], Judged]

    def __post_init__(self) -> None:
        engine, layout, gaps, rows = self.engine, self.data.layout, self.data.gaps, self.data.indices
        assert layout is not None and gaps is not None
        self._gaps = gaps if rows is None else gaps.take(rows)
        self._column_of = engine.features[:: engine.loss.outputs][: engine.units.features]
        self._gappy = np.unique(self._column_of[self.data.filled_cells.sum(axis=0) > 0])  # type: ignore[union-attr]
        self._may_predict = np.bincount(layout.sources)[layout.sources] <= _MOST_LEVELS
        self._room = min(max(self.data.size // _ROWS_PER_COLUMN, 1), _USUAL_CORE)

    def judged(self, strongest: Indices) -> Judged:
        """From a guess at the features that matter, the likeliest first."""
        needed, core, precisions = np.arange(0), self._columns(strongest)[: self._room], None
        if not len(core):
            return self.judge(self.engine)
        if is_whole := len(everything := np.flatnonzero(self._may_predict)) <= self._room:
            core = everything
        for attempt in range(_ROUNDS):
            if not (attempt and is_whole):
                imputation = Imputation.learn(self._gaps, core, self._gappy)
                design = replace(self.engine.rows, matrix=imputation.matrix(self.data.schedule))
            loss = self.engine.loss
            loss = loss if precisions is None else loss.reweighted(loss.weights * precisions)
            judged = self.judge(replace(self.engine, objective=row_objective(design, loss), loss=loss, design=design))
            search, had_weights = judged.examination.search, precisions is not None
            members = self._columns(self._features(search, list(search.fit.members)), search.candidates.fixed)
            precisions = self._precisions(search, imputation)
            is_covered = is_whole or (attempt > 0 and np.isin(members, core).all())
            if is_covered and had_weights == (precisions is not None):
                break
            if not is_whole:
                needed = self._columns_once(members, needed)
                rivals = self._columns(self._features(search, search.candidates.screen(search.likelihood, search.fit)))
                core = self._columns_once(needed, rivals, core)[: max(self._room, len(needed))]
        return judged

    @staticmethod
    def _features(search: Search, parts: list[int]) -> Indices:
        return np.concatenate([np.arange(0), *map(search.candidates.columns, parts)])

    def _columns(self, *features: Indices) -> Indices:
        """Of X, for these columns of the solvers."""
        given = np.concatenate(features)
        return self._columns_once(self._column_of[given[given < len(self._column_of)]])

    def _columns_once(self, *columns: Indices) -> Indices:
        """In their order, if they may predict."""
        given = np.concatenate(columns)
        return np.fromiter(dict.fromkeys(given[self._may_predict[given]].tolist()), int)

    def _precisions(self, search: Search, imputation: Imputation) -> Array | None:
        """Of the rows, if a gap in a strong column makes some far noisier. At the extreme, only whole rows count."""
        likelihood, fit, engine = search.likelihood, search.fit, self.engine
        if not engine.loss.is_quadratic or likelihood.whitening.stages:  # weights would blur what the rows share
            return None
        (coords, spans), whitener = fit.coefficients(), likelihood.whitener(fit.squares)
        coefs, is_feature = whitener @ fit.effects.T @ spans, coords < len(self._column_of)
        responses = whitener @ likelihood.pulls[:, 0] / likelihood.weights
        residuals = responses - likelihood.design.predict(coords, coefs)[:, 0]
        scale, features = engine.units.scale, coords[is_feature]
        slopes = coefs[:, is_feature] * (1.0 if scale is None else scale[features])
        variances = imputation.variances(slopes @ (self._column_of[features, None] == imputation.core))
        squares, shares = np.square(residuals).sum(axis=0), engine.loss.weights
        variances /= variances @ shares + TINY

        def deviance(ratio: float) -> float:
            noise = 1 + ratio * variances
            return float(np.log(squares / noise @ shares + TINY) + np.log(noise) @ shares) * likelihood.observations

        best = min(_RATIOS, key=deviance)
        return 1 / (1 + best * variances) if deviance(0.0) - deviance(best) > _WORTH_WEIGHTS else None
