"""Two tables as one, on the column of each that names the samples."""

import operator
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import counted, listing
from parsimon.runtime.names import distinct
from parsimon.runtime.patterns import spelled_out
from parsimon.tables.cells import Cells
from parsimon.tables.columns import to_labels
from parsimon.tables.numbers import is_number
from parsimon.tables.options import ReadOptions
from parsimon.tables.parsed import NO_NAME, ROW_NAME, Parsed, are_named_columns, filled_without_name
from parsimon.tables.sample_names import match_samples

_MOSTLY_DISTINCT = 0.9  # of its rows, for a column that nothing else marks as names
_MOST_EXAMINED = 200  # columns of a file, from the left, since a table of genotypes is all text
_RIVAL = 0.5  # of the most matches: a pair of columns with as many may be the right one


@dataclass(frozen=True, eq=False)
class _Key:
    """A column that may name the samples."""

    place: int
    name: str
    cells: pd.Series  # as text, in the rows that have any
    is_marked: bool  # by its name or its place

    @cached_property
    def names(self) -> list[str]:
        return self.cells.unique().tolist()

    @property
    def is_distinct(self) -> bool:
        return len(self.names) > _MOSTLY_DISTINCT * len(self.cells)

    @cached_property
    def names_rows(self) -> bool:
        """Whether its name or its letters say that it holds no measurements."""
        return bool(ROW_NAME.fullmatch(self.name)) or not any(map(is_number, self.names))

    @property
    def is_counter(self) -> bool:
        """Saved row numbers match those of any other file."""
        return bool(NO_NAME.fullmatch(self.name) and self.cells.str.fullmatch(r"0|[1-9]\d*").all())

    def is_last_resort(self, ignored: Collection[str]) -> bool:
        """It may still be the right column: people ignore an identifier, and number their samples 1, 2, 3."""
        return self.name in ignored or (self.is_counter and (np.diff(self.cells.map(int)) == 1).all())

    def __str__(self) -> str:
        return repr(self.name) if self.name else "the first column"


@dataclass(frozen=True, eq=False)
class _Pairing:
    ours: _Key
    theirs: _Key

    @cached_property
    def matches(self) -> dict[str, str]:
        return match_samples(self.ours.names, self.theirs.names)

    @cached_property
    def rows(self) -> pd.Series:
        """For each of our rows with a match, the number of the first such row of theirs."""
        firsts = self.theirs.cells.drop_duplicates()
        wanted = self.ours.cells.map(self.matches).dropna()
        return pd.Series(firsts.index[pd.Index(firsts).get_indexer(wanted)], wanted.index)

    @property
    def is_plausible(self) -> bool:
        """Numbers match by chance, so they need a name like `id`, the first place, or one name in both files."""
        if not (self.theirs.is_marked or self.theirs.is_distinct):
            return False
        are_labels = all(key.names_rows or (key.is_marked and key.is_distinct) for key in (self.ours, self.theirs))
        return are_labels or self.ours.name == self.theirs.name

    @property
    def merits(self) -> tuple[bool, ...]:
        ours, theirs = self.ours, self.theirs
        return ours.names_rows and theirs.names_rows, ours.name.casefold() == theirs.name.casefold(), theirs.is_distinct

    def beats(self, other: "_Pairing") -> bool:
        return self.merits != other.merits and all(map(operator.ge, self.merits, other.merits))

    def count_last_resorts(self, ignored: Collection[str]) -> int:
        return sum(bool(key.is_last_resort(ignored)) for key in (self.ours, self.theirs))

    def contradicts(self, other: "_Pairing") -> bool:
        ours, others = self.rows.align(other.rows, join="inner")
        return not ours.equals(others)


def joined(
    first: Parsed, second: Parsed, paths: tuple[Path, Path], options: ReadOptions, notes: list[str]
) -> tuple[Parsed, pd.Series]:
    """The rows of `first` that have a match, with the columns of both; and for each, its row in `second`."""
    ignored = spelled_out(options.ignore, [*first.frame.columns.tolist(), *second.frame.columns.tolist()])
    pairing = _choose(_keys(first, second, options), _keys(second, first, options), ignored, paths)
    ours, theirs, rows = pairing.ours, pairing.theirs, pairing.rows
    is_added = are_named_columns(second.frame)
    for j in filled_without_name(second.frame):
        if j > is_added.argmax():
            raise ValueError(f"Column {j + 1} of {paths[1]} has values, but no name.")
    is_added[theirs.place] = False
    _refuse_conflicts(second.frame.iloc[:, is_added], pairing, paths[1])
    notes += _account(pairing, len(first.frame), len(second.frame), paths)

    left, right = first.frame.loc[rows.index], second.frame.iloc[:, is_added].loc[rows].set_axis(rows.index)
    header, added = left.columns.tolist(), right.columns.tolist()
    if first.key or NO_NAME.fullmatch(ours.name):  # the first file gives it no name
        name = "sample" if NO_NAME.fullmatch(theirs.name) else theirs.name
        header[ours.place] = ""
        header[ours.place] = distinct([name], [*header, *added])[0]
    left.columns, key = header, header[ours.place]
    used = options.used([*header, *added])
    shared = set(header).intersection(added)
    for name in sorted(shared & used):
        if not _agree(left[[name]].iloc[:, 0], right[[name]].iloc[:, 0]):
            raise ValueError(
                f"{paths[0]} and {paths[1]} both have {name!r}, with different values. Rename one, or leave both out "
                "with --ignore."
            )
    return Parsed(
        pd.concat([left, right.drop(columns=list(shared))], axis=1),
        first.may_group_by_points or second.may_group_by_points,
        {*first.categorical, *second.categorical},
        {*first.saved_index, *second.saved_index},
        key,
        {*first.left_out, ours.name, theirs.name},
        {**first.doubts, **second.doubts},
    ), rows


def _keys(parsed: Parsed, other: Parsed, options: ReadOptions) -> list[_Key]:
    """Measurements are no candidates, since some would match by chance."""
    frame, keys = parsed.frame, []
    names, theirs = frame.columns.tolist(), set(other.frame.columns.tolist())
    first = int(are_named_columns(frame).argmax())
    for j, (name, dtype) in enumerate(zip(names[:1] if parsed.key else names, frame.dtypes.tolist(), strict=False)):
        is_marked = j <= first or bool(ROW_NAME.fullmatch(name))
        if not (is_marked or (j < _MOST_EXAMINED and (dtype.kind == "O" or name in theirs))):
            continue
        column = frame.iloc[:, j]
        if not is_marked and dtype.kind == "f" and (column % 1 > 0).any():
            continue
        key = _Key(j, name, _as_names(column, options), is_marked)
        if key.names and (is_marked or name in theirs or key.is_distinct):
            keys.append(key)
    if any(key.is_distinct and not key.is_counter and key.names_rows for key in keys):
        return [key for key in keys if not key.is_counter]
    return keys


def _as_names(column: pd.Series, options: ReadOptions) -> pd.Series:
    cells = Cells.of(column)
    names = pd.Series(cells.by_row(cells.texts.to_numpy(object), ""), column.index, dtype=object)
    return names[~names.isin(options.gaps)]


def _choose(ours: list[_Key], theirs: list[_Key], ignored: Collection[str], paths: tuple[Path, Path]) -> _Pairing:
    pairings = [_Pairing(one, other) for one in ours for other in theirs]
    pairings = [pairing for pairing in pairings if pairing.is_plausible and pairing.matches]
    if not pairings:
        raise ValueError(
            f"--join finds no sample's name in both files: {paths[0]} has {_examples(ours)}, and {paths[1]} has "
            f"{_examples(theirs)}. Spell them alike, and head names that are numbers 'id'. If a file has a sample in "
            "each column, give that one first, with --transpose."
        )
    most = max(len(pairing.matches) for pairing in pairings)
    rivals = [pairing for pairing in pairings if len(pairing.matches) >= _RIVAL * most]
    fewest = min(rival.count_last_resorts(ignored) for rival in rivals)
    rivals = [rival for rival in rivals if rival.count_last_resorts(ignored) == fewest]
    best = max(rivals, key=lambda pairing: (pairing.merits, len(pairing.matches)))
    for rival in rivals:
        if not best.beats(rival) and rival.contradicts(best):
            raise ValueError(
                f"--join could match {best.ours} to {best.theirs}, or {rival.ours} to {rival.theirs}, and they pair "
                "different rows. Leave the wrong column out with --ignore."
            )
    return best


def _examples(keys: list[_Key]) -> str:
    """From the column that is likeliest to name the samples."""
    if not keys:
        return "no names"
    likeliest = max(keys, key=lambda key: (key.names_rows, len(key.names)))
    return listing(map(repr, likeliest.names), 3)


def _refuse_conflicts(frame: pd.DataFrame, pairing: _Pairing, path: Path) -> None:
    """A sample may be listed twice, if both rows say the same."""
    names = pairing.theirs.cells
    names = names[names.duplicated(keep=False) & names.isin(set(pairing.matches.values()))]
    if names.empty:
        return
    cells = frame.loc[names.index].set_axis(range(frame.shape[1]), axis=1).apply(to_labels)
    versions = names[~cells.assign(name=names).duplicated()]
    if versions.duplicated().any():
        name = versions[versions.duplicated()].iloc[0]
        raise ValueError(
            f"{path} has {name!r} in rows {listing(versions.index[versions == name], 4)}, with different values. "
            "The file of --join needs one row for each sample: correct it, or give that file first."
        )


def _agree(first: pd.Series, second: pd.Series) -> bool:
    return to_labels(first).fillna("").equals(to_labels(second).fillna(""))


def _account(pairing: _Pairing, our_rows: int, their_rows: int, paths: tuple[Path, Path]) -> list[str]:
    ours, theirs, matches = pairing.ours, pairing.theirs, pairing.matches
    notes = [f"Joined {counted(len(pairing.rows), 'row')} to {paths[1]}, on its {str(theirs).removeprefix('the ')}."]
    if rewritten := [name for name in ours.names if matches.get(name, name) != name]:
        notes.append(
            f"Matched {counted(len(rewritten), 'name')} that the files spell differently, such as {rewritten[0]!r} "
            f"and {matches[rewritten[0]]!r}."
        )
    sides = [(ours, set(matches), our_rows, *paths), (theirs, set(matches.values()), their_rows, *paths[::-1])]
    for key, matched, rows, path, other in sides:
        alone = key.cells[~key.cells.isin(matched)]
        nameless = rows - len(key.cells)
        if count := len(alone) + nameless:
            which = list(map(repr, alone.unique()))
            if nameless:
                which.append("those with no name")
            notes.append(
                f"Left out {count:,} of {counted(rows, 'sample')} of {path}, with no match in {other}: "
                f"{listing(which, 4)}."
            )
    return notes
