"""`parsimon fit`: its options."""

from pathlib import Path
from typing import Annotated

from typer import Option

from parsimon.cli import options


def fit(
    file: options.File,
    target: Annotated[
        list[str], Option(metavar="COLUMN", help="The column to predict. For several, repeat it or use a,b,c or a*.")
    ],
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
    encoding: options.Encoding = "utf-8-sig",
    separator: options.Separator = None,
    decimal: options.Decimal = None,
) -> None:
    """Select the columns that predict a target."""
    from parsimon.cli.fit_job import FitJob
    from parsimon.cli.penalty_choice import PenaltyChoice
    from parsimon.tables.table import ReadOptions, read_table

    if alpha is not None and noise_bound is not None:
        raise ValueError("Give --alpha or --noise-bound, not both.")
    given = {"groups": groups, "overlap": overlap, "l1_ratio": l1_ratio, "ratio": ratio, "q": q, "sparsity": sparsity}
    choice = PenaltyChoice(penalty, {name: value for name, value in given.items() if value is not None}, encoding)
    job = FitJob(target, choice, options.number_or_rule(alpha or "cv"), loss, noise_bound, sum_to_zero, seed, as_json)
    job.run(
        read_table(file, ReadOptions(encoding, separator, decimal, categorical or (), ignore or ())), categorical or ()
    )
