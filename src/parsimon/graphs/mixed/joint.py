"""The joint distribution: a mixture of Gaussians with one covariance, and a component for each categorical state."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from parsimon.graphs.mixed.coding import Coding
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array

STATE_LIMIT = 2**16


def state_count(coding: Coding) -> int:
    return math.prod(len(node.levels) for node in coding.categoricals)


def all_states(coding: Coding) -> Array:
    """(states, discrete features), the last node varying fastest."""
    shape = [len(node.levels) for node in coding.categoricals]
    codes = np.indices(shape).reshape(len(shape), math.prod(shape))
    parts = [node.levels[code] for node, code in zip(coding.categoricals, codes, strict=True)]
    return np.hstack([*parts, np.ones((math.prod(shape), 1))])


class Joint(NamedTuple):
    """Given the discrete features y, all features are `y @ means + noise`."""

    marginal: Array  # the log probability of y is `y @ marginal @ y / 2`, less a constant
    means: Array
    root: Array  # the noise in the continuous features is `normal @ root`
    log_volume: float  # of the integral over them

    @classmethod
    def of(cls, coding: Coding, matrix: Array) -> "Joint | None":
        """None unless the continuous variables' precision matrix is positive definite."""
        continuous, discrete = coding.continuous, coding.discrete
        try:
            factor = np.linalg.cholesky(-matrix[np.ix_(continuous, continuous)])
        except np.linalg.LinAlgError:
            return None
        root = np.linalg.inv(factor)
        shifts, means = matrix[np.ix_(discrete, continuous)] @ root.T, np.eye(len(matrix))[discrete]
        means[:, continuous] = shifts @ root
        log_volume = len(continuous) * math.log(2 * math.pi) / 2 - np.log(factor.diagonal()).sum()
        return cls(matrix[np.ix_(discrete, discrete)] + shifts @ shifts.T, means, root, float(log_volume))

    def over(self, states: Array) -> tuple[float, Array]:
        """log Z, and the probability of each of `all_states`."""
        logits = np.einsum("ka,ka->k", states @ self.marginal, states) / 2
        total = float(logsumexp(logits))
        return total + self.log_volume, np.exp(logits - total)


def sample_features(coding: Coding, joint: Joint, count: int, sweeps: int, rng: np.random.Generator) -> Array:
    """(count, size). Exact if the states can be listed, and else from a Gibbs chain for each row."""
    if state_count(coding) <= STATE_LIMIT:
        states = all_states(coding)
        discrete = states[rng.choice(len(states), count, p=joint.over(states)[1])]
    else:
        discrete = _gibbs(coding, joint.marginal, count, sweeps, rng)
    features = discrete @ joint.means
    features[:, coding.continuous] += rng.standard_normal((count, len(joint.root))) @ joint.root
    return features


def _gibbs(coding: Coding, marginal: Array, count: int, sweeps: int, rng: np.random.Generator) -> Array:
    """The continuous variables are integrated out, so that the chains need not pass through them."""
    discrete = np.ones((len(marginal), count))
    places = np.cumsum([0, *(node.levels.shape[1] for node in coding.categoricals)])
    for sweep in range(sweeps + 1):
        for node, first, last in zip(coding.categoricals, places, places[1:], strict=False):
            checkpoint()
            if sweep:
                discrete[first:last] = 0.0
                own = np.einsum("la,ab,lb->l", node.levels, marginal[first:last, first:last], node.levels) / 2
                shares = softmax(node.levels @ marginal[first:last] @ discrete + own[:, None], axis=0)
            else:
                shares = coding.mean[node.columns, None]
            codes = (shares.cumsum(axis=0)[:-1] < rng.random(count)).sum(axis=0)
            discrete[first:last] = node.levels[codes].T
    return discrete.T
