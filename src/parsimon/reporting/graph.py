"""A fitted graph and its certificate, for people and for programs."""

from typing import Any

from parsimon.estimators.graph_base import GraphModel
from parsimon.reporting.common import certificate_record, finite, how_chosen, text_table
from parsimon.runtime.errors import counted, listing, printable
from parsimon.trust.certificate import Certificate


def _isolated(model: GraphModel) -> list[Any]:
    linked = {node for edge in model.structure_ for node in edge}
    return [node for node in model.nodes_ if node not in linked]


def graph_record(model: GraphModel, certificate: Certificate) -> dict[str, Any]:
    return {
        "alpha": model.alpha_,
        "gap": finite(model.gap_),
        "nodes": model.nodes_,
        "edges": model.edges_.to_dict("records"),
    } | certificate_record(certificate)


def graph_text(model: GraphModel, certificate: Certificate, most: int) -> str:
    """Lists the `most` strongest edges."""
    edges = model.edges_
    how = how_chosen(model)
    lines = [
        f"{counted(len(edges), 'edge')} among {counted(len(model.nodes_), 'column')} at alpha {model.alpha_:.5g}{how}."
    ]
    if len(edges):
        lines += ["", *text_table(list(edges.columns), [list(row) for row in edges[:most].itertuples(index=False)])]
        if len(edges) > most:
            lines.append(f"  and {counted(len(edges) - most, 'weaker edge')}, which --top, --json or --output gives")
        if isolated := _isolated(model):
            lines += ["", f"No edges: {listing(map(printable, isolated))}."]
    return "\n".join([*lines, "", str(certificate)])
