"""What a user may say about how to read a file. Nothing heavy is imported here."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from parsimon.runtime.errors import check_choice
from parsimon.runtime.patterns import expand, spelled_out

LEVEL_WORDS = {"None", "NA", "N/A", "n/a", "null"}  # missing among numbers or dates, but levels among categories
_NO_VALUE = {
    "", "NaN", "nan", "-NaN", "-nan", "NULL", "<NA>", "NaT", "#N/A", "#N/A N/A", "#NA", "1.#IND", "-1.#IND", "1.#QNAN",
    "-1.#QNAN",
}  # fmt: skip


@dataclass(frozen=True)
class ReadOptions:
    encoding: str = "utf-8-sig"
    separator: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    needs_workbook: bool = True  # whether `sheet` is an error for any other kind of file
    missing: Collection[str] = ()  # further marks for a missing value
    not_missing: Collection[str] = ()  # marks that look like one, but are data
    header: int | None = None  # the number of its row
    quotes: bool | None = None  # whether they enclose cells
    comments: bool | None = None  # whether to skip lines that start with # but could be rows
    first_year: int | None = None  # of the hundred that a two-digit year may be
    categorical: Collection[str] = ()
    ignore: Collection[str] = ()  # names or patterns
    columns: Collection[str] = ()  # likewise, of those to keep
    named: Collection[str] = ()  # likewise, as any other option gives them. They are kept beside `columns`
    adjusted: Collection[str] = ()  # likewise. Those that are named like a batch are categories
    spare: re.Pattern[str] | None = None  # names that `columns` does not hide from the search for clusters and time
    checks_names: bool = True  # whether `ignore` and `columns` must match something
    transpose: bool = False
    join: Path | None = None
    only: Sequence[str] | None = None  # the exact columns to read, in place of all those rules
    labels: Collection[str] | None = None  # to keep the names of the rows: columns that are known to hold them
    numeric: Collection[str] = ()  # columns that may not become categories
    dates: str | None = None  # to read dates as such: their format, or "" to find it
    keeps_sparse: bool = False
    in_memory: bool = False  # even if it is a large folder

    def __post_init__(self) -> None:
        check_choice("--decimal", self.decimal, (None, ".", ","))
        if self.separator in ("tab", "\\t"):
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '\r\n"'):
            raise ValueError(f"--separator must be one character, or 'tab'; got {self.separator!r}.")
        if both := set(self.missing) & set(self.not_missing):
            raise ValueError(f"--missing and --not-missing both name {min(both)!r}.")

    @property
    def gaps(self) -> frozenset[str]:
        """The cells that are missing in any column."""
        return frozenset(_NO_VALUE.difference(self.not_missing).union(self.missing, [""]))

    @property
    def has_sample_names(self) -> bool:
        """Whether a first column is likely to be names, even if it looks like numbers."""
        return self.transpose or self.join is not None

    def inputs(self, file: Path) -> dict[str, Path | None]:
        """The files that are read, by what a message calls them."""
        return {"the data": file, "the file of --join": self.join}

    def used(self, header: Collection[str]) -> set[str]:
        """The columns to read."""
        if self.only is not None:
            return set(self.only).intersection(header)
        return (self.chosen(header) | self._spare(header)) - self._ignored(header)

    def chosen(self, header: Collection[str]) -> set[str]:
        """Those that `columns` lets through."""
        if not self.columns or self.only is not None:
            return set(header)
        return set(expand([*self.columns, *self.named], header)).intersection(header)

    def _spare(self, header: Collection[str]) -> set[str]:
        return set(filter(self.spare.fullmatch, header)) if self.spare and self.columns else set()

    def _ignored(self, header: Collection[str]) -> set[str]:
        """A pattern passes over a column that another option names exactly."""
        if not self.ignore:
            return set()
        protected = spelled_out([*self.columns, *self.named], header) - spelled_out(self.ignore, header)
        return set(expand(self.ignore, header)) - protected
