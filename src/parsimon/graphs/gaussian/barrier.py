"""One node's step in the grouped graphical lasso, by a barrier method.

The compiled step alternates between the regression and C, and stalls where C is nearly singular: with few rows and a
small alpha, or with collinear variables in the node. Newton's method on both at once does not mind. With K the node's
own block of the precision matrix, and B the blocks beside it, it minimises

    trace(S_own K) - logdet(K) + 2 trace(S' B) + trace(inv(K) B' W B) + 2 sum(limit * norm(B[node])).

The engine's barrier method takes up to half as long again here, and would still need these steps to finish on the face.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from parsimon.graphs.gaussian.state import CHANGE, MOVEMENT, Sweep
from parsimon.numerics.linalg import solve_definite
from parsimon.numerics.line_search import backtrack
from parsimon.numerics.tolerances import OBJECTIVE_ROUNDING
from parsimon.quadratic.model import GRAM_LIMIT
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array, Indices

_BARRIERS = 10.0 ** -np.arange(0, 13, 1.5)  # each adds about this much to the objective, for each node
_NO_BARRIER = 1e-24
_ACTIVE = 1e-6  # a node's penalty: an inactive one is left with about the last barrier
_STEPS = 60  # for each barrier
_WARM_STEPS = 12
_CENTRED = 1e-2  # a Newton decrement, over the barrier
_ADMITTED = 12  # nodes, at least, in each round of the working set


class _NodeBlocks(NamedTuple):
    own: Array  # K
    beside: Array  # B


@dataclass
class _NodeProblem:
    own: Array  # the node's own sample covariance
    sample: Array  # with the other variables: (others, width)
    dual: Array  # W among those
    labels: Indices  # their nodes, from 0
    limits: Array  # for each of those nodes

    def penalties(self, beside: Array) -> Array:
        return self.limits * np.sqrt(np.bincount(self.labels, (beside**2).sum(axis=1), len(self.limits)))

    def gradient(self, point: _NodeBlocks, barrier: float) -> _NodeBlocks:
        """With each norm smoothed as the barrier of its cone does."""
        held = np.linalg.inv(point.own)
        coef = -point.beside @ held
        fitted = self.dual @ coef
        ridges = self.limits**2 / (barrier + np.hypot(barrier, self.penalties(point.beside)))
        beside = self.sample - fitted + ridges[self.labels, None] * point.beside
        return _NodeBlocks(self.own - held - coef.T @ fitted, 2 * beside)

    def newton_step(self, point: _NodeBlocks, barrier: float) -> tuple[_NodeBlocks, float]:
        """The step and its decrement."""
        (size, width), held = self.sample.shape, np.linalg.inv(point.own)
        labels = np.repeat(self.labels, width)
        roots = np.hypot(barrier, self.penalties(point.beside))[labels]
        ridges = self.limits[labels] ** 2 / (barrier + roots)
        radial = ridges * point.beside.ravel()
        bending = np.diag(ridges) - np.outer(radial / roots, radial) * (labels[:, None] == labels)
        symmetric = _symmetric_basis(width)
        # The loss sees a step through `beside + coef @ own`.
        mixing = np.kron(-point.beside @ held, np.eye(width)) @ symmetric
        loss = 2 * np.kron(self.dual, held)
        coupling = loss @ mixing
        corner = mixing.T @ coupling + symmetric.T @ np.kron(held, held) @ symmetric
        hessian = np.block([[loss + 2 * bending, coupling], [coupling.T, corner]])
        own, beside = self.gradient(point, barrier)
        gradient = np.append(beside, own.ravel() @ symmetric)
        step = -solve_definite(hessian, gradient)
        own, beside = symmetric @ step[size * width :], step[: size * width]
        return _NodeBlocks(own.reshape(width, width), beside.reshape(size, width)), float(-gradient @ step)

    def centre(
        self, point: _NodeBlocks, barrier: float, enough: float, steps: int = _STEPS
    ) -> tuple[_NodeBlocks, float]:
        """Newton's method, and its last decrement."""

        def trial_at(length: float) -> _NodeBlocks:
            return _NodeBlocks(point.own + length * step.own, point.beside + length * step.beside)

        def is_acceptable(trial: _NodeBlocks, _: float) -> bool:
            """By the slope along the step, which unlike the value is not lost to rounding."""
            is_definite = np.linalg.eigvalsh(trial.own)[0] > 0
            return is_definite and sum(map(np.vdot, self.gradient(trial, barrier), step)) <= decrement / 4

        for _ in range(steps):
            checkpoint()
            step, decrement = self.newton_step(point, barrier)
            trial = backtrack(trial_at, is_acceptable, tries=30)[0]
            point = trial or point
            if trial is None or decrement <= enough:
                break
        return point, decrement

    def solve(self, start: _NodeBlocks) -> _NodeBlocks:
        """With exact zeros: once the barrier has shown which nodes are active, the others are dropped."""
        if self.penalties(start.beside).all():  # the same nodes as last time may well be active
            point, decrement = self.centre(start, _NO_BARRIER, OBJECTIVE_ROUNDING, _WARM_STEPS)
            if decrement <= OBJECTIVE_ROUNDING and (self.penalties(point.beside) > _ACTIVE).all():
                return point
        point = _NodeBlocks(np.linalg.inv(self.own), np.zeros(self.sample.shape))
        for barrier in _BARRIERS:
            point, _ = self.centre(point, barrier, _CENTRED * barrier)
        is_active = (self.penalties(point.beside) > _ACTIVE) | (self.limits == 0)
        kept = is_active[self.labels]
        face = _NodeProblem(self.own, self.sample[kept], self.dual[kept][:, kept], self.labels[kept], self.limits)
        start = _NodeBlocks(point.own, point.beside[kept])
        (own, beside), _ = face.centre(start, _NO_BARRIER, OBJECTIVE_ROUNDING, _WARM_STEPS)
        point.beside[:], point.beside[kept] = 0.0, beside
        return _NodeBlocks(own, point.beside)


def _symmetric_basis(width: int) -> Array:
    rows, columns = np.triu_indices(width)
    basis = np.zeros((width, width, len(rows)))
    basis[rows, columns, np.arange(len(rows))] = basis[columns, rows, np.arange(len(rows))] = 1.0
    return basis.reshape(width * width, -1)


def _regression(sweep: Sweep, node: int, own: slice) -> tuple[Indices, Array, Array] | None:
    """The variables that the node is regressed on, their coefficients, and C. None if they are too many."""
    node_of, nodes = sweep.thresholds.node_of, np.arange(len(sweep.thresholds.unit))
    limits = np.where(nodes == node, np.inf, sweep.thresholds.between(np.full(len(nodes), node), nodes))
    sample, last = sweep.sample[:, own], sweep.old.matrix()[own].toarray().T
    precision = np.linalg.inv(sweep.residual[own, : sample.shape[1]])
    is_used = np.bincount(node_of, last.any(axis=1)) > 0
    while True:
        used = np.flatnonzero(is_used[node_of])
        if len(used) * sample.shape[1] > GRAM_LIMIT:
            return None
        labels = np.searchsorted(np.flatnonzero(is_used), node_of[used])
        problem = _NodeProblem(sweep.dual[own, own], sample[used], sweep.dual[used][:, used], labels, limits[is_used])
        point = problem.solve(_NodeBlocks(precision, -last[used] @ precision))
        held = np.linalg.inv(point.own)
        coef = -point.beside @ held
        excess = np.sqrt(np.bincount(node_of, ((sample - sweep.dual[:, used] @ coef) ** 2).sum(axis=1))) - limits
        if not len(wanted := np.flatnonzero((excess > 0) & ~is_used)):
            return used, coef, (held + held.T) / 2
        is_used[wanted[np.argsort(-excess[wanted])[: _ADMITTED + is_used.sum()]]] = True


def redo_node(sweep: Sweep, node: int) -> bool:
    """Replace the step of the last node that the sweep reached. Returns False if W cannot be kept definite."""
    own, new = slice(*sweep.thresholds.starts[node : node + 2]), sweep.new
    try:
        with np.errstate(all="raise", under="ignore"):
            found = _regression(sweep, node, own)
    except (FloatingPointError, np.linalg.LinAlgError):
        return False
    if found is None:
        return False
    used, coef, held = found
    column = sweep.dual[:, used] @ coef
    column[own] = sweep.dual[own, own]
    least = np.linalg.eigvalsh(column[own] - coef.T @ column[used])[0]
    if not least > 0:
        return False
    squares = ((column - sweep.dual[:, own]) ** 2).sum()
    sweep.tally[[MOVEMENT, CHANGE]] += squares, squares / least**2
    sweep.dual[:, own], sweep.dual[own], sweep.residual[own, : len(held)] = column, column.T, held
    for row, values in enumerate(coef.T, own.start):
        new.starts[row + 1] = new.starts[row] + np.count_nonzero(values)
        places = slice(new.starts[row], new.starts[row + 1])
        new.columns[places], new.values[places] = used[values != 0], values[values != 0]
    return True
