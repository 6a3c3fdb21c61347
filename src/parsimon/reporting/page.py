"""The report: one HTML page that needs no network and no scripts."""

import inspect
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pandas as pd

from parsimon.estimators.display import headline, piece_noun, shown_cells, structure_table
from parsimon.estimators.mixed import MixedGraphicalModel
from parsimon.inference.certificate import SUPPORTED
from parsimon.inference.certify import certify
from parsimon.penalties.base import Penalty
from parsimon.penalties.differences.term import DifferencePenalty
from parsimon.penalties.nuclear.term import LowRank
from parsimon.penalties.owl.penalty import OrderedPenalty
from parsimon.reporting.common import with_findings
from parsimon.reporting.fit import FitSummary
from parsimon.reporting.graph import GraphSummary
from parsimon.reporting.methods import item_noun, methods_paragraph
from parsimon.reporting.pictures import left_out, pictures
from parsimon.reporting.signal import SignalSummary
from parsimon.reporting.summary import Summary, summarise
from parsimon.runtime.errors import counted, listing, printable
from parsimon.runtime.files import REPORT, atomic_write, check_destination

_OPEN_LINES, _OPEN_ROWS = 6, 12  # the rest are folded away
_MOST_ROWS, _MOST_NUMBERS, _LONGEST_TEXT = 500, 6, 2000


class _Table(NamedTuple):
    title: str
    caption: str
    header: list[str]
    kinds: list[str]  # of each column: "number", "status", "reason" or "text"
    rows: list[list[str]]
    cut: str


def _shortened(text: Any) -> str:
    text = printable(text)
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"


def _table(title: str, caption: str, frame: pd.DataFrame) -> _Table:
    cuts, numbers = [], frame.select_dtypes(float).columns
    if len(frame) > _MOST_ROWS:
        if "status" in frame:
            frame = frame.iloc[(frame["status"] != SUPPORTED).to_numpy().argsort(kind="stable")]
        cuts.append(f"{_MOST_ROWS} of {len(frame):,} rows" + ", supported ones first" * ("status" in frame))
    if len(numbers) > _MOST_NUMBERS:
        cuts.append(f"the coefficients of {_MOST_NUMBERS} of {len(numbers):,} outputs")
    frame = frame[:_MOST_ROWS].drop(columns=numbers[_MOST_NUMBERS:])
    frame = frame.loc[:, [any(column) for column in zip(*shown_cells(frame), strict=True)]]
    kinds = [
        name if name in ("status", "reason") else "number" if dtype.kind in "fi" else "text"
        for name, dtype in frame.dtypes.items()
    ]
    rows = [list(map(_shortened, row)) for row in shown_cells(frame, 4)]
    cut = f"This table shows {', and '.join(cuts)}." if cuts else ""
    return _Table(title, caption, list(map(_shortened, frame.columns)), kinds, rows, cut)


def _frames(summary: Summary) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Each table's title, caption and content."""
    if isinstance(summary, GraphSummary):
        caption = "Strongest first."
        if isinstance(summary.model, MixedGraphicalModel):
            caption += " A weight has a sign only between columns that are continuous or have two ordered levels."
        yield "Edges", " ".join([caption, *summary.isolated_lines()]), summary.table()
    elif isinstance(summary, SignalSummary):
        centre = "medians" if summary.model.loss == "absolute" else "means"
        caption = "Slopes are the fit's." if summary.order else f"Clearest first. Levels are the data's own {centre}."
        caption += " A supported change lies from its earliest to its latest place." * bool(
            summary.certificate.intervals
        )
        yield f"{item_noun(summary).capitalize()}s", caption, summary.table()
    else:
        yield from _frames_of_fit(summary)


def _frames_of_fit(summary: FitSummary) -> Iterator[tuple[str, str, pd.DataFrame]]:
    model, certificate = summary.model, summary.certificate
    structure = structure_table(model, summary.outputs)
    if isinstance(model.structure_, LowRank):
        yield "Components", "Largest first.", with_findings(structure, certificate.findings().values())
    elif isinstance(model.penalty, DifferencePenalty):
        noun = str(piece_noun(model.penalty))
        caption = "Neighbouring coefficients that the penalty has made equal." * (noun in ("segment", "region"))
        yield f"{noun.capitalize()}s", caption, structure
        caption = "A change is named by the first place after it." * (certificate.noun == "change point")
        yield "Tests", caption, certificate.table()
        return
    if model._has_design or not isinstance(model.structure_, LowRank):
        caption, table = "In the data's own units, and shrunk towards zero by the penalty.", summary.table()
        if len(classes := getattr(model, "classes_", [])) == 2:
            caption += f" They are log odds of {classes[1]} against {classes[0]}."
        yield "Coefficients", caption, table.drop(columns=["status", "reason"] * (certificate.noun == "component"))
    if isinstance(model.penalty, OrderedPenalty):
        yield "Clusters", f"A cluster's columns share one {'standardized ' * model.standardize}magnitude.", structure


def _subject(summary: Summary) -> str:
    if isinstance(summary, GraphSummary):
        return "Which columns depend on each other?"
    if isinstance(summary, SignalSummary):
        return f"Where does {'the signal' if summary.name is None else summary.name} change?"
    if not summary.model._has_design:
        return "What structure do the data have?"
    names = getattr(summary.y, "columns", [getattr(summary.y, "name", None)])
    return f"Which columns predict {listing([name for name in names if name is not None], 3) or 'the target'}?"


def _verdict(summary: Summary) -> tuple[str, str]:
    """In plain words, and what those mean."""
    certificate, noun = summary.certificate, item_noun(summary)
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
    share = "all" if held == count else f"{held:,} of the" if held else "none of the"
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
    fitted = [headline(summary.model), *(summary.held_out_lines() if isinstance(summary, FitSummary) else ())]
    evidence = summary.certificate.evidence()
    # What was missed, and the warnings after it, always stay in view.
    folded = evidence[_OPEN_LINES : len(summary.certificate.sentences()) - 1]
    page = pages.get_template("page.html").render(
        subject=_subject(summary),
        verdict=verdict,
        meaning=meaning,
        certificate=summary.certificate,
        lines=[*fitted, *(line for line in evidence[1:] if line not in folded)],
        folded=folded,
        tables=[_table(title, caption, frame) for title, caption, frame in _frames(summary) if len(frame)],
        open_rows=_OPEN_ROWS,
        pictures=list(pictures(summary)),
        left_out=left_out(summary),
        methods=printable(methods_paragraph(summary)),
        notes=notes,
        command=command and list(map(printable, command.split("\n"))),
    )
    with atomic_write(file, REPORT) as out:
        out.write(page.encode())


def report(
    model: Any, X: Any = None, y: Any = None, file: str | os.PathLike[str] | None = None, *, level: float = 0.05
) -> None:
    """Certify a fitted model on the data that it was fitted on, and write the result to `file` as one HTML page.

    A graph has no `y`, and a signal has no `X`.
    """
    if file is None:
        raise ValueError(
            "report needs a file to write, as in report(model, X, y, 'report.html') or file='report.html'."
        )
    check_destination(file, REPORT)
    summary = summarise(model, certify(model, X, y, level=level), X, y)
    data = ["None" if X is None else "X", "None" if y is None else "y"][: 1 if isinstance(summary, GraphSummary) else 2]
    weights = ["sample_weight=sample_weight"] * (model._sample_weight is not None)
    code = [
        "import parsimon as pm",
        f"model = {_constructor(model)}.fit({', '.join([*data, *weights])})",
        f"pm.report(model, {', '.join(data)}, file={Path(file).name!r}, level={level})",
    ]
    write_report(summary, file, command="\n".join(code))


def _constructor(model: Any) -> str:
    """The code that makes an estimator or a penalty. A setting that is an array or an object stands as its name."""
    defaults, settings = inspect.signature(type(model)).parameters, []
    for name, value in model.get_params(deep=False).items():
        if isinstance(value, Penalty):
            settings.append(f"{name}={_constructor(value)}")
        elif not (value is None or np.isscalar(value)):
            settings.append(f"{name}={name}")
        elif value != defaults[name].default:
            settings.append(f"{name}={np.asarray(value).item()!r}")
    return f"pm.{type(model).__name__}({', '.join(settings)})"
