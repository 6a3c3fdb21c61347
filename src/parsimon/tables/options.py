"""What a user may say about how to read a file. Nothing heavy is imported here."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from parsimon.runtime.errors import check_choice


@dataclass(frozen=True)
class ReadOptions:
    encoding: str = "utf-8-sig"
    separator: str | None = None
    decimal: str | None = None
    sheet: str | None = None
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
