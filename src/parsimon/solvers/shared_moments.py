"""Sums over the rows that folds can share."""

from collections.abc import Callable

import numpy as np

from parsimon.designs.moments import Moments, merge
from parsimon.runtime.types import Array, Indices
from parsimon.solvers.study import Fold

_SHARED_ENTRIES = 2**26
_MOST_PARTS = 64


class SharedMoments:
    """Reads each row once. Rows that every fold treats alike form a part, and a fold adds up its parts.

    Nothing is subtracted, so a held-out row cannot reach a training sum even through rounding.
    """

    def __init__(
        self, compute: Callable[[Indices], dict[int, Moments]], weights: Array, columns: int, folds: list[Fold]
    ) -> None:
        """`compute` takes each row's part. Folds that overlap in too many ways share nothing."""
        self._parts: dict[int, Moments] = {}
        part_of = (weights > 0).astype(np.int64)
        most = min(_MOST_PARTS, _SHARED_ENTRIES // columns**2)
        for rows in (rows for fold in folds for rows in fold):
            part_of *= 2
            part_of[rows] += 1
            is_used = np.bincount(part_of) > 0
            part_of = (is_used.cumsum() - 1)[part_of]
            if is_used.sum() > most or (np.diff(rows) == 0).any():
                return
        self._part_of = part_of.astype(np.int8)
        self._parts = compute(self._part_of)

    def of(self, rows: Indices) -> Moments | None:
        if not self._parts:
            return None
        return merge([self._parts[part] for part in np.flatnonzero(np.bincount(self._part_of[rows])).tolist()])
