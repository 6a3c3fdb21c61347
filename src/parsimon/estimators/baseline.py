"""The baseline hazard of a Cox model, and the survival curves that it gives."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from parsimon.estimators.result import LinearResult
from parsimon.losses.base import exponential
from parsimon.runtime.errors import listing
from parsimon.runtime.types import Array, Indices


@dataclass(frozen=True, eq=False)
class Baseline:
    """The cumulative hazard at a predictor of zero, which steps at each event. It is in order of stratum and time."""

    labels: list[Any] | None  # of the strata, if there are any. One that is not to be named is None
    strata: Indices  # places among those
    times: Array
    log_hazards: Array

    def places(self, strata: Array) -> Indices:
        """Of the strata of some new rows."""
        assert self.labels is not None
        given = pd.Index(strata).astype(object)
        named = np.flatnonzero([label is not None for label in self.labels])
        found = pd.Index([self.labels[i] for i in named], dtype=object).get_indexer(given)
        if (found < 0).any():
            unseen = listing(map(repr, given[found < 0].unique()))
            hint = " A model file withholds text that may name people: number such strata." * (not len(named))
            raise ValueError(f"The model has no baseline for the strata {unseen}.{hint}")
        return named[found]

    def survival(self, eta: Array, places: Indices, times: Array) -> Array:
        """(rows, times)."""
        used, place_of = np.unique(places, return_inverse=True)
        logs = np.empty((len(used), len(times)))
        for out, first, stop in zip(logs, *np.searchsorted(self.strata, [used, used + 1]), strict=True):
            steps = np.append(-np.inf, self.log_hazards[first:stop])
            out[:] = steps[np.searchsorted(self.times[first:stop], times, side="right")]
        return np.exp(-exponential(logs[place_of] + eta[:, None]))


@dataclass(frozen=True, kw_only=True, eq=False)
class SurvivalResult(LinearResult):
    baseline: Baseline

    def with_strata(self, labels: list[Any] | None) -> "SurvivalResult":
        """Under other labels."""
        return replace(self, baseline=replace(self.baseline, labels=labels))
