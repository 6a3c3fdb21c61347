"""The sizes of a graph's edges: partial correlations, with intervals."""

from typing import Any

import numpy as np

from parsimon.data.whitening import Whitening
from parsimon.inference.support.examination import Examination
from parsimon.inference.support.finding import IN_SET, MISSED, SUPPORTED, Effect, Support
from parsimon.inference.support.partials import Partials, Sampling, Sizes


def edge_effects(
    problem: Any, support: Support, sampling: Sampling, whole: Partials | None, measured: dict[tuple[int, int], Sizes],
    examined: dict[int, Examination], tail: float,
) -> list[Effect]:  # fmt: skip
    """Given all other nodes if `whole` has them, and else given the two ends' neighbours. `measured` came from it."""
    position = {name: node for node, name in enumerate(problem.names)}
    likeliest = {twins[0]: {position[end] for edge in twins for end in edge} for twins in support.twins}

    def size_of(edge: Any) -> Sizes:
        """An edge that stands for a set is not adjusted for its rivals."""
        ends, rivals = (position[edge[0]], position[edge[1]]), likeliest.get(edge, set())
        if ends in measured and not rivals:
            return measured[ends]
        regressions = [examined[end] for end in ends if end in examined]
        whitening = max((own.whitening for own in regressions), key=lambda own: len(own.stages), default=Whitening())
        partials = whole
        if rivals or whitening.stages or partials is None or partials.is_singular:
            others = {node for own in regressions for node in own.members} - rivals
            partials = sampling.among(others.union(ends), whitening)
        return Sizes._make(np.ravel(partials.sizes(np.array([ends]))))

    effects, is_signed = [], problem.is_signed
    for status, edges in (SUPPORTED, support.supported), (MISSED, support.missed), (IN_SET, likeliest):
        sizes = Sizes._make(np.reshape([size_of(edge) for edge in edges], (-1, len(Sizes._fields))).T)
        has_sign = np.array([all(is_signed[position[end]] for end in edge) for edge in edges], dtype=bool)
        has_sign &= sizes.ranks == 1
        sizes = sizes._replace(estimates=np.where(has_sign, sizes.estimates, np.abs(sizes.estimates)))
        lower, upper = sizes.ends(tail)
        rows = np.column_stack([sizes.estimates, np.maximum(lower, np.where(has_sign, -1, 0)), upper]).tolist()
        own = [Effect(edge, size, low, high, status, edge) for edge, (size, low, high) in zip(edges, rows, strict=True)]
        effects += sorted(own, key=lambda effect: -abs(effect.estimate))
    return effects
