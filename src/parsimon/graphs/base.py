"""What a rule for alpha, a resample or a certificate may ask of either graphical model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from parsimon.data.matrix import LARGEST, rounding_of
from parsimon.engine.solution import Limits
from parsimon.problems.study import Fold
from parsimon.problems.weights import effective_rows
from parsimon.runtime.types import Array, Indices

# A refit adds this share to each variance. Else a column that copies another would leave every graph but the empty
# one without a refit, and so without a score.
REFIT_RIDGE = 1e-7


class GraphFit(NamedTuple):
    alpha: float
    edges: Indices  # (edges, 2): pairs of nodes, the smaller first, in order
    parameters: Any  # in the problem's own units
    gap: float  # for each variable
    steps: int


class Refit(NamedTuple):
    """The unpenalised fit on an edge set."""

    deviance: (
        float  # up to a constant, and halved for a pseudolikelihood; infinite if there is no fit, or none in reach
    )
    dimension: int  # of the edges' parameters


class GraphProblem(ABC):
    """`loss + alpha * penalty` on some rows. A variable that is constant there is an isolated node."""

    observations: float
    count: int  # how many parameters selection chooses among
    alpha_max: float  # the smallest alpha that leaves no penalised edge
    noise: float  # at most the usual size of the gradient of an absent edge, as an alpha, times sqrt(observations)

    @property
    def noise_in_reach(self) -> float:
        """As `noise`, for the faintest edges that a default grid must reach."""
        return self.noise

    @abstractmethod
    def path(self, alphas: Array, limits: Limits) -> Iterator[GraphFit]:
        """Warm-started fits at descending `alphas`, each computed when it is asked for."""

    @abstractmethod
    def refit(self, edges: Indices) -> Refit:
        """`edges` is (edges, 2). The refit has these edges and no others."""

    @abstractmethod
    def is_same_pattern(self, first: GraphFit, second: GraphFit) -> bool:
        """Whether two fits have the same edges, and the same sign on each edge that is a single number."""


@dataclass
class GraphData(ABC):
    """The user's data, checked. Nodes and levels come from all of it, so edges mean the same on any rows."""

    names: list[Any]  # of the nodes
    weights: Array  # of the rows
    are_counts: bool = field(default=False, kw_only=True)  # whether a weight is a number of identical rows
    is_chunked = False  # whether Dask holds the rows

    @property
    def rows(self) -> Indices:
        return np.flatnonzero(self.weights)

    def observations(self, rows: Indices) -> float:
        return float(self.weights[rows].sum()) if self.are_counts else effective_rows(self.weights[rows])

    def expect(self, folds: list[Fold]) -> None:  # noqa: B027
        """From now on, only these subsets of the rows are asked for."""

    @abstractmethod
    def problem(self, rows: Indices | None = None) -> GraphProblem:
        """On these rows, which may repeat, standardized afresh. The default is all of them."""

    @abstractmethod
    def held_out(self, problem: Any, rows: Indices) -> Callable[[GraphFit], float] | None:
        """The mean loss on `rows` of a fit to `problem`, or None if none of them can be scored."""


def check_rows(rows: Indices) -> None:
    if len(rows) < 2:
        raise ValueError("A graph needs at least 2 rows; got 1 sample.")


def true_range(values: Array) -> Array:
    """Of each column, or zero if it is only rounding."""
    highest = values.max(axis=0)
    extent = highest - values.min(axis=0)
    return extent * (extent > 4 * rounding_of(values.dtype) * np.abs(highest))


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
