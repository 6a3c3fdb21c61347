"""`recovery`: the simulated probability of finding the true structure, against the sample size."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from parsimon.planning.recovery_trials import Outcome, make_trial
from parsimon.runtime.errors import NoSolutionError, check_count, check_flag, check_number
from parsimon.runtime.jobs import map_jobs
from parsimon.runtime.progress import Progress
from parsimon.runtime.randomness import generator
from parsimon.runtime.threads import serial_blas
from parsimon.runtime.types import Array, Indices

_THREADED_ENTRIES = 100_000


@dataclass(frozen=True)
class Recovery:
    """For each sample size, the share of simulated studies that found the truth. See docs/planning.md."""

    n_samples: Indices
    probability: Array  # of exactly the true pattern: support and signs, groups, clusters, knots, rank or edges
    lower: Array  # the ends of its Clopper-Pearson interval
    upper: Array
    nothing_false: Array  # of a fit inside the true model
    nothing_missed: Array  # of a fitted model that holds the truth
    unsolvable: Array  # of data with no fit, such as one class only; these count as failures
    draws: int
    level: float
    kinds: dict[str, str]

    def samples_for(self, probability: float = 0.8) -> float:
        """The least size tried from which on the interval lies above `probability`; infinite if there is none."""
        is_short = self.lower < check_number("probability", probability, 0, 1)
        enough = self.n_samples[self.n_samples > self.n_samples[is_short].max(initial=0)]
        return float(enough.min()) if len(enough) else math.inf

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(
            {name: getattr(self, name) for name in self.kinds}, pd.Index(self.n_samples, name="n_samples")
        )

    def __str__(self) -> str:
        table = self.to_frame().loc[:, lambda frame: (frame.columns != "unsolvable") | frame.any()]
        return (
            f"The chance of finding exactly the true structure, with {1 - self.level:.0%} intervals, from "
            f"{self.draws:,} simulated studies of each size:\n{table.to_string(float_format='%.2f')}"
        )


def exact_interval(successes: Array, draws: int, level: float) -> tuple[Array, Array]:
    failures = draws - successes
    lower = betaincinv(np.maximum(successes, 1), failures + 1, level / 2)
    upper = betaincinv(successes + 1, np.maximum(failures, 1), 1 - level / 2)
    return np.where(successes > 0, lower, 0.0), np.where(failures > 0, upper, 1.0)


def recovery(
    coef: Any,
    X: Any = None,
    *,
    n_samples: Any,
    model: Any = None,
    covariance: Any = None,
    signal: bool = False,
    intercept: Any = 0.0,
    noise: Any = 1.0,
    best_alpha: bool = False,
    draws: int = 100,
    level: float = 0.05,
    n_jobs: int | None = None,
    random_state: Any = 0,
    verbose: bool | None = None,
) -> Recovery:
    """Simulate studies from a supposed truth, fit the model to each, and count how often it finds that truth.

    Parameters
    ----------
    coef : array, mapping or fitted graph
        As for `diagnose`. For a `GraphicalLasso` it is the precision matrix; for a mixed graph, a fitted model.
    X : matrix or function, optional
        Pilot rows, which are drawn without replacement while they last, and else with it. Or `X(n, rng)`, a design.
    n_samples : int or list
        The sample sizes to try.
    model : estimator, optional
        What would be fitted, with its rule for alpha. The default is `SparseRegressor(alpha="ebic")`, or the graph.
    covariance : matrix, optional
        Without X the rows are Gaussian, with this covariance or else the identity.
    signal : bool
        `coef` is a signal or an image, and the sample size is how many noisy copies of it are averaged.
    intercept : float or array
    noise : float or function
        Under squared or absolute loss, the standard deviation of Gaussian noise, or `noise(shape, rng)`.
    best_alpha : bool
        Count a success if any of 100 alphas along the path finds the truth: what a perfect rule would reach.
    draws : int
        Studies of each size.
    level : float
        The intervals miss with at most this probability.
    """
    sizes = np.array([check_count("Each of n_samples", n, 1 if signal else 2) for n in np.ravel(n_samples).tolist()])
    if not len(sizes):
        raise ValueError("n_samples must hold at least one sample size.")
    draws, level = check_count("draws", draws), check_number("level", level, 0, 1, strict=True)
    seed = int(generator(random_state).integers(2**63))
    trial = make_trial(coef, X, model, covariance, check_flag("signal", signal), intercept, noise)
    is_oracle = check_flag("best_alpha", best_alpha)

    def run(task: tuple[int, int]) -> Outcome:
        # Seeded by its size and its number, a study is the same whatever else is asked for.
        try:
            return trial.run(task[0], np.random.default_rng([seed, *task]), is_oracle)
        except NoSolutionError:
            return Outcome(False, False, False, True)

    is_small = trial.width * (1 if signal else sizes.max()) < _THREADED_ENTRIES
    with Progress("Simulating", verbose) as progress, serial_blas():
        progress.expect(len(sizes) * draws)
        studies = [(n, i) for n in sizes.tolist() for i in range(draws)]
        outcomes = map_jobs(run, studies, n_jobs, is_small=is_small, progress=progress)
    exact, clean, complete, unsolvable = np.reshape(outcomes, (len(sizes), draws, -1)).sum(axis=1).T
    names = ("probability", "lower", "upper", "nothing_false", "nothing_missed", "unsolvable")
    return Recovery(
        sizes, exact / draws, *exact_interval(exact, draws, level), clean / draws, complete / draws, unsolvable / draws,
        draws, level, dict.fromkeys(names, "estimate"),
    )  # fmt: skip
