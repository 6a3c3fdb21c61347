"""`parsimon fit`: its options."""

from typing import Annotated

from typer import Option

from parsimon.cli import options


def fit(
    file: options.File,
    target: Annotated[str, Option(metavar="COLUMN", help="The column to predict.")],
    penalty: Annotated[str, Option(metavar="NAME", help="l1 (the lasso) or elastic-net.")] = "l1",
    alpha: options.Alpha = "cv",
    loss: Annotated[
        str | None,
        Option(metavar="NAME", help="squared, poisson, logistic or multinomial. By default the target decides."),
    ] = None,
    l1_ratio: Annotated[float | None, Option(metavar="R", help="The share of l1 in the elastic net (0.5).")] = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
    ignore: options.Ignore = None,
    categorical: options.Categorical = None,
    encoding: options.Encoding = "utf-8-sig",
    separator: options.Separator = None,
    decimal: options.Decimal = None,
) -> None:
    """Select the columns that predict a target."""
    from parsimon.cli.fit_job import FitJob
    from parsimon.tables.table import ReadOptions, read_table

    job = FitJob(target.strip(), penalty, options.number_or_rule(alpha), loss, l1_ratio, seed, as_json)
    job.run(
        read_table(file, ReadOptions(encoding, separator, decimal, categorical or (), ignore or ())), categorical or ()
    )
