"""From what users pass as X to a `Matrix`, and the names of its columns."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.utils import check_array

from parsimon.data.chunked import ChunkedMatrix
from parsimon.data.chunks import Chunks, is_lazy
from parsimon.data.dense import DenseMatrix
from parsimon.data.gaps import filled
from parsimon.data.matrix import LARGEST, Matrix, describe_unusable, rounding_of
from parsimon.data.sparse import SparseMatrix
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import listing
from parsimon.runtime.names import distinct
from parsimon.runtime.types import Array, DenseOrSparse, Indices, Mask

_DENSE_INDICATOR_ENTRIES = 2**24
_DENSE_INDICATORS = 200  # columns: with more, each dense Gram matrix costs more than all that sparse storage does
_FEW_LEVELS = 20  # up to this many are kinds of thing, such as months; more may be people
_SHARED_LEVELS = 100  # up to this many share a missing category; with more, the shares are slight and cost memory
_WITHHELD = "(withheld {})"  # stands for the level at that place, in a model from a file


class LabelledSparse(sp.csr_array):
    """Sparse rows whose columns have names. A data frame would be slow, with an object for each column."""

    labels: list[Any] | None = None


@dataclass(frozen=True)
class Layout:
    """The user's columns. A categorical one becomes an indicator for each of its levels, so none is a baseline."""

    count: int
    labels: list[Any] | None = None  # a data frame's column names
    levels: dict[int, list[Any]] = field(default_factory=dict)
    what: str = "X has {} columns"  # for messages
    identifiers: tuple[int, ...] = ()  # the columns in which most rows have a text of their own
    # For the gaps in each column of the matrix, if it may have any.
    fills: Array | None = field(default=None, compare=False)

    def numeric_count(self, owner: str) -> int:
        if self.levels and self.labels:
            raise ValueError(f"{owner} needs numeric columns, but {self.labels[min(self.levels)]!r} holds categories.")
        return self.count

    @cached_property
    def sources(self) -> Indices:
        """For each column of the matrix, the user's column that it came from."""
        if not self.levels:
            return np.arange(self.count)
        widths = np.ones(self.count, dtype=int)
        widths[list(self.levels)] = [len(levels) for levels in self.levels.values()]
        return np.repeat(np.arange(self.count), widths)

    @cached_property
    def names(self) -> list[Any] | range:
        """For each column of the matrix, its name or else its index."""
        if self.labels is None:
            return range(self.count)
        wanted = [f"{self.labels[j]}={level}" for j in sorted(self.levels) for level in self.levels[j]]
        free, names = iter(distinct(wanted, self.labels)), []  # a column may itself be named like a level
        for j, label in enumerate(self.labels):
            names += [next(free) for _ in self.levels[j]] if j in self.levels else [label]
        return names

    @cached_property
    def _by_label(self) -> dict[Any, int]:
        return {label: j for j, label in enumerate(self.labels or ())}

    def positions(self, columns: list[Any], owner: str) -> Indices:
        """Where these columns are, each given by its name or its index."""
        by_label = self._by_label
        for column in columns:
            is_index = isinstance(column, int | np.integer) and not isinstance(column, bool)
            if column not in by_label and not (is_index and 0 <= column < self.count):
                where = (
                    f"{self.what.format(self.count)}, from 0 to {self.count - 1}"
                    if is_index
                    else "X has no such column"
                )
                raise ValueError(f"{owner} names column {_quoted(column)}, but {where}.")
        return np.array([by_label.get(column, column) for column in columns], dtype=int)

    def withholding(self, is_used: Mask) -> "Layout":
        """Without the levels and fills that are not used. A used column with few levels keeps them all."""
        levels = {}
        for j, known in self.levels.items():
            used = is_used[np.searchsorted(self.sources, j) :][: len(known)]
            is_kept = used | (used.any() and len(known) <= _FEW_LEVELS)
            levels[j] = [level if is_kept[i] else _WITHHELD.format(i) for i, level in enumerate(known)]
        return replace(self, levels=levels, fills=None if self.fills is None else np.where(is_used, self.fills, 0.0))

    def withheld(self, j: int) -> list[int]:
        """The places of a column's withheld levels. They have no coefficient, so any serves for an unknown level."""
        return [i for i, level in enumerate(self.levels[j]) if isinstance(level, str) and level == _WITHHELD.format(i)]

    def restored(self, X: Any) -> "Layout":
        """With the withheld levels taken from the data."""
        if not (self.levels and isinstance(header_of(X), pd.DataFrame) and X.shape[1] == self.count):
            return self  # `encode` says what is wrong, if anything
        levels = {j: list(known) for j, known in self.levels.items()}
        for j, known in levels.items():
            if places := self.withheld(j):
                found = pd.Index(_levels(X.distinct()[j] if isinstance(X, Chunks) else X.iloc[:, j]), dtype=object)
                unknown = found[~found.isin(known)]
                if len(unknown) > len(places):
                    raise ValueError(f"Column {header_of(X).columns[j]!r} has more categories than the model has seen.")
                for place, level in zip(places, unknown, strict=False):
                    known[place] = level
        return replace(self, levels=levels)

    def encode(self, X: Any) -> Matrix:
        """Check `X` against this layout, and return it as numbers. With `fills`, those go in its gaps."""
        matrix, may_have_gaps = self.read(X, allows_gaps=self.fills is not None)
        return filled(matrix, self.fills) if may_have_gaps and self.fills is not None else matrix

    def _read_chunk(self, allows_gaps: bool, chunk: Any, first_row: int) -> Matrix:
        return self.read(chunk, allows_gaps, first_row)[0]

    def read(self, X: Any, allows_gaps: bool, first_row: int = 0) -> tuple[Matrix, bool]:
        """As numbers, with NaN in any gaps, and whether it may have some."""
        frame = X if isinstance(X, pd.DataFrame) else None
        if self.levels and not isinstance(header_of(X), pd.DataFrame):
            raise ValueError("X must be a data frame, because the model has categorical columns.")
        if self.labels is not None and self._is_reordered(getattr(header_of(X), "columns", None)):
            raise ValueError(f"X must have the columns of the fit, in their order: {listing(map(repr, self.labels))}.")
        if isinstance(X, Chunks):
            size = X.entries * (12 if X.is_sparse else 8) * len(self.sources) // self.count
            allows_gaps = allows_gaps and X.may_have_gaps
            chunks = X.converted(partial(self._read_chunk, allows_gaps)).kept(size)
            shape = X.shape[0], len(self.sources)
            return ChunkedMatrix(chunks, shape, X.is_sparse, self._rounding(X.header)), allows_gaps
        values = _numbers(X if frame is None else self._expand(frame, allows_gaps))
        matrix = SparseMatrix(values) if sp.issparse(values) else DenseMatrix(values)
        if matrix.shape[1] != len(self.sources):
            raise ValueError(f"X has {matrix.shape[1]} columns, but the model was fitted on {len(self.sources)}.")
        if frame is not None:
            matrix.rounding = self._rounding(frame)
        bad = matrix.first_unusable()
        if bad and allows_gaps:
            if not _has_huge_entry(values):
                return matrix, True
            bad = filled(matrix, np.zeros(matrix.shape[1])).first_unusable()
        if bad:
            row, column, value = bad
            label = first_row + row if frame is None else frame.index[row]
            raise _bad_cell(describe_unusable(value), self.names[column], label)
        return matrix, False

    def _rounding(self, X: Any) -> Any:
        """A frame's columns become one array, but each keeps the rounding of its own type."""
        if not isinstance(X, pd.DataFrame):
            return rounding_of(X.dtype)
        return np.array([rounding_of(dtype) for dtype in X.dtypes.tolist()])[self.sources]

    def _is_reordered(self, columns: pd.Index | None) -> bool:
        """scikit-learn compares names only where they are text."""
        if columns is None or (labels := columns.tolist()) == self.labels:
            return False
        return any(self._by_label.get(label, j) != j for j, label in enumerate(labels))

    def _expand(self, frame: pd.DataFrame, allows_gaps: bool) -> DenseOrSparse:
        if frame.shape[1] != self.count:
            raise ValueError(f"X has {frame.shape[1]} columns, but the model was fitted on {self.count}.")
        if unexpected := [frame.columns[j] for j in _categorical_columns(frame) if j not in self.levels]:
            raise ValueError(
                f"Column {_quoted(unexpected[0])} holds categories, but the model was fitted on numbers there."
            )
        if not self.levels:
            return _frame_numbers(frame)
        numeric = ~np.isin(self.sources, list(self.levels))
        numbers = _frame_numbers(frame.iloc[:, self.sources[numeric]])
        n, width = len(frame), len(self.sources)
        cells = (self._indicators(frame, j, allows_gaps) for j in self.levels)
        rows, columns, entries = map(np.concatenate, zip(*cells, strict=True))
        is_large = width > _DENSE_INDICATORS or n * width > _DENSE_INDICATOR_ENTRIES
        if sp.issparse(numbers) or (is_large and width > 4 * self.count):
            placed = sp.csc_array(numbers) @ sp.eye_array(width, format="csr")[numeric]
            return placed + sp.csc_array((entries, (rows, columns)), shape=(n, width))
        values = np.zeros((n, width), order="F")
        values[:, numeric] = numbers
        values[rows, columns] = entries
        return values

    def _indicators(self, frame: pd.DataFrame, j: int, allows_gaps: bool) -> tuple[Indices, Indices, Array]:
        """The rows, columns and values of the cells that are not zero. A missing category is NaN in each level."""
        column, first, count = frame.iloc[:, j].astype(object), np.searchsorted(self.sources, j), len(self.levels[j])
        is_gap = column.isna().to_numpy()
        if is_gap.any() and not allows_gaps:
            raise _bad_cell("NaN", column.name, column.index[is_gap.argmax()])
        known, gaps = np.flatnonzero(~is_gap), np.flatnonzero(is_gap)
        marked = np.arange(count if count <= _SHARED_LEVELS else 1)
        rows = np.append(known, gaps.repeat(len(marked)))
        codes = np.append(self._codes(column.iloc[known], j), np.tile(marked, len(gaps)))
        return rows, first + codes, np.where(is_gap[rows], np.nan, 1.0)

    def _codes(self, column: pd.Series, j: int) -> Indices:
        codes = pd.Index(self.levels[j], dtype=object).get_indexer(column)
        if (codes < 0).any() and (places := self.withheld(j)):
            codes[codes < 0] = places[0]
        if (codes < 0).any():
            unseen = listing(map(_quoted, column[codes < 0].unique()))
            raise ValueError(f"Column {_quoted(column.name)} has categories that the model has not seen: {unseen}.")
        return codes


def as_inputs(X: Any, *row_values: Any) -> tuple[Any, ...]:
    """`as_input(X)`, and then y and the like. Where they come from one Dask graph, a single pass serves them all."""
    if not is_lazy(X):
        return as_input(X), *row_values
    chunks, computed = Chunks.read(X, row_values, _categorical_columns)
    return chunks, *computed


def as_rows(X: Any, y: Any, row_values: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    """`as_inputs`, for values that go by name."""
    X, y, *values = as_inputs(X, y, *row_values.values())
    return X, y, dict(zip(row_values, values, strict=True))


def in_memory(X: Any, owner: str) -> Any:
    if is_lazy(X) or isinstance(X, Chunks):
        raise ValueError(f"{owner} needs X in memory, and does not take a Dask collection. Pass X.compute().")
    return as_input(X)


def header_of(X: Any) -> Any:
    """Something in memory with the columns of an input."""
    return X.header if isinstance(X, Chunks) else X


def as_input(X: Any) -> Any:
    """X as a data frame, an array, a sparse matrix, Dask's chunks of one of those, or None."""
    if X is None or isinstance(X, pd.DataFrame | Chunks):
        return X
    if is_lazy(X):
        return as_inputs(X)[0]
    is_foreign_frame = hasattr(X, "columns") and hasattr(X, "__getitem__") and not isinstance(X, np.ndarray)
    if is_foreign_frame:  # Polars or Arrow
        return pd.DataFrame({name: np.asarray(X[name]) for name in getattr(X, "column_names", X.columns)})
    return _numbers(X)


def read_design(X: Any) -> tuple[Matrix, Layout]:
    layout = read_layout(X := as_input(X))
    return layout.encode(X), layout


def read_layout(X: Any) -> Layout:
    """Of what `as_input` gives."""
    if isinstance(frame := header_of(X), pd.DataFrame):
        if not frame.columns.is_unique:
            repeated = frame.columns[frame.columns.duplicated()][0]
            raise ValueError(f"X has more than one column named {_quoted(repeated)}.")
        categories = X.distinct() if isinstance(X, Chunks) else {j: X.iloc[:, j] for j in _categorical_columns(X)}
        levels = {j: _levels(column) for j, column in categories.items()}
        identifiers = tuple(j for j, found in levels.items() if _identify_rows(found, X.shape[0]))
        return Layout(X.shape[1], frame.columns.tolist(), levels, identifiers=identifiers)
    return Layout(X.shape[1], getattr(X, "labels", None))


def _has_huge_entry(values: DenseOrSparse) -> bool:
    """Whether one is infinite, or too large to square. NaN is neither."""
    entries = values.data if sp.issparse(values) else values
    return float(np.fmax.reduce(entries, axis=None)) > LARGEST or float(np.fmin.reduce(entries, axis=None)) < -LARGEST


def _numbers(X: Any) -> DenseOrSparse:
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf":
        return X
    if np.ma.is_masked(X):
        X = X.astype(float).filled(np.nan)
    return check_array(X, accept_sparse=["csc", "csr", "coo"], ensure_all_finite=False, input_name="X")


def _frame_numbers(frame: pd.DataFrame) -> DenseOrSparse:
    dtypes = set(frame.dtypes)
    if dtypes and all(isinstance(dtype, pd.SparseDtype) and dtype.fill_value == 0 for dtype in dtypes):
        return frame.sparse.to_coo()
    if len(dtypes) == 1 and all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
        return frame.to_numpy()
    if objects := [j for j, dtype in enumerate(frame.dtypes) if dtype.kind == "O"]:  # their NA is no float to pandas
        frame = frame.copy(deep=False)
        for j in objects:
            frame.isetitem(j, frame.iloc[:, j].astype(object).to_numpy(na_value=np.nan).astype(float))
    return frame.to_numpy(dtype=float, na_value=np.nan)


def _categorical_columns(frame: pd.DataFrame) -> list[int]:
    dtypes = frame.dtypes.tolist()
    others = {dtype for dtype in set(dtypes) if dtype.kind not in "biuf"}
    return [j for j, dtype in enumerate(dtypes) if others and dtype in others and _is_categorical(frame.iloc[:, j])]


def _is_categorical(column: pd.Series) -> bool:
    kind = pd.api.types.infer_dtype(column, skipna=True)
    if kind in ("categorical", "string"):
        return bool(column.head().notna().any() or column.notna().any())  # with only gaps it has no levels
    if kind in ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"):
        return False
    what = "mixes numbers and text" if kind.startswith("mixed") else f"holds {kind} values"
    raise ValueError(f"Column {_quoted(column.name)} {what}. Convert it to numbers or to categories.")


def _levels(column: pd.Series) -> list[Any]:
    return pd.Categorical(column).remove_unused_categories().categories.tolist()


def shareable(levels: list[Any], rows: int) -> list[Any]:
    """The levels of a column with no coefficients. If they are text and may name people, each is None."""
    is_private = len(levels) > _FEW_LEVELS and any(isinstance(level, str | bytes) for level in levels)
    return [None] * len(levels) if is_private or _identify_rows(levels, rows) else levels


def _identify_rows(levels: list[Any], rows: int) -> bool:
    return len(levels) > max(rows / 2, _FEW_LEVELS / 2) and any(isinstance(level, str) for level in levels)


def _quoted(label: Any) -> str:
    """Without the name of a NumPy type."""
    return repr(label.item() if isinstance(label, np.generic) else label)


def _bad_cell(what: str, column: Any, label: Any) -> ValueError:
    option = ' A model with missing="fill" allows for gaps itself.' * (what == "NaN")
    place = f"column {_quoted(column)}, row {label}"
    return ValueError(f"X contains {what} in {place}. Drop the row or fill the value in.{option}")
