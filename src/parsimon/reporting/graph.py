"""The summary of a graph."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from parsimon.estimators.display import text_table
from parsimon.inference.certificate import Certificate, Finding
from parsimon.reporting.common import Section, Summary, Topic, with_findings
from parsimon.reporting.effects import sizes, sizes_beside
from parsimon.reporting.methods import data_size
from parsimon.runtime.errors import counted, listing, printable


def edge_findings(model: Any, certificate: Certificate) -> list[Finding]:
    """For each row of `edges_`."""
    findings = {frozenset(edge): finding for edge, finding in certificate.findings().items()}
    return [findings[frozenset(edge)] for edge in model.structure_]


@dataclass
class GraphSummary(Summary):
    """Of the graphical lasso."""

    most: int = 30  # how many of the strongest edges `text` lists

    name = "gaussian"
    caption = "Strongest first."
    on_weights = "Weights are partial correlations, which the penalty has shrunk towards zero."
    gap_scale = "for each variable"

    @staticmethod
    def has_signs(model: Any) -> bool:
        """Whether every edge's weight has one."""
        return model.nodes is None

    def _isolated_lines(self) -> list[str]:
        linked = {node for edge in self.result.structure for node in edge}
        isolated = [node for node in self.result.names if node not in linked]
        return [f"No edges: {listing(map(printable, isolated))}."] if linked and isolated else []

    def _fields(self) -> dict[str, Any]:
        return {"nodes": self.result.names, "edges": self.result.edges.to_dict("records")}

    def _fit_lines(self, whole: str) -> list[str]:
        shown = self.result.edges[: self.most]
        lines = text_table(shown)
        if rest := len(self.result.edges) - len(shown):
            lines.append(f"  and {counted(rest, 'weaker edge')}, which {whole} has")
        return lines + self._isolated_lines()

    def topics(self, whole: str) -> list[Topic]:
        """`table` lacks the edges that the fit missed."""
        return super().topics("--json (in Python, the certificate)")

    def _edges(self) -> pd.DataFrame:
        return with_findings(self.result.edges, edge_findings(self.model, self.certificate))

    def table(self) -> pd.DataFrame:
        """The selected edges, strongest first."""
        effects = sizes(self.certificate)
        effects["name"] = effects["name"].map(frozenset)
        return self._edges().join(sizes_beside(list(map(frozenset, self.model.structure_)), effects))

    def size(self) -> str:
        return (
            counted(self.model.n_features_in_, "column") if getattr(self.model, "covariance", None) else data_size(self)
        )

    def question(self) -> str:
        return "Which columns depend on each other?"

    def sections(self) -> Iterator[Section]:
        yield Section("Edges", " ".join([self.caption, *self._isolated_lines()]), self._edges())

    def pictures(self) -> list[str]:
        return ["network"]

    def fitting(self) -> list[str]:
        model, data = self.model, data_size(self)
        if model.covariance:
            data = f"the covariance matrix of {counted(model.n_features_in_, 'column')}"
            data += f" from {model.n_samples:g} rows" if model.n_samples else ""
        penalty, weights = "a lasso penalty on the off-diagonal entries", "partial correlations"
        if model.nodes is not None:
            penalty, weights = "a group penalty on the blocks", "norms of blocks of partial correlations"
        return [
            f"We fitted a Gaussian graphical model to {data} by the graphical lasso, with {penalty} of the precision "
            f"matrix{'' if model.weights is None else ', under given weights'}.",
            f"The columns were {'' if model.standardize else 'not '}standardized.",
            f"Edge weights are {weights}, after shrinkage.",
        ]


class MixedGraphSummary(GraphSummary):
    name = "mixed"
    caption = (
        "Strongest first. A weight has a sign only between columns that are continuous or have two ordered levels."
    )
    on_weights = (
        "A weight is a standardized strength. It has a sign only between continuous or two-valued numeric columns."
    )

    @staticmethod
    def has_signs(model: Any) -> bool:
        return False

    def fitting(self) -> list[str]:
        likelihood = "pseudolikelihood" if self.model.likelihood == "pseudo" else "likelihood"
        return [
            f"We fitted a pairwise mixed graphical model to {data_size(self)} ({len(self.model.levels_):,} "
            f"categorical) by minimising the negative log-{likelihood} plus alpha times a group lasso penalty on each "
            "pair's standardized interactions.",
            "An edge's weight is the norm of those interactions, after shrinkage.",
        ]


def graph_summary(model: Any) -> type[GraphSummary]:
    """A graph that can have categorical nodes lists their levels."""
    return MixedGraphSummary if hasattr(model, "levels_") else GraphSummary
