"""Small convex programs that give a gauge where it has no closed form."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import qr
from scipy.optimize import linprog

from parsimon.runtime.types import Array, Indices, Sparse

# Clarabel can stall just short of our tolerances. A feasible point only overstates the gauge, by the relative gap.
_FEASIBLE, _NEAR = 1e-9, 1e-3


class Rows(NamedTuple):
    """The penalty `sum over groups of weight * norm((matrix @ coef)[group])`."""

    matrix: Sparse
    labels: Indices  # each row's group; a group's rows are consecutive
    weights: Array  # each row's, equal within a group

    def take(self, kept: Array) -> "Rows":
        return Rows(self.matrix[kept], np.unique(self.labels[kept], return_inverse=True)[1], self.weights[kept])

    @property
    def is_scalar(self) -> bool:
        return not len(self.labels) or self.labels[-1] == len(self.labels) - 1

    def lengths(self, values: Array) -> Array:
        """Of each row's group."""
        return np.abs(values) if self.is_scalar else np.sqrt(np.bincount(self.labels, values**2))[self.labels]


def least_on_line(function: Callable[[float], float], reach: float) -> tuple[float, float]:
    """The minimiser and the minimum of a convex function on `[-reach, reach]`, by golden sections."""
    shrink = (np.sqrt(5) - 1) / 2
    near, far = -reach, reach
    best = near + shrink * (far - near)
    least = function(best)
    for _ in range(52):
        trial = near + shrink * (best - near)
        if (value := function(trial)) < least:
            far, best, least = best, trial, value
        else:
            near, far = far, trial
    return best, least


def least_gauge(rows: Rows, vector: Array, spare: Sparse | None = None) -> tuple[Array, Array]:
    """The `u` and `v` with `rows.matrix' u + spare' v == vector` that make the largest `norm(u_g) / weight` least."""
    spare = sp.csr_array((0, len(vector))) if spare is None else spare
    count, extra = len(rows.weights), spare.shape[0]
    weighted = sp.diags_array(rows.weights) @ rows.matrix
    reach = np.abs(weighted).sum(axis=0)
    is_used = reach > 0
    size = np.abs(vector[is_used] / reach[is_used]).max(initial=0)
    if not size:
        return np.zeros(count), np.zeros(extra)
    # As the largest t for which t * vector is reached with every u_g in its unit ball.
    system = sp.hstack([weighted.T, spare.T, -vector[:, None] / size], format="csr")[is_used]
    system = sp.diags_array(1 / reach[is_used]) @ system
    cost = np.append(np.zeros(count + extra), -1.0)
    if rows.is_scalar:
        bounds = np.array([(-1, 1)] * count + [(-np.inf, np.inf)] * extra + [(0, 1e12)])
        solution = linprog(cost, A_eq=system, b_eq=np.zeros(system.shape[0]), bounds=bounds).x
    else:
        is_selection = rows.matrix.nnz == count and not extra  # then no two equations share an unknown
        if not is_selection and system.shape[0] * system.shape[1] <= 4e6:  # interior points need independent ones
            triangle, pivots = qr(system[:, :-1].T.toarray(), mode="r", pivoting=True)
            system = system[pivots[: np.count_nonzero(np.abs(triangle.diagonal()) > 1e-11 * abs(triangle[0, 0]))]]
        solution = _solve_cones(cost, system, rows.labels)
    if solution is None or not solution[-1] > 0:
        raise ValueError("The subgradient could not be split among the rows of D, which is too ill-conditioned.")
    solution = solution * (size / solution[-1])
    return solution[:count] * rows.weights, solution[count:-1]


def _solve_cones(cost: Array, system: Sparse, labels: Indices) -> Array | None:
    import clarabel

    sizes, count = np.bincount(labels), len(labels)
    places = np.arange(count) + labels + 1
    balls = sp.csr_array((-np.ones(count), (places, np.arange(count))), shape=(count + len(sizes), len(cost)))
    radii = np.ones(count + len(sizes))
    radii[places] = 0.0
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.tol_gap_abs, settings.tol_gap_rel, settings.tol_feas = False, 1e-11, 1e-11, 1e-11
    cones = [clarabel.ZeroConeT(system.shape[0]), *(clarabel.SecondOrderConeT(size + 1) for size in sizes.tolist())]
    matrix, right = sp.csc_matrix(sp.vstack([system, balls])), np.append(np.zeros(system.shape[0]), radii)
    found = clarabel.DefaultSolver(sp.csc_matrix((len(cost),) * 2), cost, matrix, right, cones, settings).solve()
    if str(found.status) == "InsufficientProgress":
        ours, best = abs(found.obj_val), abs(found.obj_val_dual)  # the gauge is 1 / t, so a huge t may be rough
        is_usable = found.r_prim <= _FEASIBLE and abs(ours - best) <= _NEAR * ours * max(1, best)
    else:  # where t is unbounded, the spare rows reach the vector alone, and x is a ray that says how
        is_usable = str(found.status) in ("Solved", "AlmostSolved", "DualInfeasible")
    return np.array(found.x) if is_usable else None
