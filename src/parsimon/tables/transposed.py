"""A table with a variable in each row, such as a gene, and a sample in each column."""

import re

import numpy as np
import pandas as pd

from parsimon.runtime.errors import counted, listing
from parsimon.runtime.names import distinct
from parsimon.runtime.patterns import expand, spelled_out
from parsimon.tables.cells import Tally
from parsimon.tables.columns import Reading, convert, to_labels
from parsimon.tables.foot import refuse_summary_row
from parsimon.tables.header import CORNER
from parsimon.tables.numbers import is_number
from parsimon.tables.options import LEVEL_WORDS, ReadOptions
from parsimon.tables.parsed import ID_NAME, NO_NAME, ROW_NAME, Parsed, are_named_columns, filled_without_name

# Columns that describe a gene, a variant or a peak, and may hold numbers.
_ANNOTATION = re.compile(
    r"(?i)(gene|transcript|probe|feature)?[\W_]?(name|symbol|description|length|start|end|stop|strand|width|type)"
    r"|#?chr(om(osome)?)?|position|alleles?|entrez.*|gweight|m/z|retention[\W_]time"
)
_ABBREVIATED = re.compile(r"(?i)pos|bp|cm|ref|alt|mz|rt")  # likewise, but among the samples these may be initials
_MORE_WORDS = 0.5  # as a share of its cells, than the usual column has: then it is no sample


def transposed(parsed: Parsed, options: ReadOptions, notes: list[str]) -> Parsed:
    """Its first column names the samples, and a row's number is that of the sample's column in the file."""
    frame, header = parsed.frame, parsed.frame.columns.tolist()
    ignored = spelled_out(options.ignore, header)
    starts_with_names = not _holds_measurements(frame.iloc[:, 0])
    others = _filled_columns(frame)[starts_with_names:]
    candidates = [j for j in others if header[j] not in ignored and not _is_annotation(header[j])]
    numbers, is_word = _as_numbers(frame.iloc[:, candidates], parsed.may_group_by_points, options)
    is_abbreviated = np.array([bool(_ABBREVIATED.fullmatch(header[j])) for j in candidates], bool)
    is_sample = ~_holds_words(numbers, is_word)
    is_sample &= np.logical_or.accumulate(is_sample & ~is_abbreviated)
    samples = np.array(candidates, int)[is_sample].tolist()
    if not samples:
        raise ValueError("--transpose needs a column of names and then one for each sample, but the table has none.")
    annotations = sorted(set(others) - set(samples))
    if not (starts_with_names or annotations):
        raise ValueError(
            f"With --transpose a column must name the rows, but the first, {header[0]!r}, holds measurements. Add a "
            "column of names, or if these are names, head it 'name'."
        )
    annotations = [0] * starts_with_names + annotations
    naming = _naming_column(frame, annotations, ignored)
    is_text = np.asarray(is_word[:, is_sample].any(axis=1))
    names = _variable_names(frame.iloc[:, naming], is_text, notes)
    _refuse_summary(frame.iloc[:, [naming, samples[0]]], names, options)

    as_written = set(options.categorical)
    is_text |= np.array([name in as_written or bool(ROW_NAME.fullmatch(name)) for name in names])
    key, sample_names = distinct(["sample"], names)[0], [header[j] for j in samples]
    pieces = [
        pd.DataFrame({key: sample_names}, dtype=object),
        pd.DataFrame(numbers[~is_text][:, is_sample].T, columns=names[~is_text], copy=False),
        pd.DataFrame(frame.iloc[is_text, samples].to_numpy(object).T, columns=names[is_text], dtype=object),
    ]
    turned = pd.concat(pieces, axis=1)[[key, *names]].set_axis(np.array(samples) + 1)

    source = repr(header[naming]) if header[naming] else "the first column"
    notes.append(
        f"Transposed {counted(len(names), 'row')}, named by {source}, and {counted(len(samples), 'sample')}: "
        f"{listing(map(repr, sample_names), 3)}."
    )
    if unused := [header[j] for j in annotations if j != naming and header[j] not in {"", *ignored}]:
        notes.append(f"Left out as annotations, and not samples: {listing(map(repr, unused))}.")
    return Parsed(turned, parsed.may_group_by_points, key=key, left_out=ignored)


def _is_annotation(name: str) -> bool:
    return bool(_ANNOTATION.fullmatch(name) or ID_NAME.fullmatch(name))


def _filled_columns(frame: pd.DataFrame) -> list[int]:
    """All but the padding. Only the first needs no name."""
    if unnamed := [j for j in filled_without_name(frame) if j > 0]:
        raise ValueError(f"Column {unnamed[0] + 1} has values, but no sample's name above them.")
    return [j for j, is_named in enumerate(are_named_columns(frame)) if is_named or j == 0]


def _as_numbers(frame: pd.DataFrame, may_group: bool, options: ReadOptions) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's number or NaN, and whether it is a word. Samples are far fewer than genes, so this goes by sample."""
    numbers, is_word = np.empty(frame.shape, order="F"), np.zeros(frame.shape, bool, order="F")
    is_plain = np.array([dtype.kind in "iuf" for dtype in frame.dtypes.tolist()], bool)
    numbers[:, is_plain] = frame.iloc[:, is_plain].to_numpy(float)
    reading = Reading("", False, False, options.decimal, may_group, options.gaps | LEVEL_WORDS)
    written = {j: frame.iloc[:, j] for j in np.flatnonzero(~is_plain)}
    mark = _decimal_mark(list(written.values()), reading)
    for j, column in written.items():
        cells = reading.cells(column)
        numbers[:, j] = convert(cells, mark)
        is_word[:, j] = np.isnan(numbers[:, j]) & cells.by_row(cells.is_filled, False)
    return numbers, is_word


def _decimal_mark(columns: list[pd.Series], reading: Reading) -> str:
    """The one that the first column to show any shows. A row with the other is then read as text, by itself."""
    if reading.decimal:
        return reading.decimal
    tallies: list[Tally] = []
    for column in columns:
        tallies.append(reading.cells(column).tally())
        if mark := tallies[-1].shown_mark:
            return mark
    for column, tally in zip(columns, tallies, strict=True):
        reading._replace(name=column.name).refuse_either_mark(tally)
    return "."


def _holds_words(numbers: np.ndarray, is_word: np.ndarray) -> np.ndarray:
    """Which columns do, where the others do not. Rows of categories put some words in every sample."""
    words = is_word.sum(axis=0)
    if not words.any():
        return words > 0
    shares = words / np.maximum(words + (~np.isnan(numbers)).sum(axis=0), 1)
    return shares > np.quantile(shares, 0.5, method="lower") + _MORE_WORDS


def _holds_measurements(column: pd.Series) -> bool:
    """Numbers can be names too, as wavelengths are in order and genes' numbers are distinct."""
    cells = to_labels(column).dropna()
    name = column.name
    if not name or _is_annotation(name) or _ABBREVIATED.fullmatch(name) or CORNER.fullmatch(name):
        return False
    if not all(map(is_number, cells[~cells.isin(LEVEL_WORDS | {""})])):
        return False
    values = pd.to_numeric(cells.str.replace(",", "."), errors="coerce").dropna()
    is_ordered = values.is_monotonic_increasing or values.is_monotonic_decreasing
    return not (is_ordered or (values.is_unique and (values == values.round()).all()))


def _naming_column(frame: pd.DataFrame, annotations: list[int], ignored: set[str]) -> int:
    """The first, unless it is ignored or only numbers the rows, and another can take its place."""
    header = frame.columns
    usable = [j for j in annotations if header[j] not in ignored]
    if usable[:2] == [0, 1] and NO_NAME.fullmatch(header[0]) and to_labels(frame.iloc[:, 0]).str.isdigit().all():
        return 1
    return (usable or annotations)[0]


def _refuse_summary(frame: pd.DataFrame, names: pd.Index, options: ReadOptions) -> None:
    """A last row of totals would be one more variable. It is that, if an option names it."""
    if options.only is None and not options.columns:
        named = set(expand([*options.named, *options.ignore], names.tolist()))
        refuse_summary_row(frame, lambda j, cell: j == 0 and cell.strip() not in named)


def _variable_names(column: pd.Series, is_text: np.ndarray, notes: list[str]) -> pd.Index:
    names = to_labels(column).fillna("")
    is_unnamed = names == ""
    if len(rows := names.index[is_unnamed & is_text]):
        raise ValueError(f"Row {rows[0]} has words and no name. If it holds units or is a second header, delete it.")
    if is_unnamed.any():
        names[is_unnamed] = [f"row {row}" for row in names.index[is_unnamed]]
        notes.append(f"Named the rows that have no name by number: {listing(map(repr, names[is_unnamed]), 3)}.")
    unique = pd.Index(distinct(names.tolist()))
    if (is_repeat := names.duplicated().to_numpy()).any():
        notes.append(
            f"Kept {counted(int(is_repeat.sum()), 'row')} whose name is a repeat, numbered in the file's order: "
            f"{listing(map(repr, unique[is_repeat]), 3)}."
        )
    return unique
