"""A graph's edges with their unshrunk sizes, as tables, files and pictures show them."""

from typing import Any

import numpy as np
import pandas as pd

from parsimon.estimators.mixed import are_ordered
from parsimon.inference.certificate import Certificate
from parsimon.inference.comparison.result import Comparison
from parsimon.inference.support.finding import SUSPECT
from parsimon.reporting.common import with_findings
from parsimon.reporting.effects import sizes, sizes_beside
from parsimon.runtime.types import Mask

FEW_NODES = 60  # in a picture of so many, each has room for a disc and a name
POSITIVE, NEGATIVE, UNSIGNED, UNSUPPORTED = "positive", "negative", "no sign", "selected, not supported"


def edge_table(model: Any, certificate: Certificate) -> pd.DataFrame:
    """Those that the data support, the largest first, and then the rest of the fit's. A missed one has weight 0."""
    pairs = [*model.structure_, *certificate.missed]
    keys, effects = list(map(frozenset, pairs)), sizes(certificate)
    findings = {frozenset(edge): finding for edge, finding in certificate.findings().items()}
    if not findings.keys() >= set(keys):
        raise ValueError("The certificate is of another fit: it lacks some of this model's edges.")
    effects["name"] = effects["name"].map(frozenset)
    table = pd.DataFrame(pairs, columns=["source", "target"], dtype=object)
    table["weight"] = np.append(model.edges_["weight"].to_numpy(), np.zeros(len(certificate.missed)))
    table = with_findings(table.join(sizes_beside(keys, effects)), map(findings.__getitem__, keys))
    order = np.lexsort([-table["estimate"].abs().fillna(0), table["status"] == SUSPECT])
    return table.iloc[order].reset_index(drop=True)


def drawn_edges(model: Any, certificate: Certificate | None) -> pd.DataFrame:
    """As `strokes`, by their unshrunk sizes if those are known. Among many nodes, suspects would hide the rest."""
    if certificate is None or certificate.untested:
        return strokes(model.edges_, model.edges_["weight"], _has_sign(model, model.edges_))
    edges = edge_table(model, certificate)
    table = strokes(edges, edges["estimate"].fillna(edges["weight"]), _has_sign(model, edges))
    is_suspect = edges["status"] == SUSPECT
    table.loc[is_suspect, "kind"] = UNSUPPORTED
    return table if len(model.nodes_) <= FEW_NODES or is_suspect.all() else table[~is_suspect]


def compared_edges(comparison: Comparison) -> pd.DataFrame:
    """The rows of `differences` for the edges that either group has, strongest first, with their mean `size`."""
    edges = comparison.differences[comparison.differences["linked"]]
    edges = edges.assign(size=edges[["first", "second"]].abs().mean(axis=1))
    return edges.sort_values("size", ascending=False, kind="stable")


def strokes(edges: pd.DataFrame, sizes: pd.Series, is_signed: Any) -> pd.DataFrame:
    """The source, target, size and kind of each line in a picture."""
    kinds = np.select([sizes < 0, is_signed], [NEGATIVE, POSITIVE], UNSIGNED).astype(object)
    return edges[["source", "target"]].assign(size=sizes, kind=kinds)


def _has_sign(model: Any, edges: pd.DataFrame) -> Mask:
    """Whether a size that is not negative means a positive link: both ends are single columns with an order."""
    categories = getattr(model, "levels_", {})
    unordered = [node for node, levels in categories.items() if len(levels) > 2 or not are_ordered(levels)]
    if (labels := getattr(model, "nodes", None)) is not None:
        counts = pd.Series(list(labels.values() if isinstance(labels, dict) else labels)).value_counts()
        unordered += counts.index[counts > 1].tolist()
    return ~(edges["source"].isin(unordered) | edges["target"].isin(unordered)).to_numpy()
