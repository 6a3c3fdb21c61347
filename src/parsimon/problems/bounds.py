"""The user's `bounds`: as a box on the flat coefficients, into the solvers' units, and back."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from parsimon.data.design import Units
from parsimon.numerics.tolerances import SUM_ROUNDING
from parsimon.penalties.base import Coefficients, Term
from parsimon.penalties.bounds.box import Box
from parsimon.penalties.bounds.term import bound
from parsimon.penalties.others import Others, is_by_name
from parsimon.problems.base import Solution
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.types import Array, Indices

_SIDES = {"lower": -np.inf, "upper": np.inf}


def read_bounds(bounds: Any, others: Others, coefficients: Coefficients, shape: tuple[int, ...]) -> Box | None:
    """On `coefficients`, in the user's units. `shape` is that of the solution: the columns, then any outputs."""
    if bounds is None:
        return None
    bounds = list(bounds) if isinstance(bounds, np.ndarray) and bounds.ndim else bounds
    if not isinstance(bounds, tuple | list) or len(bounds) != 2:
        raise ValueError(
            "bounds must be a pair (lower, upper). Each is None, a number, an array, or a mapping from column names."
        )
    names, outputs = others.whole.names, coefficients.outputs
    lower, upper = (_read_side(*given, others, outputs, shape) for given in zip(_SIDES, bounds, strict=True))
    if (is_crossed := (lower > upper) | (lower == np.inf) | (upper == -np.inf)).any():
        at = tuple(np.argwhere(is_crossed)[0])
        raise ValueError(
            f"The bounds of column {names[at[0]]!r} are crossed: no number is at least {lower[at]:g} and at most "
            f"{upper[at]:g}."
        )
    if not np.isfinite([lower, upper]).any():
        return None
    if (copies := coefficients.copies) is not None:
        # The copies of a column can all take the sign of their sum, but only that sum has a size to bound.
        has_size = ((np.isfinite(lower) & (lower != 0)) | (np.isfinite(upper) & (upper != 0))).any(axis=1)
        if (is_split := has_size & (np.bincount(copies, minlength=len(names)) > 1)).any():
            raise ValueError(
                f"Column {names[is_split.argmax()]!r} is in several latent groups, so its bounds can only be at zero."
            )
        lower, upper = lower[copies], upper[copies]
    for_intercepts = np.full(coefficients.intercept * outputs, np.inf)
    return Box(np.append(lower, -for_intercepts), np.append(upper, for_intercepts))


def _numbers(side: str, given: Any) -> Array:
    try:
        values = np.asarray(given)
        if values.dtype == object:
            values = np.where(np.equal(values, None), _SIDES[side], values)  # type: ignore[call-overload]
        values = values.astype(float)
    except (TypeError, ValueError):
        raise ValueError(f"The {side} bounds must be numbers, or None for no bound; got {given!r}.") from None
    if np.isnan(values).any():
        raise ValueError(f"The {side} bounds hold NaN. For no bound, use None or infinity.")
    return values


def _read_side(side: str, given: Any, others: Others, outputs: int, shape: tuple[int, ...]) -> Array:
    """(columns of the matrix, outputs). Adjusted columns are bounded only by name, or by an entry of their own."""
    layout, features = others.whole, others.features
    ends = np.full((len(layout.sources), outputs), _SIDES[side])
    if is_by_name(given):
        levels = {layout.names[j]: j for j in np.flatnonzero(np.isin(layout.sources, list(layout.levels))).tolist()}
        for name, value in sorted(dict(given).items(), key=lambda entry: entry[0] in levels):
            if (number := _numbers(side, value)).ndim:
                raise ValueError(f"The {side} bound of column {name!r} must be one number; got {value!r}.")
            if name in levels:
                ends[levels[name]] = number
            else:
                ends[slice(*layout.sources.searchsorted(layout.positions([name], "bounds") + np.arange(2)))] = number
        return ends
    values = _numbers(side, given)
    if not values.ndim:
        ends[features] = values
        return ends
    if outputs == 1 and values.shape == shape:  # as of an image
        values = values.ravel()
    table = np.atleast_2d(values).T  # outputs come first, as in `coef_`
    own = others.layout
    if values.ndim > 2 or table.shape[1] not in (1, outputs):
        raise ValueError(
            f"The {side} bounds have shape {values.shape}, but must be flat, or have a row for each output."
        )
    if len(table) == layout.count:
        ends[:] = table[layout.sources]
    elif len(table) == own.count:
        ends[features] = table[own.sources]
    elif len(table) == len(ends):
        ends[:] = table
    else:
        raise ValueError(f"The {side} bounds have {len(table)} entries, but {own.what.format(own.count)}.")
    return ends


def _column_of(layout: Coefficients) -> Indices:
    """The column of X behind each coefficient, where the intercept comes last."""
    columns = np.arange(layout.features) if layout.copies is None else layout.copies
    return layout.spread(columns, len(layout.layout.sources))


def check_constant_columns(box: Box, layout: Coefficients, units: Units) -> None:
    if not units.is_standardized or units.scale is None:
        return
    if (is_excluded := (layout.spread(units.scale, 1.0) == 0) & (box.nearest != 0)).any():
        name = layout.layout.names[_column_of(layout)[is_excluded.argmax()]]
        raise NoSolutionError(
            f"Column {name!r} is constant, so with standardize=True its coefficient is 0, which its bounds exclude. "
            "Drop the column."
        )


def bounded(term: Term, box: Box, layout: Coefficients, units: Units, kept: Indices | slice) -> Term:
    """With the user's bounds in these units, on the `kept` coefficients."""
    lower, upper = box
    if units.is_standardized and units.scale is not None:
        scale = layout.spread(units.scale, 1.0)
        lower, upper = (np.divide(ends, scale, out=0 * scale, where=scale > 0) for ends in (lower, upper))
    return bound(term, Box(lower[kept], upper[kept]))


def exactly_at_bounds(solutions: list[Solution], box: Box, layout: Coefficients) -> list[Solution]:
    """A change of units leaves a coefficient a rounding away from its bound."""
    slopes = np.arange(layout.features * layout.outputs)
    places, box = _column_of(layout)[slopes] * layout.outputs + slopes % layout.outputs, box.take(slopes)
    return [each._replace(fill=partial(_fill_exactly, each.fill, places, box)) for each in solutions]


def _fill_exactly(fill: Callable[[Array], object], places: Indices, box: Box, out: Array) -> None:
    fill(out)
    values = out.reshape(-1)[places]
    ends = box.reached(values, SUM_ROUNDING * np.abs(values))
    out.reshape(-1)[places] = np.where(np.isnan(ends), values, ends)
