"""Sums over the rows that folds or subsamples can share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from parsimon.data.moments import Moments, merge
from parsimon.runtime.types import Array, Indices

_SHARED_ENTRIES = 2**26
_MOST_PARTS = 256


class Fold(NamedTuple):
    train: Indices
    test: Indices


class SharedMoments(NamedTuple):
    """Each row is read once, into its part, and a subset of the rows adds up its parts.

    Nothing is subtracted, so a held-out row cannot reach a training sum even through rounding.
    """

    part_of: Indices
    parts: dict[int, Moments]

    def of(self, rows: Indices) -> Moments:
        """These rows must be whole parts."""
        return merge([self.parts[part] for part in np.flatnonzero(np.bincount(self.part_of[rows])).tolist()])


def parts_of_folds(folds: Sequence[Fold], weights: Array, columns: int) -> Indices | None:
    """Rows that every fold treats alike form a part. None if the folds overlap in too many ways, or repeat rows."""
    part_of = (weights > 0).astype(np.int64)
    most = min(max(64, len(weights) // 50), _MOST_PARTS, _SHARED_ENTRIES // columns**2)
    for rows in (rows for fold in folds for rows in fold):
        part_of *= 2
        part_of[rows] += 1
        is_used = np.bincount(part_of) > 0
        part_of = (is_used.cumsum() - 1)[part_of]
        if is_used.sum() > most or (np.diff(rows) == 0).any():
            return None
    return part_of
