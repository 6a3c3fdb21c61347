"""How a fitted model reads in a terminal and in a notebook."""

from collections.abc import Sequence
from html import escape
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn import get_config

from parsimon.penalties.analysis.penalty import Analysis
from parsimon.penalties.fused.penalty import Fused, Region, Segment
from parsimon.penalties.group.penalty import Group
from parsimon.penalties.nuclear.term import LowRank
from parsimon.penalties.owl.penalty import OrderedPenalty
from parsimon.penalties.owl.term import Cluster
from parsimon.penalties.trend.penalty import Trend
from parsimon.runtime.errors import counted, listing, printable

_MOST_ROWS, _MOST_COLUMNS, _MOST_MEMBERS = 20, 12, 40
_RULES = {
    "cv": "{folds}cross-validation",
    "cv-1se": "{folds}cross-validation with the one-standard-error rule",
    "bic": "BIC",
    "ebic": "extended BIC",
    "theory": "the noise level",
}


def rule_name(model: Any) -> str | None:
    """None if no rule chose the alpha."""
    if not isinstance(model.alpha, str) or getattr(model, "noise_bound", None) is not None:
        return None
    return _RULES[model.alpha].format(folds=f"{model.cv}-fold " if isinstance(model.cv, Integral) else "")


def headline(model: Any) -> str:
    """What was found, and at which alpha."""
    how = f", chosen by {rule}" if (rule := rule_name(model)) else ""
    if (bound := getattr(model, "noise_bound", None)) is not None:
        how = f", where the residuals meet the bound {bound:g}"
    return f"{_found(model)} at alpha {model.alpha_:.5g}{how}."


def _found(model: Any) -> str:
    if hasattr(model, "edges_"):
        return f"{counted(len(model.edges_), 'edge')} among {counted(len(model.nodes_), 'column')}"
    if isinstance(model.structure_, LowRank):
        return f"Found rank {model.structure_.rank}"
    if noun := piece_noun(model.penalty):
        return f"Found {counted(len(_pieces(model)), noun)}"
    is_selected, layout = model._slopes().any(axis=1), model._layout
    selected = f"{np.count_nonzero(is_selected):,} of"
    if not (layout and layout.levels):
        return f"Selected {selected} {counted(len(is_selected), 'column')}"
    whole = f"{len(np.unique(layout.sources[is_selected])):,} of {counted(layout.count, 'column')}"
    return f"Selected {whole} ({selected} {len(is_selected):,}, counting each category)"


def is_along_line(penalty: Any) -> bool:
    """Whether the penalty takes the coefficients to lie in a row."""
    if isinstance(penalty, Fused):
        return penalty.edges is None and (penalty.shape is None or np.size(penalty.shape) == 1)
    return isinstance(penalty, Trend)


def piece_noun(penalty: Any) -> str | None:
    """What `structure_` lists, under a penalty on differences."""
    if isinstance(penalty, Trend):
        return "knot" if penalty.order else "change point"
    if isinstance(penalty, Fused):
        return "segment" if is_along_line(penalty) else "region"
    if isinstance(penalty, Analysis):
        return "active group" if isinstance(penalty.penalty, Group) else "active row"
    return None


def _pieces(model: Any) -> list[tuple[int, Any]]:
    """Each with its output."""
    is_nested = np.size(model.intercept_) > 1 and isinstance(model.penalty, Fused | Trend)
    each = model.structure_ if is_nested else [model.structure_]
    return [(output, piece) for output, pieces in enumerate(each) for piece in pieces]


def output_names(model: Any) -> list[str]:
    return [str(name) for name in getattr(model, "classes_", range(np.size(model.intercept_)))]


def cluster_members(cluster: Cluster, outputs: Sequence[str]) -> list[Any]:
    """With several outputs, each is named by its column and its output."""
    return [f"{m[0]} ({outputs[m[1]]})" if isinstance(m, tuple) and len(outputs) > 1 else m for m in cluster.members]


def signed_members(cluster: Cluster, outputs: Sequence[str]) -> list[str]:
    members = zip(cluster_members(cluster, outputs), cluster.signs, strict=True)
    return [f"{'+' if sign > 0 else '-'}{name}" for name, sign in members]


def structure_table(model: Any, outputs: Sequence[str] | None = None) -> pd.DataFrame:
    """A row for each edge, component, cluster, segment, region or knot, or else for each selected column."""
    if hasattr(model, "edges_"):
        return model.edges_
    structure, outputs = model.structure_, outputs or output_names(model)
    if isinstance(structure, LowRank):
        return pd.DataFrame({"component": range(structure.rank), "singular value": structure.values})
    if isinstance(model.penalty, OrderedPenalty):
        rows = [(c.value, len(c.members), listing(signed_members(c, outputs), _MOST_MEMBERS)) for c in structure]
        return pd.DataFrame(rows, columns=["magnitude", "size", "columns"])
    if noun := piece_noun(model.penalty):
        pieces = _pieces(model)
        table = pd.DataFrame([_piece_row(piece, noun) for _, piece in pieces])
        if len({output for output, _ in pieces}) > 1:
            table.insert(0, "output", [outputs[output] for output, _ in pieces])
        return table
    selected = np.flatnonzero(model._slopes().any(axis=1))
    return coefficient_table(model, selected[np.argsort(-np.abs(model._slopes()[selected]).max(axis=1))], outputs)


def _piece_row(piece: Any, noun: str) -> dict[str, Any]:
    if isinstance(piece, Region):
        return {"value": piece.value, "size": len(piece.members), "members": listing(piece.members)}
    return piece._asdict() if isinstance(piece, Segment) else {noun: piece}


def coefficient_table(model: Any, columns: Any, outputs: Sequence[str]) -> pd.DataFrame:
    slopes = model._slopes()[columns]
    labels = [f"coefficient ({output})" for output in outputs] if slopes.shape[1] > 1 else ["coefficient"]
    table = pd.DataFrame(slopes, columns=labels)
    table.insert(0, "column", pd.Series([model.coef_names_[j] for j in columns], dtype=object))
    return table


def cell_text(cell: Any, digits: int = 6) -> str:
    if pd.isna(cell) is True:
        return ""
    if isinstance(cell, pd.Timestamp):
        return cell.date().isoformat() if cell == cell.normalize() else cell.isoformat()
    return f"{cell:.{digits}g}" if isinstance(cell, Real) and not isinstance(cell, Integral) else printable(cell)


def shown_cells(table: pd.DataFrame, digits: int = 6) -> list[list[str]]:
    """Columns of floats are rounded. Numbers elsewhere are names or positions, and keep their digits."""
    places = [digits if dtype.kind == "f" else 15 for dtype in table.dtypes]
    return [list(map(cell_text, row, places)) for row in table.itertuples(index=False, name=None)]


def text_table(table: pd.DataFrame) -> list[str]:
    """Text is aligned to the left and numbers to the right."""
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
        f"<p><strong>{escape(before[0])}</strong></p>",
        *(f"<p>{escape(line)}</p>" for line in before[1:]),
        cells.to_html(index=False, border=0, escape=True) if len(cells) else "",
        *(f"<p><small>{escape(line)}</small></p>" for line in [*rest, *after]),
    ]
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


class ShowsStructure:
    """Once fitted, `str` and a notebook add what was selected to scikit-learn's own views. `repr` stays as it is."""

    def _gap_line(self: Any) -> str:
        return f"Relative duality gap: {self.gap_:.1e}. parsimon.certify says how much of this the data support."

    def __str__(self) -> str:
        if not hasattr(self, "structure_"):
            return repr(self)
        corner, rest = _corner(structure_table(self))
        table = text_table(corner) if len(corner) else []
        return "\n".join([repr(self), headline(self), *table, *rest, self._gap_line()])

    def _structure_html(self) -> str:
        is_fitted = hasattr(self, "structure_")
        return html_summary([headline(self)], structure_table(self), [self._gap_line()]) if is_fitted else ""

    @property
    def _repr_html_(self) -> Any:
        diagram = super()._repr_html_  # type: ignore[misc]  # absent if scikit-learn is set to display text
        return lambda: self._structure_html() + diagram()

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        is_rich = get_config()["display"] == "diagram"
        return {"text/plain": str(self)} | ({"text/html": self._repr_html_()} if is_rich else {})
