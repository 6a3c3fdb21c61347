import gzip

import pandas as pd
import pytest

from parsimon.tables.table import ReadOptions, read_table

CLEAN = "y,dose,site\n1.5,1200.25,north\n-2.25,3,south\n0.5,4,north\n"
EXPECTED = {"y": [1.5, -2.25, 0.5], "dose": [1200.25, 3, 4], "site": ["north", "south", "north"]}


def read(tmp_path, content, name="table.csv", **options):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(path, ReadOptions(**options))


def each_line(change):
    return "".join(change(i, line) + "\n" for i, line in enumerate(CLEAN.splitlines()))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        *(CLEAN.replace(",", separator) for separator in ("\t", ";", "|", "  ", " , ")),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
        CLEAN.replace("1200.25", '"1,200.25"').replace("-", "\u2212"),
        CLEAN.replace("\n", "\n\n") + ",,\n",
        "Trial 7\n\n" + CLEAN,
        "Trial 7,,\n,,\n" + CLEAN,
        "Exported,2020-01-01,\n" + CLEAN,
        each_line(lambda i, line: f"{i - 1 if i else ''},{line}"),
        each_line(lambda i, line: f"{i if i else 'Unnamed: 0'},{line}"),
        each_line(lambda i, line: f"r{i},{line}" if i else line),
        each_line(lambda i, line: line + ",,"),
        each_line(lambda i, line: line + "," * (i > 0)),
        each_line(lambda i, line: ",".join(f'" {cell} "' for cell in line.split(","))),
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    assert read(tmp_path, content).frame.to_dict("list") == EXPECTED


def test_compression_and_encoding(tmp_path):
    assert read(tmp_path, gzip.compress(CLEAN.encode()), "table.tsv.gz").frame.to_dict("list") == EXPECTED
    assert read(tmp_path, CLEAN.encode("utf-16"), encoding="utf-16").frame.to_dict("list") == EXPECTED
    with pytest.raises(ValueError, match="--encoding"):
        read(tmp_path, CLEAN.replace("north", "café").encode("cp1252"))
    with pytest.raises(ValueError, match="Cannot read"):
        read(tmp_path, gzip.compress(CLEAN.encode())[:30], "cut.csv.gz")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("y,x\n", "no rows"),
        ("1,2\n3,4\n", "no header"),
        ("y,x,x\n1,2,3\n", "More than one column is named 'x'"),
        (CLEAN.replace(",3,", ",low,"), "'dose' holds numbers, but row 3 has 'low'"),
        ("y,share\n1,10%\n2,12%\n3,15%\n", "'share' holds numbers, but row 2 has '10%'"),
        ("y;x\n1,250;3\n2,500;4\n", "--decimal"),
        ("y,x\n1.5-,1\n2.5-,2\n3.5-,3\n1,4\n", "row 2 has '1.5-'"),
        ("y,x\n1,inf\n2,3\n", "'x' is infinite in row 2"),
        (CLEAN.replace("south", "south,extra"), "row 3 has a value"),
        ("name,y\na,1\nb,2\nTotal,3\n", "Row 4 is a summary"),
    ],
)
def test_what_cannot_be_read_names_its_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content)


def test_options_settle_what_is_ambiguous(tmp_path):
    assert read(tmp_path, "y;x\n1,250;3\n2,500;4\n", decimal=",").frame["y"].tolist() == [1.25, 2.5]
    assert read(tmp_path, "y;x\n1,250;3\n2,500;4\n", decimal=".").frame["y"].tolist() == [1250, 2500]
    table = read(tmp_path, CLEAN.replace(",3,", ",low,"), categorical=["dose"], ignore=["site"])
    assert list(table.frame) == ["y", "dose"] and isinstance(table.frame["dose"].dtype, pd.CategoricalDtype)


def test_identifiers_and_incomplete_rows_are_dropped_aloud(tmp_path):
    rows = "".join(f"s{i},{100 + i},{i},{'NA ' if i == 2 else i % 3}\n" for i in range(20))
    table = read(tmp_path, "name,patient_id,valid,x\n" + rows)
    table.drop_identifiers(keep=[])
    table.drop_incomplete_rows()
    assert table.frame.shape == (19, 2)
    assert table.notes == [
        "Left out as identifiers: 'name' and 'patient_id'.",
        "Dropped 1 of 20 rows for missing values, in 'x' (1).",
    ]
