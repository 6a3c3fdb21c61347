"""What weighted rows are worth as evidence.

A relative weight says how much a row matters, and nothing of its noise. Heavy rows may be more precise, or as noisy as
the rest, as in a survey, or noisier, as in a rare class. So the data are asked.
"""

import numpy as np
import scipy.sparse as sp

from parsimon.penalties.differences.term import Differences
from parsimon.runtime.types import Array

_POWERS = (0.0, 0.5, 1.0)  # of the weight, that a row's precision may be; a finer choice would follow chance


def effective_rows(weights: Array, squares: Array | float = 1.0) -> float:
    """How many rows of equal weight would give as precise a mean, if the residuals have these `squares`.

    For even residuals it is Kish's number. It is all the rows if the squares fall as one over the weights.
    """
    rows, weights = np.count_nonzero(weights), weights / weights.max()
    if not (variance := (weights**2 * squares).sum()):
        return effective_rows(weights)
    return float(min(weights.sum() * (weights * squares).sum() / variance, rows))


def signal_precisions(y: Array, weights: Array, found: Differences) -> Array:
    """The power of the weights that best explains the sizes of the differences of y, scaled to a mean of 1."""
    is_seen, differences = weights > 0, sp.csr_array(found.structure.matrix)
    if found.places is not None:  # one row stands for each point
        differences = differences @ sp.eye_array(len(y), format="csr")[np.unique(found.places, return_index=True)[1]]
    is_usable = (np.diff(differences.indptr) > 1) & (abs(differences) @ ~is_seen == 0)
    differences = differences[is_usable]
    sizes = np.abs(differences @ y)

    def misfit(power: float) -> float:
        """Minus the log-likelihood under Student's t3, which the few differences that span a change hardly move."""
        spreads = np.sqrt(differences**2 @ np.where(is_seen, weights, 1.0) ** -power)
        spreads *= np.median((sizes / spreads)[sizes > 0])
        return float((np.log(spreads) + 2 * np.log1p((sizes / spreads) ** 2 / 3)).sum())

    precisions = is_seen * weights ** (min(_POWERS, key=misfit) if sizes.any() else 0.0)
    return precisions / precisions[is_seen].mean()
