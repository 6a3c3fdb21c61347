"""The report: one HTML page that needs no network and no scripts."""

import inspect
import os
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pandas as pd

from parsimon.estimators.display import headline, html_summary, shown_cells
from parsimon.inference.certificate import SUPPORTED, Finding
from parsimon.inference.certify import certify
from parsimon.inference.evaluation.result import Evaluation
from parsimon.reporting.accuracy import Accuracy
from parsimon.reporting.common import FIT_TITLE, Section, Summary
from parsimon.reporting.methods import methods_paragraph
from parsimon.reporting.pictures import PICTURES, fit_pictures
from parsimon.reporting.summary import summarise
from parsimon.runtime.errors import counted, printable
from parsimon.runtime.files import REPORT, atomic_write, check_destination

_OPEN_ROWS = 12  # the rest are folded away
_ALL_DIGITS = 15  # for figures that are already rounded
_WHOLE = ".table()"  # where a program finds a list that was cut
_MOST_ROWS, _MOST_NUMBERS, _LONGEST_TEXT = 500, 6, 2000


class _ShownSection(NamedTuple):
    title: str
    caption: str
    header: list[str]
    kinds: list[str]  # of each column: "number", "status", "reason", "place" or "text"
    rows: list[list[str]]
    cut: str


def _shortened(text: Any) -> str:
    text = printable(text)
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"


def _shown(section: Section, digits: int = 4) -> _ShownSection:
    title, caption, frame = section
    cuts, numbers = [], frame.select_dtypes(float).columns
    if len(frame) > _MOST_ROWS:
        cuts.append(f"{_MOST_ROWS} of {len(frame):,} rows")
        if "status" in frame:
            frame = frame.iloc[(frame["status"] != SUPPORTED).to_numpy().argsort(kind="stable")]
            cuts[0] += ", supported ones first"
    if len(numbers) > _MOST_NUMBERS:
        cuts.append(f"the coefficients of {_MOST_NUMBERS} of {len(numbers):,} outputs")
    frame = frame[:_MOST_ROWS].drop(columns=numbers[_MOST_NUMBERS:])
    is_filled = [any(column) for column in zip(*shown_cells(frame), strict=True)]
    frame = frame.loc[:, is_filled]
    kinds = [_kind(name, dtype) for name, dtype in frame.dtypes.items()]
    rows = [list(map(_shortened, row)) for row in shown_cells(frame, digits)]
    cut = f"This table shows {', and '.join(cuts)}." if cuts else ""
    return _ShownSection(title, caption, list(map(_shortened, frame.columns)), kinds, rows, cut)


def _kind(name: str, dtype: Any) -> str:
    if name in Finding._fields:
        return name
    if name == "at":  # a date, which must not wrap
        return "place"
    return "number" if dtype.kind in "fi" else "text"


def write_report(
    summary: Summary, file: str | os.PathLike[str], *, command: str | None = None, notes: Sequence[str] = ()
) -> None:
    """Write the page. `command` repeats the run, and `notes` say how the data were read and prepared."""
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("parsimon.reporting", ""), autoescape=True, undefined=jinja2.StrictUndefined,
        trim_blocks=True, lstrip_blocks=True,
    )  # fmt: skip
    pages.filters["text"] = _shortened
    topics = summary.topics("a table from --output")
    page = pages.get_template("page.html").render(
        summary=summary,
        certificate=summary.certificate,
        size=_size(summary),
        topics=[(topic, _shown(Section(topic.title, "", topic.table), _ALL_DIGITS)) for topic in topics],
        named_pictures=PICTURES,
        fit_title=FIT_TITLE,
        headline=headline(summary.model),
        tables=[_shown(section) for section in summary.sections() if len(section.table)],
        open_rows=_OPEN_ROWS,
        pictures=fit_pictures(summary, [name for topic in topics for name in topic.pictures]),
        methods=printable(methods_paragraph(summary)),
        notes=notes,
        command=command and list(map(printable, command.split("\n"))),
    )
    with atomic_write(file, REPORT) as out:
        out.write(page.encode())


def _size(summary: Summary) -> str:
    """Of the data, with what missing values did to them."""
    parts = [summary.size()]
    if summary.dropped:
        parts.append(f"{counted(summary.dropped, 'incomplete row')} left out")
    if summary.filled:
        parts.append(f"{counted(summary.filled, 'missing cell')} filled")
    return " · ".join(filter(None, parts))


class Report:
    """The whole answer for one fit. Printed, it reads as the command does. A notebook adds the main pictures."""

    def __init__(self, summary: Summary, evaluation: Evaluation | None) -> None:
        self._summary = summary
        self.certificate = summary.certificate
        self.evaluation = evaluation

    def table(self) -> pd.DataFrame:
        """What the command's --output holds."""
        return self._summary.table()

    def __str__(self) -> str:
        return self._summary.text(_WHOLE)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        summary, no_table = self._summary, pd.DataFrame()
        parts = [html_summary([" ".join(summary.answer()), *summary.figures()], no_table)]
        for topic in summary.topics(_WHOLE):
            parts.append(topic.html())
            for picture in map(PICTURES.__getitem__, topic.pictures):
                parts.append(f'<img alt="{escape(picture.title)}" src="{picture.address(summary)}">')
        parts.append(html_summary([FIT_TITLE, headline(summary.model)], no_table, self.certificate.optimiser()))
        return "".join(parts)


def report(
    model: Any,
    X: Any = None,
    y: Any = None,
    file: str | os.PathLike[str] | None = None,
    *,
    level: float = 0.05,
    fdr: float | None = None,
) -> Report:
    """Evaluate and certify a fitted model on the data that it was fitted on. With `file`, write one HTML page too.

    A graph has no `y`, and a signal has no `X`.
    """
    if isinstance(y, str | os.PathLike):
        raise ValueError(f"The third argument of report is y. Name the page as in file={os.fspath(y)!r}.")
    if file is not None:
        check_destination(file, REPORT)
    certificate, accuracy = certify(model, X, y, level=level, fdr=fdr), None
    if model.result_.kind == "regression":
        accuracy = Accuracy.measure(model, X, y, level=level, fdr=fdr)
    summary = summarise(model, certificate, X, y, **({"accuracy": accuracy} if accuracy else {}))
    if file is not None:
        rate = f"level={level}" if fdr is None else f"fdr={fdr}"
        write_report(summary, file, command=_code(summary, f"file={Path(file).name!r}, {rate}"))
    return Report(summary, accuracy.evaluation if accuracy else None)


def _code(summary: Summary, options: str) -> str:
    """The Python that makes the page again."""
    data = ["None" if summary.X is None else "X", "None" if summary.y is None else "y"]
    if summary.result.kind == "graph":
        data.pop()
    row_values = [f"{name}={name}" for name in summary.result.row_values]
    code = [
        "import parsimon as pm",
        f"model = {_constructor(summary.model)}.fit({', '.join([*data, *row_values])})",
        f"pm.report(model, {', '.join(data)}, {options})",
    ]
    return "\n".join(code)


def _constructor(model: Any) -> str:
    """The code that makes an estimator or a penalty. A setting that is an array or an object stands as its name."""
    defaults, settings = inspect.signature(type(model)).parameters, []
    for name, value in model.get_params(deep=False).items():
        if hasattr(value, "get_params"):
            settings.append(f"{name}={_constructor(value)}")
        elif not (value is None or np.isscalar(value)):
            settings.append(f"{name}={name}")
        elif value != defaults[name].default:
            settings.append(f"{name}={np.asarray(value).item()!r}")
    prefix = "pm." if type(model).__module__.startswith("parsimon.") else ""  # else it is the user's own
    return f"{prefix}{type(model).__name__}({', '.join(settings)})"
