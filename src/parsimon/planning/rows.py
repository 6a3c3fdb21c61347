"""The constants of a sum of norms of rows of `D @ coef`: l1, groups, overlapping groups, differences, graphs."""

import itertools
import math
from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from parsimon.numerics.subspace import RowSpace, Subspace
from parsimon.penalties.gauges import Rows
from parsimon.penalties.l1.term import L1Term
from parsimon.penalties.row_term import RowFace
from parsimon.planning.diagnosis import Figure, exact_if
from parsimon.planning.family import Family
from parsimon.planning.hessian import FaceInverse
from parsimon.quadratic.products import HessianOperator
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import Array, Indices, Mask, Sparse


def _starts(rows: Rows) -> Indices:
    return np.flatnonzero(np.diff(rows.labels, prepend=-1))


def _is_selection(rows: Rows) -> bool:
    """Whether each row reads one coefficient."""
    return rows.matrix.nnz == len(rows.labels) and bool((np.diff(rows.matrix.indptr) == 1).all())


def largest_response(matrix: Array, outputs: Rows, inputs: Rows) -> Figure:
    """The largest norm of a group of `matrix @ z`, over all z whose groups are no longer than their weights.

    Only the groups of `outputs` count, and not their weights.
    """
    if not matrix.size:
        return exact_if(0.0)
    rows, columns = _starts(outputs), _starts(inputs)
    weights = inputs.weights[columns]
    if outputs.is_scalar:
        lengths = np.abs(matrix) if inputs.is_scalar else np.sqrt(np.add.reduceat(matrix**2, columns, axis=1))
        return exact_if((lengths @ weights).max())
    ceilings = np.sqrt(np.add.reduceat(np.add.reduceat(matrix**2, columns, axis=1), rows)) @ weights
    ends, widths, best = np.append(rows[1:], len(matrix)), np.bincount(inputs.labels), 0.0
    for g in np.argsort(-ceilings):  # Frobenius norms rule most groups out, before any singular value is needed
        if ceilings[g] <= best:
            break
        band, by_block = matrix[rows[g] : ends[g]], 0.0
        for width in np.unique(widths):
            blocks = band[:, columns[widths == width, None] + np.arange(width)]
            by_block += np.linalg.norm(blocks, 2, axis=(0, 2)) @ weights[widths == width]
        best = max(best, min(by_block, float(np.linalg.norm(weights) * np.linalg.norm(band, 2))))
    return exact_if(best, len(columns) == 1)


def largest_on(rows: Rows, subspace: Subspace, is_disjoint: bool) -> Figure:
    """The largest value of a sum of norms over the unit vectors of a subspace."""
    local = rows.matrix[:, subspace.coords]
    local = local if subspace.basis is None else local @ subspace.basis
    lengths = np.sqrt(np.bincount(rows.labels, (local * local).sum(axis=1)))
    if not (is_used := lengths > 1e-13 * lengths.max(initial=0)).any():
        return exact_if(0.0)
    weights = rows.weights[_starts(rows)]
    if is_disjoint and subspace.basis is None:
        return exact_if(np.linalg.norm(weights[is_used]))
    gram = local.T @ local
    stretch = math.sqrt(np.linalg.eigvalsh(gram.toarray() if sp.issparse(gram) else gram)[-1])
    return exact_if(min(np.linalg.norm(weights[is_used]) * stretch, weights @ lengths), is_used.sum() == 1)


class RowFamily(Family):
    @cached_property
    def _rows(self) -> Rows:
        rows = self.term.face(np.zeros(len(self.coef))).inactive_rows()
        assert rows is not None
        return rows

    @cached_property
    def _is_active(self) -> Mask:
        if isinstance(self.bare_face, RowFace):
            return self.bare_face.is_active
        return self._rows.lengths(self._rows.matrix @ self.coef) > 0

    @cached_property
    def _active(self) -> Rows:
        return self._rows.take(self._is_active)

    @cached_property
    def _inactive(self) -> Rows:
        return self._rows.take(~self._is_active)

    @cached_property
    def _is_disjoint(self) -> bool:
        matrix = self._rows.matrix
        is_plain = _is_selection(self._rows) and bool((np.abs(matrix.data) == 1).all())
        return is_plain and np.bincount(matrix.indices).max(initial=0) <= 1

    @property
    def norm(self) -> str:  # type: ignore[override]
        return "the penalty, with weight 1 on what is unpenalised" if self._is_disjoint else "l1"

    @cached_property
    def _norm_rows(self) -> Rows:
        size = len(self.coef)
        rows = self._rows if self._is_disjoint else self._rows.take(np.arange(0))
        alone = self.term.free if self._is_disjoint else np.flatnonzero(self.term.allowed(size))
        alone = alone[alone < size - self.hessian.profiled]
        return Rows(
            sp.vstack([rows.matrix, sp.eye_array(size, format="csr")[alone]], format="csr"),
            np.append(rows.labels, rows.labels.max(initial=-1) + 1 + np.arange(len(alone))),
            np.append(rows.weights, np.ones(len(alone))),
        )

    @property
    def reach(self) -> float:  # type: ignore[override]
        matrix = self._active.matrix
        if _is_selection(self._active):
            return float(np.abs(matrix.data).max()) if matrix.nnz else 1.0
        return math.sqrt(np.bincount(self._active.labels, (matrix * matrix).sum(axis=1)).max())

    def signal(self) -> float:
        return float(self._active.lengths(self._active.matrix @ self.coef).min(initial=np.inf))

    @cached_property
    def _weighted(self) -> Sparse:
        return sp.csr_array(sp.diags_array(self._inactive.weights) @ self._inactive.matrix)

    @cached_property
    def _selector(self) -> Sparse:
        """The least multipliers, as a matrix, where each inactive row reads one coefficient."""
        squares = (self._weighted * self._weighted).sum(axis=0)
        return sp.csr_array(self._weighted @ sp.diags_array(1 / np.where(squares > 0, squares, 1.0)))

    @cached_property
    def _lift(self) -> Callable[[Array], Array]:
        """A linear choice of the inactive rows' multipliers, each over its weight."""
        return self._selector.__matmul__ if _is_selection(self._inactive) else RowSpace(self._weighted).lift

    @cached_property
    def _is_determined(self) -> bool:
        """Whether there is no other choice, so that the gauge is the largest of those multipliers."""
        free = np.count_nonzero(self.term.allowed(len(self.coef))) - self.bare_face.subspace.dimension
        return len(self._inactive.labels) == free and self.pins_multipliers()

    @property
    def _can_lift(self) -> bool:
        return _is_selection(self._inactive) or len(self.coef) <= self.budget.width

    def constants(self, inverse: FaceInverse) -> dict[str, Figure]:
        if isinstance(self.term, L1Term) and self.term.ratio < 1:  # the ridge has no dual ball
            return {}
        found = {
            "kappa_penalty": largest_on(self._active, inverse.subspace, self._is_disjoint),
            "kappa_norm": largest_on(self._norm_rows, inverse.subspace, True),
            "kappa_dual": exact_if(1 / self._norm_rows.weights.min(initial=np.inf)),
        }
        coords = self.bare_face.subspace.coords if _is_selection(self._inactive) else np.arange(len(self.coef))
        if not self._can_lift or max(len(self.coef), len(self._rows.labels)) * len(coords) > self.budget.entries:
            return found
        if not len(self._inactive.labels):
            return found | {"uniform_irrepresentability": exact_if(0.0), "kappa_ic": exact_if(0.0)}
        lifted = self._lift(self.responses(inverse, self.unit_vectors(coords)))
        inputs = self._norm_rows.take(np.isin(self._norm_rows.matrix.indices, coords))
        uniform, kappa = (
            largest_response((rows.matrix[:, coords] @ lifted.T).T, self._inactive, rows)
            for rows in (self._active, inputs)
        )
        kappa = kappa._replace(value=kappa.value + self._outside(coords))
        if not self._is_determined:
            uniform = self._over_signs(inverse) or uniform._replace(kind="bound")
        is_sharp = self._is_determined and (self._is_disjoint or not _is_selection(self._inactive))
        return found | {
            "uniform_irrepresentability": uniform,
            "kappa_ic": kappa if is_sharp else kappa._replace(kind="bound"),
        }

    def _outside(self, coords: Indices) -> float:
        """The gauge's response to noise outside `coords`, which G leaves as it is."""
        if not _is_selection(self._inactive):
            return 0.0
        is_outside = np.ones(len(self.coef))
        is_outside[coords] = 0.0
        return 1.0 if self._is_disjoint else float(self._inactive.lengths(abs(self._selector) @ is_outside).max())

    def _over_signs(self, inverse: FaceInverse) -> Figure | None:
        """A convex function is largest at a corner, and this one is even."""
        active, count = self._active, len(self._active.labels)
        if not (count and active.is_scalar and 2 ** (count - 1) <= self.budget.programs and len(self.coef) <= 300):
            return None
        signs = np.array([(1, *rest) for rest in itertools.product((1, -1), repeat=count - 1)])
        corners = inverse.leftover(active.matrix.T @ (signs * active.weights).T)
        return exact_if(max(self.face.gauge(np.array(corner)) for corner in corners.T), self.face.gauge_is_exact)

    def culprits(self, excess: Array, least: float) -> Indices:
        excess, rows = self.absorbed(excess), self._inactive
        if isinstance(self.bare_face, RowFace):
            is_tree = len(rows.labels) + self.bare_face.subspace.dimension == len(excess)
            if len(excess) > self.budget.width * (100 if is_tree and self.budget.programs else 1):
                return np.arange(0)
            ratios = self.bare_face.ratios(excess)
        else:
            excess = excess.copy()
            excess[self.bare_face.subspace.coords] = 0.0
            ratios = self.term.pressure(excess, 1.0)[rows.matrix.indices]
            # A zero inside an active group answers to its l1 term alone.
            is_inside = np.isin(rows.matrix.indices, self._active.matrix.indices)
            ratios[is_inside] = (np.abs(rows.matrix @ excess) / rows.weights)[is_inside]
        worst = np.argsort(-ratios, kind="stable")[: np.count_nonzero(ratios >= least)]
        return rows.matrix[worst].indices

    def score_bound(self, noise: HessianOperator, level: float) -> float:
        rows = self._norm_rows
        starts, variances = _starts(rows), noise.diagonal()[rows.matrix.indices]
        tail = math.log(2 * len(starts) / level)
        bounds = np.sqrt(2 * tail * variances[starts])
        for g, width in enumerate(np.bincount(rows.labels).tolist() if not rows.is_scalar else ()):
            if width > 1:
                gram = noise.model(rows.matrix.indices[starts[g] : starts[g] + width]).gram
                bounds[g] = math.sqrt(gram.trace()) + math.sqrt(2 * tail * max(np.linalg.eigvalsh(gram)[-1], 0))
        return float((bounds / rows.weights[starts]).max())

    def leftover_bound(self, inverse: FaceInverse, level: float) -> float:
        count, size = len(self._inactive.labels), len(self.coef)
        if not (count and self._inactive.is_scalar):
            return math.nan
        if _is_selection(self._inactive) and not len(self.constraints):
            cross = self.hessian.times(inverse.coords, np.eye(len(inverse.coords)))
            left = self.hessian.diagonal() - np.einsum("jk,kj->j", cross, inverse.solve(cross.T))
            variances = (self._selector * self._selector) @ left
        elif size <= self.budget.width:
            lifted = self._lift(self.responses(inverse, np.eye(size)))
            variances = np.einsum("cj,jc->c", lifted, self.hessian.times(np.arange(size), lifted.T))
        else:
            return math.nan
        return math.sqrt(2 * max(variances.max(), 0) * math.log(2 * count / level))
