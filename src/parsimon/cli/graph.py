"""`parsimon graph`: its options."""

from dataclasses import replace
from typing import Annotated

from typer import Option

from parsimon.cli import options
from parsimon.cli.destinations import TABLE_ENDINGS, Destinations
from parsimon.tables.options import ReadOptions


@options.shared(reading=options.reading, destinations=options.destinations)
def graph(
    file: options.File,
    alpha: options.Alpha = "ebic",
    model: Annotated[
        str | None, Option(metavar="NAME", help="gaussian or mixed. By default the column types decide.")
    ] = None,
    likelihood: Annotated[str | None, Option(metavar="NAME", help="For the mixed model: pseudo or exact.")] = None,
    n_samples: Annotated[
        int | None,
        Option(min=2, metavar="N", help="Take FILE as a correlation or covariance matrix, computed from N rows."),
    ] = None,
    top: Annotated[int, Option(min=1, metavar="N", help="How many of the strongest edges to list.")] = 30,
    seed: options.Seed = 0,
    as_json: options.Json = False,
    ignore: options.Ignore = None,
    categorical: options.Categorical = None,
    scheduler: options.Scheduler = None,
    *,
    reading: ReadOptions,
    destinations: Destinations,
) -> None:
    """Find which columns depend on each other, given all the rest."""
    destinations.check({"the data": file}, (*TABLE_ENDINGS, ".graphml"))
    from parsimon.cli.cluster import table_on
    from parsimon.cli.graph_job import GraphJob

    job = GraphJob(options.number_or_rule(alpha), model, likelihood, n_samples, top, seed, as_json, destinations)
    reading = replace(reading, categorical=options.names(categorical), ignore=options.names(ignore))
    with table_on(scheduler, file, replace(reading, in_memory=n_samples is not None)) as table:
        job.run(table)
