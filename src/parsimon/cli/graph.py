"""`parsimon graph`: its options."""

from dataclasses import dataclass
from typing import Annotated

from typer import Option

from parsimon.cli import options
from parsimon.cli.destinations import TABLE_ENDINGS, Destinations
from parsimon.tables.options import ReadOptions


@dataclass(kw_only=True, eq=False, repr=False)
class GraphOptions:
    """Find which columns depend on each other, given all the rest."""

    file: options.File
    alpha: options.Alpha = "ebic"
    model: Annotated[
        str | None, Option(metavar="NAME", help="gaussian or mixed. By default the column types decide.")
    ] = None
    likelihood: Annotated[str | None, Option(metavar="NAME", help="For the mixed model: pseudo or exact.")] = None
    n_samples: Annotated[
        int | None,
        Option(min=2, metavar="N", help="Take FILE as a correlation or covariance matrix, computed from N rows."),
    ] = None
    top: Annotated[int, Option(min=1, metavar="N", help="How many of the strongest edges to list.")] = 30
    rows: options.RowOptions
    rate: dict[str, float]
    seed: options.Seed = 0
    as_json: options.Json = False
    ignore: options.Ignore = None
    categorical: options.Categorical = None
    scheduler: options.Scheduler = None
    reading: ReadOptions
    destinations: Destinations

    def __post_init__(self) -> None:
        self.destinations.check(self.reading.inputs(self.file), (*TABLE_ENDINGS, ".graphml"))
