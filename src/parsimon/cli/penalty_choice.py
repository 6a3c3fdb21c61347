"""From `--penalty` and its options to a penalty object."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from parsimon.cli.output import note
from parsimon.penalties.base import Penalty
from parsimon.penalties.fused.penalty import Fused
from parsimon.penalties.group.penalty import Group
from parsimon.penalties.l1.penalty import L1
from parsimon.penalties.nuclear.penalty import Nuclear
from parsimon.penalties.owl.penalty import OSCAR, SLOPE
from parsimon.runtime.errors import check_choice, counted, listing
from parsimon.tables.groups import read_groups

_KINDS: dict[str, tuple[type[Penalty], tuple[str, ...]]] = {
    "l1": (L1, ()),
    "elastic-net": (L1, ("l1_ratio",)),
    "group": (Group, ("groups", "overlap", "l1_ratio")),
    "oscar": (OSCAR, ("ratio",)),
    "slope": (SLOPE, ("q",)),
    "fused": (Fused, ("sparsity",)),
    "nuclear": (Nuclear, ()),
}


@dataclass(frozen=True)
class PenaltyChoice:
    name: str = "l1"
    settings: dict[str, Any] = field(default_factory=dict)
    encoding: str = "utf-8-sig"  # of the file of groups

    def __post_init__(self) -> None:
        check_choice("--penalty", self.name, _KINDS)
        for setting in self.settings:
            if setting not in _KINDS[self.name][1]:
                owners = " or ".join(name for name, (_, taken) in _KINDS.items() if setting in taken)
                raise ValueError(f"--{setting.replace('_', '-')} needs --penalty {owners}.")

    @property
    def standardizes(self) -> bool:
        """Differences and singular values compare coefficients, which rescaling would distort."""
        return self.name not in ("fused", "nuclear")

    def build(self, columns: Sequence[Any], others: set[str], outputs: int) -> Penalty | None:
        """`columns` are names, or an svmlight file's indices. `others` are the columns that are not predictors."""
        settings = dict(self.settings)
        if self.name == "elastic-net":
            settings.setdefault("l1_ratio", 0.5)
        if self.name == "nuclear" and outputs == 1:
            raise ValueError("--penalty nuclear needs several targets, or a target with three or more classes.")
        if self.name == "group" and "groups" in settings:
            settings["groups"] = self._groups(columns, others)
        elif self.name == "group" and outputs == 1:
            raise ValueError("--penalty group needs --groups FILE, with a column's name and its group on each line.")
        return None if self.name == "l1" else _KINDS[self.name][0](**settings)

    def _groups(self, columns: Sequence[Any], others: set[str]) -> dict[str, list[Any]]:
        known = {str(column): column for column in columns}
        listed = read_groups(self.settings["groups"], self.encoding, {*known, *others})
        groups = {name: kept for name, names in listed.items() if (kept := [known[c] for c in names if c in known])}
        memberships = [column for members in groups.values() for column in members]
        if len(grouped := set(memberships)) < len(memberships) and "overlap" not in self.settings:
            ((column, _),) = Counter(memberships).most_common(1)
            raise ValueError(f"{column!r} is in more than one group. Choose --overlap latent or --overlap sum.")
        if alone := [column for column in columns if column not in grouped]:
            note(f"{counted(len(alone), 'column')} in no group, so each on its own: {listing(map(repr, alone))}.")
        return groups | {f"{column} (alone)" if str(column) in groups else str(column): [column] for column in alone}
