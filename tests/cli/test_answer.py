"""What `fit` says first, and how that reaches --json, --output, --save-supported and a notebook."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score

import parsimon as pm
from parsimon.cli.output import for_json

FIT = "fit", "data.csv", "--target", "y"


def draw(rng, rows):
    frame = pd.DataFrame(rng.normal(size=(rows, 30))).add_prefix("g").assign(arm=rng.choice(["a", "b"], rows))
    return frame.assign(y=3 * frame.g0 - 2 * frame.g1 + 2 * (frame.arm == "b") + rng.normal(size=rows))


@pytest.fixture
def frame(run, rng):
    (frame := draw(rng, 120)).to_csv("data.csv", index=False)
    return frame


def least_squares(frame):
    """On the true columns."""
    X = frame[["g0", "g1"]].assign(arm=frame.arm == "b")
    return LinearRegression().fit(X, frame.y), X


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_the_answer_comes_first_and_the_optimiser_last(run, frame):
    lines = run(*FIT, "--alpha", 0.01)[1].splitlines()
    assert lines[0] == "The columns predict y." and lines[1].startswith("Held-out R²: 0.9")
    assert lines[2] == "The data support g0, g1 and arm."
    titles = ["How well it predicts", "What the data support", "The penalised fit"]
    assert [line for line in lines if line in titles] == titles
    assert lines[-2] == "" and lines[-1].startswith("Duality gap")
    assert len(lines) < 45 and any("more columns, which --output has" in line for line in lines)


def test_noise_is_called_noise(run, frame, rng):
    frame.assign(y=rng.normal(size=120)).to_csv("data.csv", index=False)
    lines = run(*FIT)[1].splitlines()
    assert lines[0] == "The columns are not shown to predict y better than the mean."
    assert lines[2] == "No single column is shown to matter."


def test_adjusted_columns_take_no_credit_for_the_rest(run, frame):
    out = run(*FIT, "--adjust", "g0,g1,arm")[1]
    assert out.startswith("The columns are not shown to predict y better than the adjusted columns alone.")


def test_json_has_the_library_s_figures_and_every_note(run, frame):
    _, out, err = run(*FIT, "--json", "--output", "out.csv")
    record, X = strict_json(out), frame.drop(columns="y")
    evaluation = pm.evaluate(pm.SparseRegressor(standardize=True).fit(X, frame.y), X, frame.y)
    assert record["held_out"] == pytest.approx(evaluation.scores)
    assert record["baseline"] == pytest.approx(evaluation.baseline)
    assert record["notes"] == err.splitlines() and record["notes"][-1] == "Wrote out.csv."
    sizes = dict(zip(["g0", "g1", "arm=b"], least_squares(frame)[0].coef_, strict=True))
    assert {row["name"]: row["estimate"] for row in record["effects"]} == pytest.approx(sizes)
    table = pd.read_csv("out.csv").set_index("column")
    assert list(table)[:3] == ["coefficient", "status", "reason"] and table["reference"]["arm=b"] == "a"
    assert table["estimate"].dropna().to_dict() == pytest.approx(sizes)


def test_json_holds_only_what_json_has():
    given = {1: (np.float32("nan"), -np.inf, np.int64(2)), "a": [pd.Timestamp("2020-01-02"), np.True_, np.arange(2)]}
    assert for_json(given) == {"1": [None, None, 2], "a": ["2020-01-02 00:00:00", True, [0, 1]]}


def test_a_test_file_scores_the_fit_itself(run, frame, rng):
    (new := draw(rng, 50)).iloc[:, ::-1].to_csv("new.csv", index=False)
    record = strict_json(run(*FIT, "--test", "new.csv", "--json")[1])
    slopes = pd.Series(record["coefficients"])
    predicted = pd.get_dummies(new, prefix_sep="=")[slopes.index].astype(float) @ slopes + record["intercept"]
    assert record["held_out"]["r2"] == pytest.approx(r2_score(new.y, predicted))
    assert record["baseline"]["r2"] == pytest.approx(r2_score(new.y, np.full(50, frame.y.mean())))
    small = least_squares(frame)[0].predict(least_squares(new)[1])
    assert record["supported_held_out"]["r2"] == pytest.approx(r2_score(new.y, small))
    for options, message in [
        (["--test", "./data.csv"], "names the file that is fitted"),
        (["--test", "absent.csv"], "absent.csv: No such file"),
        (["--test", "new.csv", "--output", "new.csv"], "overwrite the test data"),
        (["--save", "model", "--save-supported", "model"], "overwrite the file of --save"),
    ]:
        code, out, err = run(*FIT, *options)
        assert (code, out) == (1, "") and message in err


def test_a_fit_that_cannot_be_scored_says_why_and_goes_on(run, frame):
    frame.assign(y=["rare"] + ["usual"] * 119).to_csv("data.csv", index=False)
    code, out, err = run(*FIT, "--alpha", 0.05, "--json", "--report", "r.html")
    assert code == 0 and strict_json(out)["held_out"] is None
    assert "Accuracy could not be measured. " in err and "could not be measured" in Path("r.html").read_text("utf-8")


def test_the_saved_supported_model_is_least_squares_on_the_true_columns(run, frame):
    run(*FIT, "--save-supported", "small")
    reference, X = least_squares(frame)
    predicted = pd.read_csv(io.StringIO(run("predict", "small", "data.csv")[1]))["prediction"]
    assert predicted.to_numpy() == pytest.approx(reference.predict(X))


def test_a_survival_fit_has_ratios_and_no_intercept_even_with_gaps(run, frame, rng):
    frame = frame.assign(y=rng.exponential(np.exp(-frame.g0)), died=1)
    frame.loc[:9, "g5"] = np.nan
    frame.to_csv("data.csv", index=False)
    code, out, _ = run(*FIT, "--event", "died", "--output", "out.csv", "--report", "r.html")
    assert code == 0 and "Held-out concordance" in out and "hazard ratio" in out and "intercept" not in out
    row = pd.read_csv("out.csv").iloc[0]
    assert row["column"] == "g0" and row["ratio_lower"] < np.e < row["ratio_upper"]
    assert row["ratio"] == pytest.approx(np.exp(row["estimate"]))


def test_sets_lead_when_nothing_else_is_supported_and_are_whole_in_the_table(run, frame, rng):
    near = pd.DataFrame(frame[["g0"]].to_numpy() + rng.normal(size=(120, 9)) / 1000).add_prefix("=near")
    near.assign(y=frame.g0 + rng.normal(size=120)).to_csv("data.csv", index=False)
    out = run(*FIT, "--output", "out.csv")[1]
    assert out.splitlines()[2].startswith("The data support 1 set of similar columns, led by =near")
    (members,) = strict_json(run(*FIT, "--json")[1])["twins"]
    (cell,) = pd.read_csv("out.csv")["set"].dropna().unique()
    assert len(members) > 6 and cell.startswith("'=near") and all(member in cell for member in members)


def test_several_targets_have_their_names_on_their_sizes(run, frame):
    frame.assign(z=-frame.y + frame.g2).to_csv("data.csv", index=False)
    record = strict_json(run(*FIT, "--target", "z", "--alpha", 0.2, "--json", "--output", "out.csv")[1])
    sizes = {row["output"]: row["estimate"] for row in record["effects"] if row["name"] == "g0"}
    assert sizes == pytest.approx({"y": 3, "z": -3}, abs=0.3)
    assert pd.read_csv("out.csv").set_index("column")["estimate (z)"]["g0"] == pytest.approx(sizes["z"])


def test_python_gives_the_command_s_answer_and_a_notebook_keeps_names_as_text(run, frame):
    frame = frame.rename(columns={"g0": "<b>g0", "y": "<i>y"})
    frame.to_csv("data.csv", index=False)
    X, y = frame.drop(columns="<i>y"), frame["<i>y"]
    report = pm.report(pm.SparseRegressor(alpha=0.3, standardize=True).fit(X, y), X, y)
    printed = run("fit", "data.csv", "--target", "<i>y", "--alpha", 0.3)[1]
    assert printed.partition("Duality gap")[0] == str(report).partition("Duality gap")[0]
    shown = report._repr_html_()
    assert "<b>" not in shown and "<i>" not in shown and shown.count("<img") == 2
    assert shown.index("The columns predict &lt;i&gt;y.") < shown.index("<table") < shown.index("Duality gap")
    assert list(Path().iterdir()) == [Path("data.csv")]


@pytest.mark.parametrize(("name", "written"), [("batch", "batch"), ("Plate No", "Pl*"), ("site_id", "site_id,g0")])
def test_adjusting_for_numbered_batches_leaves_nothing_to_follow_up(run, rng, name, written):
    batch = rng.integers(1, 5, 120)
    frame = pd.DataFrame(rng.normal(size=(120, 40)) + rng.normal(size=(5, 40))[batch]).add_prefix("g")
    frame.assign(y=3.0 * (batch % 2) + rng.normal(size=120), **{name: batch}).to_csv("data.csv", index=False)
    record = strict_json(run(*FIT, "--adjust", written, "--json", "--save", "model")[1])
    assert not any(record[field] for field in ("supported", "twins", "unlocated", "missed"))
    assert [row["level"] for row in record["effects"] if row["column"] == name] == ["2", "3", "4"]
    assert run("predict", "model", "data.csv")[0] == 0


def test_other_adjusted_codes_stay_numbers_with_a_note(run, frame, rng):
    frame.assign(stage=rng.integers(1, 5, 120), age=rng.integers(20, 80, 120)).to_csv("data.csv", index=False)
    assert "Adjusted for 'stage' by a straight line." in run(*FIT, "--adjust", "stage,age,arm", "--alpha", 0.1)[2]


def test_a_supported_model_needs_only_the_columns_that_it_keeps(run, frame, rng):
    frame.assign(colour=rng.choice(["red", "blue"], 120)).to_csv("data.csv", index=False)
    run(*FIT, "--save-supported", "small")
    frame[["arm", "g1", "g0"]].to_csv("few.csv", index=False)
    assert run("predict", "small", "few.csv")[:2] == run("predict", "small", "data.csv")[:2]
    frame[["arm", "g1"]].to_csv("few.csv", index=False)
    assert "lacks 1 column that the model needs: 'g0'" in run("predict", "small", "few.csv")[2]


def test_a_ratio_is_printed_for_a_step_that_its_column_spans(run, rng):
    frame = pd.DataFrame({"absorbance": rng.normal(size=600) / 100, "rare": np.arange(600) < 5})
    frame["noise"], frame["y"] = rng.normal(size=600), 100 * frame.absorbance + rng.logistic(size=600) > 0
    frame.loc[:1, "y"] = [True, False]
    frame.astype({"rare": int}).to_csv("data.csv", index=False)
    options = *FIT, "--adjust", "rare", "--alpha", 0.02
    out, size = run(*options)[1], strict_json(run(*options, "--json")[1])["effects"][0]["estimate"]
    printed = out.split("absorbance, per 0.01")[1].split()[0]
    assert float(printed) == pytest.approx(np.exp(size / 100), rel=0.01) and "rare, per" not in out
