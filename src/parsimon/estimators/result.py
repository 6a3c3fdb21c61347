"""What a fit found, in the user's units. Reports, the command and model files read only this, and the settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from parsimon.data.layout import Layout
from parsimon.penalties.others import Others
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import Array, Indices


@dataclass(frozen=True, kw_only=True, eq=False)
class FitResult:
    kind: str  # of problem: "regression", "signal", "completion", "custom" or "graph"
    alpha: float
    gap: float
    steps: int
    structure: Any
    names: Sequence[Any]  # of the coefficients' columns, or of a graph's nodes
    alphas: Array  # that the rule tried
    scores: Array | None = None
    score_errors: Array | None = None
    noise: float | None = None  # the standard deviation that the rule "theory" found
    layout: Layout | None = None  # of X
    row_values: Mapping[str, Array] = field(default_factory=dict)  # what `fit` was given, such as `sample_weight`
    checksum: int | None = None  # as in `Data`
    dependence: str = "independent"  # or "clustered" or "serial": what the rule for alpha allowed for


@dataclass(frozen=True, kw_only=True, eq=False)
class LinearResult(FitResult):
    coef: Array | None  # outputs first, as `coef_`. Completion keeps only its factors, in `structure`
    intercept: Any  # a number, or one for each output
    loss: Any  # its parameter object
    classes: Array | None = None
    # What the penalty saw, if that is not `coef`: standardized, or split among latent groups. (features, outputs)
    penalised: Array | None = None
    adjusted: Sequence[int] = ()  # the positions of the user's columns that were adjusted for

    @property
    def has_design(self) -> bool:
        return self.kind == "regression"

    @property
    def outputs(self) -> int:
        return np.size(self.intercept)

    @cached_property
    def slopes(self) -> Array:
        """(columns, outputs)."""
        coef = self.structure.dense() if self.coef is None else self.coef
        return coef.reshape(self.outputs, -1).T

    def fitted_values(self, at: Any) -> Array:
        """Of a signal or a matrix: all of them, or those at the stored entries of a sparse matrix."""
        if at is None:
            coef = self.structure.dense() if self.coef is None else self.coef
            return (np.moveaxis(coef, 0, -1) if np.ndim(self.intercept) else coef) + self.intercept
        if not (sp.issparse(at) and hasattr(self.structure, "at")):
            raise ValueError(
                "The model was fitted with X=None: pass None, or for completion a sparse matrix of entries."
            )
        return self.structure.at(at.tocoo()) + self.intercept

    @cached_property
    def used(self) -> Indices:
        """The columns with a coefficient that is not zero."""
        return np.flatnonzero(self.slopes.any(axis=1))

    @cached_property
    def selected(self) -> Indices:
        """Those of `used` that were not adjusted for."""
        return np.intersect1d(self.used, self.others.features) if self.adjusted else self.used

    @cached_property
    def others(self) -> Others:
        return Others(self.columns, tuple(self.adjusted), self.outputs)

    @property
    def has_outputs(self) -> bool:
        """Whether `coef` has an axis for them, as it has for two classes."""
        return np.ndim(self.intercept) > 0

    @property
    def output_names(self) -> list[str]:
        return list(map(str, range(self.outputs) if self.classes is None else self.classes))

    @cached_property
    def columns(self) -> Layout:
        """`layout`, or with no X, one that has a column for each coefficient."""
        return self.layout or Layout(len(self.names))

    @property
    def selected_sources(self) -> Indices:
        """The user's columns behind `selected`: a categorical one counts once."""
        return np.unique(self.columns.sources[self.selected])

    @property
    def used_sources(self) -> Indices:
        """The user's columns that the model needs: the selected ones, and those adjusted for."""
        return np.union1d(self.selected_sources, np.array(self.adjusted, dtype=int))

    @property
    def shareable_names(self) -> Sequence[Any]:
        """`names`, without the levels that a model file would withhold."""
        return self.columns.withholding(np.asarray(self.slopes.any(axis=1))).names


@dataclass(frozen=True, kw_only=True, eq=False)
class GraphResult(FitResult):
    edges: pd.DataFrame  # as `edges_`
    pairs: Indices  # (edges, 2): the nodes at their ends, the smaller first, in order


@dataclass(frozen=True, kw_only=True, eq=False)
class GaussianResult(GraphResult):
    precision: Array
    location: Array


@dataclass(frozen=True, kw_only=True, eq=False)
class MixedResult(GraphResult):
    couplings: pd.DataFrame
    fields: pd.Series
    means: Array  # of the continuous columns and the levels' indicators
    sds: Array  # of the continuous columns
    centred_fields: Array  # `fields + couplings @ means`, with the digits that a large mean would cost
