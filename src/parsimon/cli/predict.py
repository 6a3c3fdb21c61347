"""`parsimon predict`: its options."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from parsimon.cli import options
from parsimon.cli.destinations import Destinations
from parsimon.tables.options import ReadOptions


@dataclass(kw_only=True, eq=False, repr=False)
class PredictOptions:
    """Apply a saved model to the rows of a file."""

    model: Annotated[Path, Argument(metavar="MODEL", help="A model that --save wrote.")]
    file: options.File
    output: Annotated[Path | None, Option(metavar="FILE", help="Write .csv or .tsv, in place of printing CSV.")] = None
    as_json: options.Json = False
    first_index: Annotated[
        int | None,
        Option(min=0, max=1, metavar="0|1", help="For svmlight: the index at which FILE starts to count."),
    ] = None
    drop_incomplete: Annotated[
        bool,
        Option("--drop-incomplete", help="Give no prediction for a row with a missing value that the model needs."),
    ] = False
    ignore: options.Ignore = None
    date_format: options.DateFormat = None
    first_year: options.FirstYear = None
    scheduler: options.Scheduler = None
    reading: ReadOptions

    def __post_init__(self) -> None:
        Destinations(output=self.output).check({"the model": self.model} | self.reading.inputs(self.file))
