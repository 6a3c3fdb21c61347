"""`parsimon smooth`: its options."""

from typing import Annotated

from typer import Option

from parsimon.cli import options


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
    date_format: Annotated[str | None, Option(metavar="FORMAT", help="If dates are ambiguous, as in %d/%m/%Y.")] = None,
    as_json: options.Json = False,
    encoding: options.Encoding = "utf-8-sig",
    separator: options.Separator = None,
    decimal: options.Decimal = None,
) -> None:
    """Find change points or a trend in a column."""
    from parsimon.cli.smooth_job import SmoothJob
    from parsimon.tables.table import ReadOptions, read_table

    named = [name.strip() for name in (x, column) if name is not None]
    reading = ReadOptions(
        encoding, separator, decimal, only=named if len(named) == 2 else None, dates=date_format or ""
    )
    SmoothJob(column and column.strip(), x and x.strip(), order, options.number_or_rule(alpha), loss, as_json).run(
        read_table(file, reading)
    )
