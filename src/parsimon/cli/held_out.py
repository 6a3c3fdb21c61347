"""A fit's held-out error, and that of plain least squares, which takes one pass over X."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import clone

from parsimon.data.layout import as_input
from parsimon.data.matrix import Matrix
from parsimon.data.moments import Moments, merge
from parsimon.runtime.types import Array, Indices
from parsimon.tuning.folds import make_folds

_MOST_COLUMNS = 2000  # past it, least squares would cost more than the fit


def held_out_errors(model: Any, X: Any, y: Any) -> tuple[float, float] | None:
    """A least-squares model's mean squared error on held-out rows, and that with no penalty on the same folds."""
    if not model.result_.loss.is_quadratic or model.noise_bound is not None:
        return None
    if len(y) < 2 * model.cv or len(model.coef_names_) > _MOST_COLUMNS:
        return None
    folds = make_folds(model.problem(X, y, **model.result_.row_values), model.cv, model.random_state)[0]
    ours = clone(model).set_params(alpha="cv", alphas=[model.alpha_], cv=folds).fit(X, y).scores_[0]
    matrix = model.result_.columns.encode(as_input(X))
    plain = _least_squares_error(matrix, y.to_numpy(float), [test for _, test in folds])
    return float(2 * ours / y.shape[1]), plain


def _least_squares_error(matrix: Matrix, targets: Array, tests: Sequence[Indices]) -> float:
    """The mean squared error over `tests`, which split the rows, each predicted from all the others."""
    fold_of, width = np.empty(len(targets), dtype=np.int8), matrix.shape[1]
    for fold, rows in enumerate(tests):
        fold_of[rows] = fold
    found, total = matrix.total(_moments_by_fold, targets.T, fold_of, combine=_merge_by_fold), 0.0
    for fold, test in found.items():
        train = merge([moments for other, moments in found.items() if other != fold])
        # With too few rows the fit is the one of least norm, which scaling would change.
        scale = np.sqrt(train.scatter.diagonal()[:width]) * (train.weight > width)
        scale[scale == 0] = 1
        scaled = train.scatter[:width] / scale[:, None]
        coef = np.linalg.lstsq(scaled[:, :width] / scale, scaled[:, width:])[0] / scale[:, None]
        residual = np.vstack([-coef, np.eye(targets.shape[1])])
        offsets = (test.mean - train.mean) @ residual
        total += np.sum(residual * (test.scatter @ residual)) + test.weight * offsets @ offsets
    return max(float(total), 0.0) / targets.size


def _moments_by_fold(matrix: Matrix, targets: Array, fold_of: Indices) -> dict[int, Moments]:
    rows = {fold: np.flatnonzero(fold_of == fold) for fold in np.unique(fold_of).tolist()}
    return {fold: matrix.take_rows(at).moments(targets.T[at], np.ones(len(at)), True) for fold, at in rows.items()}


def _merge_by_fold(pieces: Sequence[dict[int, Moments]]) -> dict[int, Moments]:
    folds = sorted({fold for piece in pieces for fold in piece})
    return {fold: merge([piece[fold] for piece in pieces if fold in piece]) for fold in folds}
