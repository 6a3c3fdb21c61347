from itertools import pairwise

import cvxpy as cp
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from oracle import Oracle, simulate
from sklearn.base import clone
from test_bounds import PENALTIES, D
from test_custom_loss import Poisson

import parsimon as pm

ADJUSTED = [1, 7]
OTHERS = np.delete(np.arange(14), ADJUSTED)


@pytest.fixture
def study(rng):
    X = pd.DataFrame(rng.normal(size=(200, 8))).add_prefix("x")
    X.insert(2, "age", rng.normal(50, 10, 200))
    X["site"] = rng.choice(["a", "b", "c"], 200, p=[0.2, 0.3, 0.5])
    return X, X.x0 - X.x5 + (X.age - 50) / 10 + (X.site == "a") + rng.normal(size=200)


@pytest.mark.parametrize(
    ("penalty", "loss"),
    [(name, loss) for name in PENALTIES for loss in ("squared", "logistic")]
    + [("l1", "absolute"), ("owl", "poisson"), ("sparse group", "multinomial"), ("fused", "multinomial")],
)
def test_every_penalty_leaves_adjusted_columns_free(rng, penalty, loss):
    (X, y), (ours, theirs) = simulate(rng, loss, p=14), PENALTIES[penalty]
    if isinstance(ours, pm.Group):
        ours = clone(ours).set_params(groups=[OTHERS[members] for members in ours.groups])
    path = pm.path(X, y, penalty=ours, loss=loss, adjust=ADJUSTED, alphas=[5, 0.02], standardize=True)
    Oracle(X, y, loss, lambda coef: theirs(coef[OTHERS]), standardize=True).assert_solves(path)


def test_a_reduced_rank_regression_leaves_adjusted_columns_out_of_its_rank(rng):
    X = rng.normal(size=(100, 14))
    y = np.outer(X[:, 0], [1, 2, 3]) + X[:, ADJUSTED] @ rng.normal(size=(2, 3)) + rng.normal(size=(100, 3))
    path = pm.path(X, y, penalty=pm.Nuclear(), adjust=ADJUSTED, alphas=[0.1])
    Oracle(X, y, "squared", lambda coef: cp.normNuc(coef[OTHERS])).assert_solves(path)
    model = pm.SparseRegressor(pm.Nuclear(), "bic", adjust=ADJUSTED).fit(X, y)
    assert model.structure_.rank == 1 and len(pm.certify(model, X, y).supported) == 1


def widened(matrix):
    whole = np.zeros((len(matrix), 14))
    whole[:, OTHERS] = matrix
    return whole


@pytest.mark.parametrize(
    ("own", "whole"),
    [
        (pm.L1(OTHERS + 1), pm.L1(np.arange(14) + 1)),
        (pm.L1(np.r_[1, 3, np.ones(10)]), pm.L1({2: 3, 7: 5})),
        (pm.Group(OTHERS // 4), pm.Group(np.arange(14) // 4)),
        (pm.Group(OTHERS // 7, [1, 2]), pm.Group([0, 9, 0, 0, 0, 0, 0, 9, 1, 1, 1, 1, 1, 1], [1, 2, 3])),
        (pm.OWL(np.arange(14, 2, -1)), pm.OWL(np.arange(14, 0, -1))),
        (pm.Trend(x=OTHERS**2), pm.Trend(x=np.arange(14) ** 2)),
        (pm.Analysis(D), pm.Analysis(widened(D))),
        (pm.Fused(sp.eye_array(12, k=1)), pm.Fused([*pairwise(OTHERS), (1, 13)])),
    ],
)
def test_a_penalty_may_cover_the_other_columns_or_all(rng, own, whole):
    X, y = simulate(rng, "squared", p=14)
    first, second = (pm.SparseRegressor(each, 0.02, adjust=ADJUSTED).fit(X, y) for each in (own, whole))
    np.testing.assert_allclose(first.coef_, second.coef_, atol=1e-6)


def test_constraints_and_bounds_leave_adjusted_columns_out(rng):
    X, y = simulate(rng, "squared", p=14)
    path = pm.path(X, y, adjust=ADJUSTED, constraints=np.ones(12), bounds=(-0.1, None), alphas=[0.02])
    oracle = Oracle(X, y, "squared", lambda coef: cp.norm1(coef[OTHERS]))
    oracle.assert_solves(path, [cp.sum(oracle.coef[OTHERS]) == 0, oracle.coef[OTHERS] >= -0.1])
    assert path.coefs[0, 1] < -0.1


def test_a_custom_loss_takes_adjust_bounds_and_max_features(rng):
    X, y = simulate(rng, "poisson", p=14)
    settings = {"alpha": 0.05, "adjust": ADJUSTED, "bounds": (0, 0.3), "penalty": pm.Fused(), "alphas": 10}
    custom = pm.SparseRegressor(loss=Poisson(X, y), **settings).fit(None, None)
    built_in = pm.SparseRegressor(loss="poisson", fit_intercept=False, **settings).fit(X, y)
    np.testing.assert_allclose(custom.coef_, built_in.coef_, atol=1e-4)
    assert len(custom.set_params(max_features=0).fit(None, None).structure_) == 1


@pytest.mark.parametrize("rule", ["cv", "ebic", "theory"])
def test_adjusted_columns_are_neither_selected_nor_tested(study, rule):
    X, y = study
    model = pm.SparseRegressor(alpha=rule, adjust=["age", "site"]).fit(X, y)
    certificate = pm.certify(model, X, y)
    listed = {model.coef_names_[j] for j in [*certificate.supported, *certificate.suspects, *certificate.missed]}
    assert {"x0", "x5"} <= listed == set(model.structure_) and all(name.startswith("x") for name in listed)
    assert f"Selected {len(listed)} of 8 columns" in str(model) and certificate.unique


def test_the_supported_model_is_least_squares_against_the_commonest_level(study):
    X, y = study
    model = pm.SupportedModel(pm.SparseRegressor(alpha="ebic", adjust=["age", "site"])).fit(X, y)
    design = np.column_stack([X.x0, X.age, X.x5, X.site == "a", X.site == "b", np.ones(200)])
    np.testing.assert_allclose([*model.coef_[model.coef_ != 0], model.intercept_], np.linalg.lstsq(design, y)[0])


def test_stability_lists_no_adjusted_column_and_a_selector_keeps_them(study):
    X, y = study
    model = pm.SparseRegressor(alpha="ebic", adjust=["age", "site"])
    found = pm.stability(model, X, y, subsamples=10, max_selected=2)
    assert found.names == ["x0", "x5"] and found.candidates == 8
    assert pm.SparseSelector(model).fit(X, y).get_feature_names_out().tolist() == ["x0", "age", "x5", "site"]


@pytest.mark.parametrize("penalty", [None, pm.Group(np.arange(8) // 2), pm.Trend(x=np.arange(8) ** 2)])
def test_saved_models_reports_and_dask_keep_all_three_options(study, penalty, tmp_path):
    X, y = study
    model = pm.SparseRegressor(penalty, 0.01, adjust=["age", "site"], bounds=({"x5": 0}, 0.5), max_features=2)
    pm.save(model.fit(X, y), tmp_path / "model")
    loaded = pm.load(tmp_path / "model")
    assert str(loaded) == str(model) and np.array_equal(loaded.predict(X), model.predict(X))
    pm.report(loaded, X, y, tmp_path / "report.html")
    assert "We adjusted for age and site" in (tmp_path / "report.html").read_text(encoding="utf-8")
    np.testing.assert_allclose(clone(model).fit(dd.from_pandas(X, npartitions=2), y).coef_, model.coef_, atol=1e-6)


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
@pytest.mark.parametrize("form", [np.asarray, sp.csc_array])
def test_a_level_with_one_outcome_leaves_the_fit_of_the_other_rows(rng, loss, form):
    X, y = simulate(rng, loss, n=100, p=50)
    X[:, -1], y[:4] = np.arange(100) < 4, 0
    path = pm.path(form(X), y, loss=loss, adjust=[49], alphas=[0.1, 0.02])
    rest = pm.path(X[4:, :-1], y[4:], loss=loss, alphas=path.alphas / 0.96)
    np.testing.assert_allclose(path.coefs[:, :-1], rest.coefs, atol=1e-4)
    assert path.gaps.max() <= 1e-8 and (path.coefs[:, -1] < -20).all()


@pytest.mark.parametrize("penalty", [pm.L1(), pm.Fused()])
def test_a_separating_level_stays_put_along_a_long_path(rng, penalty):
    X, y = simulate(rng, "logistic", n=80, p=30)
    X[:, -1], y[:2] = np.arange(80) < 2, 0
    path = pm.path(X, y, loss="logistic", penalty=penalty, adjust=[29], standardize=True, alphas=60)
    predictors = path.coefs @ X[:2].T + path.intercepts[:, None]
    assert path.gaps.max() <= 1e-8 and (predictors.max(axis=1) > -100).all() and (predictors < -20).all()


def test_rare_levels_do_not_decide_cross_validation(study):
    X, y = study[0], study[1] > 0
    X.loc[:2, "site"], X.loc[3, "site"], y[:4] = "mixed", "alone", [True, False, False, True]
    with pytest.warns(UserWarning, match="predict some rows perfectly"):
        model = pm.SparseClassifier(alpha="cv-1se", adjust=["age", "site"], alphas=20).fit(X, y)
    assert model.scores_.max() < 1 and pm.certify(model, X, y).supported.tolist() == [0, 6]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"adjust": ["age"]}, "adjust names column 'age'"),
        ({"adjust": range(20)}, "leaves none to select"),
        ({"adjust": [True, False]}, "by name or by position"),
        ({"adjust": [0], "penalty": pm.L1([1, 2])}, "19 columns besides those adjusted for"),
        ({"adjust": [0], "penalty": pm.Group([range(10), range(10, 19)])}, "Positions count all the columns"),
    ],
)
def test_bad_adjust_names_its_cause(base, settings, message):
    with pytest.raises(ValueError, match=message):
        pm.SparseRegressor(alpha=0.1, **settings).fit(*base)


def test_adjusted_columns_that_separate_every_row_are_an_error(base):
    with pytest.raises(ValueError, match="Adjust for fewer"):
        pm.SparseClassifier(alpha=0.1, adjust=[0]).fit(base[0], base[0][:, 0] > 0)
