"""`parsimon fit`: its options."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from typer import Option

from parsimon.cli import options
from parsimon.cli.destinations import Destinations
from parsimon.tables.options import ReadOptions

# For the help alone, which must not wait for the modules that list and check them.
_PENALTIES = "l1, elastic-net, group, oscar, slope, fused or nuclear."
_LOSSES = "squared, absolute, huber, poisson, negative-binomial, gamma, tweedie, logistic or multinomial."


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
    exposure: Annotated[
        str | None,
        Option(metavar="COLUMN", help="What each count is out of, such as years at risk. The loss is then poisson."),
    ] = None
    event: Annotated[
        str | None,
        Option(
            metavar="COLUMN",
            help="For survival: 1 for an event and 0 if censored, or COLUMN=VALUE. The target is the time.",
        ),
    ] = None
    strata: Annotated[str | None, Option(metavar="COLUMN", help="With --event: a baseline hazard for each value.")] = (
        None
    )
    quantile: Annotated[float | None, Option(metavar="Q", help="Predict this quantile of the target, as in 0.9.")] = (
        None
    )
    power: Annotated[float | None, Option(metavar="P", help="For tweedie: from 1 to 2 (1.5).")] = None
    weights: Annotated[str | None, Option(metavar="COLUMN", help="How much each row matters.")] = None
    adjust: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Always in, and never penalised. Repeat it, a,b,c or a*.")
    ] = None
    bounds: Annotated[
        str | None,
        Option(metavar="LOW,HIGH", help="On each coefficient. Either may be empty: 0, allows no negative one."),
    ] = None
    max_features: Annotated[int | None, Option(min=0, metavar="K", help="Select at most so many.")] = None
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
    sum_to: Annotated[float | None, Option(metavar="TOTAL", help="Make them sum to this, as shares do to 1.")] = None
    test: Annotated[
        Path | None, Option(metavar="FILE", help="Measure accuracy on this file's rows, and not by cross-validation.")
    ] = None
    rows: options.RowOptions
    rate: dict[str, float]
    seed: options.Seed = 0
    as_json: options.Json = False
    ignore: options.Ignore = None
    categorical: options.Categorical = None
    scheduler: options.Scheduler = None
    reading: ReadOptions
    destinations: Destinations
    save_supported: Annotated[
        Path | None, Option(metavar="FILE", help="Also save the small model that the data support, without shrinkage.")
    ] = None

    def __post_init__(self) -> None:
        if self.alpha is not None and self.noise_bound is not None:
            raise ValueError("Give --alpha or --noise-bound, not both.")
        if self.strata is not None and self.event is None:
            raise ValueError("--strata is for survival, and needs --event.")
        if self.sum_to_zero and self.sum_to is not None:
            raise ValueError("Give --sum-to-zero or --sum-to, not both.")
        self.limits = None if self.bounds is None else _read_bounds(self.bounds)
        if self.test is not None and self.test.samefile(self.file):  # which also finds a misspelt name before the fit
            raise ValueError("--test needs rows that the fit has not seen, but it names the file that is fitted.")
        self.destinations = replace(self.destinations, save_supported=self.save_supported)
        inputs = {"the groups": self.groups, "the test data": self.test}
        self.destinations.check(self.reading.inputs(self.file) | inputs)


def _read_bounds(text: str) -> tuple[float | None, float | None]:
    try:
        low, high = (float(end) if end.strip() else None for end in text.split(","))
    except ValueError:
        raise ValueError(
            f"--bounds needs LOW,HIGH, as in 0,1. Leave a side empty for no bound; got {text!r}."
        ) from None
    return low, high
