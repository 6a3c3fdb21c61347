"""A graph's default rule. The lasso lets an edge in late if other paths offset it, and a criterion may stop before."""

import numpy as np

from parsimon.engine.solution import Limits
from parsimon.runtime.errors import NoSolutionError
from parsimon.tuning.selection import Selection

_GROWTH = 1.5  # times the criterion's edges: a much denser graph is too high a price for a few more


def with_evident_edges(selection: Selection, limits: Limits) -> Selection:
    """The largest of the alphas tried, from the chosen one down, that holds the most of the evident edges."""
    problem, first = selection.problem, selection.chosen
    assert selection.start is not None
    is_evident, edges = problem.evident_edges(), selection.start.values.edges
    most, room = np.count_nonzero(is_evident[*edges.T]), _GROWTH * (len(edges) + 1)
    try:
        stretches = problem.path(selection.alphas[first + 1 :], limits)
        for place in range(first + 1, len(selection.alphas)):
            if most == np.count_nonzero(is_evident):
                break
            point = next(stretches).point(0)
            if len(edges := point.values.edges) > room:
                break
            if (count := np.count_nonzero(is_evident[*edges.T])) > most:
                most, selection = count, selection._replace(chosen=place, start=point)
    except NoSolutionError:
        pass
    return selection
