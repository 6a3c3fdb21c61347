"""A column of cells as numbers, dates or categories. A tally decides which, so the parts of a table all agree."""

import datetime
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from parsimon.tables.cells import FORMULA_ERROR, GAP, KINDS, MARKED, NUMBER, SAMPLED, Cells, Tally, as_text
from parsimon.tables.dates import to_dates
from parsimon.tables.numbers import decimal_mark, to_numbers
from parsimon.tables.options import ReadOptions
from parsimon.tables.parsed import Parsed, RowError

_WITH_UNIT = re.compile(
    r"[-+(]?[$€£¥]? ?[-+]?\d[\d.,' ]* ?[%$€£¥)]?|[-+]?\d+[.,]\d+ ?[^\W\d]{1,4}|[<>≤≥~] ?\d[\d.,]*|\d[\d.,]*-"
)
_PLAIN_NUMBER = re.compile(r"(-?\d+)(?:[.,]0+|([.,]\d+))")


def to_labels(column: pd.Series) -> pd.Series:
    codes, cells = pd.factorize(column)
    return pd.Series(np.array([*map(as_text, cells.tolist()), None], dtype=object)[codes], column.index, dtype=object)


class Reading(NamedTuple):
    """How to read a column that the file does not hold as plain numbers."""

    name: str
    is_categorical: bool  # whatever its cells look like
    is_numeric: bool  # likewise
    decimal: str | None
    may_group_by_points: bool

    def cells(self, column: pd.Series) -> Cells:
        cells = Cells.of(column)
        texts = cells.texts
        if self.is_categorical:
            return cells.rewritten(texts.str.contains(self.decimal or ".", regex=False), _code)
        if self.is_numeric:
            for text, value in [("False", 0.0), ("True", 1.0)]:
                cells.floats[(texts == text).to_numpy(bool)] = value
        return cells

    def _mark(self, tally: Tally) -> str:
        return self.decimal or decimal_mark(tally.texts(KINDS & MARKED > 0), self.may_group_by_points) or "."

    def dates(self, cells: Cells, tally: Tally, date_format: str) -> pd.Series | None:
        """None if the cells are not dates."""
        if self.is_categorical or 2 * tally.rows[_are_words(self._mark(tally))].sum() <= tally.rows[:GAP].sum():
            return None
        filled = cells.column.where(~np.append(cells.is_gap, True)[cells.codes])
        are_typed = all(isinstance(cell, datetime.date) for cell in filled.dropna().unique())
        return to_dates(to_labels(filled).rename(self.name), "ISO8601" if are_typed else date_format)

    def decide(self, tally: Tally, suggests_options: bool = True) -> str | None:
        """The decimal mark of its numbers, or None for categories. Text among numbers is an error."""
        if not self.is_categorical:
            is_word = _are_words(mark := self._mark(tally))
            if not (others := tally.rows[is_word].sum()):
                return mark
            words, count = tally.texts(is_word)[:SAMPLED], tally.distinct[is_word].sum()
            has_units = count > 2 and 2 * sum(bool(_WITH_UNIT.fullmatch(word)) for word in words) > len(words)
            is_varied = tally.distinct[:GAP].sum() - count > max(4, count)
            if self.is_numeric or 2 * others <= tally.rows[:GAP].sum() or is_varied or has_units:
                raise RowError(
                    f"Column {self.name!r} {'must hold' if self.is_numeric else 'holds'} numbers, but row "
                    f"{words.index[0]} has {words.iloc[0]!r}. Correct it or leave it empty."
                    + " If the column holds categories, say so with --categorical; --ignore leaves it out."
                    * (not self.is_numeric and suggests_options),
                    words.index[0],
                )
        for row, text in tally.texts(KINDS == FORMULA_ERROR).items():
            raise RowError(
                f"Column {self.name!r} has the error {text} in row {row}. Correct it or leave it empty.", row
            )
        return None


def readings(frame: pd.DataFrame, parsed: Parsed, options: ReadOptions) -> list[Reading]:
    """For the columns of `frame` that need one."""
    numeric = set(options.numeric)
    categorical = {*options.categorical, *parsed.categorical} - numeric
    as_they_are = "iuf" if options.dates is None else "iufM"
    return [
        Reading(name, name in categorical, name in numeric, parsed.decimal, parsed.may_group_by_points)
        for name, dtype in zip(frame.columns.tolist(), frame.dtypes.tolist(), strict=True)
        if dtype.kind not in as_they_are or name in categorical
    ]


def convert(cells: Cells, mark: str | None) -> Any:
    """Numbers with this decimal mark, or else categories."""
    if mark is None:
        return cells.categories()
    numbers = np.where(np.isnan(cells.floats), to_numbers(cells.texts, mark), cells.floats)
    return np.append(numbers, np.nan)[cells.codes]


def with_columns(frame: pd.DataFrame, converted: dict[str, Any]) -> pd.DataFrame:
    if not converted:
        return frame
    return pd.concat([frame.drop(columns=list(converted)), pd.DataFrame(converted, frame.index)], axis=1)[frame.columns]


def _are_words(mark: str) -> np.ndarray:
    return (KINDS & NUMBER[mark] == 0) & (KINDS != GAP)


def _code(text: str) -> str:
    """Codes stay as they are written, except that 2.0 is 2 and the decimal mark is a point."""
    match = _PLAIN_NUMBER.fullmatch(text)
    return match[1] + (match[2] or "").replace(",", ".") if match else text
