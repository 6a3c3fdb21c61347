"""--report, --output and --save, and `parsimon predict`."""

import io
import json
import os
from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

import parsimon as pm
from parsimon.cli import main

FIT = "fit", "data.csv", "--target", "y", "--alpha", 0.05


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, code=0):
        with pytest.raises(SystemExit) as ending:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert ending.value.code == code, err
        return out, err

    return run


@pytest.fixture
def frame(run, rng):
    frame = pd.DataFrame(rng.normal(size=(60, 3)), columns=list("abc")).assign(site=["01", "02", "x3"] * 20)
    frame["y"] = 2 * frame.a - frame.b + 3 * (frame.site == "02") + 0.3 * rng.normal(size=60)
    frame.insert(0, "name", [f"s{i}" for i in range(60)])
    frame.to_csv("data.csv", index=False)
    return frame


@pytest.fixture
def expected(run, frame):
    """From the printed coefficients alone."""
    record = json.loads(run(*FIT, "--categorical", "site", "--save", "model", "--json")[0])
    columns = pd.get_dummies(frame, columns=["site"], prefix_sep="=")[list(record["coefficients"])]
    return columns.to_numpy(float) @ list(record["coefficients"].values()) + record["intercept"]


def as_table(out):
    return pd.read_csv(io.StringIO(out), dtype={"name": str})


def test_predict_matches_columns_by_name_and_keeps_rows_in_place(run, frame, expected):
    new = frame.iloc[:, ::-1].assign(y="unknown", junk=["1", "2", "low"] * 20, name=[f"{i:03}" for i in range(60)])
    new.loc[4, "b"] = new.loc[59, "site"] = np.nan
    new.to_csv("new.csv", index=False, sep=";", decimal=",")
    whole_rows = "predict", "model", "new.csv", "--drop-incomplete"
    out, err = run(*whole_rows)
    result = as_table(out)
    assert list(result) == ["row", "name", "prediction"] and "No prediction for 2 of 60 rows" in err
    assert result["row"].tolist() == list(range(2, 62)) and result["name"].tolist() == new["name"].tolist()
    np.testing.assert_allclose(result["prediction"], np.where(np.isin(range(60), [4, 59]), np.nan, expected))
    assert json.loads(run(*whole_rows, "--json")[0])["prediction"][3:5] == [
        pytest.approx(expected[3]),
        None,
    ]
    assert not run(*whole_rows, "--output", "out.tsv")[0]
    pd.testing.assert_frame_equal(pd.read_csv("out.tsv", sep="\t", dtype={"name": str}), result)


@pytest.mark.parametrize("write", ["to_csv", "to_excel", "to_parquet"])
@pytest.mark.parametrize("sites", [["01", "02"], [1, 2], [1.0, 2.0]])
def test_categories_that_look_like_numbers(run, frame, expected, write, sites):
    getattr(frame[:2].assign(site=sites), write)("new.xlsx")
    np.testing.assert_allclose(as_table(run("predict", "model", "new.xlsx")[0])["prediction"], expected[:2])


def test_predict_names_what_is_wrong(run, frame, expected):
    for new, message in [
        (frame.drop(columns="c").rename(columns={"a": "A"}), "needs: 'a' and 'c'. Did you mean 'A'?"),
        (frame.replace({"x3": "04"}), "'site' has categories that the model has not seen: '04', first in row 4"),
        (frame.assign(a="high"), "'a' must hold numbers, but row 2 has 'high'"),
    ]:
        new.to_csv("new.csv", index=False)
        assert message in run("predict", "model", "new.csv", code=1)[1]
    assert "not a parsimon model" in run("predict", "data.csv", "model", code=1)[1]
    frame.assign(a=np.nan).to_csv("new.csv", index=False)
    assert as_table(run("predict", "model", "new.csv", "--drop-incomplete")[0])["prediction"].isna().sum() == 60


def test_classes_come_with_probabilities_and_names_stay_text(run, frame):
    frame = frame.assign(y=np.where(frame.y > 1, "=1+1", "low"), name="\x1b[2J" + frame.name).drop(columns="site")
    frame.to_csv("data.csv", index=False)
    record = json.loads(run(*FIT, "--save", "model", "--json")[0])
    out = run("predict", "model", "data.csv")[0]
    odds = np.exp(frame[list(record["coefficients"])] @ pd.Series(record["coefficients"]) + record["intercept"])
    np.testing.assert_allclose(as_table(out)["probability_low"], odds / (1 + odds))
    assert as_table(out)["prediction"].tolist() == np.where(odds > 1, "low", "'=1+1").tolist() and "\x1b" not in out


def test_several_targets(run, frame):
    run("fit", "data.csv", "--target", "y,a", "--ignore", "site", "--alpha", 0.01, "--save", "model")
    result = as_table(run("predict", "model", "data.csv")[0])
    np.testing.assert_allclose(result[["prediction_y", "prediction_a"]], pm.load("model").predict(frame[["b", "c"]]))


def test_models_from_python(run, frame):
    X = frame[["a", "b"]].assign(big=frame.c > 0, site=pd.Categorical([3, 10, 7] * 20)).rename(columns={"a": 900})
    for given in X.rename(columns=str), X[[900, "b"]].to_numpy():
        pm.save(model := pm.SparseRegressor(alpha=0.01).fit(given, frame.y), "model")
        X.iloc[:, : given.shape[1]].to_csv("new.csv", index=False)
        np.testing.assert_allclose(as_table(run("predict", "model", "new.csv")[0])["prediction"], model.predict(given))
    dump_svmlight_file(given, frame.y, "new.svm", zero_based=False)
    assert "--first-index" in run("predict", "model", "new.svm", code=1)[1]
    out = run("predict", "model", "new.svm", "--first-index", 1)[0]
    np.testing.assert_allclose(as_table(out)["prediction"], model.predict(given))


@pytest.mark.parametrize("first", [0, 1])
def test_svmlight_is_never_off_by_one(run, base, first):
    X, y = base
    dump_svmlight_file(X, y, "data.svm", zero_based=not first)
    record = json.loads(run("fit", "data.svm", "--alpha", 0.05, "--save", "model", "--json")[0])
    model = pm.SparseRegressor(alpha=0.05, standardize=True).fit(X, y)
    assert record["coefficients"] == pytest.approx(
        {str(j + first): c for j, c in enumerate(model.coef_) if c}, abs=1e-6
    )
    assert record["unique"]
    fewer = X * np.isin(range(20), [1, 2])  # with neither the first index nor the last
    for new, seen in [(fewer, fewer), (np.c_[X, X], X)]:
        dump_svmlight_file(new, y, "new.svm", zero_based=not first)
        out, err = run("predict", "model", "new.svm")
        np.testing.assert_allclose(as_table(out)["prediction"], model.predict(seen), atol=1e-5)
        assert ("Ignored 20 features" in err) == (new is not seen) and "Warning" not in err
    dump_svmlight_file(X, y, "new.svm", zero_based=bool(first))
    assert f"--first-index {1 - first}" in run("predict", "model", "new.svm", code=1)[1]
    out = run("predict", "model", "new.svm", "--first-index", 1 - first)[0]
    np.testing.assert_allclose(as_table(out)["prediction"], model.predict(X), atol=1e-5)


def test_svmlight_with_groups_and_a_constraint(run, base):
    dump_svmlight_file(*base, "data.svm", zero_based=False)
    Path("groups.csv").write_text("1,a\n7,a\n")
    out = run("fit", "data.svm", "--alpha", 1, "--penalty", "group", "--groups", "groups.csv", "--json")[0]
    assert json.loads(out)["groups"]["a"] == [1, 7]
    found = json.loads(run("fit", "data.svm", "--alpha", 0.1, "--sum-to-zero", "--json")[0])["coefficients"]
    assert "0" not in found and sum(found.values()) == pytest.approx(0, abs=1e-10)


def test_signals_and_graphs(run, frame, rng):
    days = pd.date_range("2021-01-01", periods=40)
    pd.DataFrame({"level": 5 * (np.arange(40) >= 20) + 0.2 * rng.normal(size=40)}, days).to_csv("signal.csv")
    record = json.loads(run("smooth", "signal.csv", "--save", "model", "--output", "out.csv", "--json")[0])
    assert pd.read_csv("out.csv")["from"][0] == "2021-01-21"
    Path("new.csv").write_text("date\n2021-02-01\n2030-01-01\n2021-01-01\n")
    result = json.loads(run("predict", "model", "new.csv", "--json")[0])
    assert result["prediction"] == [record["fitted"][31], None, record["fitted"][0]]
    run("graph", "data.csv", "--ignore", "site", "--save", "model", "--output", "out.csv")
    assert pd.read_csv("out.csv")["weight"].tolist() == pytest.approx(pm.load("model").edges_["weight"].tolist())
    assert "holds a graph" in run("predict", "model", "data.csv", code=1)[1]


@pytest.mark.parametrize("loss", ["squared", "absolute", "poisson"])
def test_a_signal_predicts_at_its_positions_under_any_loss(run, rng, loss):
    pd.DataFrame({"day": range(40), "count": rng.poisson(np.repeat([3, 30], 20))}).to_csv("signal.csv", index=False)
    record = json.loads(run("smooth", "signal.csv", "--loss", loss, "--save", "model", "--json")[0])
    assert json.loads(run("predict", "model", "signal.csv", "--json")[0])["prediction"] == record["fitted"]


@pytest.mark.parametrize(
    "arguments", [FIT, ("graph", "data.csv"), ("smooth", "data.csv", "--column", "y")], ids=lambda given: given[0]
)
def test_a_report_has_the_command_and_the_notes(run, frame, arguments):
    err = run(*arguments, "--ignore", "site", "--report", "my report.html")[1]
    page = unescape(Path("my report.html").read_text(encoding="utf-8"))
    assert f"parsimon {' '.join(map(str, arguments))} --ignore site --report 'my report.html'" in page
    assert err.splitlines()[0] in page


def test_no_output_overwrites_an_input_or_another_output(run, frame, expected):
    Path("groups.csv").write_text("a,1\nb,1\n")
    Path("soft.csv").symlink_to("data.csv")
    Path("model.csv").symlink_to("model")
    Path("later").symlink_to("new.csv")
    os.link("data.csv", "hard.html")
    before = {file: file.read_bytes() for file in Path().iterdir() if file.exists()}
    for arguments, message in [
        ([*FIT, "--output", "soft.csv"], "overwrite the data"),
        ([*FIT, "--report", "hard.html"], "overwrite the data"),
        (["smooth", "soft.csv", "--save", "./data.csv"], "overwrite the data"),
        ([*FIT, "--penalty", "group", "--groups", "groups.csv", "--output", "groups.csv"], "overwrite the groups"),
        ([*FIT, "--output", "new.csv", "--save", "later"], "overwrite the file of --output"),
        (["predict", "model", "data.csv", "--output", "model.csv"], "overwrite the model"),
        ([*FIT, "--save", "groups.csv"], "named like a table"),
        ([*FIT, "--report", "page.pdf"], "ending of --report"),
        ([*FIT, "--output", "out.graphml"], "ending of --output"),
        ([*FIT, "--save", "absent/model"], "does not exist"),
    ]:
        out, err = run(*arguments, code=1)
        assert message in err and not out and err.startswith("Error")
    assert before == {file: file.read_bytes() for file in Path().iterdir() if file.exists()}


@pytest.mark.parametrize("alpha", [0.3, 99])
def test_gaps_in_columns_that_were_not_selected_cost_no_prediction(run, frame, alpha):
    frame = frame.assign(batch=["p", "q"] * 30)
    frame.to_csv("data.csv", index=False)
    record = json.loads(run(*FIT[:-1], alpha, "--categorical", "site", "--save", "model", "--json")[0])
    slopes = pd.Series(record["coefficients"], dtype=float)
    assert not any(name.startswith(("c", "batch")) for name in slopes.index)
    wanted = pd.get_dummies(frame, prefix_sep="=")[slopes.index].astype(float) @ slopes + record["intercept"]
    frame.assign(c=np.nan, batch=["new", None] * 30).to_csv("new.csv", index=False)
    assert json.loads(run("predict", "model", "new.csv", "--json")[0])["prediction"] == pytest.approx(list(wanted))


def test_gaps_that_do_not_matter_to_a_model_without_names(run, frame):
    model = pm.SparseRegressor(alpha=0.5).fit(X := frame[["c", "a"]].to_numpy(), frame.y)
    pm.save(model, "model")
    frame[["c", "a"]].assign(c=frame.c[1:]).to_csv("new.csv", index=False)
    assert json.loads(run("predict", "model", "new.csv", "--json")[0])["prediction"] == pytest.approx(model.predict(X))


def test_the_headline_counts_columns_as_the_verdict_does(run, frame):
    out = run(*FIT[:-1], 0.3, "--categorical", "site")[0]
    assert "Selected 3 of 4 columns (5 of 6, counting each category)" in out and "of 3 selected columns" in out
