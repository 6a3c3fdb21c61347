"""A column of cells as numbers, dates or categories. Each distinct cell is looked at once."""

import datetime
import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from parsimon.tables.dates import to_dates
from parsimon.tables.numbers import decimal_mark, to_number
from parsimon.tables.parsed import Parsed

MISSING = {
    "", "NA", "N/A", "n/a", "NaN", "nan", "-NaN", "-nan", "NULL", "null", "None", "<NA>", "#N/A", "#N/A N/A", "#NA",
    "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN", "NaT",
}  # fmt: skip
_TRUTHS = {"TRUE": "True", "true": "True", "FALSE": "False", "false": "False"}
_FORMULA_ERRORS = {"#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#CALC!"}
_WITH_UNIT = re.compile(
    r"[-+(]?[$€£¥]? ?[-+]?\d[\d.,' ]* ?[%$€£¥)]?|[-+]?\d+[.,]\d+ ?[^\W\d]{1,4}|[<>≤≥~] ?\d[\d.,]*|\d[\d.,]*-"
)
_PLAIN_NUMBER = re.compile(r"(-?\d+)(?:[.,]0+|([.,]\d+))")


def as_text(cell: Any) -> str:
    """A cell of any kind of file, as a clean text file would have it."""
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if isinstance(cell, datetime.datetime):
        return cell.isoformat(" ").removesuffix(" 00:00:00")
    return str(cell)


def as_category(cell: Any) -> str:
    if not (text := as_text(cell)).isascii():
        text = unicodedata.normalize("NFC", text).replace("\xa0", " ")
    return _TRUTHS.get(text, text)


def _distinct(column: pd.Series) -> tuple[np.ndarray, list[Any], list[str]]:
    """For each row the place of its cell, or -1 if it is missing; the distinct cells; and their text."""
    codes, distinct = pd.factorize(column)
    cells = distinct.tolist()
    texts = list(map(as_category, cells))
    is_missing = np.array([text in MISSING for text in texts] + [True])
    return np.where(is_missing[codes], -1, codes), cells, texts


def _categories(column: pd.Series, codes: np.ndarray, texts: list[str]) -> pd.Categorical:
    if not _FORMULA_ERRORS.isdisjoint(texts):
        text = next(text for text in texts if text in _FORMULA_ERRORS)
        row = column.index[(codes == texts.index(text)).argmax()]
        raise ValueError(f"Column {column.name!r} has the error {text} in row {row}. Correct it or leave it empty.")
    present = [None if text in MISSING else text for text in texts]
    return pd.Categorical(pd.array(present, "string[pyarrow]")).take(codes, allow_fill=True)


def to_labels(column: pd.Series) -> pd.Series:
    codes, cells = pd.factorize(column)
    return pd.Series(np.array([*map(as_text, cells.tolist()), None], dtype=object)[codes], column.index, dtype=object)


def to_categories(column: pd.Series, decimal: str | None) -> pd.Categorical:
    """Codes stay as they are written, except that 2.0 is 2 and the decimal mark is a point."""
    codes, _, texts = _distinct(column)
    for i, text in enumerate(texts):
        if (decimal or ".") in text and (match := _PLAIN_NUMBER.fullmatch(text)):
            texts[i] = match[1] + (match[2] or "").replace(",", ".")
    return _categories(column, codes, texts)


def convert(column: pd.Series, parsed: Parsed, date_format: str | None, must_be_numbers: bool) -> Any:
    """What the cells hold. Text among numbers is an error."""
    if column.dtype.kind == "M" and date_format is not None:
        return column
    codes, cells, texts = _distinct(column)
    if must_be_numbers:
        cells = [{"True": 1.0, "False": 0.0}.get(text, cell) for cell, text in zip(cells, texts, strict=True)]
    written = (text for cell, text in zip(cells, texts, strict=True) if isinstance(cell, str))
    mark = parsed.decimal or decimal_mark(written, parsed.may_group_by_points)
    values = [
        cell if isinstance(cell, float) else to_number(text, mark or ".")
        for cell, text in zip(cells, texts, strict=True)
    ]
    numbers = np.array([*values, np.nan])[codes]
    is_other = np.isnan(numbers) & (codes >= 0)
    others, filled = int(is_other.sum()), int((codes >= 0).sum())
    if not others:
        return numbers
    if date_format is not None and 2 * others > filled:
        are_typed = all(isinstance(cells[code], datetime.date) for code in np.unique(codes[codes >= 0]))
        dates = to_dates(
            to_labels(column).where(codes >= 0).rename(column.name), "ISO8601" if are_typed else date_format
        )
        if dates is not None:
            return dates
    words = np.flatnonzero(np.bincount(codes[is_other]))
    with_units = [bool(_WITH_UNIT.fullmatch(texts[code])) for code in words[:1000]]
    has_units = len(words) > 2 and 2 * sum(with_units) > len(with_units)
    is_varied = np.count_nonzero(~np.isnan(values)) > max(4, len(words))
    if must_be_numbers or 2 * others <= filled or is_varied or has_units:
        first = is_other.argmax()
        raise ValueError(
            f"Column {column.name!r} {'must hold' if must_be_numbers else 'holds'} numbers, but row "
            f"{column.index[first]} has {texts[codes[first]]!r}. Correct it or leave it empty."
            + " If the column holds categories, say so with --categorical; --ignore leaves it out."
            * (not must_be_numbers and date_format is None)
        )
    return _categories(column, codes, texts)
