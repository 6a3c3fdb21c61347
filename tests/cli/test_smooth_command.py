import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import parsimon as pm
from parsimon.cli.period import read_period

DAYS = pd.date_range("2021-01-01", periods=120, name="day")


@pytest.fixture
def shops(rng):
    noise = pd.DataFrame(rng.normal(size=(120, 3)))
    noise -= noise.groupby(noise.index >= 50).transform("mean")
    sales = noise.to_numpy() + np.outer(np.arange(120) >= 50, [6, -6, 0])
    frame = pd.DataFrame(sales * [1, 100, 0.01], DAYS, ["shop a", "shop b", "<b>=c"])
    frame.iloc[:10, 0] = np.nan
    return frame


def record(run, *arguments):
    code, out, err = run("smooth", *arguments, "--json")
    assert code == 0, err
    return json.loads(out)


def test_columns_long_form_and_python_agree(run, shops):
    shops.to_csv("wide.csv")
    long = shops.reset_index().melt("day", var_name="shop", value_name="sales").dropna()
    long.sample(frac=1, random_state=0).to_csv("long.csv", index=False)
    wide, by = record(run, "wide.csv", "--save", "wide"), record(run, "long.csv", "--by", "shop", "--save", "long")
    model = pm.SparseRegressor(pm.Trend("auto", DAYS), loss="auto").fit(None, shops)
    assert wide["supported"] == by["supported"] == ["2021-02-20"] and wide["alpha"] == pytest.approx(model.alpha_)
    assert sorted(wide["changes"][0]["series"]) == ["shop a", "shop b"]
    (move,) = [move for move in by["changes"][0]["moves"] if move["series"] == "shop b"]
    assert move["size"] == pytest.approx(shops["shop b"][50:].mean() - shops["shop b"][:50].mean())
    assert wide["fitted"]["shop a"][:11] == [None] * 10 + [pytest.approx(shops["shop a"][:50].mean())]
    assert json.loads(run("predict", "wide", "wide.csv", "--json")[1])["prediction_shop b"] == wide["fitted"]["shop b"]
    Path("new.csv").write_text("day,shop\n2021-04-30,shop b\n2021-04-30,shop z\n2021-01-01,shop a\n")
    predicted = json.loads(run("predict", "long", "new.csv", "--json")[1])["prediction"]
    assert predicted == [by["fitted"]["shop b"][-1], None, None]


@pytest.mark.parametrize(
    "options", [("--columns", "shop*"), ("--column", "shop*"), ("--column", "shop a", "--column", "shop b")]
)
def test_ways_to_name_several(run, shops, options):
    shops.assign(remark="none").to_csv("wide.csv")
    found = record(run, "wide.csv", *options)
    assert found["series"] == ["shop a", "shop b"] and found["supported"] == ["2021-02-20"]


def test_positions_beside_several_series_must_look_the_part(run, shops):
    table = shops.reset_index(drop=True)
    table.rename_axis("k").to_csv("counted.csv")
    assert record(run, "counted.csv")["supported"] == [50]
    table.to_csv("bare.csv", index=False)
    assert "--column '*'" in run("smooth", "bare.csv")[2] and record(run, "bare.csv", "--column", "*")["supported"] == [
        51
    ]
    assert "one series" in run("smooth", "counted.csv", "--loss", "poisson")[2]


def test_the_outputs_of_several_series(run, shops):
    shops.to_csv("wide.csv")
    for _ in range(2):  # the second run replaces the files of the first
        code, out, _ = run("smooth", "wide.csv", "--report", "page.html", "--output", "sizes.csv")
        assert code == 0 and out.startswith("One change in the 3 series, at 2021-02-20.") and "down in shop b" in out
    sizes, page = pd.read_csv("sizes.csv").set_index("series"), Path("page.html").read_text(encoding="utf-8")
    assert sizes.loc["shop b", "lower"] < -600 < sizes.loc["shop b", "upper"]
    assert page.index("<img") < page.index("<table") and "<b>" not in page


def test_the_supported_changes_come_first_and_blanks_at_the_ends_get_no_fit(run, shops):
    shops[["shop a"]].to_csv("one.csv")
    lines = run("smooth", "one.csv")[1].splitlines()
    assert lines[0].startswith("One change in shop a, at 2021-02-20: the level rises") and "Duality gap" in "".join(
        lines[-2:]
    )
    for options in (), ("--alpha", 0.05), ("--order", 0, "--loss", "huber"):
        fitted = record(run, "one.csv", *options)["fitted"]
        assert fitted[:10] == [None] * 10 and None not in fitted[10:]


def test_a_long_list_is_cut_but_whole_in_the_table(run, rng):
    np.savetxt("steps.csv", np.repeat(rng.permutation(31) * 9, 30) + rng.normal(size=930), header="y", comments="")
    assert "Not shown: 15 less clear changes" in run("smooth", "steps.csv", "--output", "out.csv")[1]
    assert sorted(pd.read_csv("out.csv")["from"]) == list(range(31, 930, 30))


def test_yes_and_no_as_text_and_counts_with_gaps(run, rng):
    answers = np.where(rng.random(120) < np.repeat([0.1, 0.9], 60), "Yes", "no")
    pd.Series(answers, DAYS, name="open").to_csv("answers.csv")
    found = record(run, "answers.csv")
    assert (found["loss"], found["ratio"], len(found["supported"])) == ("logistic", "odds ratio", 1)
    pd.Series(rng.poisson(np.repeat([2, 12], 60)), DAYS, name="n").where(DAYS.day > 1).to_csv("counts.csv")
    assert record(run, "counts.csv", "--loss", "poisson")["supported"] == ["2021-03-02"]
    assert "has other values" in run("smooth", "counts.csv", "--loss", "logistic")[2]


@pytest.mark.parametrize("values", [[7.5] * 30, [1, 2, 1, 3, 2], [4]])
def test_a_constant_or_a_short_series(run, values):
    pd.DataFrame({"y": values}).to_csv("short.csv", index=False)
    code, out, _ = run("smooth", "short.csv", "--report", "page.html", "--output", "out.csv")
    assert code == 0 and out.startswith("No sudden change") and not len(pd.read_csv("out.csv"))


def dates(frequency, count=900):
    return pd.date_range("1950-01-01", periods=count, freq=frequency)


@pytest.mark.parametrize(
    ("text", "positions", "period"),
    [
        ("12", dates("MS"), 365.25),
        ("Year", dates("W"), 365.25),
        ("365.25", dates("W"), 365.25),
        ("52", dates("W"), 364),
        ("7d", dates("D"), 7),
        ("7", dates("D").delete(range(3, 900, 10)), 7),
        ("5", dates("B"), 7),
        ("24", dates("h"), 1),
        ("3 months", dates("D"), 365.25 / 4),
        ("12", pd.RangeIndex(50), 12),
        ("12", pd.Index(np.arange(120) / 12), 1),
        ("1", pd.Index(np.arange(120) / 12), 1),
        ("12 points", pd.Index(np.arange(900) / 12), 1),
        ("none", pd.RangeIndex(2), 0),
    ],
)
def test_a_period_as_people_write_it(text, positions, period):
    assert read_period(text, positions) == pytest.approx(period)


@pytest.mark.parametrize(
    ("text", "positions", "message"),
    [
        ("12", pd.Index(np.arange(900) / 12), "12points or --period 12units"),
        ("year", pd.RangeIndex(900), "needs dates"),
        ("year", dates("D", 400), "from 2 to half"),
        ("-3", dates("D"), "must be a number of points"),
        ("2 moons", dates("D"), "must be a number of points"),
    ],
)
def test_a_period_in_doubt(text, positions, message):
    with pytest.raises(ValueError, match=message):
        read_period(text, positions)
