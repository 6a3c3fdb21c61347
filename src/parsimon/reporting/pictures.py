"""The pictures that fit a summary, drawn for a page."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context, rcParamsDefault
from matplotlib.figure import Figure

from parsimon.estimators.display import is_along_line, rule_name
from parsimon.penalties.differences.term import DifferencePenalty
from parsimon.penalties.nuclear.term import LowRank
from parsimon.penalties.owl.penalty import OrderedPenalty
from parsimon.reporting import plots
from parsimon.reporting.fit import FitSummary
from parsimon.reporting.graph import GraphSummary
from parsimon.reporting.plots.coefficients import draw_coefficients
from parsimon.reporting.plots.margins import has_margins
from parsimon.reporting.plots.path import draw_refitted_path
from parsimon.reporting.plots.signal import is_image
from parsimon.reporting.signal import SignalSummary
from parsimon.reporting.summary import Summary

_LARGEST_REFIT = 1000  # nonzero coefficients; past it, refitting for a picture would cost more than the fit
_WIDTH = 4.9  # inches, at which 10-point text can still be read on a phone
# The browser sets the text, so that every script shows. The salt makes the same picture the same bytes.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "parsimon", "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"]}


class Picture(NamedTuple):
    title: str
    caption: str
    draw: Callable[..., Any]
    height: float = 3.3
    is_wide: bool = False

    def address(self) -> str:
        """The picture itself, as the source of an image. The user's own Matplotlib style plays no part."""
        defaults: Any = {key: rcParamsDefault[key] for key in rcParamsDefault if not key.startswith("backend")}
        with rc_context(defaults | _STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            figure, svg = Figure((_WIDTH, self.height), layout="constrained"), io.BytesIO()
            self.draw(ax=figure.add_subplot())
            figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
        return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def pictures(summary: Summary) -> Iterator[Picture]:
    model, certificate = summary.model, summary.certificate
    if isinstance(summary, GraphSummary):
        yield Picture(
            "The network",
            "A line joins columns that the fit links, given all the rest. Wider is stronger. Distances mean little.",
            partial(plots.plot_network, model, certificate=certificate), 4.6, True,
        )  # fmt: skip
    elif isinstance(summary, SignalSummary):
        yield Picture(
            "The signal",
            "The data, the fit and its changes. The penalty shrinks each change, so the fit understates them.",
            partial(plots.plot_signal, model, summary.y, certificate=certificate, name=summary.name), 3.0, True,
        )  # fmt: skip
    else:
        yield from _of_fit(summary)
    if model.scores_ is not None:
        caption = f"Each alpha's score by {rule_name(model)}. Lower is better, and the dashed line is the choice."
        yield Picture("The choice of alpha", caption, partial(plots.plot_scores, model))


def _has_path(summary: FitSummary) -> bool:
    model = summary.model
    return not (
        summary.y is None or isinstance(model.structure_, LowRank) or isinstance(model.penalty, DifferencePenalty)
    )


def left_out(summary: Summary) -> str:
    """A sentence on the pictures that would cost too much, if there are any."""
    if not (isinstance(summary, FitSummary) and _has_path(summary)):
        return ""
    if (count := np.count_nonzero(summary.model.coef_)) <= _LARGEST_REFIT:
        return ""
    what = "The path and the margins are" if has_margins(summary.model) else "The path is"
    return f"{what} left out: the fit has {count:,} nonzero coefficients, and past {_LARGEST_REFIT:,} refits are slow."


def _of_fit(summary: FitSummary) -> Iterator[Picture]:
    model, X, y, certificate = summary.model, summary.X, summary.y, summary.certificate
    spreads = None if X is None else summary.spreads
    coefficients = partial(draw_coefficients, model, spreads, certificate, summary.outputs)
    is_low_rank = isinstance(model.structure_, LowRank)
    if is_low_rank:
        caption = "The size of each component of the fitted matrix, after shrinkage."
        yield Picture("Singular values", caption, partial(plots.plot_singular_values, model, certificate=certificate))
    if is_image(model):
        yield Picture("The image", "The fitted value at each point.", partial(plots.plot_signal, model, y), 4.2, True)
    elif is_along_line(model.penalty):
        yield Picture("Coefficients", "The coefficient of each column, in their order.", coefficients, 3.0, True)
    elif not (is_low_rank and X is None) and model._slopes().any():
        yield Picture("Coefficients", "The selected columns with the largest effects, after shrinkage.", coefficients)
    if isinstance(model.penalty, OrderedPenalty) and model.structure_:
        caption = "The penalty gives the columns of a cluster one magnitude. The ties themselves are not tested."
        yield Picture("Clusters", caption, partial(plots.plot_clusters, model))
    if not _has_path(summary) or left_out(summary):
        return
    caption = "Each line is a coefficient. Columns enter as the penalty weakens, and the largest are named."
    yield Picture("The path", caption, partial(draw_refitted_path, model, X, y, spreads))
    if has_margins(model):
        caption = (
            "How far each column or group that was left out is from entering. "
            "A short bar means that a small change in alpha or in the data could bring it in."
        )
        yield Picture("Witness margins", caption, partial(plots.plot_margins, model, X, y))
