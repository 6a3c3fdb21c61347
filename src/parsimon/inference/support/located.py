"""From the rows of D that pass a test, or ranges of them, to the change points that are supported."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from parsimon.inference.support.finding import NOISE, Support, split
from parsimon.penalties.differences.items import ChangeItems
from parsimon.runtime.types import Array, Indices

_UNTESTED = "not tested: only differences are"

Ranges = list[tuple[int, int]]  # of rows of D, with both ends included


def located(
    changes: ChangeItems, ranges: Ranges, values: Array, level: float, best: Sequence[int] = ()
) -> tuple[Support, Indices]:
    """Each range supports one selected row in it: one of `best` if there is any, else the largest."""
    selected, sizes = changes.selected(values), np.abs(changes.structure.differences(values))
    sizes[list(best)] = np.inf
    firm, spans, beside = [], [], dict[int, int]()
    for first, last in ranges:
        if len(inside := selected[np.searchsorted(selected, first) : np.searchsorted(selected, last, "right")]):
            firm.append(int(inside[sizes[inside].argmax()]))
            spans.append((first, last))
            beside |= dict.fromkeys(inside.tolist(), firm[-1])
    label = dict(zip(selected.tolist(), changes.named(selected), strict=True))
    reasons = {label[row]: f"cannot be told from the change at {label[other]}" for row, other in beside.items()}
    support = split_changes(changes, values, np.array(firm, dtype=int), level, reasons)
    ends = zip(*(changes.named(end) for end in np.reshape(spans, (-1, 2)).T), strict=True)
    return replace(support, intervals=dict(zip(changes.named(firm), ends, strict=True))), np.array(firm, dtype=int)


def matched(changes: ChangeItems, found: list[Any], values: Array, level: float, is_led: bool) -> Support:
    """Each `Change` of a series takes the place of the fit's nearest knot. One with no knot near it was missed."""
    rows = changes.selected(values)
    knots, labels = rows + changes.structure.order // 2 + 1, changes.named(rows)
    points = np.array([change.point for change in found], dtype=int)
    bounds = np.searchsorted(knots, np.concatenate([[-1], (points[1:] + points[:-1]) / 2, [np.inf]])).tolist()
    reasons, supported, missed = dict.fromkeys(labels, NOISE), list[Any](), list[Any]()
    for change, first, stop in zip(found, bounds, bounds[1:], strict=False):
        near = [knot for knot in range(first, stop) if change.earliest <= labels[knot] <= change.latest]
        reasons |= dict.fromkeys((labels[knot] for knot in near), f"cannot be told from the change at {change.at}")
        (supported if first < stop or is_led else missed).append(change.at)
        if first < stop:
            del reasons[labels[first + int(np.abs(knots[first:stop] - change.point).argmin())]]
    if changes.found.numbers is not None:
        others = set(changes.found.describe(values, changes.names)) - set(labels)
        reasons |= dict.fromkeys(sorted(others), _UNTESTED)
    return Support(
        level=level, noun=changes.noun, supported=supported, suspects=list(reasons), reasons=reasons, missed=missed,
        intervals={change.at: (change.earliest, change.latest) for change in found},
    )  # fmt: skip


def split_changes(changes: ChangeItems, values: Array, firm: Indices, level: float, reasons: dict[Any, str]) -> Support:
    selected = changes.named(changes.selected(values))
    reasons = dict.fromkeys(selected, NOISE) | reasons
    if changes.found.numbers is not None:
        selected = changes.found.describe(values, changes.names)
        reasons = dict.fromkeys(selected, _UNTESTED) | reasons
    return split(selected, changes.named(firm), level, changes.noun, reasons)
