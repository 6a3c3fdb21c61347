"""The sizes of columns, in the user's terms: for one unit of a number, and for a level against a reference level."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from parsimon.engine.arrow import MANY_LEVELS
from parsimon.engine.refit import refit_on
from parsimon.inference.support.finding import ADJUSTED, Effect
from parsimon.inference.support.judge import Judged
from parsimon.inference.support.likelihoods import likelihood_of
from parsimon.inference.support.sizes import Sizing
from parsimon.numerics.subspace import Subspace
from parsimon.problems.regression import Regression
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import Array, Indices, Sparse

_OTHER_LEVELS = "other levels"


class _Contrast(NamedTuple):
    row: Effect
    columns: dict[int, float]  # of the matrix, with their signs
    tail: float


@dataclass
class _ModelColumns:
    """Of the matrix, as a model holds them."""

    problem: Regression
    features: Indices  # the solvers' columns that are in the model

    def __post_init__(self) -> None:
        engine, layout = self.problem.engine, self.problem.data.layout
        assert layout is not None
        self.layout = layout
        self._units = engine.units
        self.column_of = engine.features[:: engine.loss.outputs][: self._units.features]
        self.features = self.features[self.features < self._units.features]

    @cached_property
    def _empty(self) -> set[int]:
        """Constant ones, such as a level whose rows have no weight."""
        return set() if self._units.scale is None else set(self.column_of[self._units.scale == 0].tolist())

    def label(self, source: int) -> Any:
        return source if self.layout.labels is None else self.layout.labels[source]

    def contrasts(self, features: Indices, row: Effect) -> list[tuple[Effect, dict[int, float]]]:
        """For one item, whose `row` has what they all share."""
        layout, columns, found = self.layout, np.unique(self.column_of[features]), []
        for source in np.unique(layout.sources[columns]).tolist():
            own, named = columns[layout.sources[columns] == source].tolist(), row._replace(column=self.label(source))
            if source in layout.levels:
                found += self._levels(source, own, named)
            else:
                found.append((named._replace(name=named.column), {own[0]: 1.0}))
        return found

    def _levels(self, source: int, own: list[int], row: Effect) -> list[tuple[Effect, dict[int, float]]]:
        """Against the first level. Where a penalty selects single levels, against those that the model leaves out."""
        first = int(np.searchsorted(self.layout.sources, source))
        levels = {j: level for j, level in enumerate(self.layout.levels[source], first) if j not in self._empty}
        held = set(self.column_of[self.features].tolist())
        left_out, own = [j for j in levels if j not in held], [j for j in own if j in levels]

        def named(j: int, reference: Any) -> Effect:
            return row._replace(name=self.layout.names[j], level=levels[j], reference=reference)

        if own and len(left_out) <= 1 and len(own) + len(left_out) == len(levels):
            base, *others = levels
            return [(named(j, levels[base]), {j: 1.0, base: -1.0}) for j in others]
        reference = _OTHER_LEVELS if len(left_out) > 1 else next(map(levels.get, left_out), None)
        return [(named(j, reference), {j: 1.0}) for j in own]

    def matrix(self, contrasts: list[_Contrast]) -> Sparse:
        """Over the solvers' columns. Where a penalty has a column repeat, its size is the sum over the copies."""
        copies: dict[int, list[int]] = {}
        for feature, column in zip(self.features.tolist(), self.column_of[self.features].tolist(), strict=True):
            copies.setdefault(column, []).append(feature)
        entries = [
            (index, feature, sign)
            for index, contrast in enumerate(contrasts)
            for column, sign in contrast.columns.items()
            for feature in copies.get(column, ())
        ]
        rows, features, signs = np.reshape(entries, (-1, 3)).T
        rows, features = rows.astype(int), features.astype(int)
        values = signs if self._units.scale is None else signs * self._units.scale[features]
        return sp.csr_array((values, (rows, features)), shape=(len(contrasts), self._units.width))


def column_effects(
    problem: Regression, coef: Array, judged: Judged, sizing: Sizing, statuses: dict[int, str], tail: float
) -> list[Effect]:
    """For the parts with these statuses, and for what is in every model. `tail` is each selected part's share."""
    candidates, items = sizing.candidates, problem.items
    columns = _ModelColumns(problem, candidates.model_columns(sizing.parts))
    fixed = np.intersect1d(candidates.fixed, columns.features)
    sources = columns.layout.sources[columns.column_of[fixed]]
    wanted = [
        (Effect(_label(items, part), status=status, item=_item(items, part)), candidates.columns(part))
        for part, status in statuses.items()
    ]
    wanted += [(Effect(columns.label(j), status=ADJUSTED), fixed[sources == j]) for j in np.unique(sources).tolist()]
    outputs, contrasts = _outputs(problem), list[_Contrast]()
    for row, features in wanted:
        if len(features) * judged.likelihood.width > MANY_LEVELS:  # the search may have narrowed them
            contrasts.append(_Contrast(row, {}, tail))
            continue
        own = columns.contrasts(features, row)
        share = sizing.level if row.status == ADJUSTED else tail / max(len(own) * len(outputs), 1)
        contrasts += [_Contrast(*contrast, share) for contrast in own]
    if not contrasts:
        return []
    tails = np.array([contrast.tail for contrast in contrasts])
    sizes = _sizes(judged, coef, sizing, columns.matrix(contrasts), tails).tolist()
    return [
        contrast.row._replace(
            estimate=estimate, lower=lower, upper=upper, output=output, separated=sizing.has_separation
        )
        for contrast, by_output in zip(contrasts, sizes, strict=True)
        for output, (estimate, lower, upper) in zip(outputs, by_output, strict=True)
    ]


def _label(items: Any, part: int) -> Any:
    """Of a part, or where groups overlap, of the first that holds it."""
    return items.labels[part if items.holders is None else items.holders[[part]].indices[0]]


def _item(items: Any, part: int) -> Any:
    return part if items.by_index else _label(items, part)


def _outputs(problem: Regression) -> list[Any]:
    """Those that have sizes. The first of several classes is the reference."""
    loss = problem.engine.loss
    if loss.is_shift_invariant:
        return problem.data.classes.tolist()[1:]  # type: ignore[union-attr]
    return list(range(loss.outputs)) if loss.outputs > 1 else [None]


def _sizes(judged: Judged, coef: Array, sizing: Sizing, contrasts: Sparse, tails: Array) -> Array:
    """(contrasts, outputs, 3)."""
    engine, likelihood, is_dependent = judged.problem, judged.likelihood, bool(sizing.whitening.stages)
    loss, outputs = engine.loss, engine.loss.outputs
    if outputs == 1:
        sizes = sizing.sizes(likelihood, contrasts, tails)[:, None]
    elif loss.is_shift_invariant or (is_dependent and not loss.is_quadratic):  # one whitening holds all their outputs
        each = np.eye(outputs)[1:] - np.eye(outputs)[0] if loss.is_shift_invariant else np.eye(outputs)
        joint = sizing.sizes(likelihood, sp.kron(contrasts, each, format="csr"), tails.repeat(len(each)))
        sizes = joint.reshape(len(tails), len(each), 3)
    else:  # each output has its own noise
        (targets, weights, *offsets), design = loss.row_values, replace(engine.rows, outputs=1)
        losses = (loss.on(targets[[k]].T, weights, *(own[[k]] for own in offsets)) for k in range(outputs))
        alone = (likelihood_of(design, own, likelihood.observations, coef[k::outputs]) for k, own in enumerate(losses))
        sizes = np.stack([sizing.sizes(own, contrasts, tails) for own in alone], axis=1)
    if loss.is_smooth or is_dependent:
        return sizes
    # The likelihood has rounded the kink, which serves the intervals' width. Their centre is the exact fit.
    coords = sizing.candidates.distinct(likelihood, sizing.parts)
    exact = refit_on(replace(engine, term=engine.term.bare), Subspace(coords), likelihood.observations).values
    return sizes + (contrasts @ exact.reshape(-1, outputs) - sizes[..., 0])[..., None]
