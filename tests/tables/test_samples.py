"""Genes in rows, and a second file that describes the samples."""

import warnings

import numpy as np
import pandas as pd
import pytest

from parsimon.tables.frame import read_table

GENES = "gene,s1,s2,s3\nTP53,1.5,2.5,3.5\nMYC,-1,0.25,7\n"
EXPECTED = pd.DataFrame({"TP53": [1.5, 2.5, 3.5], "MYC": [-1, 0.25, 7]}, ["s1", "s2", "s3"])
AGES = "sample,age\ns3,53\ns1,51\ns2,52\n"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(text, second=None, transpose=True, **options):
        (tmp_path / "a.csv").write_text(text, encoding="utf-8")
        if second is not None:
            (tmp_path / "b.csv").write_text(second, encoding="utf-8")
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            frame = read_table("a.csv", transpose=transpose, join=second and "b.csv", **options)
        return frame, " ".join(str(each.message) for each in said)

    return read


@pytest.mark.parametrize(
    "text",
    [
        GENES,
        GENES.removeprefix("gene,").replace(",", "\t"),
        GENES.removeprefix("gene"),
        GENES.replace(",", " , "),
        GENES.replace(",", ";").replace(".", ","),
        GENES.replace("\n", ",,\n") + "\nFrom the core facility\n",
        "#1.2\n2,3\nName,Description,s1,s2,s3\nTP53,tumour protein,1.5,2.5,3.5\nMYC,,-1,0.25,7\n",
        "Geneid,Chr,Start,End,Strand,Length,s1,s2,s3\nTP53,17,5,9,-,4,1.5,2.5,3.5\nMYC,8,2,8,+,6,-1,0.25,7\n",
        "gene,s1,s2,s3,remark\nTP53,1.5,2.5,3.5,fine\nMYC,-1,0.25,7,low\n",
        '"","gene","s1","s2","s3"\n"1","TP53",1.5,2.5,3.5\n"2","MYC",-1,0.25,7\n',
        "!Series_title,x\n!Sample_title,a,b,c\n!series_matrix_table_begin\n" + GENES + "!series_matrix_table_end\n",
    ],
)
def test_genes_in_rows_as_programs_write_them(read, text):
    frame = read(text)[0]
    assert frame.to_dict() == EXPECTED.to_dict() and list(frame) == ["TP53", "MYC"]
    assert read(text, AGES)[0].to_dict() == EXPECTED.assign(age=[51, 52, 53]).to_dict()


@pytest.mark.parametrize("ending", ["xlsx", "parquet"])
def test_other_kinds_of_file(tmp_path, ending):
    write = {"xlsx": pd.DataFrame.to_excel, "parquet": pd.DataFrame.to_parquet}[ending]
    write(EXPECTED.T, genes := tmp_path / f"a.{ending}")
    write(pd.DataFrame({"age": [52, 51], "barcode": ["s2", "s1"]}), ages := tmp_path / f"b.{ending}")
    with pytest.warns(UserWarning):
        frame = read_table(genes, transpose=True, join=ages, columns=["MYC", "age"])
    assert frame.to_dict() == {"MYC": {"s1": -1, "s2": 0.25}, "age": {"s1": 51, "s2": 52}}


def test_the_names_may_come_last_and_may_be_wavelengths(read):
    assert read("s1,s2,gene\n3,1,a\n0,2,b\n3,5,c\n")[0].loc["s1"].to_dict() == {"a": 3, "b": 0, "c": 3}
    assert list(read("nm,s1,s2\n900.5,1,3\n901,2,4\n902.5,5,5\n")[0]) == ["900.5", "901", "902.5"]


def test_a_measurement_in_both_files_is_not_the_samples_name(read):
    frame = read("bmi,x,ID\n20.5,1,p\n31.5,2,q\n", "bmi,code,y\n31.5,q,4\n20.5,p,3\n", transpose=False)[0]
    assert frame.to_dict("index") == {"p": {"bmi": 20.5, "x": 1, "y": 3}, "q": {"bmi": 31.5, "x": 2, "y": 4}}


def test_rows_of_categories_and_gaps_among_the_genes(read):
    frame = read(GENES + "kind,ill,well,ill\nEGFR,NA,,2\n")[0]
    assert frame["kind"].tolist() == ["ill", "well", "ill"] and frame[["TP53", "MYC"]].to_dict() == EXPECTED.to_dict()
    np.testing.assert_array_equal(frame["EGFR"], [np.nan, np.nan, 2])


def test_genes_keep_their_names_and_repeats_are_numbered(read):
    frame, notes = read("id,a,b\n007,1,2\nNA,3,4\nnan,5,6\nNA,7,8\n,9,10\n")
    assert frame.loc["a"].to_dict() == {"007": 1, "NA": 3, "nan": 5, "NA (2)": 7, "row 6": 9}
    assert "repeat" in notes


def test_ignore_takes_a_sample_an_annotation_or_genes(read):
    text = "probe,symbol,gc,s1,s2,s3\np1,TP53,0.4,1.5,2.5,3.5\np2,MYC,0.5,-1,0.25,7\np3,sox2,0.6,1,2,3\n"
    frame = read(text, ignore=["probe", "gc", "s2", "s*"])[0]
    assert frame.to_dict() == EXPECTED.drop("s2").to_dict()


def test_samples_without_a_match_are_counted_on_both_sides(read):
    frame, notes = read(GENES, "age,barcode\n59,s9\n53, s3\n58,s8\n51,s1\n50,\n")
    assert frame["age"].to_dict() == {"s1": 51, "s3": 53}
    assert "1 of 3 samples of a.csv" in notes and "3 of 5 samples of b.csv" in notes


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (["007", "7", "07"], ["007", "7", "07"]),
        (["31", "4", "17"], ["31", "4", "17"]),
        (["1.1", "1.10", "1.2"], ["1.1", "1.10", "1.2"]),
        (["007", "012", "003"], ["7", "12", "3"]),
        (["X007", "X012", "X003"], ["7", "12", "3"]),
        (["TCGA.01", "X2b", "a.b"], ["TCGA-01", "2b", "a b"]),
        (["TCGA-01", "2b", "a b"], ["TCGA.01", "X2b", "a.b"]),
        (["s1", "S2", "s3"], ["S1", "s2", "s3"]),
    ],
)
def test_names_match_as_written_or_as_programs_rewrite_them(read, ours, theirs):
    second = "donor,age\n" + "".join(f"{theirs[i]},{51 + i}\n" for i in (2, 0, 1))
    frame, notes = read(GENES.replace("s1,s2,s3", ",".join(ours)), second)
    assert frame["age"].to_dict() == dict(zip(ours, [51, 52, 53], strict=True))
    assert ("spell differently" in notes) == (ours != theirs)


def test_a_rewritten_name_that_two_could_have_given_has_no_match(read):
    frame = read("gene,CD4.,CD8+,s3\nTP53,1,2,3\n", "sample,age\nCD4+,1\nCD4-,2\nCD8-,3\ns3,4\n")[0]
    assert frame.index.tolist() == ["s3"]


def test_saved_row_numbers_are_not_names(read):
    frame = read(",id,x\n1,b,2\n2,a,1\n3,c,3\n", ",name,y\n1,a,10\n2,b,20\n3,d,40\n", transpose=False)[0]
    assert frame.to_dict() == {"x": {"b": 2, "a": 1}, "y": {"b": 20, "a": 10}}
    with pytest.raises(ValueError, match="no sample's name in both"):
        read(",id,x\n1,b,2\n2,a,1\n", ",name,y\n1,p,10\n2,q,20\n", transpose=False)


def test_numbered_samples_are_not_matched_to_row_numbers(read):
    frame = read("gene,1,2,3\nTP53,4,5,6\n", ",donor,age\n1,3,53\n2,1,51\n3,2,52\n")[0]
    assert frame["age"].to_dict() == {"1": 51, "2": 52, "3": 53}


def test_initials_among_the_samples_are_no_annotation(read):
    assert read("snp,cM,pos,AB,RT,CM\nrs1,0.5,100,0,1,2\nrs2,0.7,200,2,1,1\n")[0].index.tolist() == ["AB", "RT", "CM"]


def test_many_rows_may_share_a_match_and_the_same_name_wins(read):
    visits = "id,patient,x\n1,2,0.1\n2,2,0.2\n3,1,0.3\n4,3,0.4\n"
    frame = read(visits, "patient,age\n1,51\n2,52\n3,53\n2,52\n", transpose=False)[0]
    assert frame["age"].tolist() == [52, 52, 51, 53]


def test_a_column_in_both_files_is_kept_once_if_they_agree(read):
    first = "sample,age,x\ns1,51,1\ns2,52,2\n"
    assert list(read(first, AGES, transpose=False)[0]) == ["age", "x"]
    with pytest.raises(ValueError, match="both have 'age'"):
        read(first, AGES.replace("52", "25"), transpose=False)
    assert list(read(first, AGES.replace("52", "25"), transpose=False, ignore="age")[0]) == ["x"]


def test_two_ways_to_match_stop_the_run_until_one_is_ignored(read):
    second = "sample,control,age\ns1,s2,51\ns2,s3,52\ns3,s1,53\n".replace("sample", "case")
    with pytest.raises(ValueError, match="pair different rows"):
        read(GENES, second)
    assert read(GENES, second, ignore="control")[0]["age"].tolist() == [51, 52, 53]


@pytest.mark.parametrize(
    ("text", "second", "message"),
    [
        (GENES, "sample,age\nA,1\nB,2\n", "a.csv has 's1', 's2' and 's3', and b.csv has 'A' and 'B'"),
        (GENES, AGES + "s1,60\n", "'s1' in rows 3 and 5, with different values"),
        (GENES.replace("0.25", "oops"), None, "'MYC' holds numbers.*the sample 's2': column 3 of a.csv"),
        (GENES, AGES.replace("52", "old"), "the sample 's2': column 3 of a.csv, and row 4 of b.csv"),
        (GENES, "\n", "In the file of --join: The file is empty"),
        ("s1,s2\n0.5,1.5\n0.25,2.5\n0.75,1\n", None, "a column must name the rows"),
        (GENES + "Total,0.5,2.75,10.5\n", None, "Row 4 is a summary"),
        (GENES.replace("s3\n", "s3\n,mg,mg,mg\n"), None, "Row 2 has words and no name"),
        ("TP53,1.5,9.5,3.5\nMYC,-1,0.25,7\n", None, "no header"),
        ("gene,s1,,s3\nTP53,1,2,3\nMYC,4,5,6\n", None, "Column 3 has values, but no sample's name"),
        ('gene,s1,s2\nTP53,"1,250",3\nMYC,"2,500",6\n', None, "--decimal"),
    ],
)
def test_errors_name_the_cause(read, text, second, message):
    with pytest.raises(ValueError, match=message):
        read(text, second)


HEADER = ["a*", "a1", "ab", "dose [mg]", "dose [mg] 2", "x,y", "x"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("a*", ["a*"]),
        ("a?", ["a*", "a1", "ab"]),
        ("a[0-9]", ["a1"]),
        ("dose [mg]", ["dose [mg]"]),
        ("dose [mg]*", ["dose [mg]", "dose [mg] 2"]),
        ("x,y", ["x,y"]),
        ("x, *b", ["ab", "x"]),
    ],
)
def test_patterns_and_exact_names(read, pattern, expected):
    text = pd.DataFrame(np.arange(14).reshape(2, 7), columns=HEADER).to_csv(index=False)
    assert list(read(text, transpose=False, columns=pattern)[0]) == expected
    assert list(read(text, transpose=False, ignore=pattern)[0]) == [name for name in HEADER if name not in expected]


@pytest.mark.parametrize("option", ["columns", "ignore"])
def test_a_pattern_must_match(read, option):
    with pytest.raises(ValueError, match=f"--{option} names 'z\\*', but no column matches"):
        read(AGES, transpose=False, **{option: ["age", "z*"]})


@pytest.mark.parametrize("separator", ["tab", "\\t", "\t"])
def test_python_names_a_tab_as_the_commands_do(read, separator):
    frame, _ = read("a,b\tc\n1\t2\n3\t5\n", transpose=False, separator=separator)
    assert frame.to_dict("list") == {"a,b": [1, 3], "c": [2, 5]}


@pytest.mark.parametrize("name", ["quotes", "comments", "header", "first_year"])
def test_python_checks_the_types_of_its_arguments(read, name):
    with pytest.raises(ValueError, match=f"{name} must be"):
        read(GENES, **{name: "no"})


def test_python_gets_the_commands_checks_and_keeps_identifiers(read):
    text = "patient_id,seen,x\n" + "".join(f"{i},2021-03-{i + 1:02},{i % 5 if i > 1 else -999}\n" for i in range(20))
    with pytest.raises(ValueError, match="-999 far from"):
        read(text, transpose=False)
    frame, notes = read(text, transpose=False, missing=-999)
    assert frame["x"].isna().sum() == 2 and frame["seen"][19] == pd.Timestamp("2021-03-20")
    assert frame["patient_id"].tolist() == list(range(20)) and "Kept 'patient_id'" in notes
