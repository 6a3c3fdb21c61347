"""The report: one HTML page that needs no network and no scripts."""

import inspect
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np

from parsimon.estimators.display import headline, shown_cells
from parsimon.inference.certificate import SUPPORTED, Finding
from parsimon.inference.certify import certify
from parsimon.reporting.common import Section, Summary
from parsimon.reporting.methods import methods_paragraph
from parsimon.reporting.pictures import pictures
from parsimon.reporting.summary import summarise
from parsimon.runtime.errors import counted, printable
from parsimon.runtime.files import REPORT, atomic_write, check_destination

_OPEN_LINES, _OPEN_ROWS = 6, 12  # the rest are folded away
_MOST_ROWS, _MOST_NUMBERS, _LONGEST_TEXT = 500, 6, 2000


class _ShownSection(NamedTuple):
    title: str
    caption: str
    header: list[str]
    kinds: list[str]  # of each column: "number", "status", "reason" or "text"
    rows: list[list[str]]
    cut: str


def _shortened(text: Any) -> str:
    text = printable(text)
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"


def _shown(section: Section) -> _ShownSection:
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
    rows = [list(map(_shortened, row)) for row in shown_cells(frame, 4)]
    cut = f"This table shows {', and '.join(cuts)}." if cuts else ""
    return _ShownSection(title, caption, list(map(_shortened, frame.columns)), kinds, rows, cut)


def _kind(name: str, dtype: Any) -> str:
    if name in Finding._fields:
        return name
    return "number" if dtype.kind in "fi" else "text"


def _verdict(summary: Summary) -> tuple[str, str]:
    """In plain words, and what those mean."""
    certificate, noun = summary.certificate, summary.noun
    held = len(certificate.supported)
    count = held + len(certificate.suspects)
    if not count:
        return f"The fit selected no {noun}.", "That does not show that there is nothing to find."
    selected = counted(count, f"selected {noun}")
    if certificate.untested:
        return f"The {selected} could not be tested.", f"The reason: {certificate.untested}."
    meaning = (
        f"“Supported” means that it passed tests which aim to keep the chance of any false finding to "
        f"{100 * certificate.level:g}%."
    )
    if held < count:
        meaning += " A “suspect” may be real, but these data do not show it."
    if certificate.twins:
        meaning += (
            f" The data also point to {counted(len(certificate.twins), 'set')} of similar {noun}s, "
            "without showing which in a set matters."
        )
    if count == 1:
        return f"The data {'' if held else 'do not '}support the one selected {noun}.", meaning
    share = {0: "none of the", count: "all"}.get(held, f"{held:,} of the")
    return f"The data support {share} {selected}.", meaning


def write_report(
    summary: Summary, file: str | os.PathLike[str], *, command: str | None = None, notes: Sequence[str] = ()
) -> None:
    """Write the page. `command` repeats the run, and `notes` say how the data were read and prepared."""
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("parsimon.reporting", ""), autoescape=True, undefined=jinja2.StrictUndefined,
        trim_blocks=True, lstrip_blocks=True,
    )  # fmt: skip
    pages.filters["text"] = _shortened
    verdict, meaning = _verdict(summary)
    fitted = [headline(summary.model), *summary.held_out_lines()]
    evidence = summary.certificate.evidence()
    # What was missed, and the warnings after it, always stay in view.
    folded = evidence[_OPEN_LINES : len(summary.certificate.sentences()) - 1]
    page = pages.get_template("page.html").render(
        subject=summary.question(),
        verdict=verdict,
        meaning=meaning,
        summary=summary,
        certificate=summary.certificate,
        lines=[*fitted, *(line for line in evidence[1:] if line not in folded)],
        folded=folded,
        tables=[_shown(section) for section in summary.sections() if len(section.table)],
        open_rows=_OPEN_ROWS,
        pictures=pictures(summary),
        left_out=summary.left_out(),
        methods=printable(methods_paragraph(summary)),
        notes=notes,
        command=command and list(map(printable, command.split("\n"))),
    )
    with atomic_write(file, REPORT) as out:
        out.write(page.encode())


def report(
    model: Any,
    X: Any = None,
    y: Any = None,
    file: str | os.PathLike[str] | None = None,
    *,
    level: float = 0.05,
    fdr: float | None = None,
) -> None:
    """Certify a fitted model on the data that it was fitted on, and write the result to `file` as one HTML page.

    A graph has no `y`, and a signal has no `X`.
    """
    if file is None:
        raise ValueError(
            "report needs a file to write, as in report(model, X, y, 'report.html') or file='report.html'."
        )
    check_destination(file, REPORT)
    summary = summarise(model, certify(model, X, y, level=level, fdr=fdr), X, y)
    data = ["None" if X is None else "X", "None" if y is None else "y"]
    if summary.result.kind == "graph":
        data.pop()
    row_values = [f"{name}={name}" for name in summary.result.row_values]
    rate = f"level={level}" if fdr is None else f"fdr={fdr}"
    code = [
        "import parsimon as pm",
        f"model = {_constructor(model)}.fit({', '.join([*data, *row_values])})",
        f"pm.report(model, {', '.join(data)}, file={Path(file).name!r}, {rate})",
    ]
    write_report(summary, file, command="\n".join(code))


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
