"""The summary of a graph."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from parsimon.estimators.display import text_table
from parsimon.estimators.graph_base import write_graphml
from parsimon.inference.comparison.result import Comparison
from parsimon.reporting.common import Section, Summary, Topic
from parsimon.reporting.edge_table import compared_edges, edge_table
from parsimon.reporting.methods import data_size
from parsimon.reporting.node_groups import node_groups
from parsimon.reporting.placement import network_layout, spring_layout
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import counted, listing, printable

_ON_NODES = (
    "Strength adds up the sizes of a node's supported edges, and expected influence keeps their signs. Predictability "
    "is the share of its variance that the other nodes would explain in new rows."
)


class NetworkLook(NamedTuple):
    """As arguments of `plot_network`."""

    groups: Any = None
    layout: Any = None
    labels: Any = None


@dataclass
class GraphSummary(Summary):
    """Of the graphical lasso."""

    most: int = 30  # how many of the strongest edges and nodes `text` lists
    look: NetworkLook = NetworkLook()  # noqa: RUF009
    comparison: Comparison | None = None

    name = "gaussian"
    on_weights = "Weights are partial correlations, which the penalty has shrunk towards zero."
    gap_scale = "for each variable"

    @property
    def _is_latent(self) -> bool:
        return getattr(self.model, "correlation", None) == "latent"

    @cached_property
    def drawn_look(self) -> NetworkLook:
        """With one layout for all pictures and files."""
        if self.look.layout is not None:
            return self.look
        if self.comparison:
            return self.look._replace(layout=spring_layout(self.result.names, compared_edges(self.comparison)))
        return self.look._replace(layout=network_layout(self.model, self.certificate))

    def answer(self) -> list[str]:
        return [self.comparison.headline] if self.comparison else super().answer()

    def main_picture(self, kind: str) -> str:
        """The name of the "network" or the "intervals" that answer the question."""
        return f"compared {kind}" if self.comparison else kind

    def topics(self, whole: str) -> list[Topic]:
        certificate, pictures = self.certificate, ["intervals"] * bool(self.certificate.effect_rows)
        table, caption = certificate.shown_effects(whole, self.most)
        support = self._support(whole, certificate)._replace(table=table, caption=caption)
        topics = [support, Topic(pictures=["network", *pictures]), *self._node_topic()]
        if not self.comparison:
            return topics
        table, caption = self.comparison.shown(self.most, whole)
        differences = Topic("What differs", (), table, caption, pictures=["compared intervals"])
        topics[0] = support._replace(title="What the data support, in both groups as one")
        return [differences, Topic(pictures=["compared network"]), *topics]

    def _node_topic(self) -> list[Topic]:
        nodes = self.certificate.nodes.sort_values("strength", ascending=False, kind="stable")
        if not nodes["edges"].any():
            return []
        table = nodes[: self.most].round(2).reset_index().rename(columns={"expected_influence": "expected influence"})
        hidden = len(nodes) - len(table)
        cut = [f"Not shown: {counted(hidden, 'weaker node')}, which --nodes (in Python, certificate.nodes) has."]
        scale = ["Like the sizes, it is on the latent scale."] * self._is_latent
        return [Topic("The nodes", (), table, [*cut * bool(hidden), " ".join([_ON_NODES, *scale])])]

    def _isolated_lines(self) -> list[str]:
        linked = {node for edge in self.result.structure for node in edge}
        isolated = [node for node in self.result.names if node not in linked]
        return [f"No edges: {listing(map(printable, isolated))}."] if linked and isolated else []

    def _fields(self) -> dict[str, Any]:
        return {
            "nodes": self.result.names,
            "edges": self.result.edges.to_dict("records"),
            "correlation": getattr(self.model, "correlation", None),
            "node_measures": self.certificate.nodes.reset_index().to_dict("records"),
            "comparison": self.comparison and self.comparison.record(),
        }

    def _fit_lines(self, whole: str) -> list[str]:
        """Shrunken weights are listed only if there are no better sizes."""
        edges = self.result.edges
        if self.certificate.effect_rows or not len(edges):
            return self._isolated_lines()
        lines = text_table(edges[: self.most])
        if (rest := len(edges) - self.most) > 0:
            lines.append(f"  and {counted(rest, 'weaker edge')}, which {whole} has")
        return [*lines, self.on_weights, *self._isolated_lines()]

    def table(self) -> pd.DataFrame:
        return self.comparison.differences if self.comparison else edge_table(self.model, self.certificate)

    def _nodes(self) -> pd.DataFrame:
        names = pd.Index(self.result.names, name="node", tupleize_cols=False)
        groups = node_groups(self.look.groups, self.result.names)
        return pd.DataFrame({"group": list(map(groups.get, names))}, names).join(self.certificate.nodes)

    def placed_nodes(self) -> pd.DataFrame:
        """For --nodes."""
        places = self.drawn_look.layout[["x", "y"]].astype(float)
        return self._nodes().join(places[~places.index.duplicated("last")]).rename_axis("node").reset_index()

    def to_graphml(self, file: str | os.PathLike[str]) -> None:
        """The model's own graph, with all that `table` and --nodes say."""
        graph, edges = self.model.to_networkx(), edge_table(self.model, self.certificate).drop(columns="reason")
        tables = [edges.assign(strength=edges["weight"].abs())]
        if self.comparison:
            compared = self.comparison.differences.query("linked").drop(columns=["linked", "signed"])
            tables.append(compared.rename(columns={"lower": "difference_lower", "upper": "difference_upper"}))
        for row in (row for table in tables for row in table.to_dict("records")):
            graph.add_edge(row.pop("source"), row.pop("target"), **_attributes(row))
        for *_, own in graph.edges(data=True):  # a reader would take a missing weight for 1
            own.update({"weight": 0.0, "strength": 0.0} | own)
        for row in self._nodes().rename_axis("node").reset_index().to_dict("records"):
            graph.add_node(row.pop("node"), **_attributes(row))
        write_graphml(graph, file)

    def size(self) -> str:
        return (
            counted(self.model.n_features_in_, "column") if getattr(self.model, "covariance", None) else data_size(self)
        )

    def question(self) -> str:
        return "Which edges differ between the groups?" if self.comparison else "Which columns depend on each other?"

    def sections(self) -> Iterator[Section]:
        caption = " ".join(["The largest estimates come first.", self.on_weights, *self._isolated_lines()])
        yield Section("Edges", caption, edge_table(self.model, self.certificate))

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
        columns = f"The columns were {'' if model.standardize else 'not '}standardized."
        if self._is_latent:
            columns = "It took polychoric, polyserial and rank correlations (a Gaussian copula)."
        return [
            f"We fitted a Gaussian graphical model to {data} by the graphical lasso, with {penalty} of the precision "
            f"matrix{'' if model.weights is None else ', under given weights'}.",
            columns,
            *self._on_gaps(),
            f"Edge weights are {weights}, after shrinkage.",
        ]

    def _on_gaps(self) -> list[str]:
        sentence = "Missing values were allowed for by EM, taking them to be missing at random."
        return [sentence] * (self.model.missing == "fill")

    def evaluating(self) -> list[str]:
        return self.comparison.methods() if self.comparison else []


class MixedGraphSummary(GraphSummary):
    name = "mixed"
    on_weights = (
        "A weight is a standardized strength, after shrinkage. It has a sign only between continuous or two-valued "
        "numeric columns."
    )

    def fitting(self) -> list[str]:
        likelihood = "pseudolikelihood" if self.model.likelihood == "pseudo" else "likelihood"
        return [
            f"We fitted a pairwise mixed graphical model to {data_size(self)} ({len(self.model.levels_):,} "
            f"categorical) by minimising the negative log-{likelihood} plus alpha times a group lasso penalty on each "
            "pair's standardized interactions.",
            *self._on_gaps(),
            "An edge's weight is the norm of those interactions, after shrinkage.",
        ]


def _attributes(row: dict[str, Any]) -> dict[str, Any]:
    """GraphML has no blanks, and XML no control characters."""
    return {name: printable(cell) if isinstance(cell, str) else cell for name, cell in row.items() if pd.notna(cell)}


def graph_summary(model: Any) -> type[GraphSummary]:
    """A graph that can have categorical nodes lists their levels."""
    return MixedGraphSummary if hasattr(model, "levels_") else GraphSummary
