import base64
import html
import json
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import parsimon as pm
from parsimon.penalties.base import Penalty
from parsimon.penalties.presentation import Presentation
from parsimon.penalties.row_term import row_term
from parsimon.reporting.accuracy import Accuracy
from parsimon.reporting.fit import FitSummary
from parsimon.reporting.page import write_report

NAMES = [
    "<script>document.title=1</script>",
    "</td><img src=x>",
    "$x^$",
    "_a",
    "遺伝子",
    "L" * 300,
    "{{ 7 * 7 }}",
    "a\x00b",
]
OF_THE_ANSWER = ["Observed against predicted", "ROC curve", "Calibration", "Sizes and their intervals"]


@pytest.fixture
def page_of(tmp_path):
    def write(model, X, y=None):
        pm.report(model, X, y, tmp_path / "report.html")
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return write


def between(page, start, end):
    return [html.unescape(text) for text in re.findall(f"{start}(.*?){end}", page, re.DOTALL)]


def picture_titles(page):
    """Those of the penalised fit."""
    for data in between(page, "base64,", '"'):
        ElementTree.fromstring(base64.b64decode(data))
    return [title for title in between(page, '<img alt="', r"\. ") if title not in OF_THE_ANSWER]


def test_the_page_tells_what_was_done(base, tmp_path):
    X, y = base
    model = pm.SparseRegressor(pm.L1(l1_ratio=0.9), "cv-1se", cv=4, random_state=7, standardize=True).fit(X, y)
    certificate, accuracy = pm.certify(model, X, y, level=0.01), Accuracy.measure(model, X, y)
    summary = FitSummary(model, certificate, X, y, dropped=2, filled=5, accuracy=accuracy)
    write_report(summary, tmp_path / "r.html", command="parsimon fit 'a<b.csv'", notes=["Left out <id>."])
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    (answer,) = between(page, "<h1>", "</h1>")
    assert answer == "The columns predict the target.\nThe data support column 0, column 1 and column 2."
    assert "100 rows and 20 columns · 2 incomplete rows left out · 5 missing cells filled" in page
    assert between(page, "<h2>", "</h2>")[:3] == ["How well it predicts", "What the data support", "The penalised fit"]
    assert picture_titles(page) == ["Coefficients", "The path", "Witness margins", "The choice of alpha"]
    assert f"{model.coef_[1]:.4g}" in between(page, '<td class="number">', "<")
    assert between(page, "<code>", "</code>") == ["parsimon fit 'a<b.csv'"] and "Left out &lt;id&gt;." in page
    (methods,) = between(page, '<p id="methods">', "</p>")
    for fact in [
        "100 rows and 20 columns", "squared error", "elastic-net penalty (l1 ratio 0.9)", "were standardized", "4-fold",
        "one-standard-error", "seed 7", "dropped 2 rows", "false finding to 1%", "not cause",
        "filled 5 missing cells", accuracy.evaluation.headline(), f"parsimon {pm.__version__}",
    ]:  # fmt: skip
        assert fact in methods


def test_the_code_on_the_page_makes_the_same_page(base, page_of, tmp_path, monkeypatch):
    X, y = base
    weights = np.linspace(1, 2, 20)
    with matplotlib.rc_context({"axes.facecolor": "black", "text.usetex": True}):
        page = page_of(pm.SparseRegressor(pm.L1(weights), np.float64(0.2), standardize=True).fit(X, y), X, y)
    (tmp_path / "report.html").unlink()
    monkeypatch.chdir(tmp_path)
    exec(*between(page, "<code>", "</code>"), {"X": X, "y": y, "weights": weights})
    assert (tmp_path / "report.html").read_text(encoding="utf-8") == page


class Quadratic:
    start = np.zeros(3)

    def value(self, coef):
        return (coef - [2, 0, 1]) @ (coef - [2, 0, 1]) / 2

    def gradient(self, coef):
        return coef - [2, 0, 1]

    def hessian_product(self, coef, vector):
        return vector


def cases():
    rng, Regressor = np.random.default_rng(0), pm.SparseRegressor
    X = rng.normal(size=(60, 6))
    y, steps = X[:, 0] + X[:, 1] + rng.normal(size=60) / 3, np.repeat([0.0, 4.0], 30) + rng.normal(size=60) / 3
    Y, mixed = np.outer(y, range(1, 9)), pd.DataFrame({"a": y, "b": X[:, 0], "c": np.where(X[:, 1] > 0, "u", "v")})
    days, usual = (
        pd.date_range("2020-01-01", periods=60, tz="Asia/Tokyo"),
        ["Coefficients", "The path", "Witness margins"],
    )
    return [
        (Regressor(alpha=99.0), X, y, usual[1:], "selected no column"),
        (Regressor(alpha=0.1), X, np.ones(60), usual[1:], "selected no column"),
        (Regressor(alpha=0.0), X, y, usual[:2], "fixed at 0."),
        (Regressor(loss="absolute", noise_bound=0.4), X, y, usual[:2], "mean absolute residual of at most 0.4"),
        (Regressor(alpha=0.1, constraints=np.ones((1, 6))), X, y, usual[:2], "sum to zero"),
        (Regressor(pm.SLOPE(), "theory"), sp.csr_array(X), y, [usual[0], "Clusters", *usual[1:]], "q = 0.1"),
        (Regressor(pm.Group([[0, 1], [1, 2], [3, 4, 5]], overlap="latent"), 0.1), X, y, usual[:2], "latent"),
        (pm.SparseClassifier(alpha=0.05), mixed[["b", "c"]], np.digitize(y, [-1, 1]), usual, "multinomial"),
        (Regressor(pm.Fused(), 0.1), X, y, usual[:1], "successive coefficients"),
        (Regressor(pm.Analysis(np.diff(np.eye(6), axis=0)), 0.1), X, y, usual[:1], "linear combinations"),
        (Regressor(pm.Nuclear(), 0.1), X, Y, ["Singular values", usual[0]], "lower limit on the rank"),
        (Regressor(pm.Nuclear(), 0.01), None, sp.coo_array(Y), ["Singular values"], "480 observed entries"),
        (
            Regressor(pm.Trend(1, days[::-1]), "cv"),
            None,
            steps,
            ["The signal", "The penalised fit", "The choice of alpha"],
            "interleaved",
        ),
        (Regressor(pm.Fused(), 9.0), None, steps, ["The signal", "The penalised fit"], "selected no change point"),
        (Regressor(pm.Fused(shape=(6, 10)), 0.02), None, steps.reshape(6, 10), ["The image"], "grid or graph"),
        (Regressor(alpha=0.5, loss=Quadratic()), None, None, usual[:1], "could not be tested"),
        (Regressor(pm.Fused(), 0.1, loss=Quadratic()), None, None, usual[:1], "could not be tested"),
        (pm.GraphicalLasso(9.0), X, None, ["The network"], "selected no edge"),
        (
            pm.MixedGraphicalModel(),
            mixed,
            None,
            ["The network", "Edges and their intervals", "The choice of alpha"],
            "3 columns (1 categorical)",
        ),
    ]


@pytest.mark.parametrize(("model", "X", "y", "pictures", "fact"), cases())
def test_each_kind_of_model_gets_its_pictures_and_methods(page_of, model, X, y, pictures, fact):
    page = page_of(model.fit(X, y), X, y)
    assert picture_titles(page) == pictures
    assert fact in between(page, '<p id="methods">', "</p>")[0]
    assert f"at alpha {model.alpha_:.5g}" in str(model) or isinstance(model, pm.GraphicalLasso | pm.MixedGraphicalModel)


class Tails(Penalty):
    def bind(self, coefficients):
        count = coefficients.features
        tails, members = np.nonzero(np.triu(np.ones((count, count))))
        rows = sp.eye_array(coefficients.size, format="csr")[members]
        return row_term(rows, tails, np.ones(count), describe=lambda is_active, coef: int(is_active.sum()))


def test_a_user_s_penalty_is_presented_by_its_columns(base, page_of, tmp_path, monkeypatch):
    X, y = base
    model = pm.SparseRegressor(Tails(), 0.2).fit(X, y)
    page = page_of(model, X, y)
    assert f"Selected {np.count_nonzero(model.coef_)} of 20 columns" in str(model)
    assert picture_titles(page) == ["Coefficients", "The path"] and "alpha times the penalty Tails." in page
    monkeypatch.chdir(tmp_path)
    exec(*between(page, "<code>", "</code>"), {"X": X, "y": y, "Tails": Tails})
    assert (tmp_path / "report.html").read_text(encoding="utf-8") == page


def test_a_user_s_penalty_can_present_itself(base, page_of):
    class LagPresentation(Presentation):
        def found(self):
            return f"Kept {self.result.structure} lags"

        def description(self):
            return "a nested penalty"

        def pictures(self):
            return ["coefficients"]

    class Lags(Tails):
        def presentation(self):
            return LagPresentation

    model = pm.SparseRegressor(Lags(), 0.2).fit(*base)
    page = page_of(model, *base)
    assert f"Kept {np.count_nonzero(model.coef_)} lags at alpha 0.2." in str(model)
    assert picture_titles(page) == ["Coefficients"] and "alpha times a nested penalty." in page


def test_a_large_result_is_cut_and_says_so(rng, page_of):
    y = rng.normal(size=30_000) + np.repeat([0, 9], 15_000)
    model = pm.SparseRegressor(pm.Trend(0), 2e-5).fit(None, y)
    page = page_of(model, None, y)
    assert len(model.structure_) > 10_000 and len(page) < 600_000
    assert f"500 of {len(model.structure_):,} rows" in page
    assert between(page, '<td class="place">', "<")[0] == "15000"


def test_refusals_write_nothing(base, tmp_path):
    model = pm.SparseRegressor(alpha=0.5).fit(*base)
    with pytest.raises(ValueError, match="third argument of report is y"):
        pm.report(pm.GraphicalLasso(0.5).fit(base[0]), base[0], tmp_path / "r.html")
    with pytest.raises(ValueError, match="does not exist"):
        pm.report(model, *base, tmp_path / "absent" / "r.html")
    with pytest.raises(ValueError, match="not fitted"):
        pm.report(pm.SparseRegressor(), *base, tmp_path / "r.html")
    assert not list(tmp_path.iterdir())


MEASURE = """<script>onload = () => {
  const seen = [...document.querySelectorAll("iframe")].map(({contentDocument: page, contentWindow: view}) => ({
    spill: page.documentElement.scrollWidth - view.innerWidth,
    pictures: [...page.images].map(image => image.naturalWidth > 0 && image.alt.length > 20),
    active: page.querySelectorAll("script, a, link").length + view.performance.getEntriesByType("resource").length,
    cells: [...page.querySelectorAll("td")].map(cell => cell.textContent),
  }));
  document.body.innerHTML = "<output></output>";
  document.querySelector("output").textContent = JSON.stringify(seen);
}</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_in_a_browser_names_stay_text_and_the_page_fits_a_phone(rng, page_of, tmp_path):
    X = pd.DataFrame(rng.normal(size=(80, 8)), columns=NAMES)
    y = (X.sum(axis=1) + rng.normal(size=80)).rename("</title><script>")
    page = html.escape(page_of(pm.SparseRegressor(pm.OSCAR()).fit(X, y), X, y))
    frames = "".join(f'<iframe width="{width}" srcdoc="{page}"></iframe>' for width in (340, 1200))
    (harness := tmp_path / "harness.html").write_text(f'<meta charset="utf-8">{frames}{MEASURE}', encoding="utf-8")
    flags = [
        "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
        "--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom",
    ] + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)  # fmt: skip
    result = subprocess.run(["chromium", *flags, harness.as_uri()], capture_output=True, timeout=120, check=True)
    phone, desktop = json.loads(between(result.stdout.decode(), "<output>", "</output>")[-1])
    for seen in (phone, desktop):
        assert seen["spill"] <= 0 and seen["active"] == 0 and seen["pictures"] == [True] * 7
        assert {*NAMES[:-1], "a\\x00b"} <= set(seen["cells"])


def test_the_page_says_when_it_leaves_out_the_path(base, page_of, monkeypatch):
    model = pm.SparseRegressor(alpha=0.4).fit(*base)
    assert "are left out" not in page_of(model, *base)
    monkeypatch.setattr("parsimon.reporting.fit._LARGEST_REFIT", 2)
    page = page_of(model, *base)
    assert picture_titles(page) == ["Coefficients"] and "margins are left out: the fit has 3 nonzero" in page
