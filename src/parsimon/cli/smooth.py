"""`parsimon smooth`: its options."""

from dataclasses import replace
from functools import partial
from typing import Annotated

from typer import Option

from parsimon.cli import options
from parsimon.cli.destinations import Destinations
from parsimon.tables.options import ReadOptions


@options.shared(reading=options.reading, destinations=options.destinations)
def smooth(
    file: options.File,
    column: Annotated[
        str | None,
        Option("--column", "--target", metavar="COLUMN", help="The signal. By default, the last of two columns."),
    ] = None,
    x: Annotated[
        str | None,
        Option(
            "--x", "--time", metavar="COLUMN", help="Its positions: numbers or dates. By default, the first of two."
        ),
    ] = None,
    order: Annotated[int, Option(min=0, max=3, metavar="K", help="0 finds change points, and 1 a trend of lines.")] = 0,
    alpha: options.Alpha = "ebic",
    loss: Annotated[
        str, Option(metavar="NAME", help="squared, absolute (for outliers) or poisson (for counts).")
    ] = "squared",
    date_format: options.DateFormat = None,
    first_year: options.FirstYear = None,
    as_json: options.Json = False,
    ignore: options.Ignore = None,
    *,
    reading: ReadOptions,
    destinations: Destinations,
) -> None:
    """Find change points or a trend in a column."""
    destinations.check({"the data": file})
    from parsimon.cli.smooth_job import SmoothJob
    from parsimon.tables.read import read_table, read_unchecked

    column, x = column and column.strip(), x and x.strip()
    job = SmoothJob(column, x, order, options.number_or_rule(alpha), loss, as_json, destinations)
    only = [x, column] if x and column else None
    reading = replace(reading, ignore=options.names(ignore), first_year=first_year)
    table = read_table(file, replace(reading, only=only, dates=date_format or ""))
    job.run(table, partial(read_unchecked, file, reading))
