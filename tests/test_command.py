import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import parsimon as pm
from parsimon.cli import main


@pytest.fixture
def run(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as ending:
            main([str(argument) for argument in arguments])
        return (ending.value.code, *capsys.readouterr())

    return run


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
