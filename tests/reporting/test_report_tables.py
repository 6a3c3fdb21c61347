import csv

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.model_selection import KFold

import parsimon as pm
from parsimon.reporting.summary import summarise
from parsimon.runtime.spreadsheet import write_csv


def table_of(model, X, y=None):
    return summarise(model, pm.certify(model, X, y), X, y).table()


def test_the_table_predicts_as_the_model_does(base):
    X, y = base
    X = pd.DataFrame(X).add_prefix("x")
    model = pm.SparseRegressor(alpha=0.05).fit(X, y)
    table = table_of(model, X, y).set_index("column")
    predicted = X.assign(**{"(intercept)": 1})[table.index] @ table["coefficient"]
    assert predicted.to_numpy() == pytest.approx(model.predict(X))
    assert table.index[table["status"] == "supported"].tolist() == ["x0", "x1", "x2"]
    assert set(table["reason"][3:-1]) == {"within noise"}


def test_levels_and_members_take_the_status_of_the_whole(base, rng):
    X, y = base
    frame = pd.DataFrame({"x": X[:, 0], "noise": X[:, 5], "site": rng.choice(list("abc"), 100)})
    y = 3 * frame["x"] + 4 * (frame["site"] == "a") + rng.normal(size=100)
    for penalty in (None, pm.Group({"real": ["x", "site"], "other": ["noise"]})):
        table = table_of(pm.SparseRegressor(penalty, 1e-4).fit(frame, y), frame, y).set_index("column")
        assert table["status"].to_dict() == dict.fromkeys(["x", "site=a", "site=b", "site=c"], "supported") | {
            "noise": "suspect",
            "(intercept)": "",
        }
    assert table["group"]["site=b"] == "real"


def test_a_missed_column_is_listed(base):
    table = table_of(pm.SparseRegressor(alpha=1.5).fit(*base), *base).set_index("column")
    assert table.loc[2, ["coefficient", "status"]].tolist() == [0, "missed"]


def test_each_change_keeps_its_own_status_and_weighted_levels(rng):
    y, weights = np.repeat([0.0, 3.0, 12.0], 40) + rng.normal(size=120) / 3, rng.uniform(0.5, 1, 120)
    days = pd.date_range("2020-01-01", periods=120)
    model = pm.SparseRegressor(pm.Trend(0, days), 0.005).fit(None, y, weights)
    table = table_of(model, None, y)
    assert table["from"][:2].tolist() == ["2020-03-21", "2020-02-10"]
    assert table["status"].tolist() == ["supported"] * 2 + ["suspect"] * (len(model.structure_) - 2)
    assert table["earliest"][0] <= "2020-03-21" <= table["latest"][0] and table["earliest"][2:].isna().all()
    run = model.coef_ == model.coef_[80]
    assert table["level after"][0] == pytest.approx(np.average(y[run], weights=weights[run]))


def test_edges_keep_their_own_status(rng):
    X = pd.DataFrame(rng.normal(size=(300, 5)), columns=list("edcba")).eval("a = a + e")
    table = table_of(pm.GraphicalLasso(0.02).fit(X), X)
    assert table.query("status == 'supported'")[["source", "target"]].to_numpy().tolist() == [["e", "a"]]
    assert len(table) > 1


@pytest.mark.parametrize(("ending", "separator"), [(".csv", ","), (".TSV", "\t")])
def test_names_stay_text_in_a_spreadsheet(tmp_path, ending, separator):
    risky = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\tx", "\rx"]
    plain = ["a=b", "-1", 'a,"b"\nc', "遺伝子"]
    frame = pd.DataFrame({"=name": pd.Categorical([*risky, *plain, "a;=1"]), "value": -1 / 3})
    write_csv(frame, file := tmp_path / f"out{ending}")
    with file.open(encoding="utf-8-sig", newline="") as lines:
        names, values = zip(*csv.reader(lines, delimiter=separator), strict=True)
    assert list(names) == ["'=name", *(f"'{name}" for name in risky), *plain, "a;'=1"]
    assert set(map(float, values[1:])) == {-1 / 3} and frame["=name"][0] == "=1+1"


def test_a_failed_write_leaves_the_old_file(rng, tmp_path):
    X = pd.DataFrame(rng.normal(size=(50, 1)) + rng.normal(size=(50, 2)) / 9, columns=["=a", "b"])
    model = pm.GraphicalLasso(0.1).fit(X)
    model.to_edgelist(file := tmp_path / "edges.csv")
    with pytest.raises(ValueError):
        write_csv(pd.DataFrame({"name": pd.Series(["\ud800"], dtype=object)}), file)
    with pytest.raises(ValueError, match="'.csv', '.tsv'"):
        model.to_edgelist(tmp_path / "edges.xlsx")
    assert pd.read_csv(file)["source"].tolist() == ["'=a"] and list(tmp_path.iterdir()) == [file]


def test_a_fit_prints_what_it_selected_and_keeps_its_repr(base):
    X, y = base
    X = pd.DataFrame(X).rename(columns={0: "<i>\x1b[2J"}).rename(columns=str)
    model = pm.SparseRegressor(alpha=0.5)
    assert str(model) == repr(model) == "SparseRegressor(alpha=0.5)"
    text, certificate = str(model.fit(X, y)), pm.certify(model, X, y)
    assert repr(model) == "SparseRegressor(alpha=0.5)"
    assert "Selected 2 of 20 columns" in text and f"<i>\\x1b[2J      {model.coef_[0]:.6g}" in text
    for page in (model._repr_html_(), model._repr_mimebundle_()["text/html"], certificate._repr_html_()):
        assert "<td>&lt;i&gt;\\x1b[2J</td>" in page and "<i>" not in page
    with config_context(display="text"):
        assert not hasattr(model, "_repr_html_") and model._repr_mimebundle_() == {"text/plain": text}


def test_a_long_fit_prints_briefly(rng):
    model = pm.SparseRegressor(cv=KFold(3), alphas=[1e-6]).fit(rng.normal(size=(99, 50)), rng.normal(size=99))
    assert "chosen by cross-validation." in str(model) and "Not shown: 30 more rows." in str(model)
