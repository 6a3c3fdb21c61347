"""`parsimon smooth`: its options."""

from dataclasses import dataclass
from typing import Annotated

from typer import Option

from parsimon.cli import options
from parsimon.cli.destinations import Destinations
from parsimon.runtime.errors import check_choice
from parsimon.tables.options import ReadOptions

_LOSSES = (
    "auto, squared, absolute or huber (for outliers), poisson or negative-binomial (for counts), logistic or gamma."
)
_ORDERS = ("auto", "0", "1", "2", "3")
_PERIODS = "Of a season: points, as in 12; for dates also year, week or 7d; or none. By default it is looked for."


@dataclass(kw_only=True, eq=False, repr=False)
class SmoothOptions:
    """Find where a series changes, or several together."""

    file: options.File
    column: Annotated[
        list[str] | None,
        Option(
            "--column",
            "--target",
            metavar="COLUMN",
            help="A series. For several, repeat it, a,b,c or a*. By default, all numbers beside the positions.",
        ),
    ] = None
    x: Annotated[
        str | None,
        Option("--x", "--time", metavar="COLUMN", help="The positions. By default, the dates or the first column."),
    ] = None
    by: Annotated[str | None, Option(metavar="COLUMN", help="In long form, the column that names the series.")] = None
    order: Annotated[
        str, Option(metavar="K", help="auto, 0 for steps of level, 1 for changes of slope, or 2 or 3 for curves.")
    ] = "auto"
    period: Annotated[str | None, Option(metavar="LENGTH", help=_PERIODS)] = None
    loss: Annotated[str, Option(metavar="NAME", help=_LOSSES)] = "auto"
    alpha: options.Alpha = "auto"
    rate: dict[str, float]
    date_format: options.DateFormat = None
    first_year: options.FirstYear = None
    as_json: options.Json = False
    ignore: options.Ignore = None
    reading: ReadOptions
    destinations: Destinations

    def __post_init__(self) -> None:
        check_choice("--order", self.order, _ORDERS)
        self.destinations.check(self.reading.inputs(self.file))
