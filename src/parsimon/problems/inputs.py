"""Checking what the user passed, and choosing the kind of study that it is."""

import math
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from parsimon.data.layout import Layout, as_inputs, read_design
from parsimon.data.matrix import Matrix, first_unusable_entry
from parsimon.data.repeated import RepeatedColumns
from parsimon.losses import LOSSES
from parsimon.losses.base import as_numbers
from parsimon.penalties.base import Penalty, weight_vector
from parsimon.penalties.differences.term import DifferencePenalty
from parsimon.penalties.group.penalty import ByColumn
from parsimon.penalties.l1.penalty import L1
from parsimon.penalties.nuclear.penalty import Nuclear
from parsimon.problems.completion import CompletionStudy
from parsimon.problems.custom import CustomStudy
from parsimon.problems.signal import SignalStudy
from parsimon.problems.study import Study
from parsimon.problems.task import Task
from parsimon.runtime.errors import check_choice, check_flag
from parsimon.runtime.types import Array

_CONSTRAINT_ENTRIES = 2**27
_DENSE_COMPLETION = 10**6
_OFFSET = 1e-4  # a standard deviation over a mean: a Gram matrix keeps only half the digits of such columns


def make_study(
    X: Any, y: Any, *, penalty: Any, loss: Any, fit_intercept: Any, standardize: Any, sample_weight: Any,
    frequency_weights: Any = False, constraints: Any = None, layout: Layout | None = None, is_general: bool = False,
) -> Study:  # fmt: skip
    """The loss "classes" is logistic for two classes, else multinomial. `is_general` asks for a `Task` in any case."""
    if not isinstance(penalty, Penalty | None):
        raise ValueError(f"penalty must be a penalty object such as parsimon.L1(), or None; got {penalty!r}.")
    if not isinstance(loss, str):
        study = CustomStudy(loss, penalty or L1(), partial(_read_constraints, constraints))
        if not (X is None and y is None and sample_weight is None) or standardize:
            raise ValueError(
                "A custom loss holds its own data: X, y and sample_weight must be None, and standardize False."
            )
        return study
    if loss != "classes":
        check_choice("loss", loss, LOSSES)
    intercept, standardize = check_flag("fit_intercept", fit_intercept), check_flag("standardize", standardize)
    are_counts = check_flag("frequency_weights", frequency_weights)
    is_direct, is_signal = loss == "squared" and constraints is None and not is_general, False
    shape: Any = None
    if X is None and standardize:
        raise ValueError("standardize=True needs a design: with X=None there are no columns to scale.")
    if X is None and isinstance(penalty, Nuclear) and sp.issparse(y):
        at, y, sample_weight, shape = _observed_entries(y, sample_weight, penalty)
        if is_direct:
            weights = as_weights(sample_weight, len(y), are_counts)
            return CompletionStudy(at, as_numbers(y)[:, 0], weights, shape, intercept, are_counts)
        if math.prod(shape) > _DENSE_COMPLETION:
            raise ValueError(f"Except by plain least squares, completion takes at most {_DENSE_COMPLETION:,} cells.")
        X = sp.csc_array(
            (np.ones(len(y)), (np.arange(len(y)), np.ravel_multi_index(at, shape))), (len(y), math.prod(shape))
        )
        penalty = Nuclear(shape)
    elif X is None:
        y, sample_weight, shape = _signal(y, sample_weight, are_counts, penalty)
        points = Layout(len(y), what="y has {} points")
        if (
            is_direct
            and y.ndim == 1
            and isinstance(penalty, DifferencePenalty)
            and (found := penalty.differences(points))
        ):
            values = y if y.dtype == float and first_unusable_entry(y) is None else as_numbers(as_target(y))[:, 0]
            return SignalStudy(values, sample_weight, found, intercept, shape or y.shape, are_counts)
        X, is_signal = sp.eye_array(len(y), format="csc"), True
        intercept = intercept and not (penalty is not None and penalty.leaves_constant(points))
    X, y, sample_weight = as_inputs(X, y, sample_weight)
    y = as_target(y)
    matrix, layout = read_design(X) if layout is None else (layout.encode(X), layout)
    if len(y) != matrix.shape[0]:
        raise ValueError(f"X has {matrix.shape[0]} rows but y has {len(y)}: inconsistent numbers of samples.")
    weights = as_weights(sample_weight, len(y), are_counts)
    kept = weights > 0
    if loss == "classes":
        loss = "logistic" if len(pd.unique(y[kept].ravel())) <= 2 else "multinomial"
    if LOSSES[loss].for_classes and not kept.all():  # a class with no weight is not a class
        y = y.copy()
        y[~kept] = y[kept.argmax()]
    if matrix.is_chunked and not LOSSES[loss].is_smooth:
        raise ValueError(f"The {loss} loss needs X in memory: on a Dask collection the loss must be smooth.")
    targets, classes = LOSSES[loss].encode(y)
    penalty = penalty or (ByColumn() if layout.levels else L1())
    copies, columns, outputs = penalty.copies(layout), len(layout.sources), targets.shape[1]
    has_outputs = y.ndim > 1 or outputs > 1
    if copies is not None:
        matrix = matrix.viewed(partial(RepeatedColumns, copies=copies), len(copies))
    constraints = _read_constraints(constraints, columns, outputs)
    through_origin = not intercept and not is_signal and _has_offset_columns(matrix)
    return Task(
        matrix, layout, targets, weights, classes, (shape or (columns,)) + (outputs,) * has_outputs, has_outputs,
        is_signal, LOSSES[loss], penalty, intercept or through_origin, standardize, constraints, copies, are_counts,
        through_origin,
    )  # fmt: skip


def _has_offset_columns(matrix: Matrix) -> bool:
    """Whether several columns lie so far from zero that, uncentred, they are parallel to rounding. A few rows tell."""
    if matrix.is_chunked or matrix.entries < 2 * matrix.shape[0]:
        return False
    _, sample = next(matrix.tiles(np.linspace(0, matrix.shape[0] - 1, 4).astype(int)))
    centre, constant, sd = sample.summarise(np.ones(4), with_sd=True)
    is_offset = np.asarray(sd) < _OFFSET * np.abs(centre)
    return bool(is_offset.sum() > 1 and (is_offset & ~constant).any())


def _signal(
    y: Any, sample_weight: Any, are_counts: bool, penalty: Any
) -> tuple[Array, Array | None, tuple[int, ...] | None]:
    """An image is flattened, and its shape returned. At a point of weight 0, y may be NaN."""
    values = y.toarray() if sp.issparse(y) else unmasked(y)
    grid, shape = getattr(penalty, "shape", None), None
    if values.ndim > 1 and grid is not None and values.shape == tuple(np.atleast_1d(grid)):
        values, shape = values.ravel(), values.shape
        sample_weight = np.ravel(sample_weight) if np.shape(sample_weight) == shape else sample_weight
    if values.ndim != 1 or not len(values):
        values = as_target(None if y is None else values)
    if sample_weight is None:
        return values, None, shape
    weights = as_weights(sample_weight, len(values), are_counts)
    return np.where(weights > 0, values.T, values[weights.argmax(), None].T).T, weights, shape


def _observed_entries(y: Any, sample_weight: Any, penalty: Nuclear) -> tuple[Any, Array, Any, tuple[int, int]]:
    entries = y.tocoo()
    if y.ndim != 2 or not entries.nnz:
        raise ValueError("For matrix completion, y must be a sparse matrix that stores at least one entry.")
    if penalty.shape is not None and tuple(penalty.shape) != y.shape:
        raise ValueError(f"shape is {penalty.shape}, but y has shape {y.shape}.")
    at = entries.row.astype(np.int64), entries.col.astype(np.int64)
    if sp.issparse(sample_weight) or np.ndim(sample_weight) == 2:
        if sample_weight.shape != y.shape:
            raise ValueError(f"sample_weight has shape {sample_weight.shape}, but y has shape {y.shape}.")
        sample_weight = (sp.csr_array(sample_weight) if sp.issparse(sample_weight) else sample_weight)[at]
    return at, entries.data, sample_weight, y.shape


def _read_constraints(constraints: Any, columns: int, outputs: int) -> tuple[Array, Array] | None:
    """`C` or `(C, d)`, as rows over the flat coefficients. A row with an entry for each column binds each output."""
    if constraints is None:
        return None
    is_pair = isinstance(constraints, tuple) and len(constraints) == 2
    is_pair = is_pair and (sp.issparse(constraints[0]) or np.ndim(constraints[0]) > 0)
    matrix, right = constraints if is_pair else (constraints, 0.0)
    if sp.issparse(matrix) and math.prod(matrix.shape) > _CONSTRAINT_ENTRIES:
        raise ValueError(
            f"constraints has shape {matrix.shape}; the limit is {_CONSTRAINT_ENTRIES:,} entries, zeros too."
        )
    try:
        matrix = np.array(matrix.toarray() if sp.issparse(matrix) else matrix, dtype=float, ndmin=2)
        right = np.array(right, dtype=float)
    except (TypeError, ValueError):
        raise ValueError("constraints must be a matrix C of numbers, or a pair (C, d).") from None
    if matrix.ndim != 2 or matrix.shape[1] not in (columns, columns * outputs):
        raise ValueError(f"The constraint matrix has shape {matrix.shape}, but X has {columns} columns.")
    if not (np.isfinite(matrix).all() and np.isfinite(right).all()):
        raise ValueError("constraints contains NaN or infinity.")
    repeats = columns * outputs // matrix.shape[1]
    if right.ndim and (len(right) != len(matrix) or right.size not in (len(matrix), len(matrix) * repeats)):
        raise ValueError(f"In constraints, d has shape {right.shape}, but C has {len(matrix)} rows.")
    right = np.broadcast_to(right.reshape(len(right), -1) if right.ndim else right, (len(matrix), repeats))
    return (np.kron(matrix, np.eye(repeats)), right.ravel()) if len(matrix) else None


def unmasked(values: Any) -> Array:
    """An array with NaN for each masked entry, where `np.asarray` would bare whatever lies under the mask."""
    if not np.ma.is_masked(values):
        return np.asarray(values)
    return np.ma.filled(values.astype(float if values.dtype.kind in "biuf" else object), np.nan)


def as_target(y: Any) -> Array:
    if y is None:
        raise ValueError("Fitting requires y to be passed, but the target y is None.")
    values = y.toarray() if sp.issparse(y) else unmasked(y)
    if values.ndim not in (1, 2) or not values.size:
        raise ValueError(f"y must have one entry, or one row, for each sample; got shape {values.shape}.")
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported: y is complex.")
    if values.dtype.kind in "fO" and (missing := (np.isnan if values.dtype.kind == "f" else pd.isna)(values)).any():
        raise ValueError(
            f"y contains NaN in row {np.argwhere(missing)[0, 0]}: the value is missing or masked. Drop the row or fill "
            "the value in; in a signal, give it weight 0."
        )
    return values


def as_weights(sample_weight: Any, rows: int, are_counts: bool = False) -> Array:
    """Relative weights are scaled so that the largest is 1. Nothing after this can then depend on their unit."""
    if sample_weight is None:
        return np.ones(rows)
    if np.ma.is_masked(sample_weight):
        raise ValueError("sample_weight has masked entries. Fill them in: a weight of 0 drops its row.")
    given = np.full(rows, sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights = weight_vector("sample_weight", np.asarray(given), allow_infinite=False)
    if len(weights) != rows:
        raise ValueError(f"sample_weight has {len(weights)} entries, but there are {rows} rows.")
    if not weights.any():
        raise ValueError("Every sample weight is zero, so there is nothing to fit.")
    if not are_counts:
        return weights / weights.max()
    if len(bad := np.flatnonzero(weights != weights.round())):
        raise ValueError(
            f"sample_weight[{bad[0]}] is {weights[bad[0]]}, but with frequency_weights=True a weight is a count of "
            "rows, so it must be a whole number."
        )
    return weights
