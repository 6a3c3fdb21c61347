"""The primal-dual witness: solve on a pattern's own subspace, then see whether everything else stays put."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack, solve_triangular

from parsimon.penalties.face import Face, Subspace
from parsimon.quadratic.model import GRAM_LIMIT
from parsimon.runtime.types import Array, Indices
from parsimon.solvers.face_fit import fit_subspace
from parsimon.solvers.objective import Restriction
from parsimon.solvers.problem import Point, Problem

ZERO_MARGIN = 1e-9
_DEPENDENT = 1e-11  # a column with less than this share of its variance to itself is a combination of the others


class Witness(NamedTuple):
    point: Point  # the minimiser on the face's subspace
    face: Face
    restriction: Restriction
    gradient: Array  # of the loss, in all coefficients
    margin: float  # minus infinity if the minimiser has left the pattern


def excess(face: Face, values: Array, gradient: Array, alpha: float) -> float:
    """`alpha` times the gauge of the subgradient that optimality asks for, less the face's centre."""
    vector = -gradient
    vector[face.subspace.coords] -= alpha * face.centre(values)
    return face.gauge(vector)


def find_witness(problem: Problem, coef: Array, alpha: float) -> Witness:
    """For the pattern of `coef`. Past `GRAM_LIMIT` coefficients, `coef` itself stands in for the minimiser."""
    face = problem.term.face(coef)
    coords = face.subspace.coords
    restriction, values = problem.objective.restrict(coords), coef[coords]
    if 0 < len(coords) <= GRAM_LIMIT:
        values = fit_subspace(restriction, face.subspace, values, problem.empty.magnitude**2, face, alpha).values
    gradient = restriction.full_gradient(values)
    margin = 1 - excess(face, values, gradient, alpha) / alpha if (face.inequalities(values) > 0).all() else -np.inf
    return Witness(
        Point(alpha, coords, values), face, restriction, gradient, margin if abs(margin) > ZERO_MARGIN else 0.0
    )


def dependent_columns(problem: Problem, span: Subspace) -> Indices:
    """The columns that can move within `span` and leave every prediction as it is. None can, if the fit is unique."""
    if not span.dimension:
        return np.arange(0)
    gram = problem.objective.restrict(span.coords).model(np.zeros(len(span.coords))).gram
    columns = problem.features[span.coords]
    if problem.loss.is_shift_invariant:  # a shift common to all classes is no difference, where it is unpenalised
        is_free = np.isin(span.coords, problem.term.free)
        gram = gram + (columns[:, None] == columns) * np.outer(*[is_free * np.sqrt(gram.diagonal())] * 2)
    norms = np.sqrt(np.maximum(gram.diagonal(), 0))
    gram = span.reduce_both(gram)
    scale = 1 / np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
    factor, pivots, rank, _ = lapack.dpstrf(gram * scale * scale[:, None], tol=_DEPENDENT)
    null = np.zeros((len(gram), len(gram) - rank))
    null[pivots[rank:] - 1] = np.eye(len(gram) - rank)
    if rank:
        null[pivots[:rank] - 1] = -solve_triangular(factor[:rank, :rank], factor[:rank, rank:])
    moves = np.abs(span.expand(null * scale[:, None])) * np.where(norms > 0, norms, 1.0)[:, None]
    return np.unique(columns[(moves > 1e-5 * moves.max(axis=0)).any(axis=1)])
