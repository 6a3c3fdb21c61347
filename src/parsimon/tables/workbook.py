"""A sheet of an Excel or OpenDocument workbook. Calamine is called directly, because pandas hides error cells."""

import io
import zipfile
from typing import Any

import numpy as np
import pandas as pd
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from parsimon.runtime.errors import listing
from parsimon.tables.cells import as_text
from parsimon.tables.header import SAMPLE_ROWS, find_header
from parsimon.tables.options import ReadOptions
from parsimon.tables.parsed import Parsed, without_blank_rows
from parsimon.tables.source import Source, check_cells, check_size

MOST_BYTES = 2**30
MOST_CELLS = 25_000_000


def parse_workbook(source: Source, options: ReadOptions, notes: list[str]) -> Parsed:
    rows = _sheet_rows(source, options.sheet, notes)
    sample = _as_cells(rows[: max(20, min(SAMPLE_ROWS, 100_000 // len(rows[0])))])
    start, header = find_header(sample, options, notes)
    cells = np.array(rows[start + 1 :], dtype=object).reshape(-1, len(header))
    columns = {j: _column(cells[:, j]) for j in range(len(header))}
    frame = pd.DataFrame(columns, pd.RangeIndex(start + 2, len(rows) + 1)).set_axis(header, axis=1)
    return Parsed(without_blank_rows(frame), may_group_by_points=True)


def workbook_cells(source: Source) -> list[list[str]]:
    return _as_cells(_sheet_rows(source, None, []))


def _as_cells(rows: list[list[Any]]) -> list[list[str]]:
    return [["" if cell is None else as_text(_plain(cell)) for cell in row] for row in rows]


def _plain(cell: Any) -> Any:
    """True would pass for the number 1."""
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, bool):
        return str(cell)
    return float(cell) if isinstance(cell, int) else cell


def _column(cells: np.ndarray) -> np.ndarray:
    if set(map(type, cells)) <= {float, int, type(None)}:
        return cells.astype(float)
    return np.array(list(map(_plain, cells)), dtype=object)


def _sheet_rows(source: Source, wanted: str | None, notes: list[str]) -> list[list[Any]]:
    try:
        if source.content.startswith(b"PK"):
            parts = zipfile.ZipFile(io.BytesIO(source.content)).infolist()
            check_size(source.path, sum(part.file_size for part in parts), MOST_BYTES)
        sheet = _choose_sheet(source, CalamineWorkbook.from_filelike(io.BytesIO(source.content)), wanted, notes)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise ValueError(f"Cannot read {source.path} as a workbook: {error}.") from None
    if sheet.end is None:
        raise ValueError(f"Sheet {sheet.name!r} of {source.path} is empty.")
    check_cells(f"Sheet {sheet.name!r}", sheet.end[0] + 1, sheet.end[1] + 1, MOST_CELLS)
    return sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)


def _choose_sheet(source: Source, book: CalamineWorkbook, wanted: str | None, notes: list[str]) -> CalamineSheet:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if wanted is not None:
        names = {str(number): name for number, name in enumerate(visible, 1)}
        names |= {sheet.name.strip().casefold(): sheet.name for sheet in sheets}
        if (name := names.get(wanted.strip().casefold())) is None:
            raise ValueError(f"--sheet names {wanted!r}, but {source.path} has {listing(map(repr, visible), 20)}.")
        return book.get_sheet_by_name(name, load_merged_cells=False)
    filled, empty = [], []
    for name in visible:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        if sheet.end is None:
            empty.append(name)
        else:
            filled.append(sheet)
            if min(sheet.height, sheet.width) > 1:  # a lone column or row is likelier to be remarks
                break
    if not filled:
        raise ValueError(f"{source.path} has no visible sheet with data.")
    chosen = max(filled, key=lambda sheet: (min(sheet.height, sheet.width) > 1, sheet.height))
    if others := [name for name in visible if name != chosen.name and name not in empty]:
        notes.append(f"Read the sheet {chosen.name!r}, and not {listing(map(repr, others))}. --sheet chooses.")
    return chosen
