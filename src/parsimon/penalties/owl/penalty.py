"""Ordered weighted l1 norms: OWL, and its special cases OSCAR and SLOPE."""

from abc import abstractmethod
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from parsimon.data.data import weight_vector
from parsimon.penalties.base import Coefficients, Penalty
from parsimon.penalties.others import Others
from parsimon.penalties.owl.solver import owl_prox, owl_value
from parsimon.penalties.owl.term import Cluster, OwlTerm, dual_ratios
from parsimon.penalties.presentation import Presentation, TableFormat
from parsimon.runtime.errors import check_count, check_number, counted, listing, printable
from parsimon.runtime.types import Array


def check_owl_weights(weights: Any) -> Array:
    values = weight_vector("weights", weights, allow_infinite=False)
    if (rises := np.diff(values) > 0).any():
        i = int(rises.argmax()) + 1
        raise ValueError(f"OWL weights must not increase, but weights[{i}] = {values[i]:g} follows {values[i - 1]:g}.")
    if not values.any():
        raise ValueError("weights[0] must be above zero.")
    return values


def _vector(values: Any) -> Array:
    vector = np.asarray(values, dtype=float)
    if not vector.size or not np.isfinite(vector).all():
        raise ValueError("The vector must hold at least one number, and no NaN or infinity.")
    return vector


class OrderedPenalty(Penalty):
    """The sum of `weights[i]` times the i-th largest magnitude. With several outputs, all coefficients are ranked."""

    @abstractmethod
    def weights_for(self, size: int) -> Array:
        """The weights for this many coefficients, from the largest down."""

    def norm(self, coef: Any) -> float:
        vector = _vector(coef).ravel()
        return float(owl_value(vector, self.weights_for(len(vector))))

    def dual_norm(self, z: Any) -> float:
        """The largest sum of the k greatest magnitudes, over the sum of the first k weights."""
        vector = _vector(z).ravel()
        return float(dual_ratios(vector, self.weights_for(len(vector))).max())

    def prox(self, u: Any, step: float = 1.0) -> Array:
        """The `x` that minimises `sum((x - u)**2) / 2 + step * norm(x)`."""
        vector = _vector(u)
        weights = check_number("step", step) * self.weights_for(vector.size)
        return owl_prox(vector.ravel(), weights).reshape(vector.shape)

    def linear_oracle(self, gradient: Any) -> Array:
        """The `x` that minimises `gradient @ x` over the norm's unit ball."""
        vector = _vector(gradient)
        flat, weights = vector.ravel(), self.weights_for(vector.size)
        top = np.argsort(-np.abs(flat), kind="stable")[: dual_ratios(flat, weights).argmax() + 1]
        vertex = np.zeros(len(flat))
        vertex[top] = -np.sign(flat[top]) / weights[: len(top)].sum()
        return vertex.reshape(vector.shape)

    def bind(self, coefficients: Coefficients) -> OwlTerm:
        is_penalised = coefficients.spread(np.ones(coefficients.features, dtype=bool), False)
        return OwlTerm(self.weights_for(coefficients.features * coefficients.outputs), is_penalised)

    def presentation(self) -> type[Presentation]:
        return ClusterPresentation

    def description(self) -> str:
        """A noun phrase for the methods paragraph."""
        return "an ordered weighted l1 penalty with given weights"


class OWL(OrderedPenalty):
    """Ordered weighted l1 with the given `weights`: one for each coefficient, not increasing, and never rescaled."""

    def __init__(self, weights: Any) -> None:
        self.weights = weights

    def without(self, others: Others) -> "OWL":
        """Of a weight for every column, the smallest go."""
        weights = check_owl_weights(self.weights)
        outputs, left_over = divmod(len(weights), len(others.whole.sources))
        if left_over or outputs != others.outputs:
            return self
        return OWL(weights[: len(others.features) * outputs])

    def weights_for(self, size: int) -> Array:
        weights = check_owl_weights(self.weights)
        if len(weights) != size:
            raise ValueError(
                f"weights has {len(weights)} entries, but there are {size} coefficients: one for each column, or each "
                "level of a categorical column, in each output or class."
            )
        return weights


class OSCAR(OrderedPenalty):
    """Weights that fall linearly from `ratio` to 1. A larger ratio ties more correlated columns together."""

    def __init__(self, ratio: float = 4.0) -> None:
        self.ratio = ratio

    def weights_for(self, size: int) -> Array:
        return np.linspace(check_number("ratio", self.ratio, 1), 1, check_count("size", size))

    def description(self) -> str:
        return f"an OSCAR penalty (ordered weighted l1, with weights falling linearly from {self.ratio:g} to 1)"


class SLOPE(OrderedPenalty):
    """The Benjamini-Hochberg weights `Phi^-1(1 - i q / (2 p))`.

    `q` bounds the false discovery rate only at `alpha = sigma / sqrt(n)`, on standardized, orthogonal columns. At any
    other alpha it is just a shape.
    """

    is_in_noise_units = True

    def __init__(self, q: float = 0.1) -> None:
        self.q = q

    def weights_for(self, size: int) -> Array:
        q = check_number("q", self.q, 0, 1, strict=True)
        return -ndtri(q * np.arange(1, check_count("size", size) + 1) / (2 * size))

    def description(self) -> str:
        return f"a SLOPE penalty (ordered weighted l1, with Benjamini-Hochberg weights at q = {self.q:g})"


class ClusterPresentation(Presentation):
    enters_by_gradient = True
    _MOST_MEMBERS = 40  # named in one cell

    @property
    def units(self) -> str:
        return "standardized " if self.is_standardized else ""

    def members(self, cluster: Cluster) -> list[Any]:
        """With several outputs, each is named by its column and its output."""
        if self.result.outputs == 1:
            return cluster.members
        return [f"{column} ({self.outputs[output]})" for column, output in cluster.members]

    def signed_members(self, cluster: Cluster) -> list[str]:
        members = zip(self.members(cluster), cluster.signs, strict=True)
        return [f"{'+' if sign > 0 else '-'}{name}" for name, sign in members]

    def description(self) -> str:
        return self.penalty.description()

    def table(self) -> pd.DataFrame:
        rows = [
            (cluster.value, len(cluster.members), listing(self.signed_members(cluster), self._MOST_MEMBERS))
            for cluster in self.result.structure
        ]
        return pd.DataFrame(rows, columns=["magnitude", "size", "columns"])

    def heading(self) -> tuple[str, str]:
        return "Clusters", f"A cluster's columns share one {self.units}magnitude."

    def record(self) -> dict[str, Any]:
        clusters = self.result.structure
        return {"clusters": [{"value": c.value, "columns": self.members(c), "signs": c.signs} for c in clusters]}

    def text(self, format_table: TableFormat) -> list[str]:
        lines = [f"  {value:.4g}: {printable(members)}" for value, _, members in self.table().itertuples(index=False)]
        if not lines:
            return []
        return [f"{counted(len(lines), 'cluster')}. Within each, columns share one {self.units}coefficient:", *lines]

    def tables(self) -> list[str]:
        return ["coefficients", "structure"]

    def pictures(self) -> list[str]:
        return ["coefficients", "clusters", "path", "margins"]
