"""The files that a command writes: checked before the work, and written after it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from parsimon.cli.output import for_json, note, show, transcript
from parsimon.runtime.errors import check_choice
from parsimon.runtime.files import FIGURE, GRAPHML, MODEL, NODE_TABLE, REPORT, RESULTS, check_destination
from parsimon.tables.walk import walk

TABLE_ENDINGS = (".csv", ".tsv")
_FIGURE_ENDINGS = (".svg", ".pdf", ".png")
_DATA_ENDINGS = (*TABLE_ENDINGS, ".xlsx", ".xlsm", ".xls", ".ods", ".parquet")


@dataclass(frozen=True)
class Destinations:
    report: Path | None = None
    output: Path | None = None
    save: Path | None = None
    save_supported: Path | None = None
    figure: Path | None = None  # this and the rest are for a graph
    intervals: Path | None = None
    nodes: Path | None = None

    @property
    def _writes_graphml(self) -> bool:
        return self.output is not None and self.output.suffix.lower() == ".graphml"

    def check(self, inputs: dict[str, Path | None], endings: Sequence[str] = TABLE_ENDINGS) -> None:
        """`inputs` go by what a message calls them, and `endings` are those of --output."""
        taken = {what: path for what, path in inputs.items() if path is not None}
        for option, path, allowed, kind in [
            ("--report", self.report, (".html", ".htm"), REPORT),
            ("--output", self.output, endings, GRAPHML if self._writes_graphml else RESULTS),
            ("--save", self.save, (), MODEL),
            ("--save-supported", self.save_supported, (), MODEL),
            ("--figure", self.figure, _FIGURE_ENDINGS, FIGURE),
            ("--intervals", self.intervals, _FIGURE_ENDINGS, FIGURE),
            ("--nodes", self.nodes, TABLE_ENDINGS, NODE_TABLE),
        ]:
            if path is None:
                continue
            for what, other in taken.items():
                if _is_same(path, other):
                    raise ValueError(f"{option} would overwrite {what} ({other}). Name another file.")
                if _is_within(path, other):
                    raise ValueError(
                        f"{option} would write into the folder of {what} ({other}). Name a file outside it."
                    )
            if option == "--output" and ".graphml" in allowed and path.suffix.lower() in _FIGURE_ENDINGS:
                raise ValueError(f"The ending of --output is that of a picture. Use --figure {path}.")
            if allowed:
                check_choice(f"The ending of {option}", path.suffix.lower(), allowed)
            elif path.suffix.lower() in _DATA_ENDINGS:
                raise ValueError(
                    f"{option} writes a model, but {path} is named like a table. For results, use --output."
                )
            check_destination(path, kind)
            taken[f"the file of {option}"] = path
        transcript.files = list(taken.values())

    def deliver(self, summary: Any, as_json: bool, details: dict[str, Any], model_notes: dict[str, Any]) -> None:
        """Write the files, and print the result even if one of them fails. `details` join the JSON."""
        said = transcript.shareable_notes()
        try:
            if self.save is not None:
                _save(summary.model, self.save, model_notes)
            if self.save_supported is not None:
                _save(summary.supported_model(), self.save_supported, model_notes)
            if self.output is not None:
                from parsimon.runtime.spreadsheet import write_csv

                if self._writes_graphml:
                    summary.to_graphml(self.output)
                else:
                    write_csv(summary.table(), self.output)
                note(f"Wrote {self.output}.")
            self._write_network(summary)
            if self.report is not None:
                from parsimon.reporting.page import write_report

                write_report(summary, self.report, command=transcript.shareable_command(), notes=said)
                note(f"Wrote {self.report}.")
        finally:
            show(for_json(summary.record() | details | {"notes": transcript.notes}) if as_json else summary.text())

    def _write_network(self, summary: Any) -> None:
        if self.nodes is not None:
            from parsimon.runtime.spreadsheet import write_csv

            write_csv(summary.placed_nodes(), self.nodes, NODE_TABLE)
            note(f"Wrote {self.nodes}.")
        for file, picture in (self.figure, "network"), (self.intervals, "intervals"):
            if file is not None:
                from parsimon.reporting.plots.export import write_figure

                write_figure(summary, summary.main_picture(picture), file)
                note(f"Wrote {file}.")


def _save(model: Any, file: Path, notes: dict[str, Any]) -> None:
    from parsimon.storage.archive import save

    save(model, file, notes=notes)
    note(f"Wrote {file}.")


def _is_within(path: Path, folder: Path) -> bool:
    """Also where the folder only links to that place."""
    if not folder.is_dir():
        return False
    parents = Path(os.path.realpath(path)).parents
    return any(
        any(_is_same(parent, root) for parent in parents)
        or any(_is_same(path, file) for file in files if file.is_symlink())
        for root, files in walk(folder)
    )


def _is_same(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return os.path.realpath(first).casefold() == os.path.realpath(second).casefold()  # some disks ignore case
