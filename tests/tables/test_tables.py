import bz2
import gzip
import io
import lzma
import zipfile

import pandas as pd
import pytest
from pandas._libs.parsers import STR_NA_VALUES

from parsimon.tables.options import ReadOptions
from parsimon.tables.read import read_table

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
@pytest.mark.parametrize("tall", [0, 2**17])
def test_files_as_people_save_them(tmp_path, monkeypatch, content, tall):
    monkeypatch.setattr("parsimon.tables.delimited._TALL_BYTES_A_COLUMN", tall)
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
        ("y,site\n1,north\n2,#REF!\n3,south\n", "'site' has the error #REF! in row 3"),
        ("y;x\n" + "1;2\n" * 150 + "3;1,250\n", "'1,250' could be a decimal"),
        ("y,x\n" + "1,2\n" * 500 + "3,4,5\n", "line 502"),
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


def zipped(content):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("table.csv", content)
    return packed.getvalue()


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress, zipped, bytes])
@pytest.mark.parametrize("name", ["table.csv", "table.gz", "table.xls"])
def test_the_ending_plays_no_part(tmp_path, pack, name):
    assert read(tmp_path, pack(CLEAN.encode()), name).frame.to_dict("list") == EXPECTED


def test_every_spelling_of_a_missing_value(tmp_path):
    rows = "".join(f'{cell},"{cell} ",{cell} \n' for cell in sorted(STR_NA_VALUES - {""}))
    table = read(tmp_path, CLEAN + rows + "\n,,\n")
    assert table.drop_incomplete_rows() == len(STR_NA_VALUES) - 1
    assert table.frame.to_dict("list") == EXPECTED


def test_a_gap_in_a_lone_column_keeps_its_place(tmp_path):
    assert read(tmp_path, "flow\n\n1\n\n3\nNA\n\n").frame["flow"].fillna(0).tolist() == [1, 0, 3, 0]


def test_a_tall_file_is_read_as_one(tmp_path):
    rows = "A title\n\ny;code\n" + "1,5;01\n" * 600_000 + "\n" + "2,5;x\n" * 700_000
    frame = read(tmp_path, rows).frame
    assert frame["code"].value_counts().to_dict() == {"x": 700_000, "01": 600_000}
    assert frame.index[-1] == 1_300_004 and frame["y"].sum() == 2_650_000


def test_a_lone_column_with_decimal_commas(tmp_path):
    assert read(tmp_path, "flow\n1,5\n7,25\n").frame["flow"].tolist() == [1.5, 7.25]


def test_codes_stay_as_written(tmp_path):
    table = read(tmp_path, "y,code\n1,007\n2,7\n3,1.10\n4,1.1\n5,7.0\n", categorical=["code"])
    assert table.frame["code"].tolist() == ["007", "7", "1.10", "1.1", "7"]


def test_repeated_ids_are_no_measurement(tmp_path):
    table = read(tmp_path, "subject_id,mass_index,y\n" + "".join(f"{i // 2},{i % 5},{i}\n" for i in range(20)))
    assert list(table.drop_identifiers(keep=[])) == ["subject_id"]


def test_a_file_past_the_limit_and_a_folder_are_refused(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(2**31 + 1)
    with pytest.raises(ValueError, match="limit of 2 GiB"):
        read_table(tmp_path / "huge.csv", ReadOptions())
    with pytest.raises(ValueError, match="is a folder"):
        read_table(tmp_path, ReadOptions())


def test_words_for_no_value_are_levels_among_categories(tmp_path):
    content = "garage,size\nNone,1\nopen,NA\n\n,3\nopen,None\nNA,5\nNaN,6\nopen,7\n"
    table = read(tmp_path, content)
    assert table.drop_incomplete_rows() == 4 and table.frame["garage"].tolist() == ["None", "NA", "open"]
    table = read(tmp_path, content, missing=["NA"], not_missing=["NaN"])
    assert table.drop_incomplete_rows() == 4 and table.frame["garage"].tolist() == ["None", "NaN", "open"]


@pytest.mark.parametrize("foot", ["\nSource: trial 7\n", ",,\n* provisional,,\n\nSee the notes,,\n"])
def test_footnotes_are_not_data(tmp_path, foot):
    table = read(tmp_path, CLEAN + foot)
    assert table.frame.to_dict("list") == EXPECTED and "below the table, from row 6" in table.notes[0]


@pytest.mark.parametrize("foot", ["(4 rows)\n", "```\n", "\x1a", "-----\nOur trial\n", "Source: trial 7,\n"])
def test_a_closing_line_is_no_class(tmp_path, foot):
    table = read(tmp_path, "state,dose\nill,1\nwell,2\nill,3\nwell,5\n" + foot)
    assert table.frame.to_dict("list") == {"state": ["ill", "well"] * 2, "dose": [1, 2, 3, 5]}
    assert "below the table, from row 6" in table.notes[0]


@pytest.mark.parametrize("written", ["gro\u0308sse a", "gr\xf6sse\xa0a"])
def test_a_name_that_only_looks_alike_is_spelled_out(tmp_path, written):
    with pytest.raises(ValueError, match="only looks like") as error:
        read(tmp_path, f"{written},y\n1,2\n3,5\n").require(["gr\xf6sse a"], "--target")
    assert ascii(written) in str(error.value)


def test_a_last_row_with_gaps_is_data(tmp_path):
    assert read(tmp_path, "grade,y\n---,1\n+,2\n---,\n").frame["grade"].tolist() == ["---", "+", "---"]
    assert read(tmp_path, "name,y\na,1\nb,2\nc,\n").frame["name"].tolist() == ["a", "b", "c"]
    assert read(tmp_path, "t,y\n1,1\n2,2\n\n3,\n").frame["t"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "foot", ["Mean,2\n", "Average:,2\nSD,1\nn,3\n", "Mean,2\nMedian,2\n", "Total,6\nSource: trial 7\n"]
)
def test_summaries_are_not_data(tmp_path, foot):
    with pytest.raises(ValueError, match="Row 5 is a summary"):
        read(tmp_path, "name,y\na,1\nb,2\nc,3\n" + foot)


@pytest.mark.parametrize("names", [["NE", "ND", "SD"], ["Ann", "Min", "Max"], ["Mean", "a", "b"], ["average"] * 3])
def test_names_like_summaries_are_data(tmp_path, names):
    content = "name,y\n" + "".join(f"{name},{i}\n" for i, name in enumerate(names))
    assert read(tmp_path, content).frame["y"].tolist() == [0, 1, 2]


def test_a_row_of_units_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"Row 2 has 'kg' and 'mg' .* units"):
        read(tmp_path, CLEAN.replace("site\n", "site\nkg,mg,\n"))


@pytest.mark.parametrize("corner", ["gene", ""])
def test_a_transposed_table_is_named(tmp_path, corner):
    with pytest.raises(ValueError, match="Transpose"):
        read(tmp_path, f"{corner},s1,s2\nyield,1,2\ng1,3,4\n").require(["yield"], "--target")
