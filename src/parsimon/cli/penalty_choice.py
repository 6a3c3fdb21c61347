"""From `--penalty` and its options to a penalty object."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from parsimon.cli.fit import FitOptions
from parsimon.cli.output import note
from parsimon.penalties.base import Penalty
from parsimon.penalties.fused.penalty import Fused
from parsimon.penalties.group.penalty import Group
from parsimon.penalties.l1.penalty import L1
from parsimon.penalties.nuclear.penalty import Nuclear
from parsimon.penalties.owl.penalty import OSCAR, SLOPE
from parsimon.runtime.errors import check_choice, counted, listing
from parsimon.tables.groups import read_groups


class _Kind(NamedTuple):
    build: Callable[..., Penalty | None]
    options: tuple[str, ...] = ()  # its settings, as the command names them
    standardizes: bool = True  # not if it compares coefficients, which rescaling would distort
    needs: str = ""  # what it lacks with one output and no groups
    unless_theory: str = ""  # a note for every other alpha
    is_held_out: bool = False  # whether its held-out error is shown beside that of least squares


_KINDS = {
    "l1": _Kind(lambda: None),
    "elastic-net": _Kind(partial(L1, l1_ratio=0.5), ("l1_ratio",)),
    "group": _Kind(
        Group, ("groups", "overlap", "l1_ratio"), needs="--groups FILE, with a column's name and its group on each line"
    ),
    "oscar": _Kind(OSCAR, ("ratio",)),
    "slope": _Kind(
        SLOPE, ("q",), unless_theory="At this alpha, q only shapes the weights: it is not a false discovery rate."
    ),
    "fused": _Kind(Fused, ("sparsity",), standardizes=False),
    "nuclear": _Kind(
        Nuclear, standardizes=False, needs="several targets, or a target with three or more classes", is_held_out=True
    ),
}


class PenaltyChoice:
    def __init__(self, asked: FitOptions) -> None:
        check_choice("--penalty", asked.penalty, _KINDS)
        self.name, self.kind, self.encoding = asked.penalty, _KINDS[asked.penalty], asked.reading.encoding
        given = {option: getattr(asked, option) for kind in _KINDS.values() for option in kind.options}
        self.settings = {option: value for option, value in given.items() if value is not None}
        for option in self.settings:
            if option not in self.kind.options:
                owners = " or ".join(name for name, kind in _KINDS.items() if option in kind.options)
                raise ValueError(f"--{option.replace('_', '-')} needs --penalty {owners}.")

    def build(self, columns: Sequence[Any], others: set[str], has_outputs: bool) -> Penalty | None:
        """`columns` are names, or an svmlight file's indices. `others` are the columns that are not predictors."""
        if "groups" in self.settings:
            return self.kind.build(**self.settings | {"groups": self._groups(columns, others)})
        if self.kind.needs and not has_outputs:
            raise ValueError(f"--penalty {self.name} needs {self.kind.needs}.")
        return self.kind.build(**self.settings)

    def _groups(self, columns: Sequence[Any], others: set[str]) -> dict[str, list[Any]]:
        known = {str(column): column for column in columns}
        listed = read_groups(self.settings["groups"], self.encoding, {*known, *others})
        groups = {name: kept for name, names in listed.items() if (kept := [known[c] for c in names if c in known])}
        memberships = [column for members in groups.values() for column in members]
        grouped = set(memberships)
        if len(grouped) < len(memberships) and "overlap" not in self.settings:
            ((column, _),) = Counter(memberships).most_common(1)
            raise ValueError(f"{column!r} is in more than one group. Choose --overlap latent or --overlap sum.")
        if alone := [column for column in columns if column not in grouped]:
            note(f"{counted(len(alone), 'column')} in no group, so each on its own: {listing(map(repr, alone))}.")
        own_names = [f"{column} (alone)" if str(column) in groups else str(column) for column in alone]
        return groups | {name: [column] for name, column in zip(own_names, alone, strict=True)}
