"""How a fitted model reads in a terminal and in a notebook."""

from collections.abc import Sequence
from html import escape
from numbers import Integral, Real
from typing import Any

import pandas as pd
from sklearn import get_config

from parsimon.penalties.group.penalty import default_penalty
from parsimon.penalties.presentation import Presentation
from parsimon.runtime.errors import counted, listing, printable

_MOST_ROWS, _MOST_COLUMNS = 20, 12  # that a screen holds
SHRUNK = "The penalty shrinks these coefficients, and selects some columns by chance."
_RULES = {
    "cv": "{folds}cross-validation",
    "cv-1se": "{folds}cross-validation with the one-standard-error rule",
    "bic": "BIC",
    "ebic": "extended BIC",
    "evident": "extended BIC, lowered to keep the edges that Holm's tests show",
    "theory": "the noise level",
    "suited": "the changes that the data support",
}


def presentation_of(model: Any, outputs: Sequence[str] | None = None) -> Presentation:
    """Of a fitted linear model. `outputs` names the rows of `coef_`."""
    result = model.result_
    penalty = model.penalty or default_penalty(result.layout and result.others.layout)
    if result.adjusted:
        penalty = penalty.without(result.others)
    return penalty.presentation()(penalty, result, outputs or result.output_names, model.standardize)


def noise_bound(model: Any) -> float | None:
    """Only a regressor has this setting."""
    return getattr(model, "noise_bound", None)


def rule_name(model: Any) -> str | None:
    """None if no rule chose the alpha."""
    if not isinstance(model.alpha, str) or noise_bound(model) is not None:
        return None
    return _RULES[model.rule].format(folds=f"{model.cv}-fold " if isinstance(model.cv, Integral) else "")


def headline(model: Any) -> str:
    """What was found, and at which alpha."""
    result = model.result_
    if result.kind == "graph":
        line = f"{counted(len(result.edges), 'edge')} among {counted(len(result.names), 'column')}"
    else:
        line = presentation_of(model).found()
    line += f" at alpha {result.alpha:.5g}"
    if rule := rule_name(model):
        line += f", chosen by {rule}"
    if (bound := noise_bound(model)) is not None:
        line += f", where the residuals meet the bound {bound:g}"
    if model.max_features is not None:
        line += f", within max_features={model.max_features}"
    if result.kind != "graph" and result.adjusted:
        line += f", adjusting for {listing(map(printable, result.others.labels(result.adjusted)))}"
    return f"{line}."


def cell_text(cell: Any, digits: int = 6) -> str:
    if pd.isna(cell) is True:
        return ""
    if isinstance(cell, pd.Timestamp):
        return cell.date().isoformat() if cell == cell.normalize() else cell.isoformat()
    if isinstance(cell, Real) and not isinstance(cell, Integral):
        return f"{cell:.{digits}g}"
    return printable(cell)


def shown_cells(table: pd.DataFrame, digits: int = 6) -> list[list[str]]:
    """Columns of floats are rounded. Numbers elsewhere are names or positions, and keep their digits."""
    places = [digits if dtype.kind == "f" else 15 for dtype in table.dtypes]
    return [list(map(cell_text, row, places)) for row in table.itertuples(index=False, name=None)]


def text_table(table: pd.DataFrame) -> list[str]:
    """Text is aligned to the left and numbers to the right. With no rows there is no header either."""
    if not len(table):
        return []
    cells = [list(map(printable, table.columns)), *shown_cells(table)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    justify = [str.rjust if dtype.kind in "fi" else str.ljust for dtype in table.dtypes]
    return [
        "  ".join(["", *(how(cell, width) for how, cell, width in zip(justify, row, widths, strict=True))]).rstrip()
        for row in cells
    ]


def _corner(table: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """As much as a screen holds, and a line on the rest."""
    rows, columns = len(table) - _MOST_ROWS, table.shape[1] - _MOST_COLUMNS
    rest = [counted(count, f"more {noun}") for count, noun in [(rows, "row"), (columns, "column")] if count > 0]
    return table.iloc[:_MOST_ROWS, :_MOST_COLUMNS], [f"Not shown: {listing(rest)}."] * bool(rest)


def html_summary(before: Sequence[str], table: pd.DataFrame, after: Sequence[str] = ()) -> str:
    """Sentences around a table, for a notebook. The classes keep MathJax away from dollar signs in names."""
    corner, rest = _corner(table)
    cells = pd.DataFrame(shown_cells(corner), columns=list(map(printable, corner.columns)))
    parts = [
        f"<p><strong>{escape(printable(before[0]))}</strong></p>",
        *(f"<p>{escape(printable(line))}</p>" for line in before[1:]),
        cells.to_html(index=False, border=0, escape=True) if len(cells) else "",
        *(f"<p><small>{escape(printable(line))}</small></p>" for line in [*rest, *after]),
    ]
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


class ShowsStructure:
    """Once fitted, `str` and a notebook add what was selected to scikit-learn's own views. `repr` stays as it is."""

    def _closing_lines(self: Any) -> list[str]:
        """A model does not keep its data, so it can only point to the answer."""
        pointer = "parsimon.certify says how much of this the data support."
        if self.result_.kind == "regression":
            pointer = f"{SHRUNK} parsimon.report(model, X, y) says how well it predicts, what is real, and how large."
        return [pointer, f"Relative duality gap: {self.gap_:.1e}."]

    def _structure_table(self: Any) -> pd.DataFrame:
        return self.result_.edges if self.result_.kind == "graph" else presentation_of(self).table()

    def __str__(self) -> str:
        if not hasattr(self, "result_"):
            return repr(self)
        corner, rest = _corner(self._structure_table())
        return "\n".join([repr(self), headline(self), *text_table(corner), *rest, *self._closing_lines()])

    def _structure_html(self) -> str:
        if not hasattr(self, "result_"):
            return ""
        return html_summary([headline(self)], self._structure_table(), self._closing_lines())

    @property
    def _repr_html_(self) -> Any:
        diagram = super()._repr_html_  # type: ignore[misc]  # absent if scikit-learn is set to display text
        return lambda: self._structure_html() + diagram()

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        is_rich = get_config()["display"] == "diagram"
        return {"text/plain": str(self)} | ({"text/html": self._repr_html_()} if is_rich else {})
