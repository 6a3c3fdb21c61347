"""From a score's jackknife to an interval for the fitted model's score on new rows.

Each score stands for an error: one less the score, or the score itself. The interval is built on the error's log.
"""

import math

import numpy as np
from scipy.special import stdtrit

from parsimon.inference.evaluation.scores import Answers
from parsimon.runtime.types import Array

_SHARES = ("auc", "accuracy", "concordance")
_MOST_INFLATION = 2.0  # of a variance under cross-validation, where two rows each help to predict the other
# These were set by simulation, in the designs of benchmarks/evaluation.py. They concern the log of the error.
_DRIFT = 0.1  # at full optimism, the standard deviation between fits on rows that mostly overlap
_LEARNING = 1.25  # the most that more rows gain, over their share and the fall to the apparent error
_MOST_OPTIMISM = 0.9  # a fit that passes through its rows says no more by coming closer


def _error(name: str, score: Array) -> Array:
    if name == "rmse":
        return score**2
    return score if name == "brier" else 1 - score


def _score(name: str, error: Array) -> Array:
    return np.sqrt(error) if name == "rmse" else _error(name, error)


def _wilson(share: float, trials: float, quantile: float) -> Array:
    """Unlike a share plus or minus its standard error, it has some width at 0 and at 1."""
    prior = quantile**2 / trials  # the weight of one half, beside that of the share
    reach = math.sqrt(prior * share * (1 - share) + prior**2 / 4)
    return np.clip((share + prior / 2 + np.array([-reach, reach])) / (1 + prior), 0, 1)


def _variance(left_out: Array) -> float:
    return float((len(left_out) - 1) * left_out.var())


def interval(
    name: str, jackknifed: Array, answers: Answers, level: float, apparent: float | None = None, unseen: float = 0.0
) -> tuple[float, float]:
    """After cross-validation, `apparent` is the fitted model's score on its own rows, of which each fold's fit lacked
    the share `unseen`."""
    errors = np.maximum(_error(name, jackknifed), 0)
    error, left_out = errors[0], errors[1:][np.isfinite(errors[1:])]
    if len(left_out) < 2 or not np.isfinite(error):
        return np.nan, np.nan
    quantile = stdtrit(len(left_out) - 1, 1 - level / 2)
    optimism = 0.0
    if apparent is not None and error > 0:
        optimism = float(np.clip(np.nan_to_num(1 - _error(name, np.array(apparent)) / error), 0, 1))
    ends = _sampling_ends(name, error, left_out, answers, quantile, 1 + (_MOST_INFLATION - 1) * optimism)
    if optimism:
        ends = _for_the_whole_fit(error, ends, quantile, optimism, unseen)
    low, high = np.sort(_score(name, np.minimum(ends, 1) if name in _SHARES else ends))
    return float(low), float(high)


def _sampling_ends(
    name: str, error: float, left_out: Array, answers: Answers, quantile: float, inflation: float
) -> Array:
    variance = _variance(left_out)
    if name in _SHARES:
        trials = answers.trials(name)
        if not 0 < error < 1:  # the jackknife sees no spread, nor how alike a cluster's rows are
            trials *= answers.unit_count / answers.data.size
        elif variance:
            trials = min(trials, error * (1 - error) / variance)
        return _wilson(min(error, 1.0), trials / inflation, quantile)
    if not error:
        return np.zeros(2)
    return error * np.exp(np.array([-1, 1]) * quantile * math.sqrt(inflation * variance) / error)


def _for_the_whole_fit(error: float, ends: Array, quantile: float, optimism: float, unseen: float) -> Array:
    """The fit on all rows is another than the folds' fits, and on average better. Both matter more if it overfits."""
    reach = np.hypot(np.log(ends / error), quantile * _DRIFT * math.sqrt(optimism))
    gain = -_LEARNING * unseen * math.log1p(-min(optimism, _MOST_OPTIMISM))
    return error * np.exp([-reach[0] - gain, reach[1]])


def is_gain_sure(jackknifed: Array, baseline: Array, level: float) -> bool:
    """Whether a score is above the baseline's by more than the noise that they do not share."""
    gains = jackknifed - baseline
    left_out = gains[1:][np.isfinite(gains[1:])]
    if len(left_out) < 2:
        return False
    reach = stdtrit(len(left_out) - 1, 1 - level / 2) * math.sqrt(_MOST_INFLATION * _variance(left_out))
    return bool(gains[0] > reach > 0)
