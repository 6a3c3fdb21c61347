"""`parsimon reproduce`: its options."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from parsimon.cli import options
from parsimon.runtime.errors import check_choice

EXPERIMENTS = ("group-graph", "mixed-graph", "rank", "clustering", "duplicates")


@dataclass(kw_only=True, eq=False, repr=False)
class ReproduceOptions:
    """Test the two papers' claims by simulation."""

    names: Annotated[
        list[str] | None, Argument(metavar="[NAME]...", help=f"Any of {', '.join(EXPERIMENTS)}. By default, all.")
    ] = None
    full: Annotated[bool, Option("--full", help="100 trials and finer grids, which take minutes.")] = False
    output: Annotated[
        Path | None, Option(metavar="FOLDER", help="Also write NAME.png and NAME.csv for each experiment.")
    ] = None
    overwrite: Annotated[bool, Option("--overwrite", help="Replace those files of an earlier run.")] = False
    seed: Annotated[int, Option(min=0, max=options.LARGEST_SEED, metavar="N", help="Seeds the simulations.")] = 0
    as_json: options.Json = False

    def __post_init__(self) -> None:
        for name in self.names or ():
            check_choice("An experiment", name, EXPERIMENTS)
        if self.overwrite and self.output is None:
            raise ValueError("--overwrite needs --output FOLDER.")
