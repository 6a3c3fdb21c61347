"""The search for the reference model, repeated for whatever dependence the rows turn out to have."""

import numpy as np

from parsimon.data.dependence import SCREEN, Explanation, Inquiry
from parsimon.data.responses import Responses
from parsimon.data.serial import is_white
from parsimon.data.whitening import Whitening
from parsimon.inference.support.likelihoods import Likelihood
from parsimon.inference.support.pool import Fit, Members
from parsimon.inference.support.search import Search, changed
from parsimon.inference.support.working import Working
from parsimon.runtime.errors import Unsupported
from parsimon.runtime.types import Array

_PROBES = 3  # parts that stand for X, if the reference model has none
_EXPANSIONS = 3
_LOOKED_AT = 40  # of the selected parts, while the noise is still open
_MANY = 150  # coefficients: so many are a category's levels, which may well follow the rows' order
_MOST_WORK = 2e11  # the rows times the square of a model's coefficients


def allowing_for_dependence(plain: Search, selected: list[int], alarm: float) -> Search:
    """`plain` has taken the rows to be independent, and is returned if they are."""
    noise = plain.candidates.noise
    if noise is None or noise.schedule is None:
        return plain
    schedule, likelihood = noise.schedule, plain.likelihood
    is_grouped = schedule.clusters is not None or schedule.dates is not None
    if not (is_grouped or noise.has_order):
        return plain
    fitted, index, columns = _predictions(plain)
    if not is_grouped and _looks_independent(plain, fitted, [index, columns], alarm):
        return plain
    # A model that dependence has let overfit would vouch for itself, so other losses start from the empty one.
    found, expanded_at = plain, plain.kept
    for _ in range(1 if likelihood.is_exact else _EXPANSIONS):
        last, found = found, _Round(plain, selected, expanded_at, alarm).search(found.fit.members, index)
        if found is plain and not set(plain.fit.members) <= set(last.fit.members):
            return last  # dependence that explained some of its members away does not cease by that
        clear = changed(found.kept, None, *found.passing(found.strict))
        if clear == expanded_at or (found is plain and expanded_at != plain.kept):
            break
        expanded_at = clear
    return found


def _predictions(search: Search) -> tuple[Array, Array, Array]:
    """Of the reference model; of what stands for X, which is that or else the nearest parts; and some columns."""
    fits, responses = [search.fit], len(search.pool.total)
    if len(search.fit.members) == len(search.kept):
        nearest = search.pool.parts[np.argsort(-search.model.gains()[0], kind="stable")[:_PROBES]]
        fits.append(Fit(search.pool, changed(search.kept, None, *nearest.tolist())))
    coords = fits[-1].coefficients()[0]
    coefs = np.zeros((len(fits), responses, len(coords)))
    for fit, own in zip(fits, coefs, strict=True):
        used, spans = fit.coefficients()
        own[:, np.searchsorted(coords, used)] = fit.effects.T @ spans
    columns = np.searchsorted(coords, search.pool.coords[search.pool.starts[search.fit.places[:_PROBES]]])
    coefs = np.vstack([*coefs, columns[:, None] == np.arange(len(coords))])
    fitted, columns = np.split(search.likelihood.design.predict(coords, coefs), [len(fits) * responses])
    return fitted[:responses], fitted[-responses:], columns.sum(axis=1)


def _looks_independent(search: Search, fitted: Array, others: list[Array], alarm: float) -> bool:
    """White residuals are not enough: columns that follow the time may have taken up what else would show in them."""
    likelihood, noise = search.likelihood, search.candidates.noise
    assert noise is not None and noise.schedule is not None
    schedule, alarm = noise.schedule, min(SCREEN, 5 * alarm) / len(likelihood.targets)
    residuals = (likelihood.pulls - likelihood.curvature.times(fitted)) / np.sqrt(likelihood.weights)
    looked_at = [residuals] if search.fit.dimension > _MANY else [residuals, likelihood.targets, *others]
    series = np.concatenate([values.reshape(-1, schedule.size) for values in looked_at])
    return bool(is_white(series[:, schedule.order], schedule.ages, alarm).all())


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
        rows = schedule.size if schedule.clusters is None and schedule.dates is None else noise.counts.sum()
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
        if len(coords) > _MANY and len(coords) ** 2 * self._pulls[0].size > _MOST_WORK:
            raise Unsupported(f"the rows are dependent, and {len(coords):,} coefficients are too many to allow for it")
        if not len(coords):
            return Explanation(members, np.empty((0, *self._pulls.shape[1:])), charge)
        return Explanation(
            members, self._curvature.root_times(self._base.design.predict(coords, np.eye(len(coords)))), charge
        )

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
