"""Censored times, and Cox's loss written out term by term, with nothing borrowed from parsimon."""

import cvxpy as cp
import numpy as np


def simulate(rng, n, p, grain=0.0, density=1.0):
    """The first three columns matter. Times are rounded up to the `grain`, which ties them."""
    X = rng.normal(size=(n, p)) * (rng.random((n, p)) < density)
    event, censoring = rng.exponential(np.exp(-X[:, :3] @ [1.0, -0.8, 0.6])), rng.exponential(2, n)
    time = np.minimum(event, censoring)
    return X, np.column_stack([np.ceil(time / grain) * grain if grain else time, event <= censoring])


def partial_likelihood(eta, y, ties="efron", weights=None, strata=None, offset=None):
    """Minus its log, above a perfect fit's, as a weighted mean."""
    (time, event), n = y.T, len(y)
    weights = np.ones(n) / n if weights is None else weights / weights.sum()
    strata, eta = np.zeros(n) if strata is None else strata, eta if offset is None else eta + offset
    terms = [-(weights * event) @ eta]
    for stratum, moment in np.unique(np.column_stack([strata, time])[event > 0], axis=0):
        at_risk = np.flatnonzero((strata == stratum) & (time >= moment))
        is_tied = (time[at_risk] == moment) & (event[at_risk] > 0)
        total, count = weights[at_risk] @ is_tied, is_tied.sum() if ties == "efron" else 1
        for gone in np.arange(count) / count:
            shares = weights[at_risk] * (1 - gone * is_tied) / (total * (1 - gone))
            terms.append(total / count * cp.log_sum_exp(eta[at_risk] + np.log(shares)))
    return cp.sum(cp.hstack(terms))
