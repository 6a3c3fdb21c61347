"""Options that several commands share."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_args

from typer import Argument, Option

from parsimon.cli.destinations import Destinations
from parsimon.cli.start_up import import_job
from parsimon.runtime.errors import check_number
from parsimon.tables.options import ReadOptions

File = Annotated[
    Path,
    Argument(
        metavar="FILE",
        help="A table (CSV, TSV, Excel, Parquet, SPSS or Stata), a folder of Parquet files, or svmlight.",
    ),
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Work on this Dask cluster, as in tcp://127.0.0.1:8786.")
]
ALPHA_HELP = "The penalty's strength, or a rule: auto, cv, cv-1se, bic, ebic or theory."
Alpha = Annotated[str, Option(metavar="A", help=ALPHA_HELP)]
LARGEST_SEED = 2**32 - 1  # that NumPy's RandomState takes
Seed = Annotated[int, Option(min=0, max=LARGEST_SEED, metavar="N", help="Seeds the folds.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Ignore = Annotated[list[str] | None, Option(metavar="PATTERN", help="Leave columns out. Repeat it, a,b,c or a*.")]
Categorical = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Read a column as categories. Repeat for more.")
]
DateFormat = Annotated[str | None, Option(metavar="FORMAT", help="If dates are ambiguous, as in %d/%m/%Y.")]
FirstYear = Annotated[
    int | None, Option(min=1700, max=2100, metavar="YEAR", help="The earliest that a two-digit year may be.")
]


def reading(
    columns: Annotated[
        list[str] | None,
        Option(metavar="PATTERN", help="Use only these, and those that other options name. Repeat it, a,b,c or a*."),
    ] = None,
    transpose: Annotated[
        bool, Option("--transpose", help="FILE has a variable in each row, and a sample in each column.")
    ] = False,
    join: Annotated[
        Path | None, Option(metavar="FILE", help="Add the columns of this file, matched on the samples' names.")
    ] = None,
    sheet: Annotated[str | None, Option(metavar="NAME", help="A workbook's sheet, by name or number.")] = None,
    encoding: Annotated[str, Option(metavar="NAME", help="The file's text encoding.")] = ReadOptions.encoding,
    separator: Annotated[
        str | None, Option(metavar="CHAR", help="Between cells, if it is not found: a character or 'tab'.")
    ] = None,
    decimal: Annotated[str | None, Option(metavar="CHAR", help="The decimal mark, if it is not found: . or ,")] = None,
    missing: Annotated[
        list[str] | None, Option(metavar="MARK", help="A cell that means no value, such as ? or -99. Repeat for more.")
    ] = None,
    not_missing: Annotated[
        list[str] | None, Option(metavar="MARK", help="One that looks so, but is data. Repeat for more.")
    ] = None,
    header: Annotated[int | None, Option(min=1, metavar="ROW", help="The row of names, if it is not found.")] = None,
    quotes: Annotated[
        bool | None, Option("--quotes/--no-quotes", help="Whether quotes enclose cells, if that is in doubt.")
    ] = None,
    comments: Annotated[
        bool | None, Option("--comments/--no-comments", help="Whether to skip lines with # that look like rows.")
    ] = None,
) -> ReadOptions:
    return ReadOptions(
        encoding=encoding, separator=separator, decimal=decimal, sheet=sheet, missing=names(missing),
        not_missing=names(not_missing), header=header, quotes=quotes, comments=comments, columns=names(columns),
        transpose=transpose, join=join,
    )  # fmt: skip


class RowOptions(NamedTuple):
    cluster: str | None
    time: str | None
    date_format: str | None
    first_year: int | None
    drop_incomplete: bool


def rows(
    cluster: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Rows that share a value, such as a subject. By default, an id that repeats."),
    ] = None,
    time: Annotated[
        str | None, Option(metavar="COLUMN", help="Numbers or dates that order the rows. By default, a date column.")
    ] = None,
    date_format: DateFormat = None,
    first_year: FirstYear = None,
    drop_incomplete: Annotated[bool, Option("--drop-incomplete", help="Drop each row with a missing value.")] = False,
) -> RowOptions:
    return RowOptions(cluster and cluster.strip(), time and time.strip(), date_format, first_year, drop_incomplete)


def rate(
    level: Annotated[
        float | None, Option(metavar="P", help="The chance allowed that anything supported is false (0.05).")
    ] = None,
    fdr: Annotated[
        float | None, Option(metavar="Q", help="In place of --level: the share of what is supported that may be false.")
    ] = None,
) -> dict[str, float]:
    """As arguments of `certify`."""
    given = {name: value for name, value in {"level": level, "fdr": fdr}.items() if value is not None}
    if len(given) > 1:
        raise ValueError("Give --level or --fdr, not both.")
    return {name: check_number(f"--{name}", value, 0, 1, strict=True) for name, value in given.items()}


def destinations(
    report: Annotated[Path | None, Option(metavar="FILE", help="Also write a report, as one .html page.")] = None,
    output: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the results, as .csv or .tsv, or a graph as .graphml.")
    ] = None,
    save: Annotated[Path | None, Option(metavar="FILE", help="Also save the model.")] = None,
) -> Destinations:
    return Destinations(report, output, save)


_GROUPS: dict[str, Callable[..., Any]] = {"reading": reading, "rows": rows, "rate": rate, "destinations": destinations}


def command(options: type) -> Callable[..., None]:
    """A Typer command, from a dataclass of its options. A field named in `_GROUPS` stands for that function's options.

    The dataclass makes the checks that need no numerical library. Then `run`, in the module beside it whose name ends
    in `_job`, is imported and given it.
    """
    own = inspect.signature(options).parameters
    groups = {name: inspect.signature(_GROUPS[name]).parameters for name in own if name in _GROUPS}

    def run(**given: Any) -> None:
        named = [entry for name in naming for entry in _entries(given[name])]
        for name, members in groups.items():
            given[name] = _GROUPS[name](**{key: given.pop(key) for key in members})
        if "reading" in given:
            given["reading"] = replace(given["reading"], named=named)
        checked = options(**given)
        import_job(f"{options.__module__}_job", makes_folds=not options.__module__.endswith(".smooth")).run(checked)

    parameters = [
        member.replace(kind=member.KEYWORD_ONLY)
        for name, parameter in own.items()
        for member in groups.get(name, {name: parameter}).values()
    ]
    naming = [parameter.name for parameter in parameters if _names_columns(parameter)]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run.__doc__ = options.__doc__
    return run


def _names_columns(parameter: inspect.Parameter) -> bool:
    return any(getattr(each, "metavar", None) == "COLUMN" for each in get_args(parameter.annotation))


def _entries(given: list[str] | str | None) -> list[str]:
    """An option that is given once may have a value after its column, as --event does."""
    return [given, given.rsplit("=", 1)[0]] if isinstance(given, str) else names(given)


def names(given: list[str] | None) -> list[str]:
    return [name.strip() for name in given or ()]


def number_or_rule(alpha: str) -> float | str:
    try:
        return float(alpha)
    except ValueError:
        return alpha
