"""From a fitted model and its data to the test that suits its items."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from parsimon.inference.support.changes import assess_changes, assess_signal
from parsimon.inference.support.columns import assess_columns
from parsimon.inference.support.completion import assess_completion
from parsimon.inference.support.design_changes import assess_contrasts
from parsimon.inference.support.edges import assess_edges
from parsimon.inference.support.finding import Assessment, Fitted, Support
from parsimon.inference.support.rank import assess_rank
from parsimon.inference.support.rate import ErrorRate
from parsimon.inference.support.shared import assess_shared
from parsimon.runtime.errors import Unsupported

# By the kind of problem, and the kind of its items.
_TESTS_AT_ANY_RATE: dict[tuple[str, str], Callable[[Fitted, ErrorRate], Assessment]] = {
    ("regression", "columns"): assess_columns,
    ("graph", "edges"): assess_edges,
}
# These hold down the chance of any false finding, which is at least the false discovery rate.
_TESTS: dict[tuple[str, str], Callable[[Fitted, float], Assessment]] = {
    ("regression", "changes"): assess_changes,
    ("regression", "contrasts"): assess_contrasts,
    ("regression", "rank"): assess_rank,
    ("signal", "changes"): assess_signal,
    ("series", "changes"): assess_shared,
    ("completion", "rank"): assess_completion,
}
_NO_ROWS = "a custom loss has no rows to measure the noise by"


def assess(fitted: Fitted, rate: ErrorRate) -> Assessment:
    """What the data support of a fit. Where there can be no test, nothing is supported, and `untested` says why."""
    problem = fitted.problem
    try:
        if problem.kind == "custom":
            raise Unsupported(_NO_ROWS)
        kind = problem.kind, problem.items.kind
        found = _TESTS[kind](fitted, rate.level) if kind in _TESTS else _TESTS_AT_ANY_RATE[kind](fitted, rate)
    except Unsupported as refusal:
        found = _untested(fitted, rate.level, str(refusal))
    return found._replace(support=replace(found.support, fdr=rate.level)) if rate.is_fdr else found


def _untested(fitted: Fitted, level: float, why: str) -> Assessment:
    def refuse(_: bool) -> NoReturn:
        raise ValueError(f"There is no supported model, as the structure cannot be tested: {why}.")

    problem, point, structure, _ = fitted
    selected: Any
    if problem.kind == "graph":
        noun, selected = "edge", list(structure)
    elif hasattr(structure, "rank"):
        noun, selected = "component", np.arange(structure.rank)
    else:
        columns = np.unique(problem.engine.features[point.coords[point.values != 0]])
        noun, selected = "column", columns[columns < len(problem.names)]
    support = Support(level=level, noun=noun, supported=selected[:0], suspects=selected, untested=why)
    return Assessment(support.without_tests(), refuse)
