"""`parsimon graph`: its options."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from typer import Option

from parsimon.cli import options
from parsimon.cli.destinations import TABLE_ENDINGS, Destinations
from parsimon.tables.options import ReadOptions


@dataclass(kw_only=True, eq=False, repr=False)
class GraphOptions:
    """Find which columns depend on each other, given all the rest."""

    file: options.File
    alpha: Annotated[
        str, Option(metavar="A", help=f"{options.ALPHA_HELP} auto is ebic, lowered if that leaves out a clear edge.")
    ] = "auto"
    model: Annotated[
        str | None, Option(metavar="NAME", help="gaussian or mixed. By default the column types decide.")
    ] = None
    correlation: Annotated[
        str | None,
        Option(metavar="NAME", help="pearson, or latent (polychoric, and ranks), the default for rating scales."),
    ] = None
    scale: Annotated[
        list[str] | None,
        Option(metavar="LABELS", help="A rating scale's labels from the lowest up, as in nie,selten,oft. Repeat it."),
    ] = None
    likelihood: Annotated[str | None, Option(metavar="NAME", help="For the mixed model: pseudo or exact.")] = None
    n_samples: Annotated[
        int | None,
        Option(min=2, metavar="N", help="Take FILE as a correlation or covariance matrix, computed from N rows."),
    ] = None
    by: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Test which edges differ between its two groups. COLUMN=A,B picks two of more."),
    ] = None
    weights: Annotated[str | None, Option(metavar="COLUMN", help="How much each row matters.")] = None
    top: Annotated[int, Option(min=1, metavar="N", help="How many of the strongest edges and nodes to list.")] = 30
    figure: Annotated[Path | None, Option(metavar="FILE", help="Draw the network, as .svg, .pdf or .png.")] = None
    intervals: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the edges' sizes with their intervals, likewise.")
    ] = None
    nodes: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write each node's strength, predictability and place, as .csv or .tsv."),
    ] = None
    groups: Annotated[
        list[str] | None,
        Option(
            metavar="GROUPS",
            help="Colours for nodes: a file of names and groups, or Mood=phq* (repeat it), or none. "
            "By default, the stems of names such as A1.",
        ),
    ] = None
    layout: Annotated[Path | None, Option(metavar="FILE", help="Put the nodes where a file from --nodes has them.")] = (
        None
    )
    labels: Annotated[
        Path | None, Option(metavar="FILE", help="A file of names, and the words to draw in their place.")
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

    @property
    def groups_file(self) -> Path | None:
        """Unless --groups gives patterns, or "none"."""
        if not self.groups or len(self.groups) > 1:
            return None
        (entry,) = self.groups
        return Path(entry) if os.path.exists(entry) or not ("=" in entry or entry == "none") else None

    def __post_init__(self) -> None:
        self.destinations = replace(self.destinations, figure=self.figure, intervals=self.intervals, nodes=self.nodes)
        inputs = {"the groups": self.groups_file, "the layout": self.layout, "the labels": self.labels}
        self.destinations.check(self.reading.inputs(self.file) | inputs, (*TABLE_ENDINGS, ".graphml"))
