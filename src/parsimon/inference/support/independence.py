"""The first look at rows that have no clusters or dates: is there any sign that their order matters?"""

import numpy as np

from parsimon.data.block import Curvature
from parsimon.data.dependence import SCREEN
from parsimon.data.design import Design
from parsimon.data.schedule import Schedule
from parsimon.inference.support.pool import Fit
from parsimon.inference.support.search import Search, changed
from parsimon.numerics.linalg import solve_semidefinite
from parsimon.runtime.types import Array, Indices

MANY_COEFFICIENTS = 150  # so many are a category's levels, which may well follow the rows' order
_MOST_SET_ASIDE = 2000  # columns, whose Gram matrix is dense
_WIDER = 5  # times the false alarms of the closer look, so that this one hides little from it
_PROBES = 3  # parts that stand for X, if the reference model has none
_LEAST_NOISE = 1e-6  # of a series' size: far above what rounding leaves of one that is wiped out


def predictions(search: Search) -> tuple[Array, Array, Array]:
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


def looks_independent(search: Search, schedule: Schedule, fitted: Array, others: list[Array], alarm: float) -> bool:
    """White residuals are not enough: columns that follow the time may have taken up what else would show in them."""
    likelihood = search.likelihood
    alarm = min(SCREEN, _WIDER * alarm) / len(likelihood.targets)
    residuals = (likelihood.pulls - likelihood.curvature.times(fitted)) / np.sqrt(likelihood.weights)
    if search.fit.dimension > MANY_COEFFICIENTS:
        looked_at, set_aside = [residuals], search.fit.members
    else:
        looked_at, set_aside = [residuals, likelihood.targets, *others], search.kept
    series = np.concatenate([values.reshape(-1, schedule.size) for values in looked_at])
    if schedule.are_white(series, alarm):
        return True
    columns = search.candidates.model_columns(set_aside)
    if not likelihood.design.units.intercept < len(columns) <= _MOST_SET_ASIDE:
        return False
    return schedule.are_white(_beside(likelihood.design, columns, series), alarm)


def _beside(design: Design, columns: Indices, series: Array) -> Array:
    """With white noise in place of what these columns span. Then a series that is white beside them is white.

    Plain residuals are not: with a level for each run of `m` rows, neighbours have a correlation near `-1 / m`.
    """
    design, rows = Design(design.matrix, design.units, 1), series.shape[1]
    both = np.concatenate([series, np.random.default_rng(0).standard_normal(series.shape)])[:, None]
    gram = design.gram(columns, Curvature(np.ones((1, rows))))
    products = design.total(lambda piece, values: piece.block(columns).correlate(values), both)
    coefs = np.ascontiguousarray(solve_semidefinite(gram, products.T).T)
    fitted, noise = np.split(design.predict(columns, coefs)[:, 0], 2)
    residuals = series - fitted
    variances = np.square(residuals).sum(axis=1) / max(rows - len(columns), 1)
    variances += _LEAST_NOISE**2 * np.square(series).mean(axis=1)
    return residuals + np.sqrt(variances)[:, None] * noise
