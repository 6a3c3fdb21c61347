"""What a user may say about how to read a file. Nothing heavy is imported here."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from parsimon.runtime.errors import check_choice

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
    missing: Collection[str] = ()  # further marks for a missing value
    not_missing: Collection[str] = ()  # marks that look like one, but are data
    header: int | None = None  # the number of its row
    quotes: bool | None = None  # whether they enclose cells
    comments: bool | None = None  # whether to skip lines that start with # but could be rows
    first_year: int | None = None  # of the hundred that a two-digit year may be
    categorical: Collection[str] = ()
    ignore: Collection[str] = ()
    only: Sequence[str] | None = None  # the columns to read, if not all
    labels: Collection[str] | None = None  # to keep the names of the rows: columns that are known to hold them
    numeric: Collection[str] = ()  # columns that may not become categories
    dates: str | None = None  # to read dates as such: their format, or "" to find it
    keeps_sparse: bool = False
    in_memory: bool = False  # even if it is a large folder

    def __post_init__(self) -> None:
        check_choice("--decimal", self.decimal, (None, ".", ","))
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '\r\n"'):
            raise ValueError(f"--separator must be one character, or 'tab'; got {self.separator!r}.")
        if both := set(self.missing) & set(self.not_missing):
            raise ValueError(f"--missing and --not-missing both name {min(both)!r}.")

    @property
    def gaps(self) -> frozenset[str]:
        """The cells that are missing in any column."""
        return frozenset(_NO_VALUE.difference(self.not_missing).union(self.missing, [""]))

    def uses(self, name: str) -> bool:
        return name not in self.ignore if self.only is None else name in self._only

    @cached_property
    def _only(self) -> set[str]:
        return set(self.only or ())
