"""The graphical lasso on one covariance matrix: split into components, and followed along a path."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from parsimon.engine.composite import Point
from parsimon.engine.solution import Limits, Stretch
from parsimon.graphs.base import REFIT_RIDGE, GraphEngine, GraphFit, pairs
from parsimon.graphs.gaussian.definite import inverse_of, log_determinant
from parsimon.graphs.gaussian.descent import SINGLE_SWEEPS, DualAscent, Solved, solve_from_afar, solve_unpenalised
from parsimon.graphs.gaussian.gap import block_norms, gap_from_scratch, trace_product
from parsimon.graphs.gaussian.passes import add_submatrix, largest_ratio, link_components, move_towards
from parsimon.graphs.gaussian.pieces import assemble, bundle, components, gather_rows
from parsimon.graphs.gaussian.state import RowMatrix, Thresholds
from parsimon.numerics.cholesky import copy_submatrix
from parsimon.problems.base import single
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.types import Array, Indices, Sparse

_REFIT_SWEEPS = 300
# Single precision serves a W of at least this size, for at most this accuracy, under a penalty or residual variances
# that keep it this far from singular.
_SINGLE_SIZE, _SINGLE_TOL, _SINGLE_PENALTY = 250, 5e-5, 0.02
_QUICK = 4  # such a refit is well conditioned, so it may stop at this many times the change, within the same error
_EXACT = Limits(1e-12)


class _Piece(NamedTuple):
    variables: Indices
    dual: Array
    regressions: RowMatrix


@dataclass
class GaussianEngine(GraphEngine):
    """Variables are ordered by node, rotated to be uncorrelated within it, and scaled to a mean variance of 1 there.

    A fit's parameters are its sparse precision matrix in these variables.
    """

    sample: Array
    thresholds: Thresholds  # at alpha 1
    basis: Sparse  # the variables are `(x - mean) @ basis`
    mean: Array
    observations: float

    def __post_init__(self) -> None:
        sizes, weights = np.diff(self.thresholds.starts), self.thresholds.weights
        self.node_of, self._sizes = self.thresholds.node_of, sizes
        self._refits: list[_Piece] = []  # the last one's large pieces, from which the next starts
        if len(weights) == 1:
            self.count = int(sizes.sum() ** 2 - sizes @ sizes) // 2
        else:
            self.count = int(sizes @ np.triu((weights > 0) & (weights < np.inf), 1) @ sizes)

    @cached_property
    def _norms(self) -> Array:
        return block_norms(self.sample, self.thresholds)

    @cached_property
    def _largest_ratio(self) -> float:
        return largest_ratio(self._norms, self.thresholds)

    @cached_property
    def _has_free_edges(self) -> bool:
        return not self.thresholds.weights.all()

    @cached_property
    def alpha_max(self) -> float:  # type: ignore[override]
        if not (self._has_free_edges or np.isinf(self.thresholds.weights).any()):
            return self._largest_ratio
        weights = np.where(self.thresholds.weights > 0, np.inf, 0.0)
        empty = GaussianEngine(self.sample, self.thresholds._replace(weights=weights), self.basis, self.mean, 0)
        covariance = inverse_of(next(empty.path(np.ones(1), _EXACT)).coefs[0].parameters)
        return largest_ratio(block_norms(self.sample - covariance, self.thresholds), self.thresholds)

    @cached_property
    def noise(self) -> float:  # type: ignore[override]
        weights = self.thresholds.weights
        heaviest = weights[weights < np.inf].max(initial=0.0) or 1.0
        return float(1 / (heaviest * (self.thresholds.unit**2 / self._sizes).max()))

    @cached_property
    def noise_in_reach(self) -> float:
        """With few rows, the other edges would use them all up before those of the smallest variables could enter."""
        if self.observations > len(self.sample):
            return self.noise
        weights = self.thresholds.weights
        weights = weights[(weights > 0) & (weights < np.inf)]
        typical = np.median(weights) if len(weights) else 1.0
        return float(1 / (typical * np.quantile(self.thresholds.unit**2 / self._sizes, 0.75)))

    def _variables(self, nodes: Indices) -> Indices:
        return np.flatnonzero(np.isin(self.node_of, nodes)) if self.thresholds.is_grouped else nodes

    def _take(self, variables: Indices) -> Array:
        if len(variables) == len(self.sample):
            return self.sample
        part = np.empty((len(variables),) * 2)
        copy_submatrix(self.sample, variables, part)
        return part

    def edges(self, precision: Sparse) -> Indices:
        rows, columns = np.arange(len(self.sample)).repeat(np.diff(precision.indptr)), precision.indices
        upper = np.flatnonzero((rows < columns) & (precision.data != 0))
        return pairs(self.node_of[rows[upper]], self.node_of[columns[upper]], len(self._sizes))

    def path(self, alphas: Array, limits: Limits, start: Point | None = None) -> Iterator[Stretch]:
        size, labels = len(self.sample), np.empty(len(self._sizes), dtype=np.int64)
        pieces: list[_Piece] = []
        last_alpha, self._refits = np.inf, []
        for alpha in alphas.tolist():
            thresholds, earlier, pieces = self.thresholds.at(alpha), pieces, []
            if len(earlier) != 1:  # pieces only merge
                link_components(self._norms, thresholds, labels)
            parts, gap, sweeps = [], 0.0, 0
            for nodes in bundle(labels):
                variables = self._variables(nodes)
                shrinkage = alpha / last_alpha if 0 < last_alpha < np.inf else 0.0
                try:
                    solved, regressions = self._solve(variables, thresholds.take(nodes), earlier, shrinkage, limits)
                except NoSolutionError as error:
                    what = "alpha, or an edge weight," if self._has_free_edges else f"alpha={alpha:g}"
                    raise NoSolutionError(f"{what} is too small for this covariance matrix: {error}.") from None
                parts.append((variables, solved.precision))
                pieces.append(_Piece(variables, solved.dual, regressions))
                gap, sweeps = gap + solved.gap, max(sweeps, solved.sweeps)
            del earlier, solved
            precision, last_alpha = assemble(parts, size), alpha
            yield single(alpha, GraphFit(self.edges(precision), precision), gap / size, sweeps)

    def _solve(
        self, variables: Indices, thresholds: Thresholds, earlier: list[_Piece], shrinkage: float, limits: Limits
    ) -> tuple[Solved, RowMatrix]:
        sample, nothing = self._take(variables), RowMatrix.empty(len(variables))
        if not thresholds.weights.any():
            return solve_unpenalised(sample), nothing
        tolerance = 0.02 * min(1.0, float(np.median(thresholds.unit)) ** 2)
        # Failures come from loose steps or a start that is not definite, so each attempt is more careful than the last.
        for is_careful in (False, True):
            is_rough = limits.tol >= _SINGLE_TOL and limits.max_iter > 1 and not is_careful
            dtype = self._dtype(variables) if is_rough and thresholds.unit.min() ** 2 > _SINGLE_PENALTY else float
            if shrinkage and not is_careful:
                dual, regressions = _warm_start(sample, variables, earlier, shrinkage, dtype)
            else:
                dual, regressions = self._cold_start(sample, thresholds, dtype), nothing
            descent = DualAscent(sample, thresholds, dual, regressions)
            if solved := descent.finish(limits, 0.0 if is_careful else tolerance):
                return solved, descent.state.old
        return solve_from_afar(sample, thresholds, limits), nothing

    def _dtype(self, variables: Indices) -> Any:
        """Of W in a rough fit. Sweeps are bound by its size, but a small one would not repay a second compilation."""
        is_plain = not (self.thresholds.is_grouped or self._has_free_edges)
        return np.float32 if is_plain and len(variables) >= _SINGLE_SIZE else float

    def _cold_start(self, sample: Array, thresholds: Thresholds, dtype: Any) -> Array:
        """As far from the sample towards its diagonal as the thresholds allow: definite, if it is semidefinite."""
        ratio = largest_ratio(self._norms if sample is self.sample else block_norms(sample, thresholds), thresholds)
        share = 1 - 1 / max(ratio, 1.0) if thresholds.weights.all() else 1.0
        dual = np.multiply(sample, share, dtype=dtype)
        np.fill_diagonal(dual, sample.diagonal())
        return dual

    def pattern(self, fit: GraphFit) -> bytes:
        """An edge of weight 0 is always free to be anything."""
        edges = fit.edges[self.thresholds.between(*fit.edges.T) > 0]
        first, second = self.thresholds.starts[edges[self._sizes[edges].prod(axis=1) == 1]].T
        return edges.tobytes() + (np.asarray(fit.parameters[first, second] > 0).tobytes() if len(first) else b"")

    def _with_weights(self, thresholds: Thresholds, weights: Array) -> Stretch:
        (fit,) = replace(self, thresholds=thresholds._replace(weights=weights)).path(np.ones(1), _EXACT)
        return fit

    def refit(self, edges: Indices) -> tuple[Stretch, bool]:
        weights = np.full((len(self._sizes),) * 2, np.inf)
        weights[*edges.T] = weights[*edges.T[::-1]] = 0.0
        try:
            return self._with_weights(self.thresholds, weights)._replace(alphas=np.zeros(1)), True
        except NoSolutionError:
            raise NoSolutionError(
                "The supported graph has no fit without a penalty: some variable is an exact combination of its "
                "neighbours. Drop one of them."
            ) from None

    def witness(self, point: Point) -> tuple[float, float, Indices, bool]:
        """The objective is strictly convex, so a solution is the only one."""
        thresholds, fit = self.thresholds.at(point.alpha), point.values
        gap = gap_from_scratch(fit.parameters, self.sample, thresholds) / len(self.sample)
        return gap, self._margin(thresholds, fit), fit.edges[:0], True

    def _margin(self, thresholds: Thresholds, fit: GraphFit) -> float:
        """Solve with every absent edge excluded, then see how near those edges are to entering."""
        inside = np.full((len(self._sizes),) * 2, np.inf)
        outside = np.array(np.broadcast_to(thresholds.weights, inside.shape))
        np.copyto(inside, 0.0, where=outside == 0)
        for ends in tuple(fit.edges.T), tuple(fit.edges.T[::-1]):
            inside[ends], outside[ends] = outside[ends], np.inf
        try:
            witness = self._with_weights(thresholds, inside)
        except NoSolutionError:
            return -np.inf
        del inside
        is_same = not thresholds.weights.any() or self.pattern(fit) == self.pattern(witness.coefs[0])
        if not (witness.gaps[0] <= Limits.tol and is_same):
            return -np.inf
        excess = inverse_of(witness.coefs[0].parameters)
        excess -= self.sample
        return 1 - largest_ratio(block_norms(excess, thresholds), thresholds._replace(weights=outside))

    def deviance(self, edges: Indices) -> float:
        size, linked = len(self.sample), _adjacency(np.reshape(edges, (-1, 2)), len(self._sizes))
        pattern = linked  # of the precision matrix, off its diagonal
        if self.thresholds.is_grouped:
            member = sp.csr_array((np.ones(size), self.node_of, np.arange(size + 1)))
            pattern = sp.csr_array(member @ (linked + sp.eye_array(len(self._sizes))) @ member.T - sp.eye_array(size))
        # With about as many neighbours as rows, a perfect fit says nothing, and is not to be rescued.
        loss, ridge = 0.0, 0.0 if np.diff(pattern.indptr).max() + 1 > self.observations / 2 else REFIT_RIDGE
        # The loss is then within a fraction of `size * change**2`, and so the deviance within a fraction of 1.
        change = min(1e-3, (self.observations * size) ** -0.5) if self.observations > 0 else 1e-4
        earlier, self._refits = self._refits, []
        for part in components(linked):
            variables, own = self._variables(part), np.inf
            sample, links = (
                self._take(variables),
                pattern if len(variables) == size else pattern[variables][:, variables],
            )
            if ridge and self._dtype(variables) is np.float32:
                dual = _last_refit(sample, variables, earlier)
                if (own := _quick_refit_loss(sample, dual, links, ridge, change)) < np.inf:
                    self._refits.append(_Piece(variables, dual, RowMatrix.empty(len(variables))))
                del dual
            if (loss := loss + (own if own < np.inf else _refit_loss(sample, links, ridge, change))) == np.inf:
                break
        return self.observations * loss


def _warm_start(
    sample: Array, variables: Indices, earlier: list[_Piece], shrinkage: float, dtype: Any
) -> tuple[Array, RowMatrix]:
    """The last solution, moved towards the sample until it is within the new thresholds. It stays definite."""
    size, parts = len(variables), []
    for piece in earlier:
        if np.array_equal(piece.variables, variables):
            dual = piece.dual.astype(dtype, copy=False)
            if shrinkage != 1:
                move_towards(dual, sample, shrinkage)
            return dual, piece.regressions
    dual = np.multiply(sample, 1 - shrinkage, dtype=dtype)
    position = np.full(max(variables[-1], *(piece.variables[-1] for piece in earlier)) + 1, -1)
    position[variables] = np.arange(size)
    for piece in earlier:
        if len(taken := np.flatnonzero((places := position[piece.variables]) >= 0)):
            add_submatrix(piece.dual.astype(dtype, copy=False), taken, shrinkage, dual, places[taken])
            parts.append((places, piece.regressions))
    np.fill_diagonal(dual, sample.diagonal())
    return dual, gather_rows(parts, size)


def _last_refit(sample: Array, variables: Indices, earlier: list[_Piece]) -> Array:
    """Its W on these variables. With no edges between them, those that it lacks are independent."""
    if any(np.isin(piece.variables, variables).any() for piece in earlier):
        return _warm_start(sample, variables, earlier, 1.0, np.float32)[0]
    return np.diag(sample.diagonal().astype(np.float32))


def _adjacency(edges: Indices, nodes: int) -> Sparse:
    rows, columns = np.divmod(np.sort(np.append(edges @ [nodes, 1], edges @ [1, nodes])).astype(np.int64), nodes)
    return sp.csr_array((np.ones(len(rows)), columns, np.searchsorted(rows, np.arange(nodes + 1))), (nodes, nodes))


def _unpenalised_ascent(sample: Array, dual: Array, pattern: Sparse) -> DualAscent:
    size = len(sample)
    free = Thresholds(np.arange(size + 1), np.ones(size), np.zeros((1, size)))
    return DualAscent(sample, free, dual, RowMatrix.of(pattern)._replace(values=np.zeros(pattern.nnz)), may_grow=False)


def _quick_refit_loss(sample: Array, dual: Array, pattern: Sparse, ridge: float, change: float) -> float:
    """From the last refit's W, in single precision. Infinite unless that goes well."""
    descent = _unpenalised_ascent(sample, dual, pattern)
    descent.settle(_QUICK * change, SINGLE_SWEEPS, 1e-12)
    if not descent.is_settled or descent.state.residual.min() < _SINGLE_PENALTY:
        return np.inf
    precision = descent.precision()
    return _ridged_trace(precision, sample, ridge) - log_determinant(precision)


def _ridged_trace(precision: Sparse, sample: Array, ridge: float) -> float:
    return trace_product(precision, sample) + ridge * precision.diagonal() @ sample.diagonal()


def _refit_loss(sample: Array, pattern: Sparse, ridge: float, change: float) -> float:
    """The least loss of a precision matrix that is zero outside `pattern` and the diagonal."""
    size, dual = len(sample), sample.copy()
    dual.flat[:: size + 1] *= 1 + ridge
    if pattern.nnz == size * (size - 1):
        try:
            return size - log_determinant(solve_unpenalised(dual).precision)
        except NoSolutionError:
            return np.inf
    descent = _unpenalised_ascent(sample, dual, pattern)
    if not descent.settle(change, _REFIT_SWEEPS, 1e-12):
        return np.inf
    precision = descent.precision()
    if descent.sweeps == _REFIT_SWEEPS or (log_volume := log_determinant(precision)) == -np.inf:
        log_volume = -log_determinant(dual)  # when nearly singular, the dual converges long before the primal
        return size - log_volume if log_volume < np.inf else np.inf
    return _ridged_trace(precision, sample, ridge) - log_volume
