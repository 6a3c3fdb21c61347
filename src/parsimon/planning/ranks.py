"""The constants of the penalties that rank: OWL its magnitudes, and the nuclear norm its singular values."""

import math
from collections.abc import Iterator

import numpy as np

from parsimon.numerics.linalg import null_vectors
from parsimon.numerics.subspace import complement
from parsimon.penalties.nuclear.factors import Factors
from parsimon.penalties.nuclear.term import NuclearFace, NuclearTerm
from parsimon.penalties.owl.term import OwlTerm, dual_ratios
from parsimon.planning.diagnosis import Figure, exact_if
from parsimon.planning.family import Family
from parsimon.planning.hessian import FaceInverse
from parsimon.quadratic.products import HessianOperator
from parsimon.runtime.types import Array, Indices


class OwlFamily(Family):
    term: OwlTerm
    norm = "l1"
    reach = math.sqrt(2)

    def signal(self) -> float:
        return float(self.face.inequalities(self.coef[self.face.subspace.coords]).min(initial=np.inf))

    def _parts(self, pulls: Array) -> Iterator[tuple[float, Indices]]:
        """For each cluster and for the zeros, the gauge of these pulls away from zero, and who attains it."""
        term, subspace = self.term, self.bare_face.subspace
        members = subspace.coords[len(term.free) :]
        assert subspace.basis is not None
        sizes = np.asarray((subspace.basis != 0).sum(axis=0))[len(term.free) :]
        for stop, size in zip(sizes.cumsum()[sizes > 1], sizes[sizes > 1], strict=True):
            cluster, weights = members[stop - size : stop], term.weights[stop - size : stop]
            sums = np.sort(pulls[cluster])[::-1].cumsum()
            yield float((sums[:-1] / (weights - weights.mean()).cumsum()[:-1]).max()), cluster
        if len(zeros := np.setdiff1d(term.penalised, members)):
            with np.errstate(divide="ignore", invalid="ignore"):
                ratios = np.nan_to_num(dual_ratios(pulls[zeros], term.weights[len(members) :]), posinf=np.inf)
            yield float(ratios.max()), zeros[np.argsort(-np.abs(pulls[zeros]), kind="stable")][: ratios.argmax() + 1]

    def constants(self, inverse: FaceInverse) -> dict[str, Figure]:
        """The decomposition is local, so there is no uniform irrepresentability."""
        coords, counted = self.bare_face.subspace.coords, len(self.coef) - self.hessian.profiled
        found = {
            "kappa_norm": exact_if(math.sqrt(np.count_nonzero(coords < counted)), not len(self.constraints)),
            "kappa_dual": exact_if(1.0),
        }
        if len(self.coef) * len(coords) <= self.budget.entries:
            sums = np.abs(self.responses(inverse, self.unit_vectors(coords[coords < counted]))).sum(axis=1)
            sums[np.setdiff1d(self.term.penalised, coords)] += 1.0
            found["kappa_ic"] = Figure(max((ratio for ratio, _ in self._parts(sums)), default=0.0), "bound")
        return found

    def culprits(self, excess: Array, least: float) -> Indices:
        parts = self._parts(self.absorbed(excess) * np.where(self.coef < 0, -1, 1))
        worst = [coords for ratio, coords in sorted(parts, key=lambda part: -part[0]) if ratio >= least]
        return np.concatenate([np.arange(0), *worst])


class NuclearFamily(Family):
    term: NuclearTerm
    bare_face: NuclearFace
    norm = "nuclear"
    reach = 2.0

    @property
    def factors(self) -> Factors:
        return self.bare_face.factors

    def signal(self) -> float:
        return float(self.factors.values.min(initial=np.inf))

    def culprits(self, excess: Array, least: float) -> Indices:
        """A false direction belongs to no one variable."""
        return np.arange(0)

    def score_bound(self, noise: HessianOperator, level: float) -> float:
        """For Gaussian noise."""
        rows, columns = self.term.shape
        tail = math.sqrt(2 * math.log(1 / level))
        return math.sqrt(noise.largest_eigenvalue()) * (math.sqrt(rows) + math.sqrt(columns) + tail)

    def _kappas(self) -> dict[str, Figure]:
        """`kappa_penalty` is that of the linearised penalty."""
        rank, is_free = self.factors.rank, not len(self.constraints)
        return {
            "kappa_penalty": exact_if(math.sqrt(rank), is_free),
            "kappa_norm": exact_if(math.sqrt(min(2 * rank, *self.term.shape)), is_free),
            "kappa_dual": exact_if(1.0),
        }

    def constants(self, inverse: FaceInverse) -> dict[str, Figure]:
        found, bare = self._kappas(), self.bare_face.subspace
        if len(self.coef) * bare.dimension > self.budget.entries or len(self.constraints):
            return found
        tangent = bare.expand(np.eye(bare.dimension))[:, : bare.dimension - self.hessian.profiled]
        # On the tangent space, G leaves only a part that is normal to it.
        stretch = np.linalg.norm(inverse.leftover(tangent), 2) if tangent.size else 0.0
        free = len(self.term.free) - self.hessian.profiled
        uniform, kappa = (math.sqrt(found["kappa_norm"].value ** 2 + extra) * stretch for extra in (0, free))
        return found | {"uniform_irrepresentability": exact_if(uniform, False), "kappa_ic": exact_if(1 + kappa, False)}

    @property
    def is_multivariate(self) -> bool:
        """Whether Q is one matrix for each column of the coefficients, which gives everything in closed form."""
        is_plain = not len(self.constraints) and len(self.term.free) == self.hessian.profiled
        return is_plain and self.hessian.copies == self.term.shape[1] and self.factors.rank > 0

    def closed_form(self) -> tuple[dict[str, Figure], Indices]:
        """The figures, and the coefficients of the first output whose columns are linearly dependent."""
        (rows, outputs), left = self.term.shape, self.factors.left
        coords = np.arange(0, len(self.coef), outputs)
        gram = self.hessian.model(coords).gram
        if (null := np.abs(null_vectors(gram)) * (np.sqrt(gram.diagonal()) + 1e-150)[:, None]).size:
            return {}, coords[(null > 1e-5 * null.max(axis=0)).any(axis=1)]
        if self.hessian.profiled:
            gram = gram[:rows, :rows] - np.outer(gram[:rows, -1], gram[:rows, -1]) / gram[-1, -1]
        has_room = self.factors.rank < min(rows, outputs)
        pulled = complement(left, 0.5).T @ gram @ left @ np.linalg.inv(left.T @ gram @ left)
        uniform = np.linalg.norm(pulled, 2) if has_room else 0.0
        return (
            self._kappas()
            | {
                "irrepresentability": exact_if(0.0),  # H maps the centre to a matrix that Q returns to the centre
                "uniform_irrepresentability": exact_if(uniform),
                "strong_convexity": exact_if(np.linalg.eigvalsh(gram)[0]),
                "kappa_ic": exact_if(math.hypot(1, uniform) * has_room),
            },
            coords[:0],
        )
