"""What a rule for alpha, a resample or a certificate may ask of either graphical model."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from parsimon.data.block import dense
from parsimon.data.matrix import LARGEST, Matrix, rounding_of, side_by_side
from parsimon.data.noise import Noise, effective_rows
from parsimon.data.pilot import GLIMPSE, Pilot, may_be_dependent, most_dependent
from parsimon.data.responses import FALSE_ALARM
from parsimon.engine.composite import Point
from parsimon.engine.interval import NEAR
from parsimon.engine.solution import Limits, Stretch
from parsimon.engine.witness import ZERO_MARGIN
from parsimon.graphs.gaussian.correlations import Correlations
from parsimon.graphs.grid import USUAL_DEPTH, GraphGrid
from parsimon.graphs.memory import is_mild, shared_memory
from parsimon.penalties.items import Chosen, Items, membership
from parsimon.problems.base import Candidate, HeldOut, Interval, NullModel, Problem, Proof, Scorer
from parsimon.runtime.cached import cached_property
from parsimon.runtime.progress import Progress
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array, Indices, Mask

# A refit adds this share to each variance. Else a column that copies another would leave every graph but the empty
# one without a refit, and so without a score.
REFIT_RIDGE = 1e-7
_UNEVEN = 10  # on equal scales, alpha_max is at most the noise of one row
_THREADED_PRODUCTS = 1e8
_THREADED_NODES = 100
_BRACKET_SWEEPS = 500
_GLIMPSED_ENTRIES, _FEWEST_GLIMPSED = 2**18, 256


class GraphFit(NamedTuple):
    """The `values` of a graph's point."""

    edges: Indices  # (edges, 2): pairs of nodes, the smaller first, in order
    parameters: Any  # in the engine's own units


class GraphEngine(ABC):
    """`loss + alpha * penalty` on some rows. A variable that is constant there is an isolated node."""

    observations: float
    count: int  # how many parameters selection chooses among
    alpha_max: float  # the smallest alpha that leaves no penalised edge
    noise: float  # at most the usual size of the gradient of an absent edge, as an alpha, times sqrt(observations)
    node_of: Indices  # of each of its variables

    @property
    def noise_in_reach(self) -> float:
        """As `noise`, for the faintest edges that a default grid must reach."""
        return self.noise

    @abstractmethod
    def path(self, alphas: Array, limits: Limits, start: Point | None = None) -> Iterator[Stretch]:
        """Warm-started fits at descending `alphas`, each computed when it is asked for. Gaps are for each variable.

        `start` is a fit nearby, which may help.
        """

    @abstractmethod
    def deviance(self, edges: Indices) -> float:
        """Of the refit on these edges, halved for a pseudolikelihood. Infinite if there is none, or none in reach."""

    @abstractmethod
    def refit(self, edges: Indices) -> tuple[Stretch, bool]:
        """The unpenalised fit with these edges and no others, and whether it is finite without help."""

    @abstractmethod
    def pattern(self, fit: GraphFit) -> bytes:
        """The edges, and the sign of each that is a single number."""

    @abstractmethod
    def witness(self, point: Point) -> tuple[float, float, Indices, bool]:
        """The gap, the margin, the edges in the way of uniqueness, and whether the witness could be solved for."""


class EdgeItems(Items):
    """Item `g * nodes + h`, for g below h, is that edge. The labels are the nodes'."""

    kind, noun = "edges", "edge"

    def __init__(self, labels: Sequence[Any]) -> None:
        self.labels = labels


@dataclass(frozen=True, eq=False)
class Estimated:
    """Correlations that are not those of any rows at hand."""

    correlations: Correlations
    node_of: Indices  # of each of their columns
    noise: Noise  # of the rows that they came from

    @cached_property
    def has_mild_memory(self) -> bool:
        """Never so if the user has given clusters or times, or if the rows are a table of counts."""
        schedule = self.noise.schedule
        if schedule is None or schedule.groups is not None or schedule.time is not None or not self.noise.has_order:
            return False
        return is_mild(shared_memory(self.correlations.centred.T))


class Nodewise(NamedTuple):
    """Rows on which each node can be regressed on the others."""

    values: Array
    node_of: Indices  # of each column
    weights: Array
    noise: Noise | None  # None if the rows only stand for a covariance matrix
    observations: float
    categorical: Collection[int] = ()  # the nodes whose columns are indicators
    estimated: Estimated | None = None  # if the rows only stand in for ordinal ones, or for ones with gaps

    def without_references(self) -> Indices:
        """The columns, less levels that no row has, and the first of each category's other levels."""
        is_level = np.isin(self.node_of, list(self.categorical))
        levels = np.flatnonzero(is_level)
        present = levels[(self.values[:, levels] > 0).any(axis=0)]
        return np.union1d(np.flatnonzero(~is_level), present[1:][np.diff(self.node_of[present]) == 0])


@dataclass(eq=False, kw_only=True)
class GraphProblem(Problem):
    """Nodes and levels come from all the user's rows, so edges mean the same on any of them."""

    kind = "graph"
    default_count = 50
    can_deepen = False
    largest_dimension = np.inf

    names: list[Any]  # of the nodes
    edge_weights: Array | None = None

    @property
    @abstractmethod
    def engine(self) -> Any:
        """A `GraphEngine`."""

    @abstractmethod
    def held_out_loss(self, rows: Indices) -> Callable[[Any], float]:
        """As a function of a fit's parameters."""

    @abstractmethod
    def nodewise(self) -> Nodewise: ...

    @abstractmethod
    def point_of(self, result: Any) -> Point:
        """A `GraphResult`, as a point of this problem."""

    @property
    def used(self) -> Indices:
        """The rows in use, among the user's."""
        return self.data.rows if self.part.indices is None else self.part.indices

    @property
    def estimated(self) -> Estimated | None:
        """None if the rows are whole, and their own correlations are those of the model."""
        return None

    def evident_edges(self) -> Mask:
        """(nodes, nodes), above the diagonal: those that a quick test shows, with all other nodes held fixed."""
        return np.zeros((len(self.names),) * 2, dtype=bool)

    def misfits(self) -> list[tuple[Any, Any]]:
        """Pairs of ordinal columns that are plainly not cut from a normal pair."""
        return []

    @property
    def is_small(self) -> bool:
        return len(self.names) < _THREADED_NODES

    @property
    def suits_blas_threads(self) -> bool:
        return len(self.names) ** 2 * max(self.data.size, len(self.names) * 100) > _THREADED_PRODUCTS

    @abstractmethod
    def columns(self) -> tuple[Matrix, Indices]:
        """The rows in use, and the node of each of their columns."""

    def first_rows(self) -> Array:
        """Enough to show memory, in the order of the schedule."""
        matrix = self.columns()[0]
        return gathered(matrix, np.arange(self.part.size)[self.part.schedule.order][: glimpse_of(matrix)])

    def dependent_noise(self, with_design_effect: bool = False) -> Noise:
        """That of the variable which shows the most, beside the others."""
        if self.estimated and self.estimated.has_mild_memory:
            return self.noise
        (matrix, node_of), values = self.columns(), self.first_rows()
        column = most_dependent(values)
        if not may_be_dependent(self.noise, values[None, :, column], len(node_of)):
            return self.noise
        target = matrix.predict(np.eye(len(node_of), 1, -column)).T
        pilot = Pilot(matrix, target, target, self.part.weights, self.noise, node_of == node_of[column])
        return pilot.noise(with_design_effect, FALSE_ALARM / len(node_of))

    @cached_property
    def evident_noise(self) -> Noise:
        """With what dependence the rows show, and worth as much less."""
        return self.dependent_noise(with_design_effect=True)

    def top_alpha(self) -> float:
        return self.engine.alpha_max

    @property
    def depth(self) -> float:
        """Deeper where large variables or small weights set the first alpha."""
        top, noise = self.engine.alpha_max, self.engine.noise_in_reach
        return USUAL_DEPTH if top <= _UNEVEN * noise else USUAL_DEPTH * noise / top

    def path(
        self, alphas: Array, limits: Limits, start: Point | None = None, progress: Progress | None = None
    ) -> Iterator[Stretch]:
        return self.engine.path(alphas, limits, start)

    def grid(self, alphas: int | Array) -> GraphGrid:
        return GraphGrid(self, alphas)

    def held_out(self, rows: Indices) -> Scorer:
        loss = self.held_out_loss(rows)
        weight = float(self.data.weights[rows].sum())
        return Scorer(lambda stretch: HeldOut(np.array([loss(stretch.coefs[0].parameters)])), weight)

    @property
    def parameters(self) -> int:
        return self.engine.count

    def candidate(self, point: Point) -> Candidate:
        edges = point.values.edges
        sizes = np.bincount(self.engine.node_of, minlength=len(self.names))
        return Candidate(
            edges.tobytes(), int(sizes[edges[:, 0]] @ sizes[edges[:, 1]]), lambda: self.engine.deviance(edges)
        )

    @property
    def items(self) -> EdgeItems:
        return EdgeItems(self.names)

    def open_items(self, items: Items) -> Mask:
        is_open = np.triu(np.ones((len(self.names),) * 2, dtype=bool), 1)
        if self.edge_weights is not None:
            is_open &= (self.edge_weights > 0) & (self.edge_weights < np.inf)
        return is_open.ravel()

    def chosen(self, items: Items, point: Point) -> Chosen:
        (edges, parameters), nodes, node_of = point.values, len(self.names), self.engine.node_of
        if not len(edges):
            return Chosen(np.arange(0), np.empty(0))
        member = membership(node_of, nodes)
        squares = member @ (parameters[: len(node_of), : len(node_of)] ** 2) @ member.T
        return Chosen(edges @ [nodes, 1], squares[*edges.T])

    def pattern(self, point: Point) -> bytes:
        return self.engine.pattern(point.values)

    def prove(self, point: Point, tol: float) -> Proof:
        alpha, top = point.alpha, self.engine.alpha_max
        gap, margin, dependent, is_checked = self.engine.witness(point)
        margin = margin if abs(margin) > ZERO_MARGIN else 0.0

        def interval() -> tuple[Interval, str]:
            if alpha >= top * (1 - ZERO_MARGIN):
                return (min(top, alpha), np.inf), "exact"
            return self.bracket(point, Limits(max_iter=_BRACKET_SWEEPS), NEAR) if alpha else ((0.0, 0.0), "bracket")

        return Proof(
            gap,
            margin,
            margin >= 0 and is_checked and not len(dependent),
            interval,
            [(self.names[g], self.names[h]) for g, h in dependent.tolist()],
            margin_kind="exact" if is_checked else "estimate",
            gap_unit="for each variable",
        )


class Shuffled(NullModel):
    """Shuffling each node's rows by itself keeps every margin and breaks every edge, so no distribution is assumed.

    `build` makes a problem from shuffled values. The real data are worth `observations`.
    """

    def __init__(
        self, rows: Nodewise, build: Callable[[Array], GraphProblem], observations: float, setup: float
    ) -> None:
        self._rows, self._build = rows, build
        self._factor = math.sqrt(effective_rows(rows.weights) / observations)
        self.cost = setup + rows.values.size * (40 + rows.values.shape[1] / 20)

    def alphas(self, rng: np.random.Generator, count: int) -> list[float]:
        values, node_of = self._rows.values, self._rows.node_of
        order = np.tile(np.arange(len(values)), (node_of.max() + 1, 1))

        def draw() -> float:
            checkpoint()
            return self._build(np.take_along_axis(values, rng.permuted(order, axis=1)[node_of].T, axis=0)).top_alpha()

        return [self._factor * draw() for _ in range(count)]


def glimpse_of(matrix: Matrix) -> int:
    """How many rows are looked at for signs of memory."""
    return min(GLIMPSE, max(_GLIMPSED_ENTRIES // matrix.shape[1], _FEWEST_GLIMPSED))


def gathered(matrix: Matrix, rows: Indices) -> Array:
    """These distinct rows, in this order and in memory."""
    ascending = np.sort(rows)
    return matrix.take_rows(ascending).total(all_columns, combine=side_by_side).T[np.searchsorted(ascending, rows)]


def all_columns(matrix: Matrix) -> Array:
    return dense(matrix.columns(np.arange(matrix.shape[1])))


def check_rows(rows: Indices) -> None:
    if len(rows) < 2:
        raise ValueError("A graph needs at least 2 rows; got 1 sample.")


def true_range(values: Array) -> Array:
    """Of each column without its gaps, or zero if it is only rounding."""
    highest = np.fmax.reduce(values, axis=0)
    extent = highest - np.fmin.reduce(values, axis=0)
    return np.where(extent > 4 * rounding_of(values.dtype) * np.abs(highest), extent, 0.0)


def check_spread(values: Array, rows: Indices, names: Sequence[Any]) -> Array:
    """The `true_range` of each column on these rows."""
    check_rows(rows)
    extent = true_range(values if len(rows) == len(values) else values[rows])
    if (is_tiny := (extent > 0) & (extent < 1 / LARGEST)).any():
        raise ValueError(f"Column {names[int(is_tiny.argmax())]!r} varies too little to square. Rescale it.")
    return extent


def pairs(first: Indices, second: Indices, nodes: int) -> Indices:
    """The distinct pairs of different nodes, as `GraphFit.edges` has them."""
    low, high = np.minimum(first, second).astype(np.int64), np.maximum(first, second)
    codes = np.sort((low * nodes + high)[low < high])
    return np.column_stack(np.divmod(codes[np.diff(codes, prepend=-1) > 0], nodes))
