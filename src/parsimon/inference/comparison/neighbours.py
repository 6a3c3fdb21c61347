"""Differences where a group has too few rows to hold all the other columns fixed.

A pair's partial correlation given its ends' neighbours is that given all the rest, so those stand in for them. Only
likely pairs are tested. That cannot add a false finding, since the level is still shared among all pairs.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from parsimon.estimators.graphical import GraphicalLasso
from parsimon.graphs.gaussian.correlations import definite
from parsimon.inference.comparison.contrasts import EdgeTests, SampledUnits, correlation_contrasts
from parsimon.inference.support.partials import Sampling
from parsimon.runtime.errors import Unsupported
from parsimon.runtime.types import Array, Indices

_ROWS_PER_COLUMN = 6  # that is held fixed
_FEWEST_TESTED = 60  # pairs, beside the linked ones
_ROUGH = 1e-4  # the tolerance of fits that only point to neighbours


def _links(problems: Sequence[Any]) -> Array:
    """Each pair's largest weight in the graphs of the two groups and of their mean correlations."""
    rows, matrices = [problem.observations for problem in problems], [problem.correlation for problem in problems]
    links = np.zeros_like(matrices[0])
    for matrix, count in zip([*matrices, np.average(matrices, 0, rows)], [*rows, sum(rows)], strict=True):
        model = GraphicalLasso("ebic", covariance="precomputed", n_samples=count, tol=_ROUGH).fit(definite(matrix))
        first, second = (model.edges_[end].to_numpy(int) for end in ("source", "target"))
        links[first, second] = np.maximum(links[first, second], model.edges_["weight"].abs())
    return np.maximum(links, links.T)


def neighbour_contrasts(problems: Sequence[Any], pairs: Indices, units: SampledUnits) -> Iterator[EdgeTests]:
    """Of the pairs that are linked in either group, and of those whose plain correlations differ most."""
    samplings = [Sampling(problem.nodewise(), problem.evident_noise) for problem in problems]
    if not samplings[0].has_single_columns:
        raise Unsupported("each node must be one column")
    links, most = _links(problems), int(min(problem.observations for problem in problems) / _ROWS_PER_COLUMN)
    changes = np.abs(problems[1].correlation - problems[0].correlation)[*pairs.T]
    is_likely = links[*pairs.T] > 0
    is_likely[np.argsort(-changes)[: max(len(links), _FEWEST_TESTED)]] = True
    for pair in pairs[is_likely]:
        nearness = links[pair].max(axis=0)
        nearness[pair] = 0
        held = np.argsort(-nearness)[: min(most, np.count_nonzero(nearness))]
        groups = [sampling.among([*pair, *held]) for sampling in samplings]
        if not any(found.is_singular for found in groups):
            yield correlation_contrasts(groups, pair[None], units, sampled=0)
