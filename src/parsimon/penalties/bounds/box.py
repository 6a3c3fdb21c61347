"""The box that bounds make, and its geometry on a subspace."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.optimize import linprog

from parsimon.data.block import dense
from parsimon.numerics.subspace import Subspace, complement
from parsimon.numerics.tolerances import TINY
from parsimon.runtime.types import Array, DenseOrSparse, Indices, Mask, Sparse

AT_BOUND = 1e-11  # of the largest coefficient: what a solve may leave between one and the bound that holds it
_DEPENDENT = 1e-10  # a row of an orthonormal basis with less of its own is a combination of the others
_FEASIBLE = 1e-9  # of the sizes in an equation: how closely a start must meet it


class Box(NamedTuple):
    """`lower <= coef <= upper`. An infinite entry is no bound."""

    lower: Array
    upper: Array

    def take(self, coords: Indices) -> "Box":
        return Box(self.lower[coords], self.upper[coords])

    def clip(self, coefs: Array) -> Array:
        return np.minimum(np.maximum(coefs, self.lower), self.upper)

    @property
    def nearest(self) -> Array:
        """To zero."""
        return self.clip(np.zeros(len(self.lower)))

    def touches(self, coef: Array) -> Mask:
        return (coef <= self.lower) | (coef >= self.upper)

    def blocks(self, coef: Array, moves: Array) -> Mask:
        """Which of these moves would leave the box at once."""
        return np.where(moves < 0, coef <= self.lower, coef >= self.upper)

    def pushed_against(self, forces: Array, elsewhere: float) -> Array:
        """The bound that each force comes from, where there is a force."""
        ends = np.where(forces > 0, self.upper, self.lower)
        return np.where(np.abs(forces) > 0, ends, elsewhere)

    def support(self, forces: Array) -> Array:
        """For each row, its largest product with a point of the box."""
        return np.vecdot(forces, self.pushed_against(forces, 0.0))

    def reached(self, coef: Array, slack: Array | float) -> Array:
        """The bound that each coefficient is past or within `slack` of, and NaN where there is none."""
        ceilings = np.where(coef >= self.upper - slack, self.upper, np.nan)
        return np.where(coef <= self.lower + slack, self.lower, ceilings)


UNBOUNDED = Box(np.empty(0), np.empty(0))  # as kernels take it


def basis_of(subspace: Subspace) -> DenseOrSparse:
    """In a form whose rows can be picked."""
    if subspace.basis is None:
        return sp.eye_array(len(subspace.coords), format="csr")
    return sp.csr_array(subspace.basis) if sp.issparse(subspace.basis) else subspace.basis


def _is_disjoint(rows: DenseOrSparse) -> bool:
    """Whether each of these coefficients moves with one basis vector alone."""
    return sp.issparse(rows) and bool((np.diff(rows.indptr) <= 1).all())


def holding_still(subspace: Subspace, is_held: Mask) -> Subspace:
    """The part of the subspace in which these of its coordinates do not move."""
    if not (is_held.any() and subspace.dimension):
        return subspace
    if subspace.basis is None:
        count, starts = np.count_nonzero(~is_held), np.append(0, np.cumsum(~is_held))
        return Subspace(
            subspace.coords, sp.csr_array((np.ones(count), np.arange(count), starts), (len(is_held), count))
        )
    basis = basis_of(subspace)
    if _is_disjoint(rows := basis[is_held]):
        return Subspace(subspace.coords, basis[:, np.flatnonzero(abs(rows).sum(axis=0) == 0)])
    rest = basis @ complement(dense(rows).T, _DEPENDENT)
    rest[is_held] = 0.0
    return Subspace(subspace.coords, rest)


def snapped(values: Array, subspace: Subspace, targets: Array) -> Array:
    """Moved within the subspace, to be exactly at each target that is not NaN. What was tied stays tied."""
    is_held = ~np.isnan(targets)
    misses = (targets - values)[is_held]
    if misses.any() and subspace.basis is not None and subspace.dimension:
        if _is_disjoint(rows := basis_of(subspace)[is_held]):
            position = rows.T @ misses / ((rows * rows).sum(axis=0) + TINY)
        else:
            position = np.linalg.lstsq(dense(rows), misses, rcond=_DEPENDENT)[0]
        values = values + subspace.expand(position)
        sizes, firsts = np.unique(np.abs(values[is_held]), return_index=True)
        places = np.minimum(sizes.searchsorted(np.abs(values)), len(sizes) - 1)
        is_tied = sizes[places] == np.abs(values)
        values = np.where(is_tied, np.sign(values) * np.abs(targets[is_held])[firsts[places]], values)
    return np.where(is_held, targets, values) + 0.0


def feasible_point(
    box: Box, subspace: Subspace, equations: tuple[Array, Array] | None = None, costs: Array | None = None
) -> Array | None:
    """A small point of the subspace that lies in the box and meets the equations, in all coefficients, if any does."""
    coef, coords = box.nearest, subspace.coords
    if np.delete(coef, coords).any():
        return None
    rows, right = (np.empty((0, len(coef))), np.empty(0)) if equations is None else equations
    if not (coef.any() or right.any()):
        return coef
    box, rows, size = box.take(coords), rows[:, coords], max(np.abs(coef).max(), np.abs(right).max(initial=0))

    def settled(values: Array) -> Array | None:
        targets = box.reached(values, AT_BOUND * size)
        values = snapped(values, subspace, targets)
        if len(rows) and (moving := holding_still(subspace, ~np.isnan(targets) | (values == 0))).dimension:
            values += moving.expand(np.linalg.lstsq(moving.reduce(rows.T).T, right - rows @ values)[0])
        values = box.clip(values)
        is_inside = np.abs(subspace.expand(subspace.reduce(values)) - values).max(initial=0) <= _FEASIBLE * size
        is_met = (np.abs(rows @ values - right) <= _FEASIBLE * (np.abs(rows) @ np.abs(values) + np.abs(right))).all()
        return values if is_inside and is_met else None

    values = settled(subspace.expand(subspace.reduce(coef[coords])))
    if values is None and subspace.dimension:
        scaled = Box(box.lower / size, box.upper / size)
        least = _least_point(scaled, subspace, rows, right / size, None if costs is None else costs[coords])
        values = None if least is None else settled(size * least)
    if values is None:
        return None
    coef[coords] = values
    return coef


def _least_point(box: Box, subspace: Subspace, rows: Array, right: Array, costs: Array | None) -> Array | None:
    """By a linear program in the rises and falls from the point nearest to zero, and the position in the subspace."""
    nearest, count = box.nearest, len(box.lower)
    costs = np.ones(count) if costs is None else costs / costs.max()
    blocks: list[list[Sparse | None]] = [[sp.csr_array(rows), sp.csr_array(-rows)]]
    rooms, targets = np.append(box.upper - nearest, nearest - box.lower), right - rows @ nearest
    limits = np.column_stack([np.zeros(2 * count), rooms])
    if subspace.basis is not None:
        identity = sp.eye_array(count)
        blocks = [[*blocks[0], None], [-identity, identity, sp.csr_array(subspace.basis)]]
        limits = np.vstack([limits, np.tile([-np.inf, np.inf], (subspace.dimension, 1))])
        targets = np.append(targets, nearest)
    prices = np.concatenate([costs, costs, np.zeros(len(limits) - 2 * count)])
    options = {"primal_feasibility_tolerance": _FEASIBLE / 10}
    found = linprog(prices, A_eq=sp.block_array(blocks), b_eq=targets, bounds=limits, options=options).x
    return None if found is None else nearest + found[:count] - found[count : 2 * count]
