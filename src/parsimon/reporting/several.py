"""The summary of several series that share their changes."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from parsimon.inference.support.shared import UNSHOWN
from parsimon.reporting.common import Section, Topic
from parsimon.reporting.line import all_plain, plain, series_names
from parsimon.reporting.signal import MOST_LINES, LineSummary, alike
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import counted, listing

_MOST_NAMES = 3  # of series, in a sentence or a cell
_MOST_CHANGES = 10
_COLUMNS = [
    "at", "series", "kind", "earliest", "latest", "before", "after", "status", "reason", "estimate", "lower", "upper"
]  # fmt: skip


def _movers(change: Any) -> list[Any]:
    return [move for move in change.moves if move.is_shown]


class SeveralSummary(LineSummary):
    @cached_property
    def names(self) -> list[str]:
        return series_names(self.y)

    @cached_property
    def _clearest(self) -> list[Any]:
        return sorted(self.series.changes, key=lambda change: -sum(move.strength**2 - 1 for move in change.moves))

    def _who(self, change: Any) -> str:
        """The series that move, in words."""
        if not (movers := _movers(change)):
            rises = sum(move.size > 0 for move in change.moves)
            return f"too slight to show in any one series ({rises:,} lean up, {len(change.moves) - rises:,} down)"
        parts = []
        for word, sign in ("up", 1), ("down", -1):
            if names := [self.names[move.series] for move in movers if sign * move.size > 0]:
                parts.append(f"{word} in {listing(names) if len(names) <= _MOST_NAMES else f'{len(names):,} series'}")
        return "; ".join(parts)

    def answer(self) -> list[str]:
        changes, among = self.series.changes, f"the {len(self.names):,} series"
        if not changes:
            return [f"No sudden change is shown in {among}, alone or together."]
        return [f"{'One change' if len(changes) == 1 else f'{len(changes):,} changes'} in {among}, {self.places()}."]

    def figures(self) -> list[str]:
        if not self.series.changes:
            return []
        change = self._clearest[0]
        start = "It" if len(self.series.changes) == 1 else f"The clearest, at {self.place(change)},"
        return [f"{start} is a change of {change.kind}: {self._who(change)}."]

    def _shown_changes(self) -> list[Any]:
        return sorted(self._clearest[:_MOST_CHANGES], key=lambda change: change.point)

    def _shown(self, whole: str) -> tuple[pd.DataFrame, list[str]]:
        rows = [(self.place(each), self.span(each), each.kind, self._who(each)) for each in self._shown_changes()]
        hidden = len(self.series.changes) - len(rows)
        cut = [f"Not shown: {counted(hidden, 'less clear change')}, which {whole} has."] * bool(hidden)
        caption = ["Each range holds a change. A series that is not named may move too, by less."] * bool(rows)
        return pd.DataFrame(rows, columns=["at", "range", "of", "moves"]), [*cut, *caption]

    def topics(self, whole: str) -> list[Topic]:
        changes, rows, kinds = self._shown_changes(), [], set()
        for change in changes:
            for move in (_movers(change) or change.moves[:_MOST_NAMES])[: max(MOST_LINES // len(changes), 2)]:
                factor = self.slope_unit[1] if move.kind == "slope" else 1.0
                figures = [factor * each for each in (move.before, move.size, move.lower, move.upper)]
                rows.append([self.place(change), self.names[move.series], move.kind, *alike(figures, figures[1])])
                kinds.add(move.kind)
        if not rows:
            return super().topics(whole)
        table = pd.DataFrame(rows, columns=["at", "series", "of", "before", "change", "lower", "upper"])
        coverage = self.certificate.coverage
        caption = f"In each series' own units, with a {coverage} interval that allows for the number of series."
        caption += f" Slopes are per {self.slope_unit[0]}." * ("slope" in kinds)
        if hidden := sum(len(change.moves) for change in self.series.changes) - len(rows):
            caption += f" Not shown: {counted(hidden, 'less clear size')}, which {whole} has."
        sizes = Topic("How far each moves", (), table.drop(columns=["of"] * (kinds == {"level"})), [caption])
        return [*super().topics(whole), sizes]

    def table(self) -> pd.DataFrame:
        """A row for each supported change and each series that was sized there."""
        rows = [
            (change.at, self.names[move.series], move.kind, change.earliest, change.latest, move.before, move.after,
             self.status(change) if move.is_shown else UNSHOWN, "", move.size, move.lower, move.upper)
            for change in self.series.changes
            for move in change.moves
        ]  # fmt: skip
        table = pd.DataFrame(rows, columns=_COLUMNS, dtype=object)
        table = table.assign(**{name: all_plain(table[name]) for name in ("at", "earliest", "latest")})
        return table.astype(dict.fromkeys(["before", "after", "estimate", "lower", "upper"], float))

    def _change_record(self, change: Any) -> dict[str, Any]:
        places = {"at": change.at, "after": self.at[change.point - 1], "from": change.at}
        places |= {"earliest": change.earliest, "latest": change.latest}
        moves = [move._asdict() | {"series": self.names[move.series]} for move in change.moves]
        moved = [move["series"] for move in moves if move["is_shown"]]
        others = {"kind": change.kind, "status": self.status(change), "series": moved, "moves": moves}
        return {name: plain(place) for name, place in places.items()} | others

    def _fields(self) -> dict[str, Any]:
        own = {"series": self.names, "changes": list(map(self._change_record, self._clearest))}
        return super()._fields() | own | {"fitted": dict(zip(self.names, self.fitted.T, strict=True))}

    def record(self) -> dict[str, Any]:
        record = super().record()
        return record | {"effects": [row | {"output": self.names[row["output"]]} for row in record["effects"]]}

    def _fit_lines(self, whole: str) -> list[str]:
        return self.certificate.rest()

    def size(self) -> str:
        return f"{len(self.names):,} series at {counted(len(self.at), 'position')}"

    def question(self) -> str:
        return f"Where do {listing(self.names, _MOST_NAMES)} change?"

    def sections(self) -> Iterator[Section]:
        if len(table := self.table()) > MOST_LINES:
            caption = "At the supported changes, without the penalty. Slopes are for one unit of position, or a day."
            yield Section("All the sizes", caption, table.drop(columns=["earliest", "latest", "reason"]))

    def pictures(self) -> list[str]:
        return ["series"]

    def fitting(self) -> list[str]:
        differences = "changes of slope" if self.order else "steps"
        return [
            f"We searched {self.size()} for changes, in each alone and with their evidence pooled, and chose "
            f"{self.series.description}. The series that move at a change were named at a false discovery rate of "
            f"{self.certificate.level:g}.",
            "We also fitted the standardized series by minimising squared error plus alpha times a group penalty: the "
            f"sum over positions of the norm of their {differences}.",
        ]
