"""The parts that a model may be made of, and the screen that picks those worth a close look."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from parsimon.data.design import Design
from parsimon.data.noise import Noise
from parsimon.engine.arrow import MANY_LEVELS, is_arrow
from parsimon.inference.support.likelihoods import Likelihood
from parsimon.inference.support.pool import Fit, Pool
from parsimon.inference.support.wide import narrow
from parsimon.runtime.types import Array, Indices, Mask, Sparse

_FEWEST_RIVALS, _MOST_RIVALS = 12, 200  # that a screen keeps for each member
_CLOSE = 25.0  # in deviance: a rival further behind has no weight
_ADDITIONS = 30
_FAINT = 0.02  # of what a close rival gains: a part that gains less cannot help to explain a member


@dataclass
class Candidates:
    """Sets of columns that enter a model together."""

    membership: Sparse  # (parts, columns), in CSR format
    is_eligible: Mask
    fixed: Indices  # the columns that are in every model
    noise: Noise | None  # None if rows are not observations that repeat one law

    def columns(self, part: int) -> Indices:
        return self.membership.indices[self.membership.indptr[part] : self.membership.indptr[part + 1]]

    def coords(self, likelihood: Likelihood, parts: Iterable[int]) -> Indices:
        """In the order of a `Fit`'s slots. Parts that overlap repeat their columns."""
        return likelihood.coords(np.concatenate([self.fixed, *map(self.columns, parts)]))

    def distinct(self, likelihood: Likelihood, parts: Iterable[int]) -> Indices:
        return np.unique(self.coords(likelihood, parts))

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
        is_wide = bool(parts) and sizes[-1] > max(MANY_LEVELS, 2 * sizes[:-1].sum())
        is_wide = is_wide and not likelihood.whitening.stages and self._is_disjoint(design, parts[-1])
        gram, cross = likelihood.normal_equations(distinct, is_wide)
        gram, cross, hidden = gram[position][:, position], cross.T[position], np.zeros(len(parts), dtype=int)
        if is_wide:
            directions, hidden[-1] = narrow(gram, cross, int(sizes[-1]))
            turn = sp.block_diag([sp.eye_array(int(sizes[:-1].sum())), directions.T], format="csr")
            gram, cross, basis, sizes[-1] = (
                (turn @ gram @ turn.T).toarray(),
                turn @ cross,
                turn @ basis,
                directions.shape[1],
            )
        return Pool(gram, cross, likelihood.total, parts, sizes.cumsum(), basis, hidden)

    def _is_disjoint(self, design: Design, part: int) -> bool:
        return not design.matrix.is_chunked and is_arrow(design.block(self.columns(part) * design.outputs))

    def screen(self, likelihood: Likelihood, fit: Fit) -> list[int]:
        """The parts that look best as additions or in a member's place, the most pressing first. One product with X."""
        design, whitener = likelihood.design, likelihood.whitener(fit.squares) * np.sqrt(likelihood.observations)
        scores, loadings, left = likelihood.beside(*fit.coefficients(), fit.effects)
        scores, effects, left = whitener @ scores, fit.effects @ whitener.T, left + 1e-300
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
