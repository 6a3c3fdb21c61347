"""The pictures that fit a summary, drawn for a page."""

import base64
import io
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context, rcParamsDefault
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from parsimon.estimators.display import rule_name
from parsimon.reporting import plots
from parsimon.reporting.common import Summary
from parsimon.reporting.effects import comparable_effects
from parsimon.reporting.plots import accuracy
from parsimon.reporting.plots.coefficients import draw_coefficients
from parsimon.reporting.plots.edges import edge_intervals
from parsimon.reporting.plots.findings import draw_forest, draw_spectrum
from parsimon.reporting.plots.network import comparison_drawing, network_drawing
from parsimon.reporting.plots.path import draw_refitted_path
from parsimon.reporting.plots.style import MOST_BARS

NO_GLYPH = "Glyph .* missing|Matplotlib currently does not support"  # warnings that an SVG's viewer makes moot
_WIDTH = 4.9  # inches, at which 10-point text can still be read on a phone
# The browser sets the text, so that every script shows. The salt makes the same picture the same bytes.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "parsimon", "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"]}

# Those that set their figure's height, and that the command also writes as files. Each is made from a summary.
DRAWINGS: dict[str, Callable[[Any], Any]] = {
    "network": lambda fit: network_drawing(fit.model, fit.certificate, *fit.drawn_look),
    "intervals": lambda fit: edge_intervals(fit.certificate),
    "compared network": lambda fit: comparison_drawing(fit.comparison, *fit.drawn_look),
    "compared intervals": lambda fit: edge_intervals(fit.comparison),
}


@contextmanager
def own_style() -> Iterator[None]:
    """Within it, the user's own Matplotlib style plays no part."""
    defaults: Any = {key: rcParamsDefault[key] for key in rcParamsDefault if not key.startswith("backend")}
    with rc_context(defaults | _STYLE | {"pdf.fonttype": 42}):  # TrueType, which journals accept and can edit
        yield


class Picture(NamedTuple):
    title: str
    caption: str
    draw: Callable[[Any, Axes], Axes]  # from a summary
    height: float | Callable[[Any], float] = 3.3  # in inches, or that from a summary

    def address(self, summary: Summary) -> str:
        """The picture itself, as the source of an image."""
        with own_style(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", NO_GLYPH)
            height = self.height(summary) if callable(self.height) else self.height
            figure, svg = Figure((_WIDTH, height), layout="constrained"), io.BytesIO()
            self.draw(summary, figure.add_subplot())
            figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
        return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _drawn(name: str) -> Callable[[Any, Axes], Axes]:
    return lambda fit, ax: DRAWINGS[name](fit).draw(ax, may_grow=True)


def _coefficients(fit: Any, ax: Axes) -> Axes:
    return draw_coefficients(fit.presentation, fit.spreads, fit.certificate, ax)


def _held_out(fit: Any) -> accuracy.Predicted:
    _, observed, predictions, weights = fit.accuracy.evaluation.scored
    observed, predictions = observed.reshape(len(weights), -1), predictions.reshape(len(weights), -1)
    if (classes := fit.result.classes) is None:
        return accuracy.Predicted(observed, predictions, weights)
    if len(classes) == 2:
        predictions = np.hstack([1 - predictions, predictions])
    return accuracy.Predicted((observed == np.arange(len(classes))) * 1.0, predictions, weights)


def _forest(fit: Any, ax: Axes) -> Axes:
    certificate = fit.certificate
    effects = comparable_effects(certificate, fit.steps)
    return draw_forest(effects, certificate.measure, bool(certificate.ratio), ax)


def _spectrum(fit: Any, ax: Axes) -> Axes:
    certificate, columns = fit.certificate, fit.spectrum.columns
    items, supported, sets = [fit.item_of(j) for j in columns.tolist()], set(certificate.supported), []
    for members, chances in zip(certificate.twins, certificate.probabilities, strict=True):
        chance_of = dict(zip(members, chances, strict=True))
        if any(along := [chance_of.get(item, 0.0) for item in items]):
            sets.append((certificate.names.get(members[0], members[0]), np.array(along)))
    is_supported = np.array([item in supported for item in items])
    slopes, mean = fit.result.slopes[columns, 0], fit.columns.centre[columns]
    return draw_spectrum(fit.spectrum, slopes, is_supported, sets, mean, ax)


PICTURES = {
    "predictions": Picture(
        "Observed against predicted",
        "Each dot is a row, as predicted by a fit that had not seen it.",
        lambda fit, ax: accuracy.draw_predictions(_held_out(fit), fit.result.loss, ax), 2.8,
    ),
    "roc": Picture(
        "ROC curve",
        "On held-out rows. The dashed line is a guess, and higher is better.",
        lambda fit, ax: accuracy.draw_roc(_held_out(fit), fit.result.classes, ax), 2.6,
    ),
    "calibration": Picture(
        "Calibration",
        "Each dot is a group of held-out rows. On the dashed line, probabilities can be taken at face value.",
        lambda fit, ax: accuracy.draw_calibration(_held_out(fit), fit.result.classes, ax), 2.6,
    ),
    "risk groups": Picture(
        "Survival by predicted risk",
        "Kaplan-Meier curves of held-out rows, by thirds of their predicted risk. Far apart is good.",
        lambda fit, ax: accuracy.draw_risk_groups(_held_out(fit), ax), 2.8,
    ),
    "forest": Picture(
        "Sizes and their intervals",
        "The dashed line is no effect. A number's size is for one unit, or for the step beside its name.",
        _forest, lambda fit: 0.9 + 0.22 * min(len(fit.certificate.effect_rows), MOST_BARS),
    ),
    "spectrum": Picture(
        "Along the spectrum",
        "The fit's coefficients. Each colour is a set that holds an effect, and darker members are likelier.",
        _spectrum, 2.5,
    ),
    "network": Picture(
        "The network",
        "A line joins columns that are linked, given all the rest. Wider is stronger. Distances mean little.",
        _drawn("network"),
    ),
    "intervals": Picture(
        "Edges and their intervals",
        "Where two intervals overlap much, the data do not show which edge is the stronger.", _drawn("intervals"),
    ),
    "compared network": Picture(
        "The two networks",
        "Both show each edge that is found in either, at its own group's size.", _drawn("compared network"),
    ),
    "compared intervals": Picture(
        "Differences and their intervals", "The dashed line is no difference.", _drawn("compared intervals")
    ),
    "signal": Picture(
        "The signal",
        "The data, and the fit with only the changes that they support. Each change lies somewhere in its band.",
        lambda fit, ax: plots.plot_signal(fit.model, fit.y, certificate=fit.certificate, ax=ax), 3.0,
    ),
    "penalised signal": Picture(
        "The penalised fit",
        "The penalty shrinks each change, so this fit understates them. It may also have some that are not real.",
        lambda fit, ax: plots.plot_signal(fit.model, fit.y, ax=ax), 3.0,
    ),
    "series": Picture(
        "The series",
        "Each on its own scale, with its fit. Each change lies somewhere in its band. A row in black is a weighted "
        "sum of them all, less their own noise's memory.",
        lambda fit, ax: plots.plot_signal(fit.model, fit.y, certificate=fit.certificate, ax=ax),
        lambda fit: 1.5 + 0.4 * min(len(fit.names), 8),
    ),
    "image": Picture(
        "The image",
        "The fitted value at each point.",
        lambda fit, ax: plots.plot_signal(fit.model, fit.y, ax=ax), 4.2,
    ),
    "singular values": Picture(
        "Singular values",
        "The size of each component of the fitted matrix, after shrinkage.",
        lambda fit, ax: plots.plot_singular_values(fit.model, certificate=fit.certificate, ax=ax),
    ),
    "profile": Picture("Coefficients", "The coefficient of each column, in their order.", _coefficients, 3.0),
    "coefficients": Picture(
        "Coefficients", "The selected columns with the largest effects, after shrinkage.", _coefficients
    ),
    "clusters": Picture(
        "Clusters",
        "The penalty gives the columns of a cluster one magnitude. The ties themselves are not tested.",
        lambda fit, ax: plots.plot_clusters(fit.model, ax=ax),
    ),
    "path": Picture(
        "The path",
        "Each line is a coefficient. Columns enter as the penalty weakens, and the largest are named.",
        lambda fit, ax: draw_refitted_path(fit.model, fit.X, fit.y, fit.spreads, ax),
    ),
    "margins": Picture(
        "Witness margins",
        "How far each column or group that was left out is from entering. "
        "A short bar means that a small change in alpha or in the data could bring it in.",
        lambda fit, ax: plots.plot_margins(fit.model, fit.X, fit.y, ax=ax),
    ),
}  # fmt: skip


def fit_pictures(summary: Summary, shown: Collection[str]) -> list[Picture]:
    """Those of the penalised fit that are not yet `shown`."""
    chosen = [PICTURES[name] for name in summary.pictures() if name not in shown]
    if summary.result.scores is not None:
        rule = rule_name(summary.model)
        caption = f"Each alpha's score by {rule}. Lower is better, and the dashed line is the choice."
        chosen.append(Picture("The choice of alpha", caption, lambda fit, ax: plots.plot_scores(fit.model, ax=ax)))
    return chosen
