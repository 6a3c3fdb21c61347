"""Figueiredo and Nowak's guarantees for OWL: which columns must cluster, and how large the error is.

Weights are on the library's scale, that of a mean over rows: `n * alpha * weights` are the paper's.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from parsimon.data.design import Units
from parsimon.data.layout import read_design
from parsimon.data.moments import exact_mean
from parsimon.losses.base import as_numbers
from parsimon.numerics.tolerances import TINY
from parsimon.penalties.owl.penalty import OWL, OrderedPenalty, check_owl_weights
from parsimon.runtime.errors import check_choice, check_count, check_number
from parsimon.runtime.threads import slices
from parsimon.runtime.types import Array, Indices

_TILE = 1024
_ROOT_TWO_PI = math.sqrt(2 * math.pi)


class ClusterPairs(NamedTuple):
    """In every solution, `coef[first] == signs * coef[second]`, in the penalised units."""

    first: Indices
    second: Indices
    signs: Indices


class ErrorBound(NamedTuple):
    """The expected error is at most `constant / sqrt(n) + floor`."""

    constant: float
    floor: float  # what the noise bound alone contributes
    standard_error: float = 0.0  # of `constant`, where that is a Monte Carlo estimate

    def at(self, n: int) -> float:
        return self.constant / math.sqrt(check_count("n", n)) + self.floor

    def sample_size(self, error: float) -> int:
        """The fewest rows at which the bound is at most `error`."""
        if check_number("error", error, strict=True) <= self.floor:
            raise ValueError(f"No sample size gives an error of {error:g}: the noise alone allows {self.floor:.6g}.")
        return max(1, math.ceil((self.constant / (error - self.floor)) ** 2))


def _weights(penalty: Any, size: int) -> Array:
    return (penalty if isinstance(penalty, OrderedPenalty) else OWL(penalty)).weights_for(size)


def _reach(y: Any, loss: str, fit_intercept: bool) -> float:
    """A bound on the root mean square of the loss's derivative at any solution."""
    check_choice("loss", loss, ("squared", "absolute"))
    if loss == "absolute":
        return 1.0
    values = as_numbers(np.asarray(y))
    return float(np.sqrt(np.mean((values - fit_intercept * exact_mean(values, np.ones(len(values)))) ** 2)))


def must_cluster(
    X: Any,
    y: Any,
    penalty: Any,
    alpha: float,
    *,
    loss: str = "squared",
    fit_intercept: bool = True,
    standardize: bool = False,
) -> ClusterPairs:
    """The pairs of columns whose coefficients have one magnitude in every solution (Theorems 2.1 and 2.2).

    With `step` the smallest difference between consecutive weights, these are the pairs with
    `rms(y) * rms(x_i - s * x_j) < alpha * step`, or under absolute loss `mean(abs(x_i - s * x_j)) < alpha * step`.
    The condition is sufficient, not necessary. Memory is linear in the number of columns, besides the answer.
    """
    matrix = read_design(X)[0]
    n, p = matrix.shape
    if np.shape(y) != (n,):
        raise ValueError(f"y must have one entry for each of the {n} rows; got shape {np.shape(y)}.")
    step = check_number("alpha", alpha) * -np.diff(_weights(penalty, p)).max(initial=-np.inf)
    summary = matrix.summarise(np.ones(n), standardize)
    scale = Units.of(summary, fit_intercept, True).scale if standardize else None
    radius, shift = step / max(_reach(y, loss, fit_intercept), TINY), summary.centre if fit_intercept else None

    def columns(part: slice) -> Array:
        block = matrix.columns(np.arange(p)[part], shift, scale)
        block = block.toarray() if sp.issparse(block) else block
        return block - fit_intercept * block.mean(axis=1, keepdims=True)

    found = [np.empty((3, 0), dtype=int)]
    tiles = list(slices(p, min(_TILE, max(16, 2**23 // n)))) if step > 0 else []
    for i, left_part in enumerate(tiles):
        left = columns(left_part)
        for right_part in tiles[i:]:
            pairs = _close_pairs(left, columns(right_part), radius, loss == "absolute")
            pairs[:2] += [[left_part.start], [right_part.start]]
            found.append(pairs[:, pairs[0] < pairs[1]])
    pairs = np.hstack(found)
    return ClusterPairs(*pairs[:, np.lexsort(pairs[::-1])])


def _close_pairs(left: Array, right: Array, radius: float, is_absolute: bool) -> Indices:
    """Rows `i`, `j`, `s` with `left[i] - s * right[j]` shorter than `radius`. Inner products rule most pairs out."""
    n = left.shape[1]
    squares, products = (left**2).sum(axis=1)[:, None] + (right**2).sum(axis=1), 2 * left @ right.T
    longest = n * radius if is_absolute else math.sqrt(n) * radius  # an l1 norm is at least the l2 norm
    found = []
    for sign in (1, -1):
        i, j = np.nonzero(np.sqrt(np.maximum(squares * (1 - 1e-13) - sign * products, 0)) < longest)
        for part in slices(len(i), 2**20 // n):
            differences = left[i[part]] - sign * right[j[part]]
            sizes = np.abs(differences).mean(axis=1) if is_absolute else np.sqrt((differences**2).mean(axis=1))
            found.append(np.array([i[part], j[part], np.full(len(sizes), sign)])[:, sizes < radius])
    return np.hstack(found)


def clustering_weights(
    correlation: float, size: int, alpha: float, y: Any = None, *, loss: str = "squared", fit_intercept: bool = True
) -> Array:
    """Linear weights, ending at 1, under which standardized columns cluster if their correlation is larger in size.

    These are Corollaries 2.1 to 2.4 solved for the weights' step. Squared loss needs `y`.
    """
    if loss == "squared" and y is None:
        raise ValueError("Under squared loss the weights depend on y.")
    distance = math.sqrt(2 - 2 * check_number("correlation", correlation, 0, 1))
    step = _reach(y, loss, fit_intercept) * distance / check_number("alpha", alpha, strict=True)
    return 1 + step * np.arange(check_count("size", size))[::-1]


def _mixing(mixing: Any, size: int) -> Any:
    matrix = sp.eye_array(size, format="csr") if mixing is None else sp.csr_array(mixing, dtype=float)
    if matrix.ndim != 2 or matrix.shape[1] != size or not np.isfinite(matrix.data).all():
        raise ValueError(f"mixing must be a finite matrix with {size} columns; got shape {matrix.shape}.")
    return matrix


def error_bound(weights: Any, l1_norm: float, noise_bound: float = 0.0, *, mixing: Any = None) -> ErrorBound:
    """Theorem 3.1: a bound on the expected `norm(mixing @ (coef - truth))` of a fit under `noise_bound`.

    The design is `Z @ mixing` for a standard Gaussian `Z`. The truth has at most this `l1_norm` (the paper's
    `sqrt(s)`), and must itself meet the noise bound. If `mixing` repeats columns up to sign, this is Corollary 3.1, on
    the signed sums over each set of copies. With no `mixing` it is Theorem 1.1, on `norm(coef - truth)`, which also
    covers repeated columns if the weights strictly decrease and the truth is equal, up to sign, across copies.
    """
    weights = check_owl_weights(weights)
    matrix = _mixing(mixing, len(weights))
    if matrix.shape[0] < 2:
        raise ValueError("The bound needs at least 2 distinct columns.")
    spread = abs(matrix).sum(axis=0).max() * weights[0] / weights.mean() * math.sqrt(math.log(matrix.shape[0]))
    constant = _ROOT_TWO_PI * 4 * math.sqrt(2) * check_number("l1_norm", l1_norm) * spread
    return ErrorBound(float(constant), _ROOT_TWO_PI * check_number("noise_bound", noise_bound))


def width_bound(
    weights: Any,
    radius: float,
    noise_bound: float = 0.0,
    *,
    mixing: Any = None,
    draws: int = 1000,
    random_state: Any = 0,
) -> ErrorBound:
    """Theorems 3.2 to 3.4: the same error, by the Gaussian width of the OWL ball of this `radius`, the truth's norm.

    It is sharper than `error_bound`, but its constant is a Monte Carlo estimate.
    """
    penalty = OWL(check_owl_weights(weights))
    matrix, rng = _mixing(mixing, len(penalty.weights)), np.random.default_rng(random_state)
    widths = [
        penalty.dual_norm(rng.standard_normal(matrix.shape[0]) @ matrix) for _ in range(check_count("draws", draws, 2))
    ]
    factor = _ROOT_TWO_PI * 2 * check_number("radius", radius)
    floor = _ROOT_TWO_PI * check_number("noise_bound", noise_bound)
    return ErrorBound(factor * float(np.mean(widths)), floor, factor * float(np.std(widths, ddof=1)) / math.sqrt(draws))
