"""Plots of predictions for rows that were held out, against what those rows had."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import roc_curve

from parsimon.reporting.plots import style
from parsimon.reporting.plots.style import BLUE, INK, ORANGE, PALETTE, SLATE
from parsimon.runtime.types import Array, Indices

_MOST_DOTS = 1000
_FEW_DOTS = 200  # with more, the eye no longer finds their mean
_MOST_BINS, _FEWEST_BINS, _ROWS_IN_BIN = 10, 3, 30
_RISKS = {"lowest third": BLUE, "middle third": SLATE, "highest third": ORANGE}


class Predicted(NamedTuple):
    """Both arrays are (rows, outputs). Classes are indicators, and survival is observed as a time and an event."""

    observed: Array
    predictions: Array
    weights: Array


def _spread_evenly(count: int, most: int) -> Indices:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def _bins(predictions: Array, count: int) -> Indices:
    """From 0 up, with about as many rows in each. Equal predictions share a bin."""
    return np.searchsorted(np.quantile(predictions, np.arange(1, count) / count), predictions)


def binned_means(observed: Array, predictions: Array, weights: Array) -> tuple[Array, Array]:
    """The mean prediction, and the mean of what was observed, among rows with similar predictions."""
    count = int(np.clip(len(weights) // _ROWS_IN_BIN, _FEWEST_BINS, _MOST_BINS))
    bins = np.unique(_bins(predictions, count), return_inverse=True)[1]
    totals = np.bincount(bins, weights)
    return np.bincount(bins, weights * predictions) / totals, np.bincount(bins, weights * observed) / totals


def _diagonal(ax: Axes, low: float, high: float) -> Any:
    return ax.plot([low, high], [low, high], color=INK, linewidth=0.8, linestyle="--")[0]


def draw_predictions(found: Predicted, loss: Any, ax: Axes) -> Axes:
    """Observed against predicted. Several outputs are pooled, each in its own standard deviations."""
    observed, predictions, weights = found
    ax, unit = style.axes(ax), ""
    if (outputs := observed.shape[1]) > 1:
        centres, spreads = observed.mean(axis=0), observed.std(axis=0)
        spreads[spreads == 0] = 1
        observed, predictions = (observed - centres) / spreads, (predictions - centres) / spreads
        unit = " (standardized)"
    observed, predictions, weights = observed.ravel(), predictions.ravel(), np.repeat(weights, outputs)
    shown = np.argsort(predictions)[_spread_evenly(len(observed), _MOST_DOTS)]
    is_crowded = len(observed) > _FEW_DOTS
    look: dict[str, Any] = {"color": SLATE, "markersize": 3} if is_crowded else {"color": BLUE, "markersize": 6}
    ax.plot(predictions[shown], observed[shown], ".", markeredgewidth=0, **look)
    entries = [(_diagonal(ax, predictions.min(), predictions.max()), "perfect")]
    if is_crowded and not loss.is_robust:  # a median or a quantile does not aim at the mean
        (means,) = ax.plot(*binned_means(observed, predictions, weights), "o-", color=BLUE, markersize=4)
        entries.append((means, "mean of similar predictions"))
    if not loss.is_residual:  # the spread of counts and amounts grows with their mean
        ax.set_xscale("function", functions=(_signed_root, _signed_square))
        ax.set_yscale("function", functions=(_signed_root, _signed_square))
        ax.set(xticks=_square_ticks(*ax.get_xlim()), yticks=_square_ticks(*ax.get_ylim()))
        unit = " (square-root scale)"
    style.legend(ax, entries)
    ax.set(xlabel=f"predicted{unit}", ylabel=f"observed{unit}")
    style.note_cut(ax, len(shown), len(observed), "dots are a sample of {}")
    return ax


def _square_ticks(low: float, high: float) -> Array:
    """Evenly spaced on a square-root scale."""
    ticks = np.square(MaxNLocator(5).tick_values(np.sqrt(max(low, 0)), np.sqrt(high)))
    return ticks[(low <= ticks) & (ticks <= high)]


def _signed_root(values: Any) -> Any:
    return np.sign(values) * np.sqrt(np.abs(values))


def _signed_square(values: Any) -> Any:
    return values * np.abs(values)


def _by_class(found: Predicted, classes: Sequence[Any]) -> Iterator[tuple[Array, Array, str, str]]:
    """What was observed, the probabilities, a colour and a label: for the second of two classes, or the commonest."""
    counts = found.observed.sum(axis=0)
    shown = np.sort(np.argsort(-counts, kind="stable")[: len(PALETTE)])
    if len(classes) == 2:
        shown = shown[1:]
    labels = style.distinct_labels([classes[k] for k in shown], 16)
    for k, colour, label in zip(shown, PALETTE, labels, strict=False):
        if 0 < counts[k] < len(found.weights):  # a test file may lack a class
            yield found.observed[:, k], found.predictions[:, k], colour, label


def _class_legend(ax: Axes, entries: list[tuple[Any, str]], classes: Sequence[Any]) -> None:
    if len(classes) > 2:
        style.legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1), borderaxespad=0)
        style.note_cut(ax, len(entries), len(classes), "commonest of {} classes")


def draw_roc(found: Predicted, classes: Sequence[Any], ax: Axes) -> Axes:
    """With several classes, each is set against the rest."""
    ax, entries = style.axes(ax), []
    _diagonal(ax, 0, 1)
    for observed, probabilities, colour, label in _by_class(found, classes):
        false, true, _ = roc_curve(observed, probabilities, sample_weight=found.weights)
        kept = _spread_evenly(len(true), _MOST_DOTS)
        entries.append((ax.plot(false[kept], true[kept], color=colour, linewidth=1.8)[0], label))
    ax.set(xlabel="1 - specificity", ylabel="sensitivity")
    _class_legend(ax, entries, classes)
    return ax


def draw_calibration(found: Predicted, classes: Sequence[Any], ax: Axes) -> Axes:
    ax, entries = style.axes(ax), []
    _diagonal(ax, 0, 1)
    for observed, probabilities, colour, label in _by_class(found, classes):
        (line,) = ax.plot(*binned_means(observed, probabilities, found.weights), "o-", color=colour, markersize=4)
        entries.append((line, label))
    which = f" of {style.label(classes[1], 16)}" if len(classes) == 2 else ""
    ax.set_xlabel(f"predicted probability{which}", **style.name_font())
    ax.set_ylabel("observed share")
    _class_legend(ax, entries, classes)
    return ax


def kaplan_meier(times: Array, events: Array, weights: Array) -> tuple[Array, Array]:
    """Each distinct time, and the estimated chance of no event up to and including it."""
    distinct, place = np.unique(times, return_inverse=True)
    at_risk = np.bincount(place, weights)[::-1].cumsum()[::-1]
    return distinct, np.cumprod(1 - np.bincount(place, weights * events) / at_risk)


def draw_risk_groups(found: Predicted, ax: Axes) -> Axes:
    """Survival curves for the thirds of the predicted risk."""
    ax, entries = style.axes(ax), []
    thirds = _bins(found.predictions[:, 0], len(_RISKS))
    for third, (label, colour) in enumerate(_RISKS.items()):
        if not (rows := thirds == third).any():
            continue
        durations, events = found.observed[rows].T
        times, survival = kaplan_meier(durations, events, found.weights[rows])
        kept = _spread_evenly(len(times), _MOST_DOTS)
        (line,) = ax.plot([0, *times[kept]], [1, *survival[kept]], color=colour, drawstyle="steps-post", linewidth=1.8)
        entries.append((line, label))
    style.legend(ax, entries)
    ax.set(xlabel="time", ylabel="share without the event", ylim=(0, 1.03))
    return ax
