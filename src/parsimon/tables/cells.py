"""The distinct cells of a column, and a tally of them that can be merged over the parts of a table."""

import datetime
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from parsimon.tables.numbers import are_numbers
from parsimon.tables.options import LEVEL_WORDS

TEXT = "string[pyarrow]"
SAMPLED = 1000  # distinct cells of each kind
# A cell's kind is a sum of these: a number with that decimal mark, written with a point or a comma, and so on.
NUMBER, MARKED, FORMULA_ERROR, LEVEL_WORD, GAP = {".": 1, ",": 2}, 4, 8, 16, 17
KINDS = np.arange(GAP + 1)
_TRUTHS = {"TRUE": "True", "true": "True", "FALSE": "False", "false": "False"}
_FORMULA_ERRORS = {"#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#CALC!"}


def as_text(cell: Any) -> str:
    """A cell of any kind of file, as a clean text file would have it."""
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, float):
        return repr(float(cell)).removesuffix(".0")
    if isinstance(cell, datetime.datetime):
        return cell.isoformat(" ").removesuffix(" 00:00:00")
    return str(cell)


def as_category(cell: Any) -> str:
    if not (text := as_text(cell)).isascii():
        text = unicodedata.normalize("NFC", text).replace("\xa0", " ")
    return _TRUTHS.get(text, text)


class Tally(NamedTuple):
    sample: pd.DataFrame  # the `text` and `kind` of the first distinct cells of each kind, by their first row
    rows: np.ndarray  # for each kind
    distinct: np.ndarray  # for each kind. In a merged tally, a count past `SAMPLED` is an upper bound

    @classmethod
    def merge(cls, tallies: Sequence["Tally"]) -> "Tally":
        """Of parts in the order of their rows."""
        sample = pd.concat([tally.sample for tally in tallies]).drop_duplicates()
        seen = np.bincount(sample["kind"], minlength=len(KINDS))
        distinct = np.where(seen < SAMPLED, seen, sum(tally.distinct for tally in tallies))
        return cls(sample.groupby("kind").head(SAMPLED), np.sum([tally.rows for tally in tallies], axis=0), distinct)

    def texts(self, is_wanted: np.ndarray) -> pd.Series:
        """The sampled cells of some kinds."""
        return self.sample["text"][is_wanted[self.sample["kind"].to_numpy()]]

    @property
    def shown_mark(self) -> str | None:
        """The decimal mark of most of the numbers that can have only one."""
        points, commas = (self.rows[MARKED + kind] for kind in NUMBER.values())
        if commas > points:
            return ","
        return "." if points else None

    @property
    def filled(self) -> int:
        """The rows that surely have a value."""
        return int(self.rows[:LEVEL_WORD].sum())


class Cells(NamedTuple):
    column: pd.Series
    codes: np.ndarray  # for each row the place of its cell, or -1 if it has none
    texts: pd.Series  # in order of first appearance
    floats: np.ndarray  # NaN, except where the file itself holds a number
    are_distinct: bool = False  # whether no two of the texts can be the same

    @classmethod
    def of(cls, column: pd.Series) -> "Cells":
        codes, distinct = pd.factorize(column)
        if isinstance(distinct, pd.CategoricalIndex):
            distinct = distinct.categories.take(distinct.codes)
        if distinct.inferred_type == "string":
            texts = pd.Series(distinct, dtype=TEXT)
            is_odd = ~np.asarray(pc.ascii_is_printable(pa.array(texts))) | texts.isin(_TRUTHS)
            is_odd |= texts.str.startswith(" ") | texts.str.endswith(" ")
            return cls(column, codes, texts, np.full(len(texts), np.nan), True).rewritten(is_odd, as_category)
        cells = distinct.tolist()
        floats = np.array([cell if isinstance(cell, float) else np.nan for cell in cells])
        return cls(column, codes, pd.Series(list(map(as_category, cells)), dtype=TEXT), floats)

    def by_row(self, values: Any, gap: Any) -> np.ndarray:
        """From a value for each of the texts. A row that has no cell gets `gap`."""
        return np.append(values, gap)[self.codes]

    @property
    def is_filled(self) -> np.ndarray:
        """For each of the texts."""
        return (self.texts != "").to_numpy(bool)

    def rewritten(self, is_chosen: pd.Series, rewrite: Callable[[str], str]) -> "Cells":
        """Python sees only the chosen texts, since a column may have millions."""
        if not is_chosen.any():
            return self
        written = pa.array(map(rewrite, self.texts[is_chosen].tolist()), pa.large_string())
        texts = pa.array(self.texts, pa.large_string())
        texts = pc.replace_with_mask(texts, is_chosen.to_numpy(bool), written)
        return self._replace(texts=pd.Series(texts, dtype=TEXT), are_distinct=False)

    def categories(self) -> pd.Categorical:
        """In order of first appearance."""
        is_level = self.is_filled
        codes, texts = np.full(len(is_level), -1), self.texts[is_level]
        places, levels = (np.arange(len(texts)), texts.array) if self.are_distinct else texts.factorize()
        codes[is_level] = places
        return pd.Categorical.from_codes(self.by_row(codes, -1), levels)

    def tally(self) -> Tally:
        texts = self.texts
        kinds = np.zeros(len(texts), int)
        for mark, bit in NUMBER.items():
            kinds[are_numbers(texts, mark)] += bit
        kinds[kinds > 0] += MARKED * texts[kinds > 0].str.contains("[.,]").to_numpy(bool)
        kinds[~np.isnan(self.floats)] = sum(NUMBER.values())
        kinds[texts.isin(_FORMULA_ERRORS).to_numpy(bool)] = FORMULA_ERROR
        kinds[texts.isin(LEVEL_WORDS).to_numpy(bool)] = LEVEL_WORD
        kinds[~self.is_filled] = GAP
        distinct = np.bincount(kinds, minlength=len(KINDS))
        chosen = np.sort(np.concatenate([np.flatnonzero(kinds == kind)[:SAMPLED] for kind in KINDS]))
        firsts = self.column.index[np.searchsorted(np.maximum.accumulate(self.codes), chosen)]
        sample = pd.DataFrame({"text": texts.array[chosen], "kind": kinds[chosen]}, firsts)
        return Tally(sample, np.bincount(self.by_row(kinds, GAP), minlength=len(KINDS)), distinct)
