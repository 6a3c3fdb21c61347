import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import parsimon as pm


@pytest.fixture
def frame(base):
    X, y = base
    return pd.DataFrame(X * np.arange(1, 21) + 5).add_prefix("g").assign(y=y)


@pytest.fixture
def saved(tmp_path):
    def saved(frame):
        frame.to_csv(tmp_path / "data.csv", index=False)
        return tmp_path / "data.csv"

    return saved


def test_json_is_the_library_fit_in_the_units_of_the_file(run, saved, frame):
    code, out, err = run("fit", saved(frame), "--target", "y", "--json", "--seed", 3)
    result = json.loads(out)
    model = pm.SparseRegressor(standardize=True, random_state=3).fit(frame.drop(columns="y"), frame["y"])
    assert code == 0 and "standardized" in err and result["unique"] and result["gap"] <= 1e-8
    assert (result["alpha"], result["intercept"]) == pytest.approx((model.alpha_, model.intercept_))
    assert result["coefficients"] == pytest.approx({f"g{j}": value for j, value in enumerate(model.coef_) if value})


def test_text_names_the_columns_and_keeps_them_text(run, saved, frame):
    frame = frame.assign(twin=frame["g0"]).rename(columns={"g1": "\x1b[2Jg1"})
    out = run("fit", saved(frame), "--target", "y", "--alpha", 0.5)[1]
    assert "Duality gap" in out and "not unique" in out and "g0 and twin" in out
    assert "\x1b" not in out and "\\x1b[2Jg1" in out


@pytest.mark.parametrize(
    ("change", "options", "loss"),
    [
        (lambda y: np.where(y > 0, 2.5, 10.0), [], "logistic"),
        (lambda y: np.where(y > 0, "yes", "no"), [], "logistic"),
        (lambda y: np.array(["a", "b", "c"])[np.digitize(y, [-1, 1])], [], "multinomial"),
        (lambda y: np.digitize(y, [-1, 1]), ["--loss", "multinomial"], "multinomial"),
        (lambda y: np.exp(y / 4).round(), ["--loss", "poisson"], "poisson"),
        (lambda y: (y > 0).astype(int), ["--loss", "squared", "--penalty", "elastic-net"], "squared"),
    ],
)
def test_the_target_or_an_option_picks_the_loss(run, saved, frame, change, options, loss):
    result = json.loads(run("fit", saved(frame.assign(y=change(frame["y"]))), "--target", "y", "--json", *options)[1])
    assert result["loss"] == loss
    effect = result["coefficients"]["g0"]
    assert (effect[result["classes"][-1]] if loss == "multinomial" else effect) > 0 or result["classes"] == [
        "2.5",
        "10.0",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--target", "Y"], "no such column. Did you mean 'y'?"),
        (["--target", "y", "--loss", "poisson"], "negative count"),
        (["--target", "y", "--loss", "logistic"], "needs two classes"),
        (["--target", "y", "--alpha", "best"], "'cv', 'cv-1se'"),
        (["--target", "y", "--alpha", "-1"], "at least 0"),
        (["--target", "y", "--penalty", "l2"], "--penalty must be one of"),
        (["--target", "same"], "only one class"),
    ],
)
def test_bad_input_gets_one_message(run, saved, frame, options, message):
    code, out, err = run("fit", saved(frame.assign(same=1)), *options)
    assert code == 1 and not out and message in err and err.count("Error") == 1


def test_a_missing_file(run, tmp_path):
    code, _, err = run("fit", tmp_path / "absent.csv", "--target", "y")
    assert code == 1 and "absent.csv: No such file" in err


def test_demo_finds_the_planted_genes(run):
    assert {"gene17", "gene256", "gene512", "gene730", "gene999"} <= set(
        json.loads(run("demo", "--json")[1])["coefficients"]
    )


def python(code, **environment):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_help_loads_no_numerical_library():
    assert python("import sys, parsimon.cli; print({'numpy', 'numba', 'pandas'} & set(sys.modules))") == "set()\n"


def test_a_second_process_compiles_nothing():
    code = "from parsimon.cli import main; main(['demo'])"
    python(code)
    log = python(code, NUMBA_DEBUG_CACHE="1")
    assert "data loaded" in log and "data saved" not in log


def test_clusters_are_shown_as_such(run, saved, frame):
    arguments = "fit", saved(frame.assign(mirror=-frame["g0"])), "--target", "y", "--penalty", "oscar", "--alpha", 0.1
    assert "+g0 and -mirror" in run(*arguments)[1]
    clusters = json.loads(run(*arguments, "--json")[1])["clusters"]
    assert {"columns": ["g0", "mirror"], "signs": [1, -1]} in [
        {key: c[key] for key in ("columns", "signs")} for c in clusters
    ]


@pytest.mark.parametrize("text", ["column,group\ng0,a\ng5,a\ng6,b\ng7,b\n", "a;g0\r\na;g5\r\nb;g6\r\nb;g7\r\n"])
def test_groups_come_from_a_file(run, saved, frame, tmp_path, text):
    (file := tmp_path / "groups.csv").write_text(text)
    arguments = "fit", saved(frame), "--target", "y", "--penalty", "group", "--groups", file, "--alpha", 1
    _, out, err = run(*arguments, "--json")
    assert json.loads(out)["groups"] == {"a": ["g0", "g5"], "g1": ["g1"]} and "16 columns in no group" in err
    assert "g0 and g5" in run(*arguments)[1]
    file.write_text(text.replace("g6", "g99"))
    assert "names 'g99'" in run(*arguments)[2]
    file.write_text(text.replace("g6", "g0"))
    assert "'g0' is in more than one group" in run(*arguments)[2] and run(*arguments, "--overlap", "latent")[0] == 0


def test_noise_bound_and_sum_to_zero(run, saved, frame):
    arguments = "fit", saved(frame), "--target", "y", "--json"
    result = json.loads(run(*arguments, "--loss", "absolute", "--noise-bound", 1.2, "--penalty", "slope")[1])
    fitted = frame[list(result["coefficients"])] @ pd.Series(result["coefficients"]) + result["intercept"]
    assert np.abs(frame["y"] - fitted).mean() == pytest.approx(1.2)
    assert "smallest feasible bound" in run(*arguments, "--noise-bound", 0.01)[2]
    _, out, err = run(*arguments, "--sum-to-zero")
    assert abs(sum(json.loads(out)["coefficients"].values())) < 1e-12 and "unstandardized" in err


def test_fused_and_nuclear(run, saved, frame, rng):
    assert "segments of neighbouring columns" in run("fit", saved(frame), "--target", "y", "--penalty", "fused")[1]
    file = saved(
        frame.drop(columns="y").assign(**{f"y{k}": k * frame["y"] + rng.normal(size=100) for k in range(1, 5)})
    )
    for targets in (["--target", "y*"], ["--target", "y1,y2", "--target", "y3", "--target", "y4"]):
        result = json.loads(run("fit", file, *targets, "--penalty", "nuclear", "--alpha", "ebic", "--json")[1])
        assert result["rank"] == 1 and list(result["intercept"]) == ["y1", "y2", "y3", "y4"]
        assert result["held_out_error"] > 0 < result["least_squares_error"]


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d %b %Y"])
def test_smooth_finds_a_step_against_dates(run, saved, rng, form):
    dates = pd.date_range("2021-01-01", periods=90)
    table = pd.DataFrame({"day": dates.strftime(form), "level": 4 * (np.arange(90) >= 40) + 0.3 * rng.normal(size=90)})
    table.loc[10, "level"] = np.nan
    _, out, err = run("smooth", saved(table.sample(frac=1, random_state=0)), "--json")
    (change,) = json.loads(out)["changes"]
    assert (change["after"], change["from"]) == ("2021-02-09", "2021-02-10") and change["change"] == pytest.approx(
        4, abs=0.2
    )
    assert "Filled in 1 missing value" in err


def test_smooth_finds_a_trend_and_refuses_what_is_ambiguous(run, saved, rng):
    t = np.arange(200.0)
    table = pd.DataFrame({"t": t, "other": rng.normal(size=200), "height": np.abs(t - 80) + rng.normal(size=200)})
    changes = json.loads(run("smooth", saved(table), "--column", "height", "--x", "t", "--order", 1, "--json")[1])[
        "changes"
    ]
    assert all(abs(change["at"] - 80) < 5 for change in changes) and changes[0]["slope_before"] == pytest.approx(
        -1, abs=0.1
    )
    no_positions = table.drop(columns="t").assign(width=rng.normal(size=200))
    assert "Name the signal with --column" in run("smooth", saved(no_positions))[2]
    months = saved(pd.DataFrame({"month": [f"01/{m:02}/2020" for m in range(1, 13)], "count": range(12)}))
    assert "--date-format" in run("smooth", months)[2] and run("smooth", months, "--date-format", "%d/%m/%Y")[0] == 0
