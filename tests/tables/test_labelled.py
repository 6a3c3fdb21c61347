"""SPSS and Stata files."""

import datetime
import gzip

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from parsimon.tables.frame import read_table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
AGREEMENT = {1: "never", 2: "seldom", 3: "often", 4: "always"}


def sav(tmp_path, columns, labels=None, **about):
    pyreadstat.write_sav(pd.DataFrame(columns), path := tmp_path / "data", variable_value_labels=labels, **about)
    return path


def cells(column):
    return column.astype(object).where(column.notna(), None).tolist()


@pytest.mark.parametrize("packing", [{}, {"compress": True}, {"row_compress": True}])
def test_spss_missing_codes_ranges_and_labels(tmp_path, packing):
    columns = {"pay": [10, -1, 950, 30.5], "sex": [1, 2, 9, 1], "town": ["Łódź", "zz", "", "k"]}
    labels = {"sex": {1: "male", 2: "female", 9: "refused"}, "pay": {-1: "not asked"}, "town": {"k": "Köln"}}
    ranges = {"pay": [-1, {"lo": 900, "hi": 999}], "sex": [9], "town": ["zz"]}
    frame = read_table(sav(tmp_path, columns, labels, missing_ranges=ranges, **packing))
    assert {name: cells(column) for name, column in frame.items()} == {
        "pay": [10, None, None, 30.5],
        "sex": ["male", "female", None, "male"],
        "town": ["Łódź", None, None, "Köln"],
    }


@pytest.mark.parametrize(
    ("labels", "measure", "expected"),
    [
        (AGREEMENT, "nominal", list(AGREEMENT.values())),
        (AGREEMENT, "scale", list(AGREEMENT.values())),
        (AGREEMENT, "ordinal", [1, 2, 3, 4]),
        ({1: "never", 4: "always"}, "nominal", [1, 2, 3, 4]),
        ({1: "never", 2: "seldom", 4: "always"}, "unknown", [1, 2, 3, 4]),
        ({1: "north", 2: "south", 3: "east"}, "nominal", ["north", "south", "east", "4"]),
        ({1: "a", 2: "b", 3: "b", 4: "10"}, "nominal", ["a", "b", "b (2)", "10"]),
    ],
)
def test_a_labelled_column_is_categories_or_a_scale(tmp_path, labels, measure, expected):
    path = sav(tmp_path, {"q": [1.0, 2, 3, 4]}, {"q": labels}, variable_measure={"q": measure})
    assert read_table(path)["q"].tolist() == expected
    assert read_table(path, categorical="q")["q"][0] == labels[1]


def test_items_that_share_their_labels_are_a_scale(tmp_path):
    path = sav(tmp_path, {name: [4.0, 2, 3, 1] for name in "abc"}, dict.fromkeys("abc", AGREEMENT))
    with pytest.warns(UserWarning, match="Read as numbers, without their labels: 'a', 'b' and 'c'"):
        assert read_table(path)["b"].tolist() == [4, 2, 3, 1]


@pytest.mark.parametrize(("code", "label"), [(6, "Don't know"), (9, "weiß nicht")])
def test_a_labelled_code_on_a_scale_stops_the_run_unless_it_is_settled(tmp_path, code, label):
    path = sav(tmp_path, {"q": [1.0, 2, 3, 4, 5, code], "n": [code] * 6}, {"q": {1: "low", 5: "high", code: label}})
    with pytest.raises(ValueError, match=f'--missing "{label}"'):
        read_table(path)
    assert list(read_table(path, ignore="q")) == ["n"]
    assert read_table(path, not_missing=label)["q"][5] == code
    frame = read_table(path, missing=label)
    assert cells(frame["q"]) == [1, 2, 3, 4, 5, None] and frame["n"].notna().all()


def test_spss_dates(tmp_path):
    columns = {"day": [datetime.date(1950, 3, 4), None], "at": [datetime.datetime(2021, 5, 6, 7, 8, 9)] * 2}
    frame = read_table(sav(tmp_path, columns))
    assert cells(frame["day"]) == [pd.Timestamp("1950-03-04"), None] and frame["at"].tolist() == columns["at"]


@pytest.mark.parametrize("version", [114, 117, 118])
def test_what_pandas_writes_for_stata(tmp_path, version):
    dates = dict.fromkeys(["td", "tc", "tm", "tq", "th"], pd.to_datetime(["1955-07-01", None, "2021-01-01"]))
    columns = {"x": [0.1, np.nan, 3], "arm": pd.Categorical(["b", "a", None]), "town": ["Köln", "", "Köln"]}
    frame, path = pd.DataFrame(columns | dates), tmp_path / "data"
    frame.to_stata(path, write_index=False, version=version, convert_dates={name: name for name in dates})
    path.write_bytes(gzip.compress(path.read_bytes()))
    found = read_table(path)
    frame.loc[1, "town"] = None
    assert {name: cells(found[name]) for name in found} == {name: cells(frame[name]) for name in frame}


def test_statas_extended_missing_values(tmp_path):
    frame, path = pd.DataFrame({"x": [1, "a", 2, "z"]}), tmp_path / "data.dta"
    labels = {"x": {1: "yes", 2: "no", "a": "refused"}}
    pyreadstat.write_dta(frame, path, missing_user_values={"x": ["a", "z"]}, variable_value_labels=labels)
    assert cells(read_table(path)["x"]) == ["yes", None, "no", None]


def test_a_cut_file_and_one_past_the_limit(tmp_path, monkeypatch):
    path = sav(tmp_path, {"x": np.arange(100.0)})
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="past the limit"):
        patch.setattr("parsimon.tables.source.check_cells.__defaults__", (50,))
        read_table(path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match="Cannot read .* as SPSS"):
        read_table(path)


def test_predict_reads_labels_as_the_fit_did(run, tmp_path, rng):
    frame = pd.DataFrame({"q": rng.integers(1, 6, 80), "arm": rng.integers(1, 4, 80)}, dtype=float)
    frame["y"] = frame["q"] + 3 * (frame["arm"] == 2) + 0.01 * rng.normal(size=80)
    labels = {"q": {1: "low", 5: "high"}, "arm": {1: "a", 2: "b", 3: "c"}}
    assert run("fit", sav(tmp_path, frame, labels), "--target", "y", "--alpha", 1e-4, "--save", "m")[0] == 0
    output = run("predict", "m", sav(tmp_path, {"q": [1.0, 5], "arm": [2.0, 3]}, labels))[1]
    assert [float(line.split(",")[1]) for line in output.split()[1:]] == pytest.approx([4, 5], abs=0.05)
