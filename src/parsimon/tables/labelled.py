"""SPSS and Stata files, whose columns may have labels for their values, and codes for missing ones."""

import io
import re
from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import pyreadstat

from parsimon.runtime.errors import listing
from parsimon.runtime.names import distinct
from parsimon.tables.cells import as_text
from parsimon.tables.missing import are_named, look_like_codes, written
from parsimon.tables.options import ReadOptions
from parsimon.tables.parsed import Parsed
from parsimon.tables.source import MOST_CELLS, Source, check_cells

# A date's display format, with the origin and the unit of its number, and how many of those make one step.
_DATES = {
    r"(?:[AEJS]?DATE|DATETIME|YMDHMS|QYR|MOYR|WKYR)[\d.]*": ("1582-10-14", "ms", 1000),
    r"%-?t[cC].*": ("1960-01-01", "ms", 1),
    r"%-?t?d.*": ("1960-01-01", "D", 1),
    r"%-?tm.*": ("1960-01", "M", 1),
    r"%-?tq.*": ("1960-01", "M", 3),
    r"%-?th.*": ("1960-01", "M", 6),
}
NO_ANSWER = re.compile(
    r"(?i)\W*(?:missing|refus|(?:do not|don.?t) know|dk\b|no (?:answer|response)|not (?:applicable|asked|answered)"
    r"|n/?a\b|inapplicable|prefer not|unknown)"
)
_LEAST_POINTS, _MOST_POINTS = 4, 11  # of a rating scale
LEAST_ITEMS = 3  # columns with the same labels, which are then a questionnaire's items


def parse_labelled(source: Source, options: ReadOptions, notes: list[str]) -> Parsed:
    frame, about = _read(source, options)
    labels = {name: _without_blanks(each) for name, each in about.variable_value_labels.items()}
    sharing = Counter(tuple(each.items()) for each in labels.values())
    columns, categorical, scales, doubts = {}, set(), [], dict[str, str]()
    for name, column in frame.items():
        own, kind = labels.get(name, {}), about.readstat_variable_types[name]
        columns[name] = values = _typed(column, kind, about.original_variable_types[name] or "", own)
        if not own or values.dtype.kind != "f":
            continue
        columns[name] = values = _without_marks(values, own, options.missing)
        seen = np.unique(values[~np.isnan(values)]).tolist()
        is_item = sharing[tuple(own.items())] >= LEAST_ITEMS
        looks_categorical = _holds_categories(seen, own, about.variable_measure[name], is_item)
        if name in options.categorical or (looks_categorical and name not in options.numeric):
            columns[name] = _as_categories(values, seen, own, is_item and about.variable_measure[name] != "nominal")
            categorical.add(name)
        elif not own.keys().isdisjoint(seen):
            scales.append(name)
            doubts |= _undeclared_code(name, seen, own, options)
    undecided = options.used(list(columns)).difference(options.numeric)
    if which := listing((repr(name) for name in scales if name in undecided), 4):
        notes.append(f"Read as numbers, without their labels: {which}. --categorical keeps those.")
    frame = pd.DataFrame(columns, pd.RangeIndex(1, len(frame) + 1))
    return Parsed(frame, categorical=categorical, doubts=doubts)


def _read(source: Source, options: ReadOptions) -> tuple[Any, Any]:
    """The values that the file declares missing come as NaN."""
    read = pyreadstat.read_sav if source.kind == "SPSS" else pyreadstat.read_dta
    encoding = None if options.encoding == ReadOptions.encoding else options.encoding
    try:
        about = read(io.BytesIO(source.content), metadataonly=True, encoding=encoding)[1]
        width = about.number_columns or 1
        check_cells(source.path, about.number_rows or 0, width)
        most = 0 if about.number_rows else MOST_CELLS // width + 1  # some writers leave the count out
        frame, about = read(
            io.BytesIO(source.content), encoding=encoding, disable_datetime_conversion=True, row_limit=most
        )
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        advice = " --encoding names the encoding of its text." * ("encod" in str(error) or "codec" in str(error))
        raise ValueError(f"Cannot read {source.path} as {source.kind}: {str(error).rstrip('.')}.{advice}") from None
    check_cells(source.path, len(frame), width)
    return frame, about


def _without_blanks(labels: dict[Any, str]) -> dict[Any, str]:
    return {code: label.strip() for code, label in labels.items() if label.strip()}


def _typed(column: pd.Series, kind: str, form: str, labels: dict[Any, str]) -> np.ndarray:
    """Text with its labels, dates or numbers. `form` is the display format."""
    if kind == "string":
        return np.array([labels.get(cell, cell) for cell in column.tolist()], object)
    for pattern, (origin, unit, steps) in _DATES.items():
        if re.fullmatch(pattern, form):
            since = np.round(column.to_numpy(float) * steps).astype(f"timedelta64[{unit}]")
            return (np.datetime64(origin) + since).astype("datetime64[ms]")
    return column.to_numpy(np.float32 if kind == "float" else float)


def _without_marks(values: np.ndarray, labels: dict[Any, str], marks: Collection[str]) -> np.ndarray:
    """A mark may be a code or its label."""
    codes = [code for code in _codes(labels) if labels[code] in marks]
    return np.where(np.isin(values, codes) | are_named(values, marks), np.nan, values)


def _codes(labels: dict[Any, str]) -> list[float]:
    """Without Stata's .a to .z, which have labels too."""
    return [code for code in labels if not isinstance(code, str)]


def _holds_categories(seen: list[float], labels: dict[Any, str], measure: str, is_item: bool) -> bool:
    """The measure "scale" says nothing, since programs write it for any number."""
    unlabelled = [value for value in seen if value not in labels]
    if unlabelled or not seen:
        codes = _codes(labels)
        is_anchored = bool(codes) and all(min(codes) < value < max(codes) for value in unlabelled)
        return 2 * len(unlabelled) < len(seen) and not is_anchored
    is_rating = is_item and measure != "nominal" and _LEAST_POINTS <= len(seen) <= _MOST_POINTS
    return len(seen) <= 2 or not (measure == "ordinal" or is_rating)


def _as_categories(values: np.ndarray, seen: list[float], labels: dict[Any, str], is_ordered: bool) -> pd.Categorical:
    levels = distinct(labels.get(value, as_text(value)) for value in seen)
    return pd.Categorical.from_codes(np.where(np.isnan(values), -1, np.searchsorted(seen, values)), levels, is_ordered)


def _undeclared_code(name: str, seen: list[float], labels: dict[Any, str], options: ReadOptions) -> dict[str, str]:
    """A labelled value that seems to be no point of the scale. It would be read as the least or the greatest."""
    codes = sorted(_codes(labels))
    for code in (code for code in codes if code in seen):
        label = labels[code]
        is_settled = label in options.not_missing or written(code) in options.not_missing
        if not is_settled and (NO_ANSWER.match(label) or _is_past_the_scale(code, codes, seen)):
            return {
                name: f"Column {name!r} holds numbers, but its {written(code)} is labelled {label!r}. If that means no "
                f'value, say --missing "{label}". If it is data, say --not-missing "{label}".'
            }
    return {}


def _is_past_the_scale(code: float, codes: list[float], seen: list[float]) -> bool:
    """As 9 is, in any language, after points from 1 to 5 with a label at each end; and -1 before them."""
    others = [other for other in codes if other != code]
    points = [value for value in {*seen, *codes} if value != code]
    if len(others) < 2 or len(points) > _MOST_POINTS:
        return False
    is_last = code > max(points) + 1 and (code == 9 or look_like_codes(np.array([code]))[0])
    return bool(is_last or code < 0 <= min(points) - 1)
