"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

File = Annotated[Path, Argument(metavar="FILE", help="A table with a header: CSV or TSV, compressed or not.")]
ALPHA_HELP = "The penalty's strength, or a rule: cv, cv-1se, bic, ebic or theory."
Alpha = Annotated[str, Option(metavar="A", help=ALPHA_HELP)]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, metavar="N", help="Seeds the folds.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Ignore = Annotated[list[str] | None, Option(metavar="COLUMN", help="Leave a column out. Repeat for more.")]
Categorical = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Read a column as categories. Repeat for more.")
]
Encoding = Annotated[str, Option(metavar="NAME", help="The file's text encoding.")]
Separator = Annotated[
    str | None, Option(metavar="CHAR", help="Between cells, if it is not found: a character or 'tab'.")
]
Decimal = Annotated[str | None, Option(metavar="CHAR", help="The decimal mark, if it is not found: . or ,")]


def number_or_rule(alpha: str) -> float | str:
    try:
        return float(alpha)
    except ValueError:
        return alpha
