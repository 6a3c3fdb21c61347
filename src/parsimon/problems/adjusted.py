"""Columns that are adjusted for: which they are, how they are centred, and the rows that they predict perfectly."""

import warnings
from functools import partial

import numpy as np

from parsimon.data.design import Design
from parsimon.data.matrix import Matrix
from parsimon.engine.composite import Composite
from parsimon.penalties.base import Coefficients
from parsimon.penalties.others import Others
from parsimon.runtime.types import Array, Indices, Mask


def adjusted_columns(matrix: Matrix, others: Others, counts: Array, has_constant: bool) -> Indices:
    """Of the matrix. Beside a constant, a category's commonest level is its baseline, and has no coefficient.

    `counts` says how many rows each stands for.
    """
    sources, levels = others.whole.sources, others.whole.levels
    columns = np.flatnonzero(np.isin(sources, others.adjusted))
    # Without an intercept, the first category's levels add up to one.
    if not (categories := [j for j in others.adjusted if j in levels][not has_constant :]):
        return columns
    sizes = matrix.total(lambda rows, counts: rows.columns(columns) @ counts, counts * 1.0)
    return np.delete(columns, [np.argmax(np.where(sources[columns] == j, sizes, -1)) for j in categories])


def adjusted_features(coefficients: Coefficients, adjusted: tuple[int, ...]) -> Indices:
    """Where these columns of the user's are among the problem's."""
    sources = coefficients.layout.sources
    return np.flatnonzero(np.isin(sources if coefficients.copies is None else sources[coefficients.copies], adjusted))


def with_medians(shift: Array, matrix: Matrix, columns: Indices) -> Array:
    """For these columns. A rare level then touches only its own rows, and can leave for infinity alone."""

    def medians(rows: Matrix) -> Array:
        return np.quantile(rows.columns(columns), 0.5, axis=1, method="lower")

    shift = shift.copy()
    shift[columns] = matrix.total(medians, combine=partial(np.quantile, q=0.5, axis=0, method="lower"))
    return shift


def are_separated(engine: Composite, matrix: Matrix) -> Mask:
    """The rows that the fit predicts as infinite at every alpha. They cannot compare alphas, and may drown the rest."""
    design, empty = Design(matrix, engine.units, engine.loss.outputs), engine.empty
    (moves,) = design.predict(empty.point.coords, np.asarray(empty.escape)[None])
    return (np.ptp(moves, axis=0) if len(moves) > 1 else np.abs(moves[0] - np.median(moves))) > 1


def warn_of_separated_rows() -> None:
    warnings.warn(
        "The columns that are adjusted for predict some rows perfectly, as a rare level with one outcome does. "
        "Their coefficients have no finite best value, so they are only large enough. The others are exact.",
        stacklevel=5,
    )
