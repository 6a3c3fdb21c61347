"""`parsimon fit`: its options."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

from parsimon.cli import options
from parsimon.cli.destinations import Destinations
from parsimon.tables.options import ReadOptions

# For the help alone, which must not wait for the modules that list and check them.
_PENALTIES = "l1, elastic-net, group, oscar, slope, fused or nuclear."
_LOSSES = "squared, absolute, poisson, gamma, logistic or multinomial."


@dataclass(kw_only=True, eq=False, repr=False)
class FitOptions:
    """Select the columns that predict a target."""

    file: options.File
    target: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN", help="The column to predict, except in svmlight. For several: repeat it, a,b,c or a*."
        ),
    ] = None
    penalty: Annotated[str, Option(metavar="NAME", help=_PENALTIES)] = "l1"
    alpha: Annotated[str | None, Option(metavar="A", help=options.ALPHA_HELP + " The default is cv.")] = None
    loss: Annotated[str | None, Option(metavar="NAME", help=f"{_LOSSES} By default the target decides.")] = None
    offset: Annotated[
        str | None, Option(metavar="COLUMN", help="A column to add to the predictor as it is, such as a log exposure.")
    ] = None
    groups: Annotated[
        Path | None, Option(metavar="FILE", help="For --penalty group: two columns, a column's name and its group.")
    ] = None
    overlap: Annotated[str | None, Option(metavar="HOW", help="Where groups overlap: latent or sum.")] = None
    l1_ratio: Annotated[
        float | None, Option(metavar="R", help="The share of l1 in elastic-net (0.5) or in group (0).")
    ] = None
    ratio: Annotated[float | None, Option(metavar="R", help="For oscar: the first weight over the last (4).")] = None
    q: Annotated[float | None, Option("--q", metavar="Q", help="For slope: the q of its weights (0.1).")] = None
    sparsity: Annotated[float | None, Option(metavar="S", help="For fused: the weight of an added l1 term (0).")] = None
    noise_bound: Annotated[
        float | None, Option(metavar="EPS", help="In place of alpha: the least penalty with residuals within EPS.")
    ] = None
    sum_to_zero: Annotated[bool, Option("--sum-to-zero", help="Make the coefficients sum to zero.")] = False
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
        if self.alpha is not None and self.noise_bound is not None:
            raise ValueError("Give --alpha or --noise-bound, not both.")
        self.destinations.check({"the data": self.file, "the groups": self.groups})
