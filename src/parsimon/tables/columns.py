"""A column of cells as numbers or categories. A tally decides which, so the parts of a table all agree."""

import re
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from parsimon.runtime.patterns import expand
from parsimon.tables.cells import FORMULA_ERROR, KINDS, LEVEL_WORD, MARKED, NUMBER, SAMPLED, Cells, Tally, as_text
from parsimon.tables.missing import are_named
from parsimon.tables.numbers import is_number, to_numbers
from parsimon.tables.options import ReadOptions
from parsimon.tables.parsed import BATCH_NAME, Parsed, RowError

_WITH_UNIT = re.compile(
    r"[-+(]?[$€£¥]? ?[-+]?\d[\d.,' ]* ?[%$€£¥)]?|[-+]?\d+[.,]\d+ ?[^\W\d]{1,4}|[<>≤≥~] ?\d[\d.,]*|\d[\d.,]*-"
)
_DOTTED_DATE = re.compile(r"\d\d?\.\d\d?\.\d\d|\d{4}\.\d\d\.\d\d")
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
    gaps: frozenset[str]

    def cells(self, column: pd.Series) -> Cells:
        """A missing one is empty."""
        cells = Cells.of(column)
        if self.is_categorical:
            cells = cells.rewritten(cells.texts.str.contains(self.decimal or ".", regex=False), _code)
        if self.is_numeric:
            for text, value in [("False", 0.0), ("True", 1.0)]:
                cells.floats[(cells.texts == text).to_numpy(bool)] = value
        return cells.rewritten(cells.texts.isin({*self.gaps, *map(_code, self.gaps)} - {""}), lambda text: "")

    def decide(self, tally: Tally, suggests_options: bool = True) -> str | None:
        """The decimal mark of its numbers, or None for categories. Text among numbers is an error."""
        if not self.is_categorical:
            mark = self.decimal or tally.shown_mark or "."
            is_word = (KINDS & NUMBER[mark] == 0) & (KINDS < LEVEL_WORD)
            if not tally.rows[is_word].any():
                if not (self.decimal or tally.shown_mark):
                    self.refuse_either_mark(tally)
                return mark
            words, count = tally.texts(is_word)[:SAMPLED], tally.distinct[is_word].sum()
            with_unit = sum(bool(_WITH_UNIT.fullmatch(word) and not _DOTTED_DATE.match(word)) for word in words)
            has_units = count > 2 and 2 * with_unit > len(words)
            is_varied = tally.distinct[:LEVEL_WORD].sum() > 2 * count
            is_mostly_numbers = 2 * tally.rows[is_word].sum() <= tally.filled
            if self.is_numeric or is_mostly_numbers or is_varied or has_units:
                raise self._word_among_numbers(words.index[0], words.iloc[0], suggests_options)
        for row, text in tally.texts(KINDS == FORMULA_ERROR).items():
            raise RowError(
                f"Column {self.name!r} has the error {text} in row {row}. Correct it, or name it with --missing.", row
            )
        return None

    def _word_among_numbers(self, row: int, word: str, suggests_options: bool) -> RowError:
        holds = "must hold" if self.is_numeric else "holds"
        advice = "Correct it, or if it means no value, name it with --missing."
        if suggests_options and not self.is_numeric:
            advice += " If the column holds categories, say so with --categorical; --ignore leaves it out."
        return RowError(f"Column {self.name!r} {holds} numbers, but row {row} has {word!r}. {advice}", row)

    def refuse_either_mark(self, tally: Tally) -> None:
        """No cell shows the decimal mark. 1.250 is in doubt too, if the file may group so or it is beside 950."""
        is_either = (KINDS & NUMBER["."] > 0) & (KINDS & NUMBER[","] > 0)
        has_hundreds = tally.texts(is_either & (KINDS < MARKED)).str.fullmatch(r"-?[1-9]\d\d").sum() > 1
        for row, text in tally.texts(is_either & (KINDS & MARKED > 0)).items():
            if "," in text or self.may_group_by_points or has_hundreds:
                raise RowError(
                    f"In column {self.name!r}, row {row}, {text!r} could be a decimal or a number of thousands. "
                    "Say which: --decimal . or --decimal ,",
                    row,
                )


def readings(frame: pd.DataFrame, parsed: Parsed, options: ReadOptions) -> list[Reading]:
    """For the columns of `frame` that need one."""
    numeric, gaps = set(options.numeric), options.gaps
    names = frame.columns.tolist()
    batches = filter(BATCH_NAME.fullmatch, expand(options.adjusted, names))
    categorical = {*options.categorical, *parsed.categorical, *batches} - numeric
    spare = set(names) - options.chosen(names)  # their cells must not stop the run
    as_they_are = "iuf" if options.dates is None else "iufM"
    # The samples' names stay as written, unless they are wanted as a signal's positions.
    are_positions = options.dates is not None and parsed.key in {*options.named, *(options.only or ())}
    if parsed.key and not are_positions:
        categorical.add(parsed.key)
    as_written = categorical | spare
    return [
        Reading(name, name in as_written, name in numeric, options.decimal, parsed.may_group_by_points, gaps)
        for name, dtype in zip(names, frame.dtypes.tolist(), strict=True)
        if dtype.kind not in as_they_are or name in categorical
    ]


def convert(cells: Cells, mark: str | None) -> Any:
    """Numbers with this decimal mark, or else categories."""
    if mark is None:
        return cells.categories()
    numbers = np.where(np.isnan(cells.floats), to_numbers(cells.texts, mark), cells.floats)
    return cells.by_row(numbers, np.nan)


def with_columns(frame: pd.DataFrame, converted: dict[str, Any]) -> pd.DataFrame:
    if not converted:
        return frame
    return pd.concat([frame.drop(columns=list(converted)), pd.DataFrame(converted, frame.index)], axis=1)[frame.columns]


def without_codes(frame: pd.DataFrame, missing: Collection[str]) -> pd.DataFrame:
    """The numbers that `missing` names become gaps."""
    if not any(map(is_number, missing)):
        return frame
    numbers = frame.select_dtypes(np.number)
    is_code = are_named(numbers.to_numpy(float), missing)
    coded = is_code.any(axis=0)
    return with_columns(frame, dict(numbers.loc[:, coded].astype(float).mask(is_code[:, coded]).items()))


def _code(text: str) -> str:
    """Codes stay as they are written, except that 2.0 is 2 and the decimal mark is a point."""
    match = _PLAIN_NUMBER.fullmatch(text)
    return match[1] + (match[2] or "").replace(",", ".") if match else text
