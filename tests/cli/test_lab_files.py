"""Gaps, transposed and joined files, patterns and a file to test on, in the commands."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Lasso

import parsimon as pm

FIT = ("fit", "data.csv", "--target", "y", "--alpha", 0.1)


@pytest.fixture
def frame(rng, run):
    frame = pd.DataFrame(rng.normal(size=(80, 6)), [f"s{i:02}" for i in range(80)]).add_prefix("g")
    return frame.assign(y=3 * frame["g0"] - 2 * frame["g1"] + 0.3 * rng.normal(size=80))


def record(run, *arguments):
    status, output, notes = run(*arguments, "--json")
    assert status == 0, notes
    return json.loads(output), notes


def predictions(run, *arguments):
    status, output, notes = run("predict", *arguments)
    assert status == 0, notes
    return pd.read_csv(io.StringIO(output)), notes


def test_gaps_are_filled_and_rows_without_a_target_dropped(run, frame, rng):
    frame = frame.mask(rng.random(frame.shape) < 0.1)
    frame.to_csv("data.csv", index=False)
    result, notes = record(run, *FIT, "--save", "m")
    kept = frame.dropna(subset="y")
    X = kept.drop(columns="y")
    assert result["rows"] == len(kept) and f"Filled in {X.isna().sum().sum()} missing cells" in notes
    assert f"Dropped {80 - len(kept)} of 80 rows" in notes
    means, spreads = X.mean(), X.fillna(X.mean()).std(ddof=0)
    theirs = Lasso(0.1, tol=1e-12).fit(X.fillna(means) / spreads, kept["y"])
    found, notes = predictions(run, "m", "data.csv")
    expected = theirs.predict(frame[X.columns].fillna(means) / spreads)
    assert found["prediction"].to_numpy() == pytest.approx(expected, abs=1e-4) and "Filled in" in notes

    is_incomplete = frame[list(result["coefficients"])].isna().any(axis=1).tolist()
    assert predictions(run, "m", "data.csv", "--drop-incomplete")[0]["prediction"].isna().tolist() == is_incomplete
    assert record(run, *FIT, "--drop-incomplete", "--save", "m")[0]["rows"] == len(frame.dropna())
    found, notes = predictions(run, "m", "data.csv")
    assert found["prediction"].hasnans and "without values to fill" in notes
    assert record(run, "graph", "data.csv", "--drop-incomplete")[0]["rows"] == len(frame.dropna())


def test_a_missing_category_gets_the_levels_shares(run, frame):
    arm = pd.Series(np.resize(["a", "b", "b", "b", None], 80), frame.index)
    frame[["g2"]].assign(arm=arm, y=4.0 * (arm == "a") + (arm.isna())).to_csv("data.csv", index=False)
    record(run, "fit", "data.csv", "--target", "y", "--alpha", 1e-6, "--save", "m")
    assert predictions(run, "m", "data.csv")[0]["prediction"][:5].tolist() == pytest.approx([4, 0, 0, 0, 1], abs=1e-3)


def test_columns_that_cannot_be_filled_are_left_out(run, frame):
    rows = np.arange(80)
    frame["y"] = frame["y"].mask(rows < 5)
    frame = frame.assign(early=frame["g2"].where(rows < 5), tick=np.where(rows % 2, "x", None))
    frame.assign(rare=frame["g3"].where(rows % 4 == 0)).to_csv("data.csv", index=False)
    notes = record(run, *FIT)[1]
    for words in "remain: 'early'", "apart from gaps: 'tick'", "Most values are missing in 'rare'", "75 rows and 7 col":
        assert words in notes
    assert "--adjust names 'early'" in run(*FIT, "--adjust", "early")[2]


@pytest.mark.parametrize("option", ["--weights", "--offset", "--cluster", "--time"])
def test_what_belongs_to_a_row_is_never_filled(run, frame, option):
    frame.assign(part=[np.nan] * 3 + list(range(1, 78))).to_csv("data.csv", index=False)
    result, notes = record(run, *FIT, option, "part")
    assert result["rows"] == 77 and "in 'part' (3)" in notes and "Filled" not in notes


def test_transposed_and_joined_files_are_the_plain_one_in_every_command(run, frame):
    frame.to_csv("data.csv")
    frame.drop(columns="y").T.to_csv("genes.tsv", sep="\t", index_label=False)
    frame[["y"]].sample(frac=1, random_state=0).to_csv("traits.csv", index_label="donor")
    both = ("genes.tsv", "--transpose", "--join", "traits.csv")
    for command, *options in [
        ("graph",),
        ("smooth", "--x", "g0", "--column", "y"),
        ("fit", "--target", "y", "--alpha", 0.1, "--save", "m"),
    ]:
        ours, plain = record(run, command, *both, *options)[0], record(run, command, "data.csv", *options)[0]
        assert [ours.get(key) for key in ("alpha", "supported")] == [pytest.approx(plain["alpha"]), plain["supported"]]
    found = predictions(run, "m", "genes.tsv", "--transpose")[0]
    assert found["sample"].tolist() == frame.index.tolist()
    assert found["prediction"].to_numpy() == pytest.approx(predictions(run, "m", "data.csv")[0]["prediction"])
    assert predictions(run, "m", *both)[0]["donor"].tolist() == frame.index.tolist()
    assert "would overwrite the file of --join" in run("fit", *both, "--target", "y", "--output", "traits.csv")[2]
    assert "--join adds" in run("fit", *both[:2], "--target", "y")[2]


def test_replicates_of_a_sample_are_clusters(run, frame):
    genes = frame.drop(columns="y").set_axis(frame.index[:20].repeat(4))
    genes.T.to_csv("genes.csv")
    frame[["y"]].assign(sex=[0, 1] * 40).to_csv("traits.csv", index_label="sample")
    result, notes = record(
        run, "fit", "genes.csv", "--transpose", "--join", "traits.csv", "--target", "y", "--adjust", "s*"
    )
    assert (result["rows"], result["cluster"]) == (80, "sample") and "20 clusters" in notes


def test_columns_chooses_predictors_and_hides_neither_the_other_parts_nor_the_clusters(run, frame):
    frame = frame.assign(patient_id=np.arange(80) // 4, age=np.arange(80) % 7, day=np.arange(80) % 3)
    frame.assign(broken=["oops"] + [1.5] * 79).to_csv("data.csv", index=False)
    result, notes = record(run, *FIT, "--columns", "g[0-2]", "--adjust", "age")
    assert result["cluster"] == "patient_id" and "80 rows and 4 columns" in notes
    notes = record(run, "fit", "data.csv", "--target", "g5", "--alpha", 0.1, "--ignore", "g*,broken")[1]
    assert "80 rows and 3 columns" in notes
    assert "and 6 columns" in record(run, "graph", "data.csv", "--columns", "g*")[1]


def test_a_supported_model_predicts(run, frame):
    frame.to_csv("data.csv", index=False)
    X, y = frame.drop(columns="y"), frame["y"]
    pm.save(model := pm.SupportedModel(pm.SparseRegressor(alpha=0.1)).fit(X, y), Path("m"))
    assert predictions(run, "m", "data.csv")[0]["prediction"].to_numpy() == pytest.approx(model.predict(X))


def test_a_transposed_header_can_hold_the_positions(run):
    years = range(1990, 2020)
    levels = np.repeat([0, 5], 15) + np.resize([0.1, -0.1, 0], 30)
    pd.DataFrame([levels, -levels], ["north", "south"], years).to_csv("wide.csv")
    result = record(run, "smooth", "wide.csv", "--transpose", "--column", "north", "--x", "sample")[0]
    assert result["supported"] == [2005]


def test_a_file_to_test_on_is_read_as_the_fitted_one(run, frame):
    traits = pd.DataFrame({"y": frame["y"] + np.arange(80) % 2, "arm": np.resize(["a", "b"], 80)})
    traits.loc["s70", "y"] = frame.loc["s71", "g0"] = np.nan
    traits.to_csv("traits.csv", index_label="id")
    genes = frame.drop(columns="y")
    genes[:50].T.assign(gc=0.5).to_csv("early.csv")
    genes[50:].T[::-1].to_csv("late.csv")
    both = ("--transpose", "--join", "traits.csv")
    options = ("--target", "y", "--alpha", 0.01, "--ignore", "gc", "--test", "late.csv", "--save", "m")
    result, notes = record(run, "fit", "early.csv", *both, *options)
    errors = predictions(run, "m", "late.csv", *both)[0].set_index("id")["prediction"] - traits["y"]
    assert result["held_out"]["rmse"] == pytest.approx(np.sqrt((errors**2).mean()))
    assert "In late.csv: Dropped 1 of 30 rows" in notes and "In late.csv: Filled in 1 missing cell" in notes


def test_a_sheet_is_tested_on_any_kind_of_file(run, frame):
    for file, rows in {"early.xlsx": frame[:60], "late.xlsx": frame[60:]}.items():
        with pd.ExcelWriter(file) as book:
            rows.assign(y=1).to_excel(book, sheet_name="draft", index=False)
            rows.to_excel(book, sheet_name="final", index=False)
    frame[60:].to_csv("late.csv", index=False)
    fit = ("fit", "early.xlsx", "--sheet", "final", "--target", "y", "--alpha", 0.01, "--test")
    scores = record(run, *fit, "late.csv")[0]["held_out"]
    assert scores["r2"] > 0.9 and scores == pytest.approx(record(run, *fit, "late.xlsx")[0]["held_out"])


def test_a_file_to_test_on_needs_the_target_and_its_classes(run, frame):
    frame = frame.assign(y=np.where(frame["y"] > 0, "ill", "well"), patient=np.arange(80) // 2)
    frame[:60].to_csv("data.csv", index=False)
    for late, words in [(frame.drop(columns="y"), "lacks 'y'"), (frame.assign(y="dead"), "'dead' in row 2")]:
        late[60:].to_csv("late.csv", index=False)
        assert words in run(*FIT, "--test", "late.csv")[2]
    frame[60:].to_csv("late.csv", index=False)
    result, notes = record(run, *FIT, "--test", "late.csv")
    assert result["held_out"]["auc"] > 0.8 and "In late.csv: Took 'patient' as 10 clusters" in notes


def test_sparse_rows_with_gaps_are_predicted_and_tested(run, frame):
    frame.loc[["s05", "s70"], "g0"] = np.nan
    for name, part in {"early": frame[:60], "late": frame[60:]}.items():
        Path(name).write_text("".join(f"{y} 1:{a} 2:{b}\n" for a, b, y in part[["g0", "g1", "y"]].to_numpy()))
    result = record(run, "fit", "early", "--alpha", 0.01, "--test", "late", "--save", "m")[0]
    found = predictions(run, "m", "late")[0]["prediction"].to_numpy()
    X = frame[["g0", "g1"]][60:].fillna(frame["g0"][:60].mean())
    assert found == pytest.approx(X @ [result["coefficients"][name] for name in "12"] + result["intercept"])
    assert result["held_out"]["rmse"] == pytest.approx(np.sqrt(np.mean((found - frame["y"][60:]) ** 2)))


def test_a_model_from_the_first_release_fills_nothing(run):
    saved = Path(__file__).parents[1] / "storage/data/format1/lasso.parsimon"
    model = pm.load(saved)
    names = getattr(model, "feature_names_in_", [f"x{j}" for j in range(model.n_features_in_)])
    frame = pd.DataFrame(np.ones((2, len(names))), columns=names)
    frame.iloc[0, np.flatnonzero(model.coef_)[0]] = np.nan
    frame.to_csv("data.csv", index=False)
    found, notes = predictions(run, saved, "data.csv")
    assert found["prediction"].isna().tolist() == [True, False] and "without values to fill" in notes
