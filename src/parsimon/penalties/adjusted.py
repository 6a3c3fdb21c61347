"""Any penalty, on all columns but those that are adjusted for.

Those are moved behind the others, where every term takes them as it takes the intercept.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from parsimon.data.layout import Layout
from parsimon.penalties.base import Coefficients, Penalty, Term
from parsimon.penalties.face import Face
from parsimon.penalties.items import Items
from parsimon.penalties.others import Others
from parsimon.runtime.types import Indices


class Adjusted(Penalty):
    def __init__(self, penalty: Penalty, others: Others, columns: Indices) -> None:
        """`penalty` is stated for the others. `columns` are the adjusted ones of the matrix, less any baselines."""
        self.penalty, self.others, self.columns = penalty, others, columns

    @property
    def must_be_pinned(self) -> bool:  # type: ignore[override]
        return self.penalty.must_be_pinned

    @property
    def is_in_noise_units(self) -> bool:  # type: ignore[override]
        return self.penalty.is_in_noise_units

    def copies(self, layout: Layout) -> Indices:
        own, features = self.penalty.copies(self.others.layout), self.others.features
        return np.append(features if own is None else features[own], self.columns)

    def _own(self, coefficients: Coefficients) -> Coefficients:
        layout = self.others.layout
        return replace(coefficients, layout=layout, copies=self.penalty.copies(layout), adjusted=len(self.columns))

    def bind(self, coefficients: Coefficients) -> Term:
        return self.penalty.bind(self._own(coefficients))

    def term(self, coefficients: Coefficients) -> Term:
        return self.penalty.term(self._own(coefficients))

    def items(self, coefficients: Coefficients, term: Term) -> Items:
        items = self.penalty.items(self._own(coefficients), term)
        return items.beside(len(self.columns), self.others.features, coefficients.layout.names)

    def describe(self, face: Face, features: Indices, names: Any) -> Any:
        own = np.full(len(names) + 1, len(self.others.features))  # the adjusted ones, like the intercept, have no name
        own[self.others.features] = np.arange(len(self.others.features))
        return face.describe(own[features], self.others.layout.names)
