"""Features in which the mixed model is identifiable, and its calibrated penalty has unit weights.

A continuous variable is standardized. A categorical one becomes orthonormal contrasts, centred and divided by
`t = sqrt(1 - sum(p**2))`. With a constant 1 as the last feature, the log density is `z @ matrix @ z / 2` less a
constant, for a symmetric matrix that is zero within each categorical node.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.linalg import helmert

from parsimon.data.layout import Layout
from parsimon.data.moments import exact_mean
from parsimon.graphs.base import true_range
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import Array, Indices, Mask, Sparse


@dataclass(frozen=True)
class Categorical:
    """A categorical node with at least two levels among the fitted rows."""

    features: slice
    columns: Indices  # of the indicators of those levels
    levels: Array  # (levels, contrasts): the features of each


@dataclass(frozen=True)
class Coding:
    """Made from some rows of the indicator matrix. A node that is constant there has no features."""

    mean: Array
    transform: Sparse  # the features are `(indicators - mean) @ transform`
    node_of: Indices  # of each feature but the constant
    continuous: Indices  # features
    categoricals: list[Categorical]
    absent: Mask  # indicators of levels that those rows do not have
    sds: Array  # of the continuous columns, and zero for indicators and constants

    @classmethod
    def of(cls, indicators: Array, weights: Array, layout: Layout) -> "Coding":
        mean, sds = exact_mean(indicators, weights), np.zeros(len(layout.sources))
        is_level = np.isin(layout.sources, list(layout.levels))
        mean[is_level] = weights @ indicators[:, is_level] / weights.sum()
        for j in np.flatnonzero(~is_level & (true_range(indicators) > 0)):
            centred = indicators[:, j] - mean[j]
            extent = np.abs(centred).max()  # so that no square underflows
            sds[j] = extent * np.sqrt(weights @ (centred / extent) ** 2 / weights.sum())
        return cls.of_moments(mean, sds, layout)

    @classmethod
    def of_moments(cls, mean: Array, sds: Array, layout: Layout) -> "Coding":
        sources, blocks, continuous, categoricals, count = layout.sources, [], [], [], 0
        absent = np.isin(sources, list(layout.levels)) & (mean == 0)
        for node, columns in enumerate(np.split(np.arange(len(sources)), np.flatnonzero(np.diff(sources)) + 1)):
            present = columns[~absent[columns]]
            if node not in layout.levels:
                block = 1 / sds[None, columns[sds[columns] > 0]]
                continuous += [count] * block.shape[1]
            elif len(present) == 1:
                block = np.zeros((len(columns), 0))
            else:
                shares = mean[present]
                block = np.zeros((len(columns), len(present) - 1))
                block[~absent[columns]] = contrasts = _contrasts(shares)
                features = slice(count, count + block.shape[1])
                categoricals.append(Categorical(features, present, contrasts - shares @ contrasts))
            blocks.append(block)
            count += block.shape[1]
        node_of = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
        transform = sp.csr_array(sp.block_diag(blocks))
        return cls(mean, transform, node_of, np.array(continuous, dtype=int), categoricals, absent, sds)

    @property
    def size(self) -> int:
        """Of the model's matrix."""
        return len(self.node_of) + 1

    @cached_property
    def discrete(self) -> Indices:
        """The categorical features, and last the constant."""
        return np.setdiff1d(np.arange(self.size), self.continuous)

    @cached_property
    def inverse(self) -> Sparse:
        """The indicators are `features @ inverse + mean`."""
        return sp.csr_array(sp.diags_array(1 / (self.transform**2).sum(axis=0)) @ self.transform.T)

    @cached_property
    def log_jacobian(self) -> float:
        """What turns a log density of the features into one of the user's values."""
        return float(np.log(self.transform.sum(axis=0)[self.continuous]).sum())

    def features(self, indicators: Array) -> Array:
        """(size, rows)."""
        return np.vstack([self.transform.T @ (indicators - self.mean).T, np.ones(len(indicators))])

    def is_known(self, indicators: Array) -> Mask:
        """Which rows have only levels that the model has parameters for."""
        return indicators[:, self.absent].sum(axis=1) == 0

    def independence(self) -> Array:
        """The matrix of the best model with no edges."""
        matrix = np.zeros((self.size, self.size))
        matrix[self.continuous, self.continuous] = -1.0
        for node in self.categoricals:
            logits = np.log(self.mean[node.columns])
            own = np.linalg.solve(node.levels[1:] - node.levels[0], logits[1:] - logits[0])
            matrix[node.features, -1] = matrix[-1, node.features] = own
        return matrix

    def to_user(self, matrix: Array) -> tuple[Array, Array]:
        """J and h of the log density `e @ J @ e / 2 + h @ e`, in the indicators e. Both sum to zero over levels."""
        couplings = self.transform @ (self.transform @ matrix[:-1, :-1]).T
        couplings = (couplings + couplings.T) / 2
        return couplings, self.transform @ matrix[:-1, -1] - couplings @ self.mean

    def from_centred(self, couplings: Array, fields: Array) -> Array:
        """The matrix, from J and the fields of the centred indicators: `h + J @ mean`, with all its digits."""
        matrix = np.zeros((self.size, self.size))
        matrix[:-1, :-1] = self.inverse @ (self.inverse @ couplings).T
        matrix[:-1, -1] = matrix[-1, :-1] = self.inverse @ fields
        return (matrix + matrix.T) / 2


def _contrasts(shares: Array) -> Array:
    """Rotated to be uncorrelated, which keeps the solver's steps well scaled."""
    basis = helmert(len(shares)).T
    variances, rotation = np.linalg.eigh(basis.T @ (np.diag(shares) - np.outer(shares, shares)) @ basis)
    return basis @ rotation / np.sqrt(variances.sum())
