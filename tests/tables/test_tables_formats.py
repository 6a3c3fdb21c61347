import datetime
import gzip
import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from parsimon.tables.groups import read_groups
from parsimon.tables.options import ReadOptions
from parsimon.tables.read import read_table

ROWS = [["y", "dose", "site"], [1.5, 1200.25, "north"], [-2.25, 3, "south"], [0.5, 4, "north"]]
EXPECTED = {"y": [1.5, -2.25, 0.5], "dose": [1200.25, 3, 4], "site": ["north", "south", "north"]}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "data.csv"  # the ending is wrong for every kind here


def read(file, **options):
    return read_table(file, ReadOptions(**options))


def workbook(file, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file


def with_dose(cell):
    return [*ROWS[:2], [-2.25, cell, "south"], ROWS[3]]


@pytest.mark.parametrize(
    "rows",
    [
        ROWS,
        [["Trial 7"], [], *ROWS[:2], [], [" "], *ROWS[2:]],
        [[], [], *([None, None, *row] for row in ROWS)],
        [[i or None, *row] for i, row in enumerate(ROWS)],
        [[f" {cell} " for cell in row] for row in ROWS],
        [[str(cell).replace(".", ",") for cell in row] for row in ROWS],
        with_dose("3,00"),
    ],
)
def test_sheets_as_people_keep_them(file, rows):
    assert read(workbook(file, data=rows)).frame.to_dict("list") == EXPECTED


def test_an_opendocument_sheet(file):
    def cell(value):
        kind = 'string" office:string-value' if isinstance(value, str) else 'float" office:value'
        return f'<table:table-cell office:value-type="{kind}="{value}"/>'

    rows = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in ROWS)
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<office:body><table:table table:name="a">{rows}</table:table></office:body>')
    assert read(file).frame.to_dict("list") == EXPECTED


def test_the_choice_of_a_sheet_is_told(file):
    workbook(file, hidden=[["h"], [1]], about=[["a", "b"], [1, 2]], data=ROWS)
    assert read(file).notes == ["Read the sheet 'about', and not 'data'. --sheet chooses."]
    assert read(file, sheet="Data").frame.to_dict("list") == read(file, sheet="3").frame.to_dict("list") == EXPECTED
    with pytest.raises(ValueError, match="'about' and 'data'"):
        read(file, sheet="results")
    with pytest.raises(ValueError, match="no such column") as error:
        read(file, ignore=["site"])
    assert "--sheet" in error.value.__notes__[0]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("#DIV/0!", "row 3 has '#DIV/0!'"),
        (datetime.datetime(2024, 3, 1), "row 3 has '2024-03-01'"),
        (True, "row 3 has 'True'"),
        ("1,250", "--decimal"),
        ("1.250", "--decimal"),
    ],
)
def test_a_stray_cell_in_a_sheet_is_quoted(file, cell, message):
    with pytest.raises(ValueError, match=message):
        read(workbook(file, data=with_dose(cell)))


def test_dates_gaps_and_numeric_names_in_a_sheet(file):
    days = [datetime.datetime(2024, 1, 2), datetime.datetime(2024, 2, 1, 6, 30)]
    frame = read(workbook(file, data=[["day", 900], [days[0], "#N/A"], [days[1], 2]]), dates="%d/%m/%Y").frame
    assert frame["day"].tolist() == days and frame["900"].fillna(0).tolist() == [0, 2]


def test_a_sheet_of_remarks_is_passed_over_aloud(file):
    table = read(workbook(file, remarks=[["Exported in May"]], data=ROWS))
    assert table.frame.to_dict("list") == EXPECTED and "and not 'remarks'" in table.notes[0]


def test_groups_in_a_sheet(file):
    assert read_groups(workbook(file, data=[[900, 1], ["b", 1]]), "utf-8", {"900", "b"}) == {"1": ["900", "b"]}


@pytest.mark.parametrize(("corner", "message"), [("XFD1048576", "limit"), ("AZ1000000", "limit of 25,000,000")])
def test_a_sheet_past_the_limit(file, corner, message):
    book = openpyxl.Workbook()
    book.active[corner] = 1
    book.active[corner.rstrip("0123456789") + "1" if "Z" in corner else "A1"] = 1
    book.save(file)
    with pytest.raises(ValueError, match=message):
        read(file)


def test_the_types_of_parquet(file):
    columns = {
        "count": pa.array([1, None, 3], pa.int8()),
        "price": pa.array([Decimal("0.10"), Decimal("1200.25"), None]),
        "half": pa.array(np.array([0.5, 1, 2], np.float16)),
        "ill": pa.array([True, None, False]),
        "code": pa.array(["01", "2", "01"]).dictionary_encode(),
        "text": pa.array(["1.5", "NA", "2"]),
        "day": pa.array([datetime.date(2024, 1, 2), None, datetime.date(2024, 2, 1)]),
    }
    pq.write_table(pa.table(columns), file)
    frame = read(file).frame
    assert frame.astype(object).where(frame.notna(), None).to_dict("list") == {
        "count": [1, None, 3],
        "price": [0.1, 1200.25, None],
        "half": [0.5, 1, 2],
        "ill": ["True", None, "False"],
        "code": ["01", "2", "01"],
        "text": [1.5, None, 2],
        "day": ["2024-01-02", None, "2024-02-01"],
    }
    assert read(file, dates="").frame["day"][3] == pd.Timestamp("2024-02-01")


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(3),
        pd.Index([9, 4, 5]),
        pd.Index([9, 4, 5], name="animal"),
        pd.RangeIndex(1871, 1874, name="year"),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)], names=["cage", None]),
    ],
)
def test_a_saved_index_is_no_predictor(file, index):
    pd.DataFrame(EXPECTED, index).convert_dtypes().to_parquet(file)
    table = read(file)
    if index.name:
        assert table.frame[index.name].tolist() == index.tolist()
    table.drop_identifiers(keep=["site"])
    assert table.frame.to_dict("list") == EXPECTED


def test_parquet_that_cannot_be_read(file):
    pq.write_table(pa.table(EXPECTED | {"tags": [[1], [], [2, 3]]}), file)
    with pytest.raises(ValueError, match="'tags' holds nested values"):
        read(file)
    assert read(file, ignore=["tags"]).frame.to_dict("list") == EXPECTED
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(ValueError, match="as Parquet"):
        read(file)


def test_parquet_past_the_limit(file):
    pq.write_table(pa.table({f"x{j}": pa.nulls(10**6) for j in range(251)}), file)
    with pytest.raises(ValueError, match="limit of 250,000,000 cells"):
        read(file)


def test_svmlight_keeps_its_indices(file):
    file.write_bytes(gzip.compress(b"# about\r\n0\r\n+1 qid:3 1:0.5 4:2 # one\r\n-1 2:nan\r\n"))
    table = read(file, keeps_sparse=True)
    assert table.drop_incomplete_rows() == 1 and table.frame["label"].tolist() == [0, 1]
    assert table.features.toarray().tolist() == [[0, 0, 0, 0, 0], [0, 0.5, 0, 0, 2]]
    assert list(read(file).frame) == ["label", "1", "2", "4"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1 1:2\n1 3:1 2:1\n", "rising indices"),
        ("1,2 1:2\n", "one number as its label"),
        ("1 1:2\n1 2:inf\n", "Feature 2 is infinite in row 2"),
        ("1 20000000:1\n", "past the limit"),
        ("1 99999999999:1\n", "past the limit"),
    ],
)
def test_svmlight_that_cannot_be_read(file, content, message):
    file.write_text(content)
    with pytest.raises(ValueError, match=message):
        read(file, keeps_sparse=True)
