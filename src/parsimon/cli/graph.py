"""`parsimon graph`: its options."""

from pathlib import Path
from typing import Annotated

from typer import Option

from parsimon.cli import options


def graph(
    file: options.File,
    alpha: options.Alpha = "ebic",
    model: Annotated[
        str | None, Option(metavar="NAME", help="gaussian or mixed. By default the column types decide.")
    ] = None,
    likelihood: Annotated[str | None, Option(metavar="NAME", help="For the mixed model: pseudo or exact.")] = None,
    output: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the graph: .graphml, or an edge list as .csv or .tsv.")
    ] = None,
    top: Annotated[int, Option(min=1, metavar="N", help="How many of the strongest edges to list.")] = 30,
    seed: options.Seed = 0,
    as_json: options.Json = False,
    ignore: options.Ignore = None,
    categorical: options.Categorical = None,
    encoding: options.Encoding = "utf-8-sig",
    separator: options.Separator = None,
    decimal: options.Decimal = None,
) -> None:
    """Find which columns depend on each other, given all the rest."""
    from parsimon.cli.graph_job import GraphJob
    from parsimon.tables.table import ReadOptions, read_table

    if output is not None and output.resolve() == file.resolve():
        raise ValueError("--output would overwrite the data. Name another file.")
    job = GraphJob(options.number_or_rule(alpha), model, likelihood, output, top, seed, as_json)
    job.run(
        read_table(file, ReadOptions(encoding, separator, decimal, categorical or (), ignore or ())), categorical or ()
    )
