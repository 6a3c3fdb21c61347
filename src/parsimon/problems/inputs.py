"""Checking what the user passed, and choosing the kind of problem that it is."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from parsimon.data.censored import read_censored
from parsimon.data.data import Data, as_target, unmasked
from parsimon.data.gaps import Gaps, filled
from parsimon.data.layout import Layout, as_rows, in_memory, read_layout
from parsimon.data.matrix import Matrix, first_unusable_entry
from parsimon.data.repeated import repeated
from parsimon.losses import LOSSES, named_loss
from parsimon.losses.base import Loss, as_numbers
from parsimon.losses.cox import Cox
from parsimon.losses.offset import read_offset
from parsimon.penalties.adjusted import Adjusted
from parsimon.penalties.base import Coefficients, Penalty
from parsimon.penalties.bounds.term import bound
from parsimon.penalties.group.penalty import default_penalty
from parsimon.penalties.l1.penalty import L1
from parsimon.penalties.nuclear.penalty import Nuclear
from parsimon.penalties.others import Others
from parsimon.problems.adjusted import adjusted_columns
from parsimon.problems.base import LinearProblem
from parsimon.problems.bounds import read_bounds
from parsimon.problems.completion import MatrixCompletion
from parsimon.problems.custom import Custom, OwnLoss, read_start
from parsimon.problems.loss_parameter import with_estimate
from parsimon.problems.regression import Regression
from parsimon.problems.shared import SharedSignals
from parsimon.problems.signal import Signal
from parsimon.problems.signal_regression import SignalRegression
from parsimon.problems.survival import Survival
from parsimon.runtime.errors import check_choice, check_flag
from parsimon.runtime.types import Array, Indices

_CONSTRAINT_ENTRIES = 2**27
_DENSE_COMPLETION = 10**6
_DISTANT = 1e-4  # a standard deviation over a mean: a Gram matrix keeps only half the digits of such columns
_FAR = 1e-2  # the same for a column that is nearly parallel to a distant one


class Settings(NamedTuple):
    """What defines a linear model's problem, besides the data. The loss "classes" goes by their number."""

    penalty: Any = None
    loss: Any = "squared"
    fit_intercept: Any = True
    standardize: Any = False
    constraints: Any = None
    frequency_weights: Any = False
    noise_bound: float | None = None
    adjust: Any = None
    bounds: Any = None
    missing: Any = "error"
    finds_counts: bool = False  # for a signal under least squares


def as_loss(loss: Any) -> Any:
    """A `Loss`, or for the user's own object what stands for it."""
    if isinstance(loss, str):
        return Cox() if loss == Cox.name else named_loss(loss, [*LOSSES, Cox.name])
    if isinstance(loss, type):
        raise ValueError(f"loss must be an object, such as {loss.__name__}(), and not its class.")
    return loss.checked() if isinstance(loss, Loss) else OwnLoss()


def make_problem(
    X: Any, y: Any, settings: Settings, given: dict[str, Any], layout: Layout | None = None, is_general: bool = False
) -> Any:
    """`given` holds the rows' other values. `is_general` asks for a `Regression` even if a direct solver would do."""
    if not isinstance(settings.penalty, Penalty | None):
        raise ValueError(f"penalty must be a penalty object such as parsimon.L1(), or None; got {settings.penalty!r}.")
    for name in ("fit_intercept", "standardize", "frequency_weights"):
        settings = settings._replace(**{name: check_flag(name, getattr(settings, name))})
    check_choice("missing", settings.missing, ("error", "fill"))
    loss = None if isinstance(settings.loss, str) and settings.loss == "classes" else as_loss(settings.loss)
    if loss is not None and loss.name == Cox.name:
        return _survival(X, y, settings, loss, given, layout)
    if given.get("strata") is not None:
        raise ValueError("strata= is for Cox's model alone. Under another loss, make them a column of X.")
    if loss is not None and loss.name == OwnLoss().name:
        return _custom(X, y, settings, given)
    columns = y.shape[1] if X is None and len(getattr(y, "shape", ())) == 2 else 1
    is_shared = settings.penalty is not None and settings.penalty.is_shared(columns)
    if X is not None and is_shared:
        raise ValueError("Trend(shared=True) is for several series, which are fitted with X=None.")
    if X is not None and settings.finds_counts:
        raise ValueError("loss='auto' is for a signal, which is fitted with X=None. With a design, name the loss.")
    if X is not None:
        X, y, given = as_rows(X, y, given)
        return _regression(X, y, settings, loss, given, layout)
    if given.get("time") is not None:
        raise ValueError("time= needs a design: with X=None the points' own order is that of time.")
    if settings.standardize:
        raise ValueError("standardize=True needs a design: with X=None there are no columns to scale.")
    if np.size(settings.adjust) and settings.adjust is not None:
        raise ValueError("adjust needs a design: with X=None there are no columns to adjust for.")
    is_direct = loss is not None and loss.is_quadratic and not is_general and settings.bounds is None
    is_direct = is_direct and settings.constraints is None and settings.noise_bound is None
    if is_shared:
        if not is_direct:
            raise ValueError(
                "Series that share their changes take the loss 'auto' or 'squared', and no bound or constraint. "
                "Their tests resist outliers, and under 'auto' take counts as such."
            )
        return SharedSignals.read(y, settings.penalty, given, settings.frequency_weights, settings.finds_counts)
    if isinstance(settings.penalty, Nuclear) and sp.issparse(y):
        return _completion(y, settings, loss, given, is_direct)
    problem: Any = _signal(y, settings, loss, given, is_direct)
    if settings.penalty and settings.penalty.is_order_open and any(line.suits_slopes for line in problem.lines):
        return _signal(y, settings._replace(penalty=settings.penalty.with_slopes()), loss, given, is_direct)
    return problem


def _custom(X: Any, y: Any, settings: Settings, given: dict[str, Any]) -> Custom:
    start = read_start(settings.loss)
    if settings.standardize or any(value is not None for value in (X, y, *given.values())):
        raise ValueError(
            "A custom loss holds its own data: X, y and all values for rows must be None, and standardize False."
        )
    layout, outputs = Layout(len(start), what="loss.start has {} entries"), start.size // len(start)
    others = Others.read(settings.adjust, layout, outputs)
    penalty = _penalty(settings.penalty, others, np.array(others.adjusted, dtype=int))
    coefficients = Coefficients(layout, outputs, False, penalty.copies(layout))
    term = bound(penalty.term(coefficients), read_bounds(settings.bounds, others, coefficients, start.shape))
    return Custom(
        data=Data(1, layout=layout), shape=start.shape, intercept=False, has_outputs=start.ndim == 2,
        loss=settings.loss, penalty=penalty, coefficients=coefficients, term=term,
        constraints=_read_constraints(settings.constraints, others), adjusted=others.adjusted,
    )  # fmt: skip


def _penalty(penalty: Penalty | None, others: Others, adjusted: Indices) -> Penalty:
    penalty = penalty or default_penalty(others.layout)
    return Adjusted(penalty.without(others), others, adjusted) if others.adjusted else penalty


def _completion(y: Any, settings: Settings, loss: Any, given: dict[str, Any], is_direct: bool) -> LinearProblem:
    entries, shape = y.tocoo(), y.shape
    if y.ndim != 2 or not entries.nnz:
        raise ValueError("For matrix completion, y must be a sparse matrix that stores at least one entry.")
    if settings.penalty.shape is not None and tuple(settings.penalty.shape) != shape:
        raise ValueError(f"shape is {settings.penalty.shape}, but y has shape {shape}.")
    if given.get("offset") is not None:
        raise ValueError("Matrix completion takes no offset. Subtract it from the entries of y.")
    at = entries.row.astype(np.int64), entries.col.astype(np.int64)
    for name, values in given.items():
        if sp.issparse(values) or np.ndim(values) == 2:
            if values.shape != shape:
                raise ValueError(f"{name} has shape {values.shape}, but y has shape {shape}.")
            given[name] = (sp.csr_array(values) if sp.issparse(values) else values)[at]
    if is_direct:
        data = Data.read(entries.nnz, given, settings.frequency_weights, targets=as_numbers(entries.data))
        return MatrixCompletion(data=data, shape=shape, intercept=settings.fit_intercept, at=at)
    if math.prod(shape) > _DENSE_COMPLETION:
        raise ValueError(f"Except by plain least squares, completion takes at most {_DENSE_COMPLETION:,} cells.")
    cells = np.arange(entries.nnz), np.ravel_multi_index(at, shape)
    X = sp.csc_array((np.ones(entries.nnz), cells), (entries.nnz, math.prod(shape)))
    return _regression(X, entries.data, settings._replace(penalty=Nuclear(shape)), loss, given, shape=shape)


def _signal(y: Any, settings: Settings, loss: Any, given: dict[str, Any], is_direct: bool) -> LinearProblem:
    """An image is flattened. At a point of weight 0, y may be NaN."""
    values, penalty = y.toarray() if sp.issparse(y) else unmasked(y), settings.penalty or L1()
    grid, shape = getattr(penalty, "shape", None), None
    if values.ndim > 1 and grid is not None and values.shape == tuple(np.atleast_1d(grid)):
        values, shape = values.ravel(), values.shape
        given = {name: np.ravel(each) if np.shape(each) == shape else each for name, each in given.items()}
    if values.ndim != 1 or not len(values):
        values = as_target(None if y is None else values)
    data = Data.read(len(values), given, settings.frequency_weights)
    if data.is_weighted:
        values = np.where(data.weights > 0, values.T, values[data.weights.argmax(), None].T).T
    points = Layout(len(values), what="y has {} points")
    if is_direct and values.ndim == 1 and (found := penalty.differences(points)):
        is_clean = values.dtype == float and first_unusable_entry(values) is None
        return Signal(
            data=_with_targets(data, values[:, None] if is_clean else as_numbers(as_target(values)), loss),
            shape=shape or values.shape,
            intercept=settings.fit_intercept and not found.leaves_constant,
            found=replace(found, finds_counts=settings.finds_counts),
            row_weights=data.weights if data.is_weighted else None,
        )
    settings = settings._replace(fit_intercept=settings.fit_intercept and not penalty.leaves_constant(points))
    return _regression(
        sp.eye_array(len(values), format="csc"), values, settings, loss, given, shape=shape, is_signal=True
    )


def _regression(
    X: Any, y: Any, settings: Settings, loss: Loss | None, given: dict[str, Any], layout: Layout | None = None,
    shape: tuple[int, ...] | None = None, is_signal: bool = False,
) -> Regression:  # fmt: skip
    y = as_target(y)
    layout = replace(layout, fills=None) if layout else read_layout(X)
    matrix, may_have_gaps = layout.read(X, allows_gaps=settings.missing == "fill")
    if len(y) != matrix.shape[0]:
        raise ValueError(f"X has {matrix.shape[0]} rows but y has {len(y)}: inconsistent numbers of samples.")
    data = Data.read(len(y), given, settings.frequency_weights, layout=layout)
    is_kept = data.weights > 0
    gaps = Gaps.find(matrix, data.weights) if may_have_gaps else None
    if gaps:
        matrix = filled(matrix, gaps.fills)
    if loss is None:
        loss = LOSSES["logistic" if len(pd.unique(y[is_kept].ravel())) <= 2 else "multinomial"]
    if loss.for_classes and not is_kept.all():  # a class with no weight is not a class
        y = y.copy()
        y[~is_kept] = y[is_kept.argmax()]
    if matrix.is_chunked and not loss.is_smooth:
        raise ValueError(f"The {loss.name} loss needs X in memory: on a Dask collection the loss must be smooth.")
    targets, classes = loss.encode(y)
    columns, outputs = len(layout.sources), targets.shape[1]
    others, adjusted = Others.read(settings.adjust, layout, outputs), np.arange(0)
    if others.adjusted:
        adjusted = adjusted_columns(matrix, others, is_kept, settings.fit_intercept)
    penalty = _penalty(settings.penalty, others, adjusted)
    copies = penalty.copies(layout)
    matrix, gaps = repeated(matrix, copies), gaps and replace(gaps, copies=copies)
    has_outputs = y.ndim > 1 or outputs > 1
    through_origin = not settings.fit_intercept and not is_signal and _has_distant_columns(matrix)
    coefficients = Coefficients(layout, outputs, settings.fit_intercept or through_origin, copies, is_signal)
    shape_of_coef = (shape or (columns,)) + (outputs,) * has_outputs
    problem = (SignalRegression if is_signal else Regression)(
        data=replace(_with_targets(data, targets, loss), classes=classes, source=matrix, gaps=gaps),
        shape=shape_of_coef,
        has_outputs=has_outputs,
        intercept=coefficients.intercept,
        constraints=_read_constraints(settings.constraints, others),
        bounds=read_bounds(settings.bounds, others, coefficients, shape_of_coef),
        adjusted=others.adjusted,
        noise_bound=settings.noise_bound,
        penalty=penalty,
        coefficients=coefficients,
        term=penalty.term(coefficients),
        loss=loss,
        standardize=settings.standardize,
        has_design=shape is None and not is_signal,
        through_origin=through_origin,
    )
    return with_estimate(problem, loss)


def _survival(X: Any, y: Any, settings: Settings, loss: Cox, given: dict[str, Any], layout: Layout | None) -> Survival:
    """The solvers have an intercept whatever was asked for, and the user has none."""
    if X is None:
        raise ValueError("Cox's model needs a design X.")
    X, (times, events) = in_memory(X, "Cox's model"), read_censored(y)
    return Survival.of(_regression(X, events, settings._replace(fit_intercept=True), loss, given, layout), times)


def _with_targets(data: Data, targets: Array, loss: Loss) -> Data:
    """Under a loss of the residuals, any offset is taken off them."""
    data = data.with_checksum(targets)
    if "offset" not in data.row_values:
        return replace(data, targets=targets)
    offset = read_offset(data.row_values["offset"], len(targets), targets.shape[1], data.weights == 0)
    if loss.is_shift_invariant and not np.ptp(offset, axis=1).any() and offset.any():
        raise ValueError("With several classes, offset needs a column for each: one common to all changes nothing.")
    targets = targets - offset if loss.is_residual else targets
    return replace(data, targets=targets, row_values={**data.row_values, "offset": offset})


def _has_distant_columns(matrix: Matrix) -> bool:
    """Whether several columns lie so far from zero that, uncentred, they are parallel to rounding. A few rows tell."""
    if matrix.is_chunked or matrix.entries < 2 * matrix.shape[0]:
        return False
    _, sample = next(matrix.tiles(np.linspace(0, matrix.shape[0] - 1, 4).astype(int)))
    sample.correlate(np.eye(4), rows := np.empty((4, matrix.shape[1])))
    spans = np.ptp(rows, axis=0)  # at most 3 standard deviations, and far quicker to find
    if not spans[spans < 3 * _DISTANT * np.abs(rows[0])].any():
        return False
    centre, constant, sd = sample.summarise(np.ones(4), with_sd=True)
    is_distant, is_far = (np.asarray(sd) < limit * np.abs(centre) for limit in (_DISTANT, _FAR))
    return bool(is_far.sum() > 1 and (is_distant & ~constant).any())


def _read_constraints(constraints: Any, others: Others) -> tuple[Array, Array] | None:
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
    columns, own, outputs = len(others.whole.sources), len(others.features), others.outputs
    if matrix.ndim != 2 or matrix.shape[1] not in (columns, columns * outputs, own, own * outputs):
        raise ValueError(f"The constraint matrix has shape {matrix.shape}, but {others.layout.what.format(own)}.")
    if matrix.shape[1] not in (columns, columns * outputs):  # it leaves the adjusted columns out
        whole = np.zeros((len(matrix), columns, matrix.shape[1] // own))
        whole[:, others.features] = matrix.reshape(len(matrix), own, whole.shape[2])
        matrix = whole.reshape(len(matrix), columns * whole.shape[2])
    if not (np.isfinite(matrix).all() and np.isfinite(right).all()):
        raise ValueError("constraints contains NaN or infinity.")
    repeats = columns * outputs // matrix.shape[1]
    if right.ndim and (len(right) != len(matrix) or right.size not in (len(matrix), len(matrix) * repeats)):
        raise ValueError(f"In constraints, d has shape {right.shape}, but C has {len(matrix)} rows.")
    right = np.broadcast_to(right.reshape(len(right), -1) if right.ndim else right, (len(matrix), repeats))
    return (np.kron(matrix, np.eye(repeats)), right.ravel()) if len(matrix) else None
