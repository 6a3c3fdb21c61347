"""The pictures that fit a summary, drawn for a page."""

import base64
import io
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from matplotlib import rc_context, rcParamsDefault
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from parsimon.estimators.display import rule_name
from parsimon.reporting import plots
from parsimon.reporting.common import Summary
from parsimon.reporting.plots.coefficients import draw_coefficients
from parsimon.reporting.plots.path import draw_refitted_path

_WIDTH = 4.9  # inches, at which 10-point text can still be read on a phone
# The browser sets the text, so that every script shows. The salt makes the same picture the same bytes.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "parsimon", "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"]}


class Picture(NamedTuple):
    title: str
    caption: str
    draw: Callable[[Any, Axes], Axes]  # from a summary
    height: float = 3.3
    is_wide: bool = False

    def address(self, summary: Summary) -> str:
        """The picture itself, as the source of an image. The user's own Matplotlib style plays no part."""
        defaults: Any = {key: rcParamsDefault[key] for key in rcParamsDefault if not key.startswith("backend")}
        with rc_context(defaults | _STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            figure, svg = Figure((_WIDTH, self.height), layout="constrained"), io.BytesIO()
            self.draw(summary, figure.add_subplot())
            figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
        return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _coefficients(fit: Any, ax: Axes) -> Axes:
    return draw_coefficients(fit.presentation, fit.spreads, fit.certificate, ax)


_PICTURES = {
    "network": Picture(
        "The network",
        "A line joins columns that the fit links, given all the rest. Wider is stronger. Distances mean little.",
        lambda fit, ax: plots.plot_network(fit.model, certificate=fit.certificate, ax=ax), 4.6, is_wide=True,
    ),
    "signal": Picture(
        "The signal",
        "The data, the fit and its changes. The penalty shrinks each change, so the fit understates them.",
        lambda fit, ax: plots.plot_signal(fit.model, fit.y, certificate=fit.certificate, ax=ax), 3.0, is_wide=True,
    ),
    "image": Picture(
        "The image",
        "The fitted value at each point.",
        lambda fit, ax: plots.plot_signal(fit.model, fit.y, ax=ax), 4.2, is_wide=True,
    ),
    "singular values": Picture(
        "Singular values",
        "The size of each component of the fitted matrix, after shrinkage.",
        lambda fit, ax: plots.plot_singular_values(fit.model, certificate=fit.certificate, ax=ax),
    ),
    "profile": Picture("Coefficients", "The coefficient of each column, in their order.", _coefficients, 3.0, True),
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


def pictures(summary: Summary) -> list[Picture]:
    chosen = [_PICTURES[name] for name in summary.pictures()]
    if summary.result.scores is not None:
        rule = rule_name(summary.model)
        caption = f"Each alpha's score by {rule}. Lower is better, and the dashed line is the choice."
        chosen.append(Picture("The choice of alpha", caption, lambda fit, ax: plots.plot_scores(fit.model, ax=ax)))
    return chosen
