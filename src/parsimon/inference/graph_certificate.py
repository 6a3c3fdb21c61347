"""The exact part of `certify` for graphs: the gap, the primal-dual witness, and the alphas that keep the edges."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from parsimon.engine.solution import Limits
from parsimon.graphs.base import GraphData, GraphFit, GraphProblem
from parsimon.graphs.gaussian.definite import inverse_of
from parsimon.graphs.gaussian.gap import block_norms, gap_from_scratch
from parsimon.graphs.gaussian.passes import largest_ratio
from parsimon.graphs.gaussian.problem import GaussianProblem
from parsimon.graphs.mixed.exact import ExactLikelihood
from parsimon.graphs.mixed.problem import MixedProblem
from parsimon.inference.certificate import Certificate
from parsimon.inference.interval import NEAR, bracket
from parsimon.inference.witness import ZERO_MARGIN, find_witness
from parsimon.quadratic.model import GRAM_LIMIT
from parsimon.runtime.errors import NoSolutionError, listing, printable
from parsimon.runtime.types import Indices

_TIGHT = 1e-7
_DEPENDENT = 1e-11


@dataclass(frozen=True)
class GraphCertificate(Certificate):
    """`gap` is for each variable, and `dependent` holds edges."""

    def __str__(self) -> str:
        return "\n".join([f"Duality gap: {self.gap:.1e} for each variable.", *super().__str__().splitlines()[1:]])

    def _uniqueness(self) -> str:
        if not self.dependent:
            return super()._uniqueness()
        edges = listing((printable(f"{source} - {target}") for source, target in self.dependent), 20)
        return f"The solution is not unique, or not provably: these edges can stand in for each other: {edges}."


def certify_graph(data: GraphData, problem: GraphProblem, fit: GraphFit) -> Certificate:
    """Check a fit against its problem."""
    kinds, dependent = {"gap": "bound", "margin": "exact", "alpha_interval": "bracket"}, np.empty((0, 2), dtype=int)
    if isinstance(problem, GaussianProblem):
        # The objective is strictly convex, so a solution is the only one.
        gap, margin = _gaussian_gap(problem, fit), _gaussian_margin(problem, fit)
    else:
        assert isinstance(problem, MixedProblem)
        gap, margin, dependent, is_checked = _mixed_witness(problem, fit)
        kinds |= {"gap": "bound" if fit.alpha else "residual", "margin": "exact" if is_checked else "estimate"}
    margin = margin if abs(margin) > ZERO_MARGIN else 0.0
    interval = (math.nan, math.nan)
    if margin >= 0 and fit.alpha >= problem.alpha_max * (1 - ZERO_MARGIN):
        interval, kinds["alpha_interval"] = (min(problem.alpha_max, fit.alpha), math.inf), "exact"
    elif margin >= 0:
        interval = bracket(fit.alpha, _keeps_pattern(problem, fit), reach=NEAR) if fit.alpha else (0.0, 0.0)
    return GraphCertificate(
        alpha=fit.alpha,
        gap=gap,
        unique=margin >= 0 and kinds["margin"] == "exact" and not len(dependent),
        margin=margin,
        alpha_interval=interval,
        dependent=[(data.names[g], data.names[h]) for g, h in dependent.tolist()],
        kinds=kinds,
    )


def _keeps_pattern(problem: GraphProblem, fit: GraphFit) -> Callable[[float], bool]:
    def keeps(alpha: float) -> bool:
        try:
            (other,) = problem.path(np.array([alpha]), Limits(max_iter=500))
        except NoSolutionError:
            return False
        return other.gap <= Limits.tol and problem.is_same_pattern(fit, other)

    return keeps


def _gaussian_gap(problem: GaussianProblem, fit: GraphFit) -> float:
    return gap_from_scratch(fit.parameters, problem.sample, problem.thresholds.at(fit.alpha)) / len(problem.sample)


def _gaussian_margin(problem: GaussianProblem, fit: GraphFit) -> float:
    """Solve with every absent edge excluded, then see how near those edges are to entering."""
    thresholds, (first, second) = problem.thresholds.at(fit.alpha), fit.edges.T
    nodes = len(thresholds.unit)
    inside = np.full((nodes, nodes), np.inf)
    outside = np.array(np.broadcast_to(thresholds.weights, inside.shape))
    np.copyto(inside, 0.0, where=outside == 0)
    for ends in (first, second), (second, first):
        inside[ends], outside[ends] = outside[ends], np.inf
    try:
        (witness,) = replace(problem, thresholds=thresholds._replace(weights=inside)).path(np.ones(1), Limits(1e-12))
    except NoSolutionError:
        return -math.inf
    del inside
    if not (witness.gap <= Limits.tol and problem.is_same_pattern(fit, witness)):
        return -math.inf
    excess = inverse_of(witness.parameters)
    excess -= problem.sample
    return 1 - largest_ratio(block_norms(excess, thresholds), thresholds._replace(weights=outside))


def _mixed_witness(problem: MixedProblem, fit: GraphFit) -> tuple[float, float, Indices, bool]:
    """The gap, the margin, the edges in the way of uniqueness, and whether the witness was small enough to solve."""
    whole, term = problem.objective.everything, problem.engine.term
    coef, none = whole.coefficients(fit.parameters), np.empty((0, 2), dtype=int)
    gap = problem.gap(coef, fit.alpha)
    if not term.count:
        return gap, 1.0 if gap <= _TIGHT else -math.inf, none, True
    if fit.alpha:
        witness = find_witness(problem.engine, coef, fit.alpha)
        coef, margin = witness.point.dense(len(coef)), float(witness.margin)
        coords = np.flatnonzero((term.pressure(witness.gradient, fit.alpha) >= 1 - _TIGHT) | (coef != 0))
    else:
        margin, coords = 1.0 if gap <= _TIGHT else -math.inf, whole.coords
    if len(coords) > GRAM_LIMIT:
        return gap, margin, none, False
    if margin < 0 or not problem.gap(coef, fit.alpha) <= _TIGHT:
        return gap, margin if margin < 0 else -math.inf, none, True
    if isinstance(problem.likelihood, ExactLikelihood):  # strictly convex
        return gap, margin, none, True
    # Solutions differ only in edges that are at their thresholds, so curvature in all of those proves uniqueness.
    hessian = problem.objective.restrict(coords).model(coef[coords]).gram
    scale = 1 / np.sqrt(hessian.diagonal() + 1e-300)
    hessian = hessian * scale * scale[:, None]
    if lapack.dpstrf(hessian, tol=_DEPENDENT)[2] == len(coords):
        return gap, margin, none, True
    values, vectors = np.linalg.eigh(hessian)
    flat = np.abs(vectors[:, values <= max(_DEPENDENT, values[0])]).max(axis=1)
    # Each conditional is strictly convex in its own node's terms, so a truly flat direction moves an edge.
    return gap, margin, problem.edges(coords[flat > 1e-5]), True
