"""The parts that a model may be made of, and the screen that picks those worth a close look."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from parsimon.data.design import Design
from parsimon.data.noise import Noise
from parsimon.engine.arrow import MANY_LEVELS, is_arrow
from parsimon.inference.support.likelihoods import Likelihood
from parsimon.inference.support.pool import Fit, Pool, runs
from parsimon.inference.support.wide import narrow
from parsimon.numerics.tolerances import TINY
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import Indices, Mask, Sparse

_PROMISING = 4.0  # a gain in deviance: two standard errors
_RIVAL = 0.1  # of a member's evidence: a part that takes up less cannot help to replace it
_FEWEST = 30  # parts that a screen keeps


@dataclass
class Candidates:
    """Sets of columns that enter a model together."""

    membership: Sparse  # (parts, columns), in CSR format
    is_eligible: Mask
    fixed: Indices  # the columns that are in every model
    noise: Noise | None  # None if rows are not observations that repeat one law
    filled: Sparse | None = None  # (rows, columns), in CSC format: the cells that were not observed

    def columns(self, part: int) -> Indices:
        return self.membership.indices[self.membership.indptr[part] : self.membership.indptr[part + 1]]

    def model_columns(self, parts: Iterable[int]) -> Indices:
        """Those of these parts and the fixed ones, each once."""
        return np.unique(np.concatenate([self.fixed, *map(self.columns, parts)]))

    @cached_property
    def sizes(self) -> Indices:
        return np.diff(self.membership.indptr)

    def coords(self, likelihood: Likelihood, parts: Sequence[int] | Indices) -> Indices:
        """In the order of a `Fit`'s slots. Parts that overlap repeat their columns."""
        parts = np.asarray(parts, dtype=int)
        columns = self.membership.indices[runs(self.membership.indptr[parts], self.sizes[parts])]
        return likelihood.coords(np.concatenate([self.fixed, columns]))

    def distinct(self, likelihood: Likelihood, parts: Sequence[int]) -> Indices:
        return np.unique(self.coords(likelihood, parts))

    def pool(self, likelihood: Likelihood, chosen: Iterable[int]) -> Pool:
        """The widest part is narrowed, if it is most of the pool and its columns seldom share a row."""
        parts = np.sort(np.fromiter(chosen, int))
        parts = parts[np.argsort(self.sizes[parts], kind="stable")]
        coords, narrowed = self.coords(likelihood, parts), None
        sizes = np.append(len(self.fixed), self.sizes[parts]) * likelihood.width
        is_wide = len(parts) > 0 and sizes[-1] > max(MANY_LEVELS, 2 * sizes[:-1].sum())
        is_wide = is_wide and not likelihood.whitening.stages and self._is_disjoint(likelihood.design, parts[-1])
        distinct, position = np.unique(coords, return_inverse=True)
        if is_wide or len(distinct) < len(coords):
            gram, cross = likelihood.normal_equations(distinct, is_wide)
            gram, cross = gram[position][:, position], cross[:, position]
        else:
            gram, cross = likelihood.normal_equations(coords, False)
        if is_wide:
            narrowed = narrow(gram, cross.T, int(sizes[-1]))
            turn = sp.block_diag([sp.eye_array(int(sizes[:-1].sum())), narrowed.basis.T], format="csr")
            gram, cross, sizes[-1] = (turn @ gram @ turn.T).toarray(), cross @ turn.T, narrowed.basis.shape[1]
        return Pool(gram, cross.T, likelihood.total, parts, sizes.cumsum(), coords, narrowed)

    def _is_disjoint(self, design: Design, part: int) -> bool:
        return not design.matrix.is_chunked and is_arrow(design.block(self.columns(part) * design.outputs))

    def screen(self, likelihood: Likelihood, fit: Fit, with_rivals: bool = True) -> list[int]:
        """The parts that look best as additions or in a member's place, the most pressing first. One product with X."""
        design, whitener = likelihood.design, likelihood.whitener(fit.squares) * np.sqrt(likelihood.observations)
        scores, loadings, left = likelihood.beside(*fit.coefficients(), fit.effects)
        scores, effects, left = whitener @ scores, fit.effects @ whitener.T, left + TINY
        is_open = self.is_eligible.copy()
        is_open[list(fit.members)] = False
        gains, bars = [(scores**2).sum(axis=0) / left], [_PROMISING]
        for index in range(len(fit.members) * with_rivals):
            own = fit.own_directions(index)
            shared, effect = own @ loadings, own @ effects
            gains.append(((scores + effect.T @ shared) ** 2).sum(axis=0) / (left + (shared**2).sum(axis=0)))
            bars.append(max(_RIVAL * float((effect**2).sum()), _PROMISING))
        by_part = self.membership @ np.reshape(gains, (len(gains), -1, design.outputs)).sum(axis=2).T
        urgency = ((by_part - (self.sizes[:, None] - 1) * likelihood.width * len(scores)) / bars).max(axis=1) * is_open
        count = max(np.count_nonzero(urgency > 1), _FEWEST)
        best = np.argsort(-urgency, kind="stable")[:count]
        return best[is_open[best]].tolist()
