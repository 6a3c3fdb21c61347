import io

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Lasso

import parsimon as pm


@pytest.fixture
def ax():
    return Figure().add_subplot()


def rows(ax):
    return [text.get_text() for text in ax.get_yticklabels()]


def widths(ax):
    return np.array([bar.get_width() for bar in ax.patches])


def test_a_model_s_path_is_the_lasso_s(base, ax):
    X, y = base
    X = X * np.linspace(1, 3, 20)
    model = pm.SparseRegressor(alpha=0.3).fit(X, y)
    assert pm.plot_path(model, X, y, ax=ax) is ax
    alphas, effects = ax.lines[0].get_data()
    assert ax.get_legend().get_texts()[0].get_text() == "0"
    expected = [Lasso(alpha, tol=1e-10).fit(X, y).coef_[0] * X[:, 0].std() for alpha in alphas]
    assert effects == pytest.approx(expected, abs=1e-3)
    assert effects[0] == 0 and 0.3 in alphas


def test_a_model_s_path_keeps_its_weights(base, rng, ax):
    X, y = base
    weights = rng.uniform(0.1, 3, len(y))
    alphas, effects = pm.plot_path(pm.SparseRegressor(alpha=0.3).fit(X, y, weights), X, y, ax=ax).lines[0].get_data()
    expected = [Lasso(alpha, tol=1e-10).fit(X, y, weights).coef_[0] * X[:, 0].std() for alpha in alphas]
    assert effects == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("schedule", ["groups", "time"])
def test_a_model_s_path_on_other_rows_needs_no_schedule(base, ax, schedule):
    X, y = base
    model = pm.SparseRegressor(alpha=0.3).fit(X, y, **{schedule: np.arange(len(y)) // 2})
    alphas, effects = pm.plot_path(model, X[10:], y[10:], ax=ax).lines[0].get_data()
    expected = [Lasso(alpha, tol=1e-10).fit(X[10:], y[10:]).coef_[0] * X[10:, 0].std() for alpha in alphas]
    assert effects == pytest.approx(expected, abs=1e-3) and schedule in model.result_.row_values


def test_a_model_s_path_refuses_other_data(base, ax):
    X, y = base
    with pytest.raises(ValueError, match="19 features"):
        pm.plot_path(pm.SparseRegressor(alpha=0.3).fit(X, y), X[:, 1:], y, ax=ax)
    with pytest.raises(ValueError, match="the model was fitted on"):
        pm.plot_path(pm.SparseRegressor(alpha=0.3).fit(X, y), X, np.column_stack([y, y]), ax=ax)
    with pytest.raises(ValueError, match="the model was fitted on"):
        pm.plot_path(pm.SparseClassifier(alpha=0.1).fit(X, y > 0), X, np.where(y > 0, "a", "b"), ax=ax)


def test_a_path_in_any_order(base, ax):
    path = pm.path(*base, alphas=[0.1, 1.0, 0.5])
    pm.plot_path(path, ax=ax)
    assert ax.lines[0].get_xydata().tolist() == [[path.alphas[i], path.coefs[i, 0]] for i in (1, 2, 0)]


def test_scores(base, ax):
    model = pm.SparseRegressor().fit(*base)
    curve, choice = pm.plot_scores(model, ax=ax).lines
    assert curve.get_xdata()[curve.get_ydata().argmin()] == choice.get_xdata()[0] == model.alpha_


def test_margins_are_the_slack_in_the_optimality_conditions(base, ax):
    X, y = base
    model = pm.SparseRegressor(alpha=0.2).fit(X, y)
    slack = 1 - np.abs(X.T @ (y - model.predict(X))) / len(y) / 0.2
    nearest = [j for j in np.argsort(slack) if not model.coef_[j]][:15]
    pm.plot_margins(model, X, y, ax=ax)
    assert rows(ax) == list(map(str, nearest))
    assert widths(ax) == pytest.approx(slack[nearest], abs=1e-6)
    assert ax.lines[0].get_xdata()[0] == pytest.approx(pm.certify(model, X, y).margin)


def test_margins_of_groups(base, ax):
    X, y = base
    labels = np.repeat(list("abcde"), 4)
    model = pm.SparseRegressor(pm.Group(labels), 0.3).fit(X, y)
    gradient = X.T @ (y - model.predict(X)) / len(y)
    pm.plot_margins(model, X, y, ax=ax)
    assert sorted(rows(ax)) == list("bcde")
    assert widths(ax) == pytest.approx([1 - np.linalg.norm(gradient[labels == g]) / 0.6 for g in rows(ax)], abs=1e-5)


def test_coefficients_are_coloured_by_the_certificate(base, ax):
    X, y = base
    model = pm.SparseRegressor(alpha=0.05).fit(X, y)
    pm.plot_coefficients(model, X, certificate=pm.certify(model, X, y), ax=ax)
    assert widths(ax) == pytest.approx((model.coef_ * X.std(axis=0))[list(map(int, rows(ax)))])
    colours = [bar.get_facecolor() for bar in ax.patches]
    assert rows(ax)[:3] == ["0", "1", "2"] and len(set(colours[:3])) == 1 and colours[0] not in colours[3:]


def test_clusters(base, ax):
    X, y = base
    model = pm.SparseRegressor(pm.OSCAR(1.5), 0.05).fit(np.column_stack([X[:, :2], -X[:, 0]]), y)
    pm.plot_clusters(model, ax=ax)
    assert dict(zip(rows(ax), widths(ax), strict=True)) == {"+0, -2": model.coef_[0], "-1": -model.coef_[1]}


def test_singular_values(base, rng, ax):
    X, _ = base
    model = pm.SparseRegressor(pm.Nuclear(), 0.3).fit(X, X[:, :2] @ rng.normal(size=(2, 5)))
    heights = [bar.get_height() for bar in pm.plot_singular_values(model, ax=ax).patches]
    assert heights == pytest.approx(np.linalg.svd(model.coef_, compute_uv=False)[:2])


def test_a_long_signal_keeps_its_extremes(rng, ax):
    y = np.repeat([0.0, 5.0], 50_000) + rng.normal(size=100_000)
    y[12_345] = 40
    data, fit = pm.plot_signal(pm.SparseRegressor(pm.Fused(), 0.01).fit(None, y), y, ax=ax).lines
    assert len(data.get_xdata()) <= 3200 and [12_345, 40] in data.get_xydata().tolist()
    assert fit.get_xdata()[[0, -1]].tolist() == [0, 99_999]


def test_the_network_has_each_edge_between_its_nodes(rng, ax):
    X = pd.DataFrame(rng.normal(size=(300, 4)), columns=list("abcd")).eval("b = b + a").eval("c = c - b")
    model = pm.GraphicalLasso(0.3).fit(X)
    pm.plot_network(model, ax=ax)
    names = {text.xy: text.get_text() for text in ax.texts}
    assert [
        tuple(names[tuple(end)] for end in line) for line in ax.collections[0].get_segments()[::-1]
    ] == model.structure_
    assert sorted(names.values()) == list("abcd")


def test_names_stay_text(rng, ax):
    names = ["$x^$ and $\\frac", "_hidden", "<b>", "ген", "L" * 500, "a\x1b\nb"]
    X = pd.DataFrame(rng.normal(size=(50, 6)), columns=names)
    y = X.sum(axis=1)
    pm.plot_path(pm.SparseRegressor(alpha=0.1).fit(X, y), X, y, ax=ax)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg := io.StringIO(), format="svg")
    for shown in ["$x^$ and $\\frac", "_hidden", "&lt;b&gt;", "ген", "LLLLLLLL…LLLLLLL", "a\\x1b\\nb"]:
        assert f">{shown}</text>" in svg.getvalue()


def test_without_axes_pyplot_makes_them(base):
    matplotlib.use("agg")
    from matplotlib import pyplot

    ax = pm.plot_coefficients(pm.SparseRegressor(alpha=0.5).fit(*base))
    assert ax is pyplot.gca()
    pyplot.close(ax.figure)


def test_the_wrong_kind_of_model_is_refused(base, ax):
    X, y = base
    lasso, graph = pm.SparseRegressor(alpha=0.5).fit(X, y), pm.GraphicalLasso(0.5).fit(X)
    for plot, arguments, message in [
        (pm.plot_scores, [lasso], "alpha was chosen by"),
        (pm.plot_clusters, [lasso], "OWL, OSCAR or SLOPE"),
        (pm.plot_singular_values, [lasso], "Nuclear"),
        (pm.plot_signal, [lasso, y], "X=None"),
        (pm.plot_network, [lasso], "got SparseRegressor"),
        (pm.plot_coefficients, [graph], "got GraphicalLasso"),
        (pm.plot_path, [lasso], "with a design X"),
        (pm.plot_margins, [pm.SparseRegressor(pm.Fused(), 0.5).fit(X, y), X, y], "l1, OWL or group"),
    ]:
        with pytest.raises(ValueError, match=message):
            plot(*arguments, ax=ax)
    with pytest.raises(NotFittedError):
        pm.plot_coefficients(pm.SparseRegressor(), ax=ax)


def test_shortened_names_stay_distinct(base):
    X = pd.DataFrame(base[0][:, :3], columns=[f"education={k}. HS Grad" for k in range(3)])
    legend = pm.plot_path(pm.SparseRegressor(alpha=0.1).fit(X, base[1]), X, base[1]).get_legend()
    assert len({text.get_text() for text in legend.get_texts()}) == 4
