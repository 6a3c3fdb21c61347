"""Where a file can be read in two ways, the run stops and names the option, and the option gives the right value."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import parsimon as pm
from parsimon.tables.doubts import refuse_codes
from parsimon.tables.options import ReadOptions
from parsimon.tables.read import read_table


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        text = content if isinstance(content, str) else content.to_csv(index=False)
        (tmp_path / "t.txt").write_text(text, encoding="utf-8")
        return read_table(tmp_path / "t.txt", ReadOptions(**options))

    return read


@pytest.fixture
def command(run):
    """The JSON, or else the error."""

    def command(name, frame, *options):
        frame.to_csv("t.csv", index=False)
        code, out, err = run(name, "t.csv", "--json", *options)
        return err if code else json.loads(out)

    return command


@pytest.fixture
def frame(rng):
    frame = pd.DataFrame(rng.normal(size=(90, 2)).round(2), columns=["u", "v"])
    return frame.assign(y=(3 * frame.u + 0.1 * rng.normal(size=90)).round(2))


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ('k,x\n"1,5",2.125\n"2,5",3.375\n', {"ignore": ["k"]}, [2.125, 3.375]),
        ("k\tx\n1,5\t2.125\n1,2,5\t3.375\nnone\t4.000\n", {}, [2.125, 3.375, 4]),
        ("k;x\n1,5;2.5\n2,5;3.375\n", {}, [2.5, 3.375]),
        ("k;x\n" + "1;1.250\n" * 500 + "1;2,5\n", {}, [1250, 2.5]),
        ("k;x\n" + "1;1,250\n" * 500 + "1.5;2.5\n", {}, [1250, 2.5]),
    ],
)
def test_each_column_has_its_own_decimal_mark(read, content, options, expected):
    assert read(content, **options).frame["x"].unique().tolist() == expected


@pytest.mark.parametrize(
    "content",
    [
        "k;x\n" + "1;7\n" * 600 + "1;2.000\n",
        "k\tx\n" + "1\t800\n1\t950\n" * 300 + "1\t2.125\n",
        "k\tx\n1,5\t7\n2,5\t2.000\n",
        "k;x\n1,5;7\n2,5;2,000\n",
    ],
)
def test_thousands_in_doubt_anywhere(read, content):
    with pytest.raises(ValueError, match="'x'.* --decimal"):
        read(content)


@pytest.mark.parametrize("write", ["to_csv", "to_excel", "to_parquet"])
def test_named_marks_in_every_kind_of_file(tmp_path, write):
    columns = {"a": np.float32([1, -99.99, 3]), "b": ["?", "2", "-99.9900"], "c": ["x", "?", "-9"], "d": [-9, 2, 3]}
    getattr(pd.DataFrame(columns), write)(tmp_path / "t.xlsx", index=False)
    frame = read_table(tmp_path / "t.xlsx", ReadOptions(missing=["?", "-99.99", "-9"])).frame
    assert frame.isna().to_numpy().T.tolist() == [[0, 1, 0], [1, 0, 1], [0, 1, 1], [1, 0, 0]]


@pytest.mark.parametrize(
    ("low", "high", "codes", "named"),
    [
        (0, 50_000, [-9, -9], "-9"),
        (-30, 40, [-99.9, -99.9], "-99.9"),
        (18, 90, [999, 999], "999"),
        (1, 5, [98, 98], "98"),
        (1, 5, [997, 999, 999], "997"),
        (0, 100, [-9999, 9999, 9999], "9999"),
        (0, 3, [-999.25, -999.25], "-999.25"),
        (0, 12, [-200, -200], "-200"),
        (200, 300, [1e20, 1e20], r"1e\+20"),
    ],
)
def test_a_repeated_far_out_code_stops(read, rng, low, high, codes, named):
    values = pd.DataFrame({"x": [*rng.integers(low, high + 1, 200), *codes]})
    with pytest.raises(ValueError, match=f"--missing={named}. "):
        refuse_codes(read(values), ["x"])
    refuse_codes(read(values, not_missing=list(map(str, codes))), ["x"])


def test_honest_columns_have_no_codes(read, rng):
    n = 400
    columns = {
        "zero_inflated": rng.normal(1000, 10, n) * (rng.random(n) < 0.3),
        "top_coded": np.minimum(rng.lognormal(6, 1, n).round(), 999),
        "bottom_coded": np.maximum(rng.normal(0, 60, n).round(), -99),
        "prices": rng.choice([4.99, 9.99, 19.99, 99.99], n),
        "doses": rng.choice([0, 0.1, 1, 1000], n),
        "pressure": rng.integers(994, 1200, n),
        "near_a_million": rng.normal(1e6, 30, n).round(),
        "signs": rng.choice([-1, 0, 1], n),
        "once": [*rng.normal(size=n - 1), 9999],
        **{f"count{k}": rng.negative_binomial(0.3, 0.05, n) for k in range(100)},
        **{f"panel{k}": np.repeat(rng.pareto(1, n // 4).round(1), 4) for k in range(100)},
    }
    table = read(pd.DataFrame(columns))
    refuse_codes(table, columns)
    assert table.frame.shape == (n, len(columns))


def test_every_command_stops_at_a_code(run, command, frame):
    command("fit", frame, "--target", "y", "--alpha", 0.01, "--save", "m")
    frame.loc[[4, 50], "u"] = -9999
    for name, *options in [("fit", "--target", "y"), ("graph",), ("smooth", "--column", "u")]:
        assert "--missing=-9999" in command(name, frame, *options)
        assert "gap" in command(name, frame, *options, "--missing=-9999").keys() - {"error"}
    assert "--missing=-9999" in run("predict", "m", "t.csv")[2]
    assert "Filled in 2 missing cells" in run("predict", "m", "t.csv", "--missing=-9999")[2]
    assert command("fit", frame, "--target", "y", "--not-missing=-9999")["rows"] == 90
    assert command("fit", frame, "--target", "y", "--ignore", "u")["rows"] == 90


def test_predict_remembers_the_marks_of_the_fit(run, command, frame):
    frame.loc[4, "u"] = -9999
    command("fit", frame, "--target", "y", "--missing=-9999", "--save", "m")
    assert json.loads(run("predict", "m", "t.csv", "--drop-incomplete", "--json")[1])["prediction"][4] is None
    assert json.loads(run("predict", "m", "t.csv", "--not-missing=-9999", "--json")[1])["prediction"][4] < -9999


def test_a_word_beside_the_first_date_is_no_second_header(read):
    with pytest.raises(ValueError, match="'x' holds numbers, but row 2 has 'low'"):
        read("day,x\n2020-01-01,low\n2020-01-02,3\n2020-01-03,4\n", dates="")


def test_a_code_in_svmlight(run, frame):
    frame.loc[[4, 50], "u"] = -9999
    Path("t.svm").write_text("".join(f"{y} 1:{u} 2:{v}\n" for u, v, y in frame.to_numpy()))
    assert "Column '1' has -9999" in run("fit", "t.svm")[2]
    assert "Filled in 2 missing cells, in '1' (2)" in run("fit", "t.svm", "--missing=-9999")[2]
    assert json.loads(run("fit", "t.svm", "--missing=-9999", "--drop-incomplete", "--json")[1])["rows"] == 88


def test_levels_in_doubt(run, command, frame):
    frame["k"] = ["AA", "Aa", "aa"] * 30
    assert "'AA', 'Aa' and 'aa'" in command("graph", frame)
    assert command("fit", frame, "--target", "y", "--categorical", "k")["rows"] == 90
    frame["k"] = ["EU", "NA", "AS"] * 30
    assert command("fit", frame, "--target", "y")["rows"] == 90
    assert "Took 'NA' in 'k' as a category" in run("fit", "t.csv", "--target", "y")[2]
    assert "has 'NA'. If that means no value" in command("fit", frame, "--target", "k")
    assert "has '?'. If that means no value" in command("fit", frame.replace("NA", "?"), "--target", "k")
    assert command("fit", frame, "--target", "k", "--alpha", 1, "--missing", "NA")["classes"] == ["AS", "EU"]
    assert command("fit", frame, "--target", "k", "--alpha", 1, "--not-missing", "NA")["rows"] == 90


@pytest.mark.parametrize("levels", [["é", "ü"], [" a ", "b "], ["é"]])
def test_every_level_needs_cleaning(read, levels):
    frame = read(pd.DataFrame({"k": levels * 2, "x": 1})).frame
    assert frame["k"].tolist() == [level.strip() for level in levels * 2]


@pytest.mark.parametrize(
    "content",
    [
        '# one, two\n# a "quote\n#\na,b\n1,2\n3,4\n',
        "a,b\n# well, so\n1,2\n#later\n3,4\n# end\n",
        "# two words\n#some more\na b\n1 2\n  # of 2\n3 4\n",
        "# by NumPy\n# a b\n1 2\n3 4\n",
        "# a b\n1 2\n3 4\n",
        "#source,survey\na,b\n1,2\n3,4\n",
    ],
)
@pytest.mark.parametrize("tall", [0, 2**17])
def test_comments_are_skipped(read, monkeypatch, content, tall):
    monkeypatch.setattr("parsimon.tables.delimited._TALL_BYTES_A_COLUMN", tall)
    assert read(content).frame.to_dict("list") == {"a": [1, 3], "b": [2, 4]}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("#,b\n1,2\n2,4\n", {"#": [1, 2], "b": [2, 4]}),
        ("# of eggs,b\n1,2\n2,4\n", {"# of eggs": [1, 2], "b": [2, 4]}),
        ("a,b\n#ff0000,2\n#00ff00,4\n", {"a": ["#ff0000", "#00ff00"], "b": [2, 4]}),
        ('a,b\n"x\n# y",2\nz,4\n', {"a": ["x\n# y", "z"], "b": [2, 4]}),
        ("a\n1\n# no gap\n2\n", {"a": [1, 2]}),
    ],
)
def test_not_every_hash_is_a_comment(read, content, expected):
    assert read(content).frame.to_dict("list") == expected


def test_a_comment_that_looks_like_a_row_has_two_readings(read):
    content = "k,b\n# 1,2\nother,3\n# a remark\n# 2,4\n"
    with pytest.raises(ValueError, match=r"Line 2 .* --comments.* --no-comments"):
        read(content)
    assert read(content, comments=True).frame["b"].tolist() == [3]
    assert read(content, comments=False).frame["k"].tolist() == ["# 1", "other", "# 2"]


@pytest.mark.parametrize("rows", [(3, 4), (3, 30), (450, 470), (450,), (3,)])
def test_stray_quotes(read, rows):
    content = "a,k,b\n" + "".join(f"{i},{chr(34) * (i in rows)}x,{i}\n" for i in range(500))
    with pytest.raises(ValueError, match="--no-quotes"):
        read(content)
    assert read(content, quotes=False).frame["b"].tolist() == list(range(500))


def test_stray_quotes_do_not_choose_the_separator(read):
    content = "a;k;b\n" + "".join(f"{i};{chr(34) * (i in (0, 9))}x;{i},5\n" for i in range(30))
    with pytest.raises(ValueError, match="quote on line 2"):
        read(content)


def test_a_cell_of_several_lines(read):
    assert len(read('a,k,b\n1,"4 High St, Flat 2\nLeeds, UK",2\n3,x,4\n5,x,6\n').frame) == 3
    assert len(read('a,k,b\n1,"x,2\n3,x",4\n5,x,6\n', quotes=True).frame) == 2


@pytest.mark.parametrize(
    "content",
    ["1.5,M,3\n2.5,F,4\n3.5,M,5\n", "Ann,23,?\nBob,31,5\n", "2020-01-01,3\n2020-01-02,4\n", "a,x\nb,x\na,y\n"],
)
def test_no_header(read, content):
    with pytest.raises(ValueError, match="no header.* --header 1"):
        read(content)


def test_numbers_as_names(read):
    assert list(read("land,1990,2000,2010\nA,1,2,3\nB,4,5,7\n").frame) == ["land", "1990", "2000", "2010"]
    assert list(read("400,410,y\n1,2,3\n4,5,7\n").frame) == ["400", "410", "y"]
    assert read("0,1\n5,6\n", header=1).frame.to_dict("list") == {"0": [5], "1": [6]}


@pytest.mark.parametrize("form", ["%m/%d/%y", "%d-%b-%y", "%d.%m.%y"])
def test_two_digit_years(read, form):
    days = pd.date_range("1955-01-31", periods=300, freq="ME")
    table = pd.DataFrame({"day": days.strftime(form), "x": 1})
    with pytest.raises(ValueError, match="--first-year"):
        read(table, dates="")
    with pytest.raises(ValueError, match="--first-year"):
        read(table, dates=form)
    assert read(table, dates="", first_year=1950).frame["day"].tolist() == days.tolist()


def test_a_short_year_may_come_first(read):
    with pytest.raises(ValueError, match="--date-format %y-%m-%d"):
        read(pd.DataFrame({"day": pd.date_range("2021-01-01", periods=50).strftime("%y-%m-%d"), "x": 1}), dates="")


def test_the_first_of_two_columns_holds_the_positions(command, rng):
    table = pd.DataFrame({"depth": rng.permutation(50) ** 2, "load": rng.random(50).cumsum()})
    assert sorted(command("smooth", table)["x"]) == sorted(table["depth"])
    assert "--x" in command("smooth", table.assign(load=range(50)))


@pytest.mark.parametrize("shops", [["p", "q"], [1, 2]])
def test_series_in_long_form(command, rng, shops):
    table = pd.DataFrame({"week": np.repeat(range(30), 2), "shop": shops * 30, "sales": [5, 50] * 30 + rng.random(60)})
    named = "--x", "week", "--column", "sales"
    assert "told apart by 'shop'" in command("smooth", table, *named)
    assert command("smooth", table, *named, "--ignore", "shop")["changes"] == []


def test_a_matrix_is_not_rows_for_a_fit(command, frame):
    matrix = frame.corr().round(2).reset_index()
    with_means = pd.concat([pd.DataFrame([["N", 90, 90, 90]], columns=matrix.columns), matrix])
    for table in [matrix, matrix.iloc[:, 1:], with_means]:
        assert "symmetric matrix" in command("fit", table, "--target", "y")


def test_a_level_never_takes_the_name_of_a_column(frame):
    X = pd.DataFrame({"k=a": frame.u, "k": ["a", "b=c", "d"] * 30, "k=b": ["c", "e"] * 45})
    model = pm.SparseRegressor(alpha=0.01).fit(X, frame.y)
    assert list(model.coef_names_) == ["k=a", "k=a (2)", "k=b=c", "k=d", "k=b=c (2)", "k=b=e"]


def test_unused_svmlight_indices_cost_no_memory(run, frame):
    results = {}
    for index in [2, 2**24]:
        Path("t.svm").write_text("".join(f"{y} 1:{v} {index}:{u}\n" for u, v, y in frame.to_numpy()))
        tracemalloc.start()
        fit = json.loads(run("fit", "t.svm", "--json", "--save", "m", "--alpha", 0.01)[1])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        results[index] = [
            fit["coefficients"][str(index)],
            *json.loads(run("predict", "m", "t.svm", "--json")[1])["prediction"],
        ]
    assert results[2**24] == pytest.approx(results[2]) and peak < 2**28
