"""The colours, places and words of a network's nodes, from options and small files."""

from pathlib import Path
from typing import Any

import pandas as pd

from parsimon.cli.graph import GraphOptions
from parsimon.reporting.graph import NetworkLook
from parsimon.reporting.node_groups import node_groups
from parsimon.reporting.placement import given_places
from parsimon.runtime.patterns import expand
from parsimon.runtime.spreadsheet import without_formula
from parsimon.tables.groups import read_groups
from parsimon.tables.read import read_cells
from parsimon.tables.table import Table


def read_look(asked: GraphOptions, table: Table, nodes: list[str]) -> NetworkLook:
    """It is checked here, before the fit."""
    layout = labels = None
    if asked.layout:
        if (cells := _node_cells(asked.layout, table, ["x", "y"])) is None:
            raise ValueError(f"--layout needs the columns node, x and y, as --nodes writes. {asked.layout} lacks them.")
        layout = cells.replace(",", ".", regex=True)  # a spreadsheet may have saved it with decimal commas
        given_places(layout, nodes)
    if asked.labels:
        labels = _words(asked.labels, table, "label")
    return NetworkLook(node_groups(_groups(asked, table, nodes), nodes), layout, labels)


def _groups(asked: GraphOptions, table: Table, nodes: list[str]) -> dict[str, list[str]] | None:
    if not asked.groups:
        return None
    groups: dict[str, list[str]] = {}
    if asked.groups_file:
        for node, group in _words(asked.groups_file, table, "group").items():
            groups.setdefault(group, []).extend([node] * (node in nodes))
    elif asked.groups != ["none"]:
        for entry in asked.groups:
            group, is_pair, patterns = entry.partition("=")
            if not is_pair:
                raise ValueError(f"--groups takes one file, or entries such as Mood=phq*; got {entry!r}.")
            groups.setdefault(group.strip(), []).extend(expand([patterns], nodes))
    return groups


def _words(path: Path, table: Table, column: str) -> dict[str, str]:
    """For each node: from that column of a table of nodes, or from a file of pairs."""
    if (cells := _node_cells(path, table, [column])) is not None:
        return cells[column].dropna().to_dict()
    pairs = read_groups(path, table.options.encoding, table.header, column)
    return {node: words for words, nodes in pairs.items() for node in nodes}


def _node_cells(path: Path, table: Table, columns: list[str]) -> Any:
    """These columns of a table like that of --nodes, by node, or None if it lacks one."""
    header, *rows = read_cells(path, table.options.encoding) or [[]]
    if not {"node", *columns} <= set(header):
        return None
    named = {without_formula(name): name for name in table.header}
    cells = pd.DataFrame([dict(zip(header, row, strict=False)) for row in rows], columns=["node", *columns])
    cells = cells.set_index("node").rename(index=named)
    return cells.where(cells != "")
