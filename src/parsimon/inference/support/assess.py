"""From a fitted model and its data to the test that suits its items."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from parsimon.inference.support.changes import assess_changes, assess_signal
from parsimon.inference.support.columns import assess_columns
from parsimon.inference.support.design_changes import assess_contrasts
from parsimon.inference.support.edges import assess_edges
from parsimon.inference.support.finding import Assessment, Fitted, Support
from parsimon.inference.support.rank import assess_completion, assess_rank
from parsimon.runtime.errors import Unsupported, check_number

# By the kind of problem, and the kind of its items.
_TESTS: dict[tuple[str, str], Callable[[Fitted, float], Assessment]] = {
    ("regression", "columns"): assess_columns,
    ("regression", "changes"): assess_changes,
    ("regression", "contrasts"): assess_contrasts,
    ("regression", "rank"): assess_rank,
    ("signal", "changes"): assess_signal,
    ("completion", "rank"): assess_completion,
    ("graph", "edges"): assess_edges,
}
_NO_ROWS = "a custom loss has no rows to measure the noise by"


def assess(fitted: Fitted, level: float) -> Assessment:
    """What the data support of a fit. Where there can be no test, nothing is supported, and `untested` says why."""
    problem = fitted.problem
    check_number("level", level, 0, 1, strict=True)
    try:
        if problem.kind == "custom":
            raise Unsupported(_NO_ROWS)
        return _TESTS[problem.kind, problem.items.kind](fitted, level)
    except Unsupported as refusal:
        return _untested(fitted, level, str(refusal))


def _untested(fitted: Fitted, level: float, why: str) -> Assessment:
    def refuse(_: bool) -> NoReturn:
        raise ValueError(f"There is no supported model, as the structure cannot be tested: {why}.")

    problem, point, structure = fitted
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
