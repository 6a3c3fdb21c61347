"""`parsimon smooth`: its options."""

from dataclasses import dataclass
from typing import Annotated

from typer import Option

from parsimon.cli import options
from parsimon.cli.destinations import Destinations
from parsimon.tables.options import ReadOptions

_LOSSES = "squared, absolute or huber (for outliers), poisson or negative-binomial (for counts), or gamma."


@dataclass(kw_only=True, eq=False, repr=False)
class SmoothOptions:
    """Find change points or a trend in a column."""

    file: options.File
    column: Annotated[
        str | None,
        Option("--column", "--target", metavar="COLUMN", help="The signal. By default, the last of two columns."),
    ] = None
    x: Annotated[
        str | None,
        Option(
            "--x", "--time", metavar="COLUMN", help="Its positions: numbers or dates. By default, the first of two."
        ),
    ] = None
    order: Annotated[int, Option(min=0, max=3, metavar="K", help="0 finds change points, and 1 a trend of lines.")] = 0
    alpha: options.Alpha = "ebic"
    loss: Annotated[str, Option(metavar="NAME", help=_LOSSES)] = "squared"
    rate: dict[str, float]
    date_format: options.DateFormat = None
    first_year: options.FirstYear = None
    as_json: options.Json = False
    ignore: options.Ignore = None
    reading: ReadOptions
    destinations: Destinations

    def __post_init__(self) -> None:
        self.destinations.check({"the data": self.file})
