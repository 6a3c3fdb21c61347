"""Which nodes of a network share a colour."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from parsimon.runtime.errors import listing
from parsimon.runtime.patterns import WILDCARD, matches

MOST_GROUPS = 20  # more colours than this cannot be told apart
_MOST_STEMS = 12
# The stem of A1, phq_9 or BDI2r, and else that of sleep_onset.
_STEMS = re.compile(r"([^\W\d_]+)[\s_.-]?\d+[A-Za-z]?(?:$|[\W_])"), re.compile(r"([^\W_]+)[_.:]")


def node_groups(groups: Any, nodes: Sequence[Any]) -> dict[Any, Any]:
    """Each node's group, if it has one. `groups` maps nodes to groups, or groups to names and patterns."""
    if groups is None:
        return _by_stem(nodes)
    if not isinstance(groups, Mapping | pd.Series):
        raise ValueError("groups must map each node to its group, or each group to a pattern or a list of names.")
    given = dict(groups.items())
    is_by_node = not any(map(pd.api.types.is_list_like, given.values())) and not given.keys().isdisjoint(nodes)
    known = set(nodes)
    has_pattern = any(WILDCARD.search(str(entry)) for key, entry in given.items() if key not in known)
    if is_by_node and not has_pattern:
        found = {node: group for node, group in given.items() if node in known and not pd.isna(group)}
    else:
        found = _by_pattern(given, nodes)
    if (count := len(set(found.values()))) > MOST_GROUPS:
        raise ValueError(f"The nodes are in {count} groups, but only {MOST_GROUPS} colours can be told apart.")
    return found


def _by_pattern(given: dict[Any, Any], nodes: Sequence[Any]) -> dict[Any, Any]:
    found: dict[Any, Any] = {}
    named = {str(node): node for node in nodes}
    for group, entries in given.items():
        for entry in entries if pd.api.types.is_list_like(entries) else [entries]:
            members = [entry] if entry in nodes else [named[name] for name in matches(str(entry), named)]
            if not members:
                raise ValueError(
                    f"Group {group!r} has {entry!r}, which matches no node. They are {listing(map(repr, nodes), 4)}."
                )
            for node in members:
                if found.setdefault(node, group) != group:
                    raise ValueError(f"{node!r} is in two groups, {found[node]!r} and {group!r}, but has one colour.")
    return found


def _by_stem(nodes: Sequence[Any]) -> dict[Any, Any]:
    """Only if most names share one of a few stems."""
    for pattern in _STEMS:
        stems = {node: match[1] for node in nodes if (match := pattern.match(str(node)))}
        shared = {stem for stem, count in Counter(stems.values()).items() if count > 1}
        found = {node: stem for node, stem in stems.items() if stem in shared}
        if 1 < len(shared) <= _MOST_STEMS and 2 * len(found) > len(nodes):
            return found
    return {}
