"""Reading a supposed truth, which `diagnose` and `recovery` share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from parsimon.data.repeated import RepeatedColumns
from parsimon.engine.solution import Limits
from parsimon.numerics.linalg import null_vectors
from parsimon.penalties.base import Coefficients
from parsimon.problems.inputs import Settings, make_problem
from parsimon.problems.regression import Regression
from parsimon.runtime.types import EPS, Array, Indices

ROUNDING = 1e-14  # of the largest entry: what inverting a matrix leaves in place of a zero


def finite_array(name: str, values: Any) -> Array:
    try:
        array = np.array(values.toarray() if sp.issparse(values) else values, dtype=float)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must hold numbers; got {type(values).__name__}.") from None
    if not array.size or not array.ndim:
        raise ValueError(f"{name} must be an array with at least one entry; got shape {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity, at {np.argwhere(~np.isfinite(array))[0].tolist()}.")
    return array


def semidefinite(name: str, values: Any) -> Array:
    matrix = finite_array(name, values)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{name} must be a square matrix; got shape {matrix.shape}.")
    scale = np.sqrt(np.abs(matrix.diagonal()))
    scale[scale == 0] = 1.0
    scaled = matrix / scale / scale[:, None]
    if np.abs(scaled - scaled.T).max() > 1e-6:
        raise ValueError(f"{name} is not symmetric.")
    try:
        np.linalg.cholesky(scaled + 1e-8 * np.eye(len(matrix)))
    except np.linalg.LinAlgError:
        raise ValueError(f"{name} is not positive semidefinite.") from None
    return (matrix + matrix.T) / 2


def read_precision(coef: Any) -> Array:
    precision = semidefinite("coef, as a precision matrix,", coef)
    if null_vectors(precision).size:
        raise ValueError("coef, as a precision matrix, is singular.")
    scale = np.sqrt(precision.diagonal())
    return precision * (np.abs(precision) > 100 * ROUNDING * scale * scale[:, None])


def read_truth(coef: Any, names: Sequence[Any] | None, penalty: Any) -> Array:
    """As (columns, outputs). `names` are those of the columns, or None if there is no design to count them in."""
    if isinstance(coef, pd.Series) and not isinstance(names, range | None) and coef.index.dtype.kind not in "iu":
        coef = coef.to_dict()
    if isinstance(coef, Mapping):
        position = {name: j for j, name in enumerate(names or ())}
        if unknown := [name for name in coef if name not in position]:
            if levels := [name for name in position if str(name).startswith(f"{unknown[0]}=")]:
                raise ValueError(f"{unknown[0]!r} holds categories: name a level in coef, such as {levels[0]!r}.")
            raise ValueError(f"coef names column {unknown[0]!r}, but X has no such column.")
        coef = [coef.get(name, 0.0) for name in position]
    values = finite_array("coef", coef)
    values[np.abs(values) <= ROUNDING * np.abs(values).max()] = 0.0
    grid = getattr(penalty, "shape", None)
    is_grid = names is None and grid is not None and values.shape == tuple(np.atleast_1d(grid))
    if is_grid or (values.size == len(names) if names is not None else values.ndim == 1):
        return values.reshape(-1, 1)
    if values.ndim == 2 and (names is None or values.shape[1] == len(names)):
        return values.T
    if values.ndim == 2 and names is not None and len(values) == len(names):
        return values
    wanted = "one or two axes" if names is None else f"an entry for each of the {len(names)} columns"
    raise ValueError(f"coef has shape {values.shape}, but needs {wanted}.")


def _with_exact_ties(coef: Array) -> Array:
    """Magnitudes that differ only by the rounding of a change of units, made equal again."""
    used = np.flatnonzero(coef)
    order = used[np.argsort(np.abs(coef[used]))]
    sizes, tied = np.abs(coef[order]), coef.copy()
    is_first = np.diff(sizes, prepend=0.0) > 4 * EPS * sizes
    tied[order] = np.sign(coef[order]) * sizes[is_first][is_first.cumsum() - 1]
    return tied


def in_solver_units(problem: Regression, truth: Array, intercept: Array) -> Array:
    """The truth as the engine's flat coefficients, once it is checked to be something that a fit could return."""
    engine, copies = problem.engine, problem.coefficients.copies
    coef = _with_exact_ties(problem.dense(engine.from_user(truth, intercept, 1.0)))
    if copies is not None and truth.any():  # so far, the copies of a column share it evenly
        factors = _latent_shares(problem, copies, truth) * np.bincount(copies)[copies, None]
        coef[: factors.size] *= factors.ravel()
    if (is_barred := (coef != 0) & ~engine.term.allowed(len(coef))).any():
        column = problem.names[engine.features[is_barred.argmax()]]
        raise ValueError(f"coef is not zero in column {column!r}, which an infinite weight excludes.")
    if engine.term.equations is not None:
        rows, right = engine.term.equations
        miss = np.abs(rows @ coef - right).max()
        if miss > 1e-8 * (np.abs(rows) @ np.abs(coef) + np.abs(right)).max():
            raise ValueError(f"coef does not meet the constraints: it is {miss:.3g} away from them.")
    return coef


def _latent_shares(problem: Regression, copies: Indices, truth: Array) -> Array:
    """Each copy's share of its column in the split with the least penalty, as a fit at a tiny alpha finds it."""
    direct = make_problem(None, truth, Settings(fit_intercept=False), {})
    coefficients = Coefficients(problem.coefficients.layout, truth.shape[1], False, copies)
    direct = Regression.like(
        direct, data=replace(direct.data, source=RepeatedColumns(direct.data.matrix, copies)),
        penalty=problem.penalty, coefficients=coefficients, term=problem.penalty.term(coefficients),
    ).expecting(1)  # fmt: skip
    sizes = np.abs(truth[truth != 0])
    fit = direct.solve(1e-5 * direct.top_alpha() * sizes.min() / sizes.max(), Limits(tol=1e-14))
    shares = direct.dense(fit.point(0)).reshape(len(copies), -1)
    totals = np.zeros(truth.shape)
    np.add.at(totals, copies, shares)
    return shares / np.where(totals != 0, totals, np.inf)[copies]
