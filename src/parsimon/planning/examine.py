"""One diagnosis for every penalty and loss, from a face and a Hessian."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from parsimon.numerics.linalg import null_vectors
from parsimon.numerics.subspace import Subspace, complement
from parsimon.penalties.base import Term
from parsimon.penalties.group.term import GroupTerm
from parsimon.penalties.l1.term import L1Term
from parsimon.penalties.nuclear.term import NuclearTerm
from parsimon.penalties.owl.term import OwlTerm
from parsimon.planning.diagnosis import TIE, Diagnosis, Figure, exact_if
from parsimon.planning.family import Budget, Family
from parsimon.planning.hessian import FaceInverse, IterativeInverse
from parsimon.planning.ranks import NuclearFamily, OwlFamily
from parsimon.planning.rows import RowFamily
from parsimon.planning.window import Conditions, guarantees
from parsimon.quadratic.products import HessianOperator
from parsimon.runtime.types import Array, Indices

Namer = Callable[[Indices], list[Any]]  # the variable behind each of some coefficients
_FAMILIES: dict[type, type[Family]] = {OwlTerm: OwlFamily, NuclearTerm: NuclearFamily}
_LEAST_SHARE = 0.15  # of the largest contribution, for a variable to be named as mimicked


def examine(
    term: Term,
    coef: Array,
    hessian: HessianOperator,
    name: Namer,
    budget: Budget,
    conditions: Conditions,
    classes: int = 0,
) -> Diagnosis:
    """With `classes`, the loss ignores a shift common to that many consecutive coefficients."""
    bare = term.bare
    family = _FAMILIES.get(type(bare), RowFamily)(term, coef, hessian, budget)
    subspace = family.face.subspace
    dimension = subspace.dimension - hessian.profiled

    def result(verdict: str, figures: dict[str, Figure], culprits: Indices, **rest: Any) -> Diagnosis:
        figures = figures | {"smallest_signal": exact_if(family.signal())}
        named = list(dict.fromkeys(name(culprits)))
        return Diagnosis.of(verdict, dimension, figures, norm=family.norm, culprits=named, **rest)

    def singular(dependent: Indices) -> Diagnosis:
        return result("not identifiable", {"strong_convexity": exact_if(0.0)}, dependent)

    nobody, too_large = np.arange(0), ["The model is too large to examine."]
    if isinstance(bare, L1Term) and not bare.ratio:
        return result("unknown", {}, nobody, notes=["A ridge selects nothing, so there is no structure to recover."])
    if isinstance(family, NuclearFamily) and family.is_multivariate:
        if hessian.size > hessian.rank_bound:
            return singular(nobody)
        if family.term.shape[0] > budget.dimension:
            return result("unknown", {}, nobody, notes=too_large)
        figures, dependent = family.closed_form()
        if len(dependent):
            return singular(dependent)
        more, notes = guarantees(family, None, figures, conditions)
        return result("recoverable", figures | more, nobody, notes=notes)

    is_large = subspace.dimension > budget.dimension
    if isinstance(family, NuclearFamily) and (is_large or hessian.size * subspace.dimension > 8 * budget.entries):
        return result("unknown", {}, nobody, notes=too_large)
    if is_large and subspace.dimension > hessian.rank_bound:
        return singular(nobody)
    if classes and not is_large:
        subspace = _without_shifts(family, classes)
    inverse = IterativeInverse(hessian, subspace, budget.steps) if is_large else FaceInverse(hessian, subspace)
    centre = np.zeros(len(coef))
    centre[subspace.coords] = family.face.centre(coef[subspace.coords])
    if not is_large and len(dependent := inverse.dependent()):
        inverse = FaceInverse(hessian, _without_pinned(family, subspace, centre, dependent))
        if inverse.subspace is subspace or len(inverse.dependent()):
            return singular(dependent)
    try:
        excess = -inverse.leftover(centre[:, None])[:, 0]
    except np.linalg.LinAlgError:
        return result("unknown", {}, nobody, notes=too_large)
    pointwise = family.face.gauge(excess)
    figures = {"irrepresentability": exact_if(pointwise, family.face.gauge_is_exact)}
    if is_large:
        notes = ["The model is too large to factor, so that it is identifiable was not checked."]
    else:
        figures |= {"strong_convexity": exact_if(inverse.strong_convexity()), **family.constants(inverse)}
        more, notes = guarantees(family, inverse, figures, conditions)
        figures |= more
    if pointwise < 1 - TIE:
        return result("recoverable", figures, nobody, notes=notes)
    if not family.face.gauge_is_exact:
        return result("unknown", figures, nobody, notes=["Irrepresentability has only a bound, which is not below 1."])
    culprits, is_tie = family.culprits(excess, 1 - 10 * TIE), pointwise <= 1 + TIE
    if not is_tie and family.face.is_flat and conditions.is_quadratic:
        notes.append("With symmetric noise, no fixed alpha returns this pattern more than half of the time.")
    mimicked = [] if is_large else list(dict.fromkeys(name(_mimicked(inverse, centre, excess, culprits))))
    return result("borderline" if is_tie else "not recoverable", figures, culprits, explained_by=mimicked, notes=notes)


def _mimicked(inverse: FaceInverse, centre: Array, excess: Array, culprits: Indices) -> Indices:
    """The active coefficients that contribute most to the pull on the worst culprit, if that one is inactive."""
    if not len(culprits) or culprits[0] in inverse.coords:
        return culprits[:0]
    regression = inverse.solve(inverse.hessian.times(culprits[:1], np.ones((1, 1)))[inverse.coords])[:, 0]
    shares = regression * centre[inverse.coords] * math.copysign(1, excess[culprits[0]])
    count = np.count_nonzero(shares > _LEAST_SHARE * shares.max(initial=0))
    return inverse.coords[np.argsort(-shares, kind="stable")[:count]]


def _without_pinned(family: Family, subspace: Subspace, centre: Array, dependent: Indices) -> Subspace:
    """Less the directions that the loss ignores inside one group, such as a shift of all the levels of a category.

    The group's norm picks the shortest of those equivalent points, so the truth must be that one.
    """
    term, coords = family.term, subspace.coords
    if not isinstance(term, GroupTerm) or family.face.is_flat or len(family.constraints):
        return subspace
    pinned = [np.empty((len(coords), 0))]
    for label in np.unique(term.labels[np.setdiff1d(dependent, term.free)]):
        is_own = term.labels[coords] == label
        is_near = is_own | np.isin(coords, term.free)
        null = null_vectors(family.hessian.model(coords[is_near]).gram)
        directions = np.zeros((len(coords), null.shape[1]))
        directions[is_own] = null[is_own[is_near]]
        directions, sizes, _ = np.linalg.svd(directions, full_matrices=False)
        directions = directions[:, sizes > 1e-8 * np.abs(null).max(initial=0)]
        if np.linalg.norm(centre[coords] @ directions) <= 1e-3 * np.linalg.norm(centre[coords[is_own]]):
            pinned.append(directions)
    along = subspace.reduce(np.hstack(pinned))
    return Subspace(coords, subspace.expand(complement(along, 1e-8))) if along.size else subspace


def _without_shifts(family: Family, classes: int) -> Subspace:
    """A common shift is no freedom where it is unpenalised, or where a curved penalty fixes it."""
    subspace = family.face.subspace
    coords = subspace.coords
    held = np.intersect1d(coords, family.term.free) if family.face.is_flat else coords
    features, counts = np.unique(held // classes, return_counts=True)
    shifts = (coords[:, None] // classes == features[counts == classes]) / math.sqrt(classes)
    if not shifts.size or not subspace.dimension:
        return subspace
    directions, cosines, _ = np.linalg.svd(subspace.reduce(shifts), full_matrices=False)
    return Subspace(coords, subspace.expand(complement(directions[:, cosines > 1 - 1e-9], 0.5)))
