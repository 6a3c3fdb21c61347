import numpy as np
import pytest
import scipy.sparse as sp
from oracle import SMOOTH_LOSSES, simulate
from sklearn import model_selection
from sklearn.base import clone
from sklearn.linear_model import LassoCV, LinearRegression
from sklearn.metrics import log_loss, mean_poisson_deviance, mean_squared_error

import parsimon as pm


def estimator(loss, **options):
    return (
        pm.SparseClassifier(**options)
        if loss in ("logistic", "multinomial")
        else pm.SparseRegressor(loss=loss, **options)
    )


def held_out_loss(model, loss, X, y, weights):
    if loss in ("logistic", "multinomial"):
        return log_loss(y, model.predict_proba(X), sample_weight=weights, labels=model.classes_)
    metric = mean_squared_error if loss == "squared" else mean_poisson_deviance
    return metric(y, model.predict(X), sample_weight=weights) / 2


@pytest.mark.parametrize("shape", [(100, 20), (50, 200)])
def test_matches_lasso_cv(rng, shape):
    X, y = simulate(rng, "squared", *shape)
    cv = model_selection.KFold(5)
    ours = pm.SparseRegressor(cv=cv, alphas=30).fit(X, y)
    theirs = LassoCV(cv=cv, alphas=ours.alphas_, tol=1e-10, max_iter=100_000).fit(X, y)
    np.testing.assert_allclose(2 * ours.scores_, theirs.mse_path_.mean(axis=1), rtol=1e-4)
    assert ours.alpha_ == theirs.alpha_
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)


@pytest.mark.parametrize("loss", SMOOTH_LOSSES)
@pytest.mark.parametrize(("p", "storage"), [(10, np.asarray), (120, np.asfortranarray), (10, sp.csr_array)])
@pytest.mark.parametrize(
    "cv",
    [
        model_selection.GroupKFold(3),
        model_selection.ShuffleSplit(2, test_size=0.3, random_state=0),
        model_selection.TimeSeriesSplit(2),
    ],
)
@pytest.mark.filterwarnings("ignore:The groups parameter")
def test_folds_equal_separate_fits_so_nothing_leaks(rng, loss, p, storage, cv):
    X, y = simulate(rng, loss, 90, p)
    X[:5] *= 3
    weights, groups = rng.uniform(0.5, 2, 90), rng.integers(0, 9, 90)
    model = estimator(loss, standardize=True, cv=cv, alphas=[0.2, 0.05]).fit(storage(X), y, weights, groups)
    for alpha, score in zip(model.alphas_, model.scores_, strict=True):
        losses, totals = [], []
        for train, test in cv.split(X, y, groups):
            fold = clone(model).set_params(alpha=alpha).fit(X[train], y[train], weights[train])
            losses.append(held_out_loss(fold, loss, X[test], y[test], weights[test]))
            totals.append(weights[test].sum())
        assert score == pytest.approx(np.average(losses, weights=totals), rel=2e-4)


def test_groups_stay_together_by_default(rng):
    X, y = rng.normal(size=(20, 100)).repeat(5, axis=0), rng.normal(size=20).repeat(5)
    assert pm.SparseRegressor().fit(X, y).scores_.min() < 0.01
    assert pm.SparseRegressor().fit(X, y, groups=np.arange(100) // 5).scores_.min() > 0.2


def test_one_standard_error_rule(base):
    best, cautious = (pm.SparseRegressor(alpha=rule).fit(*base) for rule in ("cv", "cv-1se"))
    i = best.scores_.argmin()
    assert cautious.alpha_ == best.alphas_[best.scores_ <= best.scores_[i] + best.score_errors_[i]].max() > best.alpha_


@pytest.mark.parametrize(("rule", "gamma"), [("bic", 0), ("ebic", 0.5)])
def test_criteria_score_the_refit(base, rule, gamma):
    X, y = base
    model = pm.SparseRegressor(alpha=rule).fit(X, y)
    expected = []
    for coef in pm.path(X, y, alphas=model.alphas_).coefs:
        columns = np.column_stack([X[:, coef != 0], np.ones(100)])
        rss = ((y - LinearRegression().fit(columns, y).predict(columns)) ** 2).sum()
        expected.append(100 * np.log(rss / 100) + columns.shape[1] * (np.log(100) + 2 * gamma * np.log(20)))
    np.testing.assert_allclose(model.scores_ - model.scores_[0], np.array(expected) - expected[0], atol=1e-7)
    assert model.structure_[:3] == [0, 1, 2] and len(model.structure_) <= 4


@pytest.mark.parametrize("loss", SMOOTH_LOSSES)
def test_ebic_finds_the_truth(rng, loss):
    X, y = simulate(rng, loss, 1500, 40, correlation=0)
    assert estimator(loss, alpha="ebic").fit(X, y).structure_ == [0, 1, 2]


@pytest.mark.parametrize("rule", ["cv", "bic"])
def test_the_grid_goes_on_while_the_score_falls(rng, rule):
    X = rng.normal(size=(200, 10))
    model = pm.SparseRegressor(alpha=rule).fit(X, 5000 * X[:, 0] + X[:, 1] + 0.1 * rng.normal(size=200))
    assert model.coef_[1] > 0.8


def test_any_number_of_threads_gives_one_answer(rng):
    X, y = simulate(rng, "squared", 150, 1500)
    one, two = (pm.SparseRegressor(n_jobs=jobs).fit(X, y) for jobs in (1, 2))
    assert one.alpha_ == two.alpha_ and one.structure_ == two.structure_
    np.testing.assert_allclose(one.coef_, two.coef_, atol=1e-10)
    assert not np.allclose(pm.SparseRegressor(random_state=1).fit(X, y).scores_, one.scores_)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_class_with_one_member(base, classes):
    X, y = base
    labels = (y > 0).astype(int) * (classes - 2)
    labels[0] = 5
    model = pm.SparseClassifier().fit(X, labels)
    assert len(model.classes_) == classes and np.isfinite(model.scores_).all()


def test_progress_shows_only_when_asked_or_on_a_terminal(base, capsys):
    pm.SparseRegressor().fit(*base)
    assert capsys.readouterr() == ("", "")
    pm.SparseRegressor(verbose=True).fit(*base)
    out, err = capsys.readouterr()
    assert not out and "Fitting" in err


@pytest.mark.parametrize("model", [pm.SparseRegressor(), pm.SparseRegressor(pm.OSCAR()), pm.SparseClassifier()])
def test_an_early_end_of_cross_validation_keeps_the_choice(model, rng):
    X = rng.normal(size=(400, 600))
    y = X[:, :3].sum(axis=1) + 2 * rng.normal(size=400)
    y = y > 0 if isinstance(model, pm.SparseClassifier) else y
    tried, alpha = model.fit(X, y).alphas_, model.alpha_
    assert len(tried) < 100
    assert model.set_params(alphas=tried[0] * np.geomspace(1, 0.01, 100)).fit(X, y).alpha_ == pytest.approx(alpha)
    assert len(model.alphas_) == 100


def test_a_signal_that_enters_after_the_noise_is_found(rng):
    X = rng.normal(size=(100, 40))
    X[:, 1] = X[:, 0] + 0.1 * (y := rng.normal(size=100))
    assert pm.SparseRegressor().fit(X, y).score(X, y) > 0.99


@pytest.mark.parametrize("seed", [18, 32])
def test_a_hump_in_the_held_out_loss_does_not_hide_a_dense_truth(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(60, 150))
    model = pm.SparseRegressor().fit(X, X[:, :15].sum(axis=1) + 0.1 * rng.normal(size=120)[60:])
    assert (model.coef_[:15] > 0.5).all()


@pytest.mark.parametrize("standardize", [False, True])
def test_a_row_that_a_fold_repeats_counts_twice(standardize, rng):
    X = rng.normal(size=(60, 900))
    y, train, test = X[:, :3].sum(axis=1) + rng.normal(size=60), rng.integers(40, size=40), np.arange(40, 60)
    model = pm.SparseRegressor(alphas=[0.3], cv=[(train, test)], standardize=standardize).fit(X, y)
    direct = pm.SparseRegressor(alpha=0.3, standardize=standardize).fit(X[train], y[train])
    assert model.scores_[0] == pytest.approx(np.mean((direct.predict(X[test]) - y[test]) ** 2) / 2, rel=1e-3)
