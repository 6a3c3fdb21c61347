"""The search for the reference model, repeated for whatever dependence the rows turn out to have."""

import numpy as np

from parsimon.data.dependence import Explanation, Inquiry
from parsimon.data.responses import Responses
from parsimon.data.whitening import Whitening
from parsimon.inference.support.independence import MANY_COEFFICIENTS, looks_independent, predictions
from parsimon.inference.support.likelihoods import Likelihood
from parsimon.inference.support.pool import Fit, Members
from parsimon.inference.support.search import Search, changed
from parsimon.inference.support.tempering import tempered_if_weak
from parsimon.inference.support.working import Working
from parsimon.runtime.errors import Unsupported
from parsimon.runtime.types import Array

_EXPANSIONS = 3
_LOOKED_AT = 40  # of the selected parts, while the noise is still open
_MOST_WORK = 2e11  # the rows times the square of a model's coefficients


def allowing_for_dependence(plain: Search, selected: list[int], alarm: float) -> Search:
    """`plain` has taken the rows to be independent, and is returned if they are."""
    noise = plain.candidates.noise
    if noise is None or noise.schedule is None:
        return plain
    schedule = noise.schedule
    if not (schedule.is_grouped or noise.has_order):
        return plain
    fitted, index, columns = predictions(plain)
    if not schedule.is_grouped and looks_independent(plain, schedule, fitted, [index, columns], alarm):
        return plain
    return tempered_if_weak(plain, _whitened(plain, selected, index, alarm), selected)


def _whitened(plain: Search, selected: list[int], index: Array, alarm: float) -> Search:
    # A model that dependence has let overfit would vouch for itself, so other losses start from the empty one.
    found, expanded_at = plain, plain.kept
    for _ in range(1 if plain.likelihood.is_exact else _EXPANSIONS):
        last, found = found, _Round(plain, selected, expanded_at, alarm).search(found.fit.members, index)
        if found is plain and not set(plain.fit.members) <= set(last.fit.members):
            return last  # dependence that explained some of its members away does not cease by that
        clear = changed(found.kept, None, *found.passing(found.strict))
        if clear == expanded_at or (found is plain and expanded_at != plain.kept):
            break
        expanded_at = clear
    return found


class _Round:
    """With the loss expanded at one model."""

    def __init__(self, plain: Search, selected: list[int], expanded_at: Members, alarm: float) -> None:
        self._plain, self._selected, self._expanded_at, self._alarm = plain, selected, expanded_at, alarm
        self._base: Likelihood = plain.likelihood.at(plain.candidates.distinct(plain.likelihood, expanded_at))
        self._curvature, self._pulls, self._shortfall = self._base.working()

    def search(self, members: Members, index: Array) -> Search:
        plain, base, noise = self._plain, self._base, self._plain.candidates.noise
        assert noise is not None and noise.schedule is not None
        roots = self._curvature.root()
        schedule = noise.schedule.suited_to(base.targets)
        # A row that counts several times is still one point of a series, or its noise would pass for a season.
        rows = noise.counts.sum() if schedule.is_grouped else schedule.size
        responses = Responses(self._pulls / roots, roots, base.targets, schedule, float(rows), base.width, self._alarm)
        fit = plain.fit if members == plain.fit.members else Fit(plain.candidates.pool(base, members), members)
        first = self._model(members, plain.charge(fit))
        inquiry = Inquiry(responses, self._model(plain.kept, 0.0), first, index, self._choose, noise.has_order)
        whitening, model = inquiry.result()
        if not whitening.stages:
            return plain
        search = Search(self._likelihood(whitening), plain.candidates, plain.tail, plain.strict, plain.kept)
        return search.run(list(model.key), self._selected)

    def _model(self, members: Members, charge: float) -> Explanation:
        coords = self._plain.candidates.distinct(self._base, members)
        if len(coords) > MANY_COEFFICIENTS and len(coords) ** 2 * self._pulls[0].size > _MOST_WORK:
            raise Unsupported(f"the rows are dependent, and {len(coords):,} coefficients are too many to allow for it")
        if not len(coords):
            return Explanation(members, np.empty((0, *self._pulls.shape[1:])), charge)
        columns = self._base.design.predict(coords, np.eye(len(coords)))
        return Explanation(members, self._curvature.root_times(columns), charge)

    def _choose(self, whitening: Whitening, start: Explanation, caution: float) -> Explanation:
        plain = self._plain
        search = Search(self._likelihood(whitening), plain.candidates, plain.tail**caution, plain.strict, plain.kept)
        search.run(list(start.key), [*plain.fit.members, *self._selected[:_LOOKED_AT]], is_thorough=False)
        return self._model(search.fit.members, plain.charge(search.fit))

    def _likelihood(self, whitening: Whitening) -> Likelihood:
        likelihood = Working(self._base, whitening)
        if self._shortfall > 1:  # classes that nearly separate leave residuals smaller than their noise
            fit = Fit(self._plain.candidates.pool(likelihood, self._expanded_at), self._expanded_at)
            likelihood.total = likelihood.total + (self._shortfall - 1) * fit.squares
        return likelihood
