"""`parsimon fit`: its options."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from parsimon.cli import options
from parsimon.cli.destinations import Destinations
from parsimon.tables.options import ReadOptions


@options.shared(reading=options.reading, destinations=options.destinations)
def fit(
    file: options.File,
    target: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN", help="The column to predict, except in svmlight. For several: repeat it, a,b,c or a*."
        ),
    ] = None,
    penalty: Annotated[
        str, Option(metavar="NAME", help="l1, elastic-net, group, oscar, slope, fused or nuclear.")
    ] = "l1",
    alpha: Annotated[str | None, Option(metavar="A", help=options.ALPHA_HELP + " The default is cv.")] = None,
    loss: Annotated[
        str | None,
        Option(
            metavar="NAME", help="squared, absolute, poisson, logistic or multinomial. By default the target decides."
        ),
    ] = None,
    groups: Annotated[
        Path | None, Option(metavar="FILE", help="For --penalty group: two columns, a column's name and its group.")
    ] = None,
    overlap: Annotated[str | None, Option(metavar="HOW", help="Where groups overlap: latent or sum.")] = None,
    l1_ratio: Annotated[
        float | None, Option(metavar="R", help="The share of l1 in elastic-net (0.5) or in group (0).")
    ] = None,
    ratio: Annotated[float | None, Option(metavar="R", help="For oscar: the first weight over the last (4).")] = None,
    q: Annotated[float | None, Option("--q", metavar="Q", help="For slope: the q of its weights (0.1).")] = None,
    sparsity: Annotated[
        float | None, Option(metavar="S", help="For fused: the weight of an added l1 term (0).")
    ] = None,
    noise_bound: Annotated[
        float | None, Option(metavar="EPS", help="In place of alpha: the least penalty with residuals within EPS.")
    ] = None,
    sum_to_zero: Annotated[bool, Option("--sum-to-zero", help="Make the coefficients sum to zero.")] = False,
    seed: options.Seed = 0,
    as_json: options.Json = False,
    ignore: options.Ignore = None,
    categorical: options.Categorical = None,
    scheduler: options.Scheduler = None,
    *,
    reading: ReadOptions,
    destinations: Destinations,
) -> None:
    """Select the columns that predict a target."""
    if alpha is not None and noise_bound is not None:
        raise ValueError("Give --alpha or --noise-bound, not both.")
    destinations.check({"the data": file, "the groups": groups})
    from parsimon.cli.cluster import table_on
    from parsimon.cli.fit_job import FitJob
    from parsimon.cli.penalty_choice import PenaltyChoice

    given = {"groups": groups, "overlap": overlap, "l1_ratio": l1_ratio, "ratio": ratio, "q": q, "sparsity": sparsity}
    settings = {name: value for name, value in given.items() if value is not None}
    job = FitJob(
        target or (), PenaltyChoice(penalty, settings, reading.encoding), options.number_or_rule(alpha or "cv"), loss,
        noise_bound, sum_to_zero, seed, as_json, destinations,
    )  # fmt: skip
    reading = replace(reading, categorical=options.names(categorical), ignore=options.names(ignore), keeps_sparse=True)
    with table_on(scheduler, file, reading) as table:
        job.run(table)
