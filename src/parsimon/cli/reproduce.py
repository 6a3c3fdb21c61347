"""`parsimon reproduce`: its options."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from parsimon.cli import options
from parsimon.runtime.errors import check_choice

EXPERIMENTS = ("group-graph", "mixed-graph", "rank", "clustering", "duplicates")


def reproduce(
    names: Annotated[
        list[str] | None, Argument(metavar="[NAME]...", help=f"Any of {', '.join(EXPERIMENTS)}. By default, all.")
    ] = None,
    full: Annotated[bool, Option("--full", help="100 trials and finer grids, which take minutes.")] = False,
    output: Annotated[
        Path | None, Option(metavar="FOLDER", help="Also write NAME.png and NAME.csv for each experiment.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace those files of an earlier run.")] = False,
    seed: Annotated[int, Option(min=0, max=2**32 - 1, metavar="N", help="Seeds the simulations.")] = 0,
    as_json: options.Json = False,
) -> None:
    """Test the two papers' claims by simulation."""
    for name in names or ():
        check_choice("An experiment", name, EXPERIMENTS)
    if overwrite and output is None:
        raise ValueError("--overwrite needs --output FOLDER.")
    from parsimon.cli.reproduce_job import ReproduceJob

    ReproduceJob(list(dict.fromkeys(names or EXPERIMENTS)), full, seed, output, overwrite, as_json).run()
