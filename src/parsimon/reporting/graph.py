"""A fitted graph and its certificate, for people and for programs."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from parsimon.estimators.display import headline, text_table
from parsimon.estimators.graph_base import GraphModel
from parsimon.inference.certificate import Certificate, Finding
from parsimon.reporting.common import certificate_record, finite, with_findings
from parsimon.runtime.errors import counted, listing, printable


def edge_findings(model: GraphModel, certificate: Certificate) -> list[Finding]:
    """For each row of `edges_`."""
    findings = {frozenset(edge): finding for edge, finding in certificate.findings().items()}
    return [findings[frozenset(edge)] for edge in model.structure_]


@dataclass(frozen=True)
class GraphSummary:
    """A report needs `X`, as the model was fitted on it, and `dropped` for its methods paragraph."""

    model: GraphModel
    certificate: Certificate
    most: int = 30  # how many of the strongest edges `text` lists
    X: Any = None
    dropped: int = 0  # rows left out for missing values, before the fit

    def isolated_lines(self) -> list[str]:
        linked = {node for edge in self.model.structure_ for node in edge}
        isolated = [node for node in self.model.nodes_ if node not in linked]
        return [f"No edges: {listing(map(printable, isolated))}."] if linked and isolated else []

    def record(self) -> dict[str, Any]:
        return {
            "alpha": self.model.alpha_,
            "gap": finite(self.model.gap_),
            "nodes": self.model.nodes_,
            "edges": self.model.edges_.to_dict("records"),
        } | certificate_record(self.certificate)

    def table(self) -> pd.DataFrame:
        """The selected edges, strongest first."""
        return with_findings(self.model.edges_, edge_findings(self.model, self.certificate))

    def text(self) -> str:
        edges = self.model.edges_
        table = text_table(edges[: self.most]) if len(edges) else []
        if len(edges) > self.most:
            table.append(
                f"  and {counted(len(edges) - self.most, 'weaker edge')}, which --top, --json or --output gives"
            )
        parts = [[headline(self.model)], table, self.isolated_lines(), [str(self.certificate)]]
        return "\n\n".join("\n".join(part) for part in parts if part)
