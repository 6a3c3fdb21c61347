"""Whether effects hold on the rows that were observed. No fill is right if cells are missing for their values."""

from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from parsimon.data.responses import inner
from parsimon.inference.support.projection import DEPENDENT
from parsimon.inference.support.search import Search
from parsimon.inference.support.unevenness import score_variances
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array, Mask

_ALARM = 0.05  # the chance that an effect seems to lean on filled rows, though it does not
_MOST_CHECKS = 40


def _rows_with_gaps(search: Search) -> list[Mask]:
    """In each of the strongest members and the fixed columns, and in any of them."""
    candidates, contests = search.candidates, search.contests
    filled: Any = candidates.filled
    fixed = candidates.fixed[candidates.fixed < filled.shape[1]]
    strongest = sorted(search.fit.members, key=lambda part: -contests[part].evidence)
    parts = [*map(candidates.columns, strongest), *fixed[:, None]]
    parts = [columns for columns in parts if (filled.indptr[columns + 1] > filled.indptr[columns]).any()]
    parts = parts[:_MOST_CHECKS] + ([np.concatenate(parts)] if len(parts) > 1 else [])
    return [filled[:, columns].sum(axis=1) > 0 for columns in parts]


def observed_chances(search: Search, directions: Array) -> Array:
    """Hausman's test: a member whose effect falls beyond chance without some filled rows must pass without them."""
    likelihood, fit, masks = search.likelihood, search.fit, _rows_with_gaps(search)
    chances = np.zeros(len(directions))
    if not masks:
        return chances
    basis, weighted, residuals = likelihood.by_row(fit)
    sizes, variances = np.einsum("ksm,ms->k", directions, fit.effects), score_variances(likelihood, fit, directions)
    for mask in masks:
        checkpoint()
        lost = inner(basis[..., mask], weighted[..., mask])
        kept, vectors = np.linalg.eigh(np.eye(len(lost)) - (lost + lost.T) / 2)
        root = vectors / np.sqrt(np.clip(kept, DEPENDENT, 1))
        widened, scores = directions @ root, inner(residuals[..., mask], basis[..., mask]) @ root
        falls, rest_variances = np.einsum("ksm,sm->k", widened, scores), score_variances(likelihood, fit, widened)
        spreads = np.sqrt(np.maximum(rest_variances - variances, DEPENDENT * variances))
        leans = falls > -ndtri(_ALARM / len(masks)) * spreads
        chances = np.maximum(chances, leans * 2 * ndtr((falls - sizes) / np.sqrt(rest_variances)))
    return chances
