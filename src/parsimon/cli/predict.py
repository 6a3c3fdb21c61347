"""`parsimon predict`: its options."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from parsimon.cli import options
from parsimon.cli.destinations import Destinations
from parsimon.tables.options import ReadOptions


@options.shared(reading=options.reading)
def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A model that --save wrote.")],
    file: options.File,
    output: Annotated[Path | None, Option(metavar="FILE", help="Write .csv or .tsv, in place of printing CSV.")] = None,
    as_json: options.Json = False,
    first_index: Annotated[
        int | None,
        Option(min=0, max=1, metavar="0|1", help="For svmlight: the index at which FILE starts to count."),
    ] = None,
    date_format: options.DateFormat = None,
    first_year: options.FirstYear = None,
    scheduler: options.Scheduler = None,
    *,
    reading: ReadOptions,
) -> None:
    """Apply a saved model to the rows of a file."""
    Destinations(output=output).check({"the model": model, "the data": file})
    from parsimon.cli.predict_job import PredictJob

    reading = replace(reading, dates=date_format, first_year=first_year)
    PredictJob(model, first_index, output, as_json, scheduler).run(file, reading)
