"""The group lasso in its several forms."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from parsimon.data.data import weight_vector
from parsimon.data.layout import Layout
from parsimon.penalties.base import Coefficients, Penalty, Term
from parsimon.penalties.group.term import GroupTerm
from parsimon.penalties.items import ROW_ROUNDING, ColumnItems, membership
from parsimon.penalties.l1.penalty import L1, L1Presentation
from parsimon.penalties.others import Others
from parsimon.penalties.presentation import Presentation, TableFormat
from parsimon.penalties.row_term import row_term
from parsimon.runtime.errors import check_choice, check_number, counted, listing
from parsimon.runtime.types import Array, Indices, Mask, Sparse


class Group(Penalty):
    """`1 - l1_ratio` times the sum over groups of `weight * norm(coef[group])`, plus `l1_ratio` times the l1 norm.

    With several outputs or classes, a group holds its columns' whole rows of the coefficient matrix.

    Parameters
    ----------
    groups : labels, lists of columns, or a mapping from names to lists of columns, optional
        Columns are given by name or index. By default each column is its own group. A column in no list has no
        group norm on it.
    weights : array or mapping, optional
        In the order of the lists, or of the sorted labels. The default is the root of each group's number of
        columns. 0 lifts the group's norm, and `inf` excludes the group.
    overlap : {"sum", "latent"}, optional
        Needed if groups overlap. With "sum" the zeros form a union of groups; with "latent" the nonzeros do.
    l1_ratio : float
        Above 0, the sparse group lasso.
    """

    def __init__(
        self, groups: Any = None, weights: Any = None, overlap: str | None = None, l1_ratio: float = 0.0
    ) -> None:
        self.groups = groups
        self.weights = weights
        self.overlap = overlap
        self.l1_ratio = l1_ratio

    def memberships(self, layout: Layout) -> tuple[list[Any], Indices, Indices, Array, float]:
        """The groups' names; each membership's group and column of the matrix; the weights on norms, and on l1."""
        check_choice("overlap", self.overlap, (None, "sum", "latent"))
        names, group_of, columns = _memberships(self.groups, layout)
        counts = np.bincount(columns, minlength=layout.count)
        if self.overlap is None and counts.max(initial=0) > 1:
            column = int((counts > 1).argmax())
            first, second = (names[g] for g in group_of[columns == column][:2])
            raise ValueError(
                f"Column {(layout.labels or range(layout.count))[column]!r} is in groups {first!r} and {second!r}. "
                "Where groups overlap, set overlap to 'sum' or 'latent'."
            )
        widths = np.bincount(layout.sources)[columns]
        within = np.arange(widths.sum()) - np.repeat(widths.cumsum() - widths, widths)
        group_of, ratio = np.repeat(group_of, widths), check_number("l1_ratio", self.l1_ratio, 0, 1)
        weights = self._weights(names, group_of)
        weights[weights < np.inf] *= 1 - ratio
        return names, group_of, np.repeat(np.searchsorted(layout.sources, columns), widths) + within, weights, ratio

    def _weights(self, names: list[Any], group_of: Indices) -> Array:
        weights = np.sqrt(np.bincount(group_of, minlength=len(names)))
        if isinstance(self.weights, Mapping | pd.Series):
            given, position = dict(self.weights), {name: g for g, name in enumerate(names)}
            if unknown := [name for name in given if name not in position]:
                raise ValueError(f"weights names group {unknown[0]!r}, but there is no such group.")
            weights[[position[name] for name in given]] = weight_vector("weights", list(given.values()))
        elif self.weights is not None:
            weights = weight_vector("weights", self.weights)
            if len(weights) != len(names):
                raise ValueError(f"weights has {len(weights)} entries, but there are {len(names)} groups.")
        return weights

    def without(self, others: Others) -> "Group":
        groups, weights = self.groups, self.weights
        if groups is None:
            return Group(None, others.per_column(weights, "weights"), self.overlap, self.l1_ratio)
        if _are_labels(groups) and len(groups) != others.whole.count:
            return self
        names, group_of, columns = _memberships(groups, others.whole)
        others.check_positions(columns, "groups")
        is_kept, members = others.is_kept[columns], dict[Any, list[Any]]()
        order = np.argsort(group_of[is_kept], kind="stable")
        for group, label in zip(group_of[is_kept][order], others.labels(columns[is_kept][order]), strict=True):
            members.setdefault(names[group], []).append(label)
        if not members:
            raise ValueError("groups names only columns that are adjusted for.")
        if isinstance(weights, Mapping | pd.Series):
            emptied = set(names) - set(members)
            weights = {name: weight for name, weight in dict(weights).items() if name not in emptied}
        elif np.shape(weights) == (len(names),):
            weights = np.asarray(weights)[np.unique(group_of[is_kept])]
        return Group(members, weights, self.overlap, self.l1_ratio)

    def copies(self, layout: Layout) -> Indices | None:
        if self.overlap != "latent":
            return None
        features = self.memberships(layout)[2]
        return np.concatenate([features, np.setdiff1d(np.arange(len(layout.sources)), features)])

    def bind(self, coefficients: Coefficients) -> Term:
        names, group_of, features, weights, ratio = self.memberships(coefficients.layout)
        # After the user's groups come one for the columns in none of them, and one for the intercept.
        labels = np.full(coefficients.features, len(names))
        if self.overlap == "latent":
            labels[: len(group_of)] = group_of
        elif len(np.unique(features)) < len(features):
            slopes = sp.eye_array(coefficients.features * coefficients.outputs, coefficients.size, format="csr")
            return self.on_rows(slopes, coefficients.layout, coefficients.outputs)
        else:
            labels[features] = group_of
        l1 = np.append(np.full(len(names) + 1, ratio), 0.0)
        return GroupTerm(
            coefficients.spread(labels, len(names) + 1), np.append(weights, [0, 0]), l1, [*names, None, None]
        )

    def items(self, coefficients: Coefficients, term: Term) -> ColumnItems:
        names, group_of, columns, _, _ = self.memberships(coefficients.layout)
        part_of = np.full(coefficients.features, -1)
        if not term.is_whole:
            part_of[columns if coefficients.copies is None else np.arange(len(columns))] = group_of
            return ColumnItems("group", names, part_of)
        # Under a sum of norms, the columns that lie in the same groups are tested together.
        holders = sp.csr_array((np.ones(len(columns)), (columns, group_of)), shape=(len(part_of), len(names)))
        kinds: dict[bytes, int] = {}
        for column in np.unique(columns).tolist():
            key = holders.indices[holders.indptr[column] : holders.indptr[column + 1]].tobytes()
            part_of[column] = kinds.setdefault(key, len(kinds))
        held = membership(part_of, len(kinds)) @ holders
        return ColumnItems("group", names, part_of, holders=held, columns=coefficients.layout.names)

    def on_rows(self, matrix: Sparse, layout: Layout, outputs: int) -> Term:
        """This penalty on `matrix @ coef`, as a sum of norms of copies of its rows; l1 adds a group for each row."""
        names, group_of, features, weights, ratio = self.memberships(layout)
        count = matrix.shape[0]
        copied = np.append((features[:, None] * outputs + np.arange(outputs)).ravel(), np.arange(count))
        labels = np.append(np.repeat(group_of, outputs), len(names) + np.arange(count))

        def describe(is_active: Mask, coef: Array) -> list[Any]:
            is_nonzero = np.abs(matrix @ coef) > ROW_ROUNDING * np.abs(matrix).sum(axis=1) * np.abs(coef).max()
            return [
                names[g] for g in np.unique(group_of[is_nonzero.reshape(-1, outputs).any(axis=1)[features]]).tolist()
            ]

        return row_term(matrix[copied], labels, np.append(weights, np.full(count, ratio)), describe)

    def presentation(self) -> type[Presentation]:
        return GroupPresentation


class ByColumn(Penalty):
    """The default penalty: l1, with one group for each categorical column."""

    def items(self, coefficients: Coefficients, term: Term) -> ColumnItems:
        layout = coefficients.layout
        return ColumnItems("column", layout.labels or range(layout.count), layout.sources)

    def bind(self, coefficients: Coefficients) -> Term:
        layout = coefficients.layout
        sources = coefficients.spread(layout.sources, layout.count)
        is_grouped = np.isin(sources, list(layout.levels))
        labels = np.where(is_grouped, np.searchsorted(sources, sources), np.arange(len(sources)))
        weights = np.sqrt(np.bincount(labels))
        weights[labels[sources == layout.count]] = 0.0
        source_of = np.zeros(len(weights), dtype=int)
        source_of[labels] = sources
        names = [*(layout.labels or range(layout.count)), None]
        return GroupTerm(labels, weights, np.zeros(len(weights)), [names[j] for j in source_of.tolist()])

    def presentation(self) -> type[Presentation]:
        return ByColumnPresentation


def _are_labels(groups: Any) -> bool:
    """Whether there is one for each column, in order."""
    if isinstance(groups, Mapping):
        return False
    return pd.api.types.is_list_like(groups) and not any(map(pd.api.types.is_list_like, groups))


def _memberships(groups: Any, layout: Layout) -> tuple[list[Any], Indices, Indices]:
    """The groups' names, and for each membership its group and the user's column."""
    everything = np.arange(layout.count)
    if groups is None:
        return list(layout.labels or range(layout.count)), everything, everything
    if isinstance(groups, str) or not hasattr(groups, "__len__") or not len(groups):
        raise ValueError(f"groups must be a label for each column, or lists of columns; got {groups!r}.")
    if isinstance(groups, pd.Series) and layout.labels is not None and set(groups.index) == set(layout.labels):
        groups = groups[layout.labels]
    entries = list(groups.values()) if isinstance(groups, Mapping) else groups
    if pd.api.types.is_list_like(next(iter(entries))):
        names = list(groups) if isinstance(groups, Mapping) else list(range(len(groups)))
        members = [_members(name, entry, layout) for name, entry in zip(names, entries, strict=True)]
        return names, np.repeat(np.arange(len(names)), list(map(len, members))), np.concatenate(members)
    columns = layout.positions(list(groups), "groups") if isinstance(groups, Mapping) else everything
    if len(entries) != len(columns):
        raise ValueError(f"groups has {len(entries)} labels, but {layout.what.format(layout.count)}.")
    codes, labels = pd.factorize(entries if isinstance(entries, np.ndarray) else pd.Series(list(entries)), sort=True)
    if (codes < 0).any():
        raise ValueError(f"groups[{(codes < 0).argmax()}] is missing; each column needs a label.")
    return labels.tolist(), codes, columns


def _members(name: Any, entry: Any, layout: Layout) -> Indices:
    if not pd.api.types.is_list_like(entry):
        raise ValueError(f"Group {name!r} is {entry!r}, but the other groups are lists of columns.")
    listed = entry.tolist() if isinstance(entry, np.ndarray) else list(entry)
    if not listed:
        raise ValueError(f"Group {name!r} is empty.")
    columns = layout.positions(listed, f"Group {name!r}")
    if len(set(columns.tolist())) < len(columns):
        raise ValueError(f"Group {name!r} lists column {listed[int(pd.Index(columns).duplicated().argmax())]!r} twice.")
    return columns


def default_penalty(layout: Layout | None) -> Penalty:
    """What `penalty=None` stands for."""
    return ByColumn() if layout and layout.levels else L1()


class GroupPresentation(Presentation):
    item = "group"

    def description(self) -> str:
        name = "a group lasso penalty"
        if self.penalty.l1_ratio:
            name = f"a sparse group lasso penalty (l1 ratio {self.penalty.l1_ratio:g})"
        weights = "each group weighted by the root of its size" if self.penalty.weights is None else "given weights"
        overlaps = {"sum": ", summed over overlapping groups", "latent": ", in its latent form", None: ""}
        return f"{name} with {weights}{overlaps[self.penalty.overlap]}"

    def groups(self) -> dict[int, list[Any]]:
        others = self.result.others
        names, group_of, columns, *_ = self.penalty.memberships(others.layout)
        groups: dict[int, list[Any]] = {}
        for column, group in zip(others.features[columns].tolist(), group_of.tolist(), strict=True):
            groups.setdefault(column, []).append(names[group])
        return groups

    def record(self) -> dict[str, Any]:
        """Each selected group's columns, where a categorical one counts once."""
        layout = self.result.columns
        labels = layout.labels or range(layout.count)
        by_label = {labels[layout.sources[j]]: groups for j, groups in self.groups().items()}
        members: dict[Any, list[Any]] = {name: [] for name in self.result.structure}
        for label, groups in by_label.items():
            for group in members.keys() & groups:
                members[group].append(label)
        return {"groups": members}

    def text(self, format_table: TableFormat) -> list[str]:
        if not (members := self.record()["groups"]):
            return []
        table = pd.DataFrame({"group": list(members), "columns": list(map(listing, members.values()))})
        return [f"{counted(len(members), 'group')} selected:", *format_table(table)]

    def pictures(self) -> list[str]:
        if self.penalty.overlap:  # multipliers tie the groups together, so none has a margin of its own
            return ["coefficients", "path"]
        return ["coefficients", "path", "margins"]


class ByColumnPresentation(L1Presentation):
    def description(self) -> str:
        return "a lasso penalty, under which the levels of a categorical column form one group"

    def sources(self) -> dict[int, Any]:
        layout = self.result.layout
        return {j: layout.labels[source] for j, source in enumerate(layout.sources)}
