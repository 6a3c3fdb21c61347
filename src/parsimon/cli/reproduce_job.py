"""`parsimon reproduce`: run each experiment, print its result and write its files."""

import os
from importlib import import_module
from pathlib import Path

from parsimon.cli.output import note, show
from parsimon.cli.reproduce import EXPERIMENTS, ReproduceOptions
from parsimon.reproduce.output import HOW_TO_READ, as_figure, as_record, as_text
from parsimon.reproduce.result import FULL_TRIALS, INCONCLUSIVE, Result, Run
from parsimon.runtime.errors import listing
from parsimon.runtime.files import EXPERIMENT, FIGURE, atomic_write, check_destination
from parsimon.runtime.spreadsheet import write_csv
from parsimon.runtime.threads import serial_blas


def run(asked: ReproduceOptions) -> None:
    names = list(dict.fromkeys(asked.names or EXPERIMENTS))
    if asked.output is not None:
        _prepare(asked.output, names, asked.overwrite)
    if not asked.as_json:
        show(HOW_TO_READ + "\n")
    results = {}
    for name in names:
        results[name] = result = _experiment(asked, name)
        if not asked.as_json:
            show(as_text(name, result))
        if asked.output is not None:
            _write(result, *_files(asked.output, name))
    if asked.as_json:
        records = {name: as_record(result) for name, result in results.items()}
        show({"full": asked.full, "seed": asked.seed, "experiments": records})
    if not asked.full and any(c.verdict == INCONCLUSIVE for result in results.values() for c in result.claims):
        note(f"Some claims need more trials than a quick run has. --full runs {FULL_TRIALS}.")


def _experiment(asked: ReproduceOptions, name: str) -> Result:
    module = import_module(f"parsimon.reproduce.{name.replace('-', '_')}")
    with serial_blas():  # the problems are small, and BLAS threads only slow them
        return module.run(Run(asked.full, asked.seed, lambda step: note(f"Simulating {name}: {step}.")))


def _prepare(folder: Path, names: list[str], overwrite: bool) -> None:
    """Fail now, and not after minutes of work."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"--output needs a folder, but {folder} is a file.")
    files = [file for name in names for file in _files(folder, name)]
    if not overwrite and (taken := [file.name for file in files if os.path.lexists(file)]):
        raise ValueError(f"{folder} already has {listing(taken)}. Name another folder, or pass --overwrite.")
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        table, picture = _files(folder, name)
        check_destination(table, EXPERIMENT)
        check_destination(picture, FIGURE)


def _files(folder: Path, name: str) -> tuple[Path, Path]:
    return folder / f"{name}.csv", folder / f"{name}.png"


def _write(result: Result, table: Path, picture: Path) -> None:
    write_csv(result.data, table, EXPERIMENT)
    with atomic_write(picture, FIGURE) as file:
        as_figure(result).savefig(file, format="png")
    note(f"Wrote {table} and {picture}.")
