import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.stats import t as student
from sklearn import metrics
from sklearn.base import clone
from sklearn.linear_model import Lasso, LassoCV, LinearRegression
from sklearn.model_selection import (
    KFold,
    LeaveOneOut,
    PredefinedSplit,
    RepeatedKFold,
    TimeSeriesSplit,
    cross_val_predict,
)

import parsimon as pm
from parsimon.data.data import Data
from parsimon.inference.evaluation.scores import Answers
from parsimon.losses.logistic import Logistic

R, C = pm.SparseRegressor, pm.SparseClassifier
FOLDS = KFold(5, shuffle=True, random_state=1)
GRID = np.geomspace(3, 0.01, 12)


def lives(y, rng):
    return np.column_stack([rng.exponential(np.exp(-y / 3)), rng.random(len(y)) < 0.8])


def test_a_fixed_alpha_gives_the_scores_of_cross_validation(base):
    X, y = base
    found = pm.evaluate(R(alpha=0.2, adjust=[]).fit(X, y), X, y, cv=FOLDS)
    expected = cross_val_predict(Lasso(0.2, tol=1e-10), X, y, cv=FOLDS)
    assert_allclose(found.predictions, expected, atol=1e-4)
    wanted = {"r2": metrics.r2_score(y, expected), "rmse": metrics.root_mean_squared_error(y, expected)}
    assert found.scores == pytest.approx(wanted, rel=1e-4)
    means = cross_val_predict(LinearRegression(), np.zeros((100, 1)), y, cv=FOLDS)
    assert found.baseline["r2"] == pytest.approx(metrics.r2_score(y, means))
    assert found.beats_baseline and all(
        low < found.scores[name] < high for name, (low, high) in found.intervals.items()
    )


def test_alpha_is_chosen_on_the_two_neighbouring_folds(base):
    X, y = base
    found, tests = pm.evaluate(R(alphas=GRID, cv=FOLDS), X, y), [test for _, test in FOLDS.split(X)]
    for i, (train, test) in enumerate(FOLDS.split(X)):
        masks = [np.isin(train, tests[j % 5]) for j in (i - 1, i + 1)]
        inner = [(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in masks]
        expected = LassoCV(alphas=GRID, cv=inner, tol=1e-10).fit(X[train], y[train])
        assert_allclose(found.predictions[test], expected.predict(X[test]), atol=1e-3)


def test_the_one_standard_error_rule_is_that_of_a_fit_with_the_other_folds(base):
    X, y = base
    (train, test), *others = FOLDS.split(X)
    masks = [np.isin(train, rows) for _, rows in others]
    expected = R(alpha="cv-1se", alphas=GRID, cv=[(~mask, mask) for mask in masks]).fit(X[train], y[train])
    found = pm.evaluate(R(alpha="cv-1se", alphas=GRID, cv=FOLDS), X, y)
    assert_allclose(found.predictions[test], expected.predict(X[test]), atol=1e-3)


def test_a_gain_over_adjusted_columns_is_judged_in_pairs(rng):
    X = rng.normal(size=(300, 10))
    y = X[:, 0] + rng.normal(size=300)
    assert not pm.evaluate(R(adjust=[0], alphas=12), X, y).beats_baseline
    found = pm.evaluate(R(adjust=[0], alphas=12), X, y + 0.45 * X[:, 1])
    assert found.beats_baseline and found.intervals["r2"][0] < found.baseline["r2"]


def test_intervals_hold_the_score_of_a_wide_fit_on_new_rows(rng):
    def draw(rows):
        X = rng.normal(size=(rows, 200))
        return X, X[:, :5].sum(axis=1) + rng.normal(size=rows)

    new, misses = draw(3000), 0
    for _ in range(40):
        X, y = draw(70)
        low, high = pm.evaluate(model := R(alphas=20).fit(X, y), X, y).intervals["r2"]
        misses += not low < model.score(*new) < high
    assert misses <= 6  # without the allowance for the rows that folds lack, far more miss


@pytest.mark.parametrize(
    "model",
    [
        R(alphas=GRID), R(alpha="cv-1se", alphas=GRID), R(alpha="ebic"), R(alpha="theory"), R(max_features=2, alphas=8),
        R(noise_bound=1.2), R(alpha=0.1, loss="huber"),
    ],
    ids=repr,
)  # fmt: skip
def test_a_folds_targets_reach_neither_its_predictions_nor_its_supported_model(base, rng, model):
    X, y = base
    (train, test), other = next(FOLDS.split(X)), y.copy()
    other[test] += 0.3 * X[test, 7]
    before, after = (pm.evaluate(model, X, each, cv=FOLDS).predictions[test] for each in (y, other))
    assert_allclose(before, after, atol=1e-7)
    if model.alpha not in ("auto", "cv", "cv-1se"):
        assert_allclose(before, clone(model).fit(X[train], y[train]).predict(X[test]), atol=1e-3)


def test_the_supported_model_is_chosen_again_in_each_fold(base):
    X, y = base
    small = pm.SupportedModel(R(alpha=0.1))
    expected = cross_val_predict(small, X, y, cv=FOLDS)
    assert pm.evaluate(R(alpha=0.1), X, y, cv=FOLDS).supported["r2"] == pytest.approx(metrics.r2_score(y, expected))
    assert_allclose(pm.evaluate(small, X, y, cv=FOLDS).predictions, expected, atol=1e-6)


@pytest.mark.parametrize("penalty", [pm.L1(), pm.L1(np.arange(20.0)), pm.Fused(), pm.OSCAR()], ids=repr)
def test_the_baseline_is_the_adjusted_columns_alone(base, penalty):
    X, y = base
    model = R(penalty, 0.1, adjust=[1, 4]).fit(X, y)
    expected = cross_val_predict(LinearRegression(), X[:, [1, 4]], y, cv=FOLDS)
    assert pm.evaluate(model, X, y, cv=FOLDS).baseline["r2"] == pytest.approx(metrics.r2_score(y, expected))
    plain = LinearRegression().fit(X[:, [1, 4]], y).score(X[:30, [1, 4]], y[:30])
    assert pm.evaluate(model, X, y, test=(X[:30], y[:30])).baseline["r2"] == pytest.approx(plain)


@pytest.mark.parametrize("classes", [2, 3])
def test_scores_of_classes_on_a_test_set(base, rng, classes):
    (X, y), weights = base, rng.random(40)
    labels = np.array(list("abc"))[np.digitize(y + 2 * rng.normal(size=100), [-1, 2][: classes - 1])]
    model, new, truth = C(alpha=0.05).fit(X[:60], labels[:60]), X[60:].round(), labels[60:]
    found = pm.evaluate(model, X[:60], labels[:60], test=(new, truth, {"sample_weight": weights}))
    chances = model.predict_proba(new)[:, 1] if classes == 2 else model.predict_proba(new)
    assert_allclose(found.predictions, chances)
    assert found.scores == pytest.approx(
        {
            "auc": metrics.roc_auc_score(truth, chances, sample_weight=weights, multi_class="ovr"),
            "accuracy": model.score(new, truth, weights),
            "brier": np.average(
                ((truth[:, None] == model.classes_) - model.predict_proba(new)) ** 2, axis=0, weights=weights
            ).sum()
            / (2 if classes == 2 else 1),
        }
    )
    assert found.baseline["auc"] == pytest.approx(0.5) and found.supported["auc"] > 0.6


def test_the_interval_of_a_test_set_is_the_jackknifes(base):
    X, y = base
    model = R(alpha=0.1).fit(X[:60], y[:60])
    squares = (y[60:] - model.predict(X[60:])) ** 2
    reach = student.ppf(0.95, 39) * squares.std(ddof=1) / 40**0.5 / squares.mean()
    found = pm.evaluate(model, X[:60], y[:60], test=(X[60:], y[60:]), level=0.1)
    assert_allclose(np.square(found.intervals["rmse"]), squares.mean() * np.exp([-reach, reach]))


def test_the_jackknife_of_the_auc_leaves_out_whole_clusters(rng):
    labels, risks, weights, sites = (
        rng.random(60) < 0.4,
        rng.integers(0, 9, 60) * 1.0,
        rng.random(60),
        np.arange(60) % 6,
    )
    data = Data.read(60, {"sample_weight": weights}, targets=labels[:, None] * 1.0, classes=np.arange(2))
    found = Answers(Logistic(), data, np.zeros(60, dtype=int), sites).jackknifed(risks[:, None])["auc"]
    expected = [metrics.roc_auc_score(labels, risks, sample_weight=weights * (sites != i)) for i in range(6)]
    assert_allclose(np.sort(found[1:]), np.sort(expected))


def test_deviance_explained(base, rng):
    (X, y), years = base, rng.uniform(1, 9, 100)
    counts = rng.poisson(np.exp(y / 4))
    for loss, target, score in [
        ("poisson", counts, lambda *given: metrics.d2_tweedie_score(*given, power=1)),
        ("gamma", counts + 1, lambda *given: metrics.d2_tweedie_score(*given, power=2)),
        (pm.Quantile(0.805), y, lambda *given: metrics.d2_pinball_score(*given, alpha=0.805)),
    ]:
        found = pm.evaluate(R(alpha=0.05, loss=loss), X, target)
        assert found.scores == pytest.approx({"deviance_explained": score(target, found.predictions)}, abs=1e-3)
    counts = rng.poisson(years * np.exp(y / 4))
    found = pm.evaluate(model := R(alpha=0.05, loss="poisson").fit(X, counts, offset=np.log(years)), X, counts)
    own, null = found.predictions, years * counts.sum() / years.sum()
    ratio = metrics.mean_poisson_deviance(counts, own) / metrics.mean_poisson_deviance(counts, null)
    assert found.scores["deviance_explained"] == pytest.approx(1 - ratio)
    assert -0.2 < found.baseline["deviance_explained"] <= 0
    tested = pm.evaluate(model, X, counts, test=(X, counts, {"offset": np.log(years)}))
    assert_allclose(tested.predictions, model.predict(X, np.log(years)))
    with pytest.raises(ValueError, match="fitted with offset="):
        pm.evaluate(model, X, counts, test=(X, counts))


def test_an_offset_of_least_squares_is_in_the_predictions(base, rng):
    (X, y), offset = base, rng.normal(size=100)
    found, plain = pm.evaluate(R(alpha=0.1), X, y + offset, offset=offset), pm.evaluate(R(alpha=0.1), X, y)
    assert_allclose(found.predictions, plain.predictions + offset)
    assert found.scores["rmse"] == pytest.approx(plain.scores["rmse"])


def test_concordance_compares_rows_of_one_stratum_and_fold(base, rng):
    X, y = base[0], lives(base[1], rng)
    strata = np.arange(100) % 2
    model = pm.SparseSurvival(alphas=12, cv=FOLDS).fit(X, y, strata=strata)
    found = pm.evaluate(model, X, y)
    agreeing = [
        np.sign(found.predictions[i] - found.predictions[j]) / 2 + 0.5
        for _, test in FOLDS.split(X)
        for i in test
        for j in test
        if y[i, 1] and y[i, 0] < y[j, 0] and strata[i] == strata[j]
    ]
    assert found.scores == pytest.approx({"concordance": np.mean(agreeing)})
    assert found.baseline == {"concordance": 0.5} and found.supported["concordance"] > 0.6
    tested = pm.evaluate(model, X, y, test=(X, y, {"strata": strata}))
    assert tested.scores["concordance"] == pytest.approx(model.score(X, y, strata=strata))


def test_an_empty_model_has_an_auc_of_one_half_though_its_folds_differ_in_level(base):
    found = pm.evaluate(C(alpha=10), base[0], base[1] > 2, cv=FOLDS)
    assert metrics.roc_auc_score(base[1] > 2, found.predictions) < 0.45
    low, high = found.intervals["auc"]
    assert found.scores["auc"] == 0.5 and low < 0.42 and high > 0.58 and not found.beats_baseline


@pytest.mark.filterwarnings("ignore:The groups parameter")
def test_replicates_do_not_flatter_a_model(rng):
    subject = np.arange(120) // 4
    X, y = rng.normal(size=(30, 200))[subject] + 0.1 * rng.normal(size=(120, 200)), rng.normal(size=30)[subject]
    order = rng.permutation(120)
    X, y, subject = X[order], y[order], subject[order]
    assert pm.evaluate(R(alpha=0.05), X, y).scores["r2"] > 0.8
    for model in (R(alpha=0.05), R(alpha=0.05, cv=FOLDS)):
        found = pm.evaluate(model.fit(X, y, groups=subject), X, y)
        assert found.scores["r2"] < 0.2 and found.dependence == "clustered" and "clusters" in found.method
    with pytest.raises(ValueError, match="rows of one cluster"):
        pm.evaluate(model, X, y, cv=list(FOLDS.split(X)))


def test_random_walks_are_held_out_in_blocks(rng):
    X, y = rng.normal(size=(200, 40)).cumsum(axis=0), rng.normal(size=200).cumsum()
    found = pm.evaluate(R(alpha=0.05), X, y)
    assert found.dependence == "serial"
    assert_allclose(found.predictions, cross_val_predict(Lasso(0.05, tol=1e-9, max_iter=10**5), X, y, cv=5), atol=1e-2)


def test_weights_count_only_by_their_ratios_and_zero_drops_a_row(base, rng):
    (X, y), weights = base, rng.integers(0, 4, 100)
    kept = weights > 0
    found = pm.evaluate(R(alphas=12).fit(X, y, weights), X, y)
    assert np.isnan(found.predictions[~kept]).all()
    assert found.scores["r2"] == pytest.approx(
        metrics.r2_score(y[kept], found.predictions[kept], sample_weight=weights[kept])
    )
    other = pm.evaluate(R(alphas=12), X[kept], y[kept], sample_weight=7.5 * weights[kept])
    assert other.scores == pytest.approx(found.scores) and other.intervals["r2"] == pytest.approx(found.intervals["r2"])


@pytest.mark.parametrize("alpha", [0.05, "cv", "bic"])
@pytest.mark.parametrize("form", [sp.csr_array, lambda X: da.from_array(X, (50, -1)), pd.DataFrame])
def test_every_form_of_x_gives_the_same_scores(base, form, alpha):
    X, y = base
    found, expected = (pm.evaluate(R(alpha=alpha, alphas=12, adjust=[3]), each, y) for each in (form(X), X))
    assert_allclose(found.table(), expected.table(), rtol=1e-3)


@pytest.mark.parametrize(
    "settings",
    [
        {"penalty": pm.Group([[0, 1, 2], [2, 3], list(range(4, 20))], overlap="latent")}, {"penalty": pm.Fused()},
        {"penalty": pm.L1(l1_ratio=0)}, {"constraints": np.ones(20)}, {"bounds": (0, None), "standardize": True},
        {"fit_intercept": False}, {"loss": "absolute"}, {"penalty": pm.Nuclear()},
    ],
    ids=repr,
)  # fmt: skip
def test_other_models_predict_as_their_refits_do(base, settings):
    X, y = base
    y = np.column_stack([y, X[:, 0] - y]) if "Nuclear" in repr(settings) else y
    model = R(alpha=0.1, **settings)
    found = pm.evaluate(model, X, y, cv=FOLDS)
    assert_allclose(found.predictions, cross_val_predict(model, X, y, cv=FOLDS), atol=1e-3)
    assert found.scores["r2"] == pytest.approx(metrics.r2_score(y, found.predictions))
    assert pm.evaluate(model.set_params(alpha="cv", alphas=6), X, y).beats_baseline


def test_a_loaded_model_with_categories_scores_as_the_fitted_one(base, rng, tmp_path):
    X, y = pd.DataFrame(base[0][:, :5]).rename(columns=str).assign(site=rng.choice(list("uvw"), 100)), base[1] > 0
    pm.save(model := C(alphas=12).fit(X, y, groups=np.arange(100) % 25), tmp_path / "model.parsimon")
    assert_allclose(pm.evaluate(pm.load(tmp_path / "model.parsimon"), X, y).table(), pm.evaluate(model, X, y).table())


def test_other_splitters(base):
    X, y = base
    ahead = pm.evaluate(R(alphas=8, cv=TimeSeriesSplit(4)), X, y)
    assert np.isnan(ahead.predictions[:20]).all() and np.isfinite(ahead.predictions[20:]).all()
    once, twice = (pm.evaluate(R(alpha=0.1), X, y, cv=RepeatedKFold(n_repeats=k, random_state=0)) for k in (1, 3))
    assert np.diff(twice.intervals["r2"]) > 0.7 * np.diff(once.intervals["r2"])  # repeats add no rows
    assert pm.evaluate(C(alpha=0.05, cv=LeaveOneOut()), X, y > 0).scores["auc"] > 0.8
    lone = pm.evaluate(C(alpha=0.05), X[:20], y[:20] > 0, cv=LeaveOneOut())
    assert np.isnan(lone.scores["auc"]) and "undefined" in lone.notes[0] and "accuracy" in lone.headline()


def test_large_data_are_scored_on_one_fold_until_all_predictions_are_asked_for(rng):
    X = rng.normal(size=(20_000, 4))
    y = X[:, 0] + rng.normal(size=20_000)
    found = pm.evaluate(R(), X, y)
    low, high = found.intervals["r2"]
    assert len(found.scored.rows) == 4000 and low < 0.5 < high < low + 0.06
    assert_allclose(found.predictions, X[:, 0], atol=0.15)
    assert_allclose(found.predictions[found.scored.rows], found.scored.predicted)


def test_rare_classes(base):
    X, y = base
    few = pm.evaluate(C(alphas=8), X, y >= np.sort(y)[-2])
    assert np.diff(few.intervals["auc"]) > 0.5
    labels = np.where(y == y.max(), 2, y > 0)
    lone = pm.evaluate(C(alphas=8), X, labels)
    assert lone.predictions[y.argmax(), 2] == 0 and lone.scores["accuracy"] > 0.7 and str(lone)
    with pytest.raises(ValueError, match="cannot be fitted once a fold is held out"):
        pm.evaluate(C(alpha=0.1), X, y == y.max())


def test_three_subjects_of_each_class_give_three_folds(base):
    subject = np.arange(100) % 6
    found = pm.evaluate(C(alphas=8), base[0] + 3 * (subject[:, None] > 2), subject > 2, groups=subject)
    assert "3-fold" in found.method and found.scores["auc"] > 0.9 and "few clusters (6)" in found.notes[0]


def test_a_rare_adjusted_level_that_decides_the_deviance_is_named(base, rng):
    X, counts = pd.DataFrame({"a": base[0][:, 0], "site": list("uu" + "vw" * 49)}), rng.poisson(3, 100)
    counts[:2] = 0, 4
    model = R(alpha=0.1, loss="poisson", adjust=["site"], cv=PredefinedSplit(np.arange(100) % 5))
    assert "rare level" in pm.evaluate(model, X, counts).notes[0]


def test_a_perfect_classifier_still_has_an_interval(base):
    X, y = base
    found = pm.evaluate(C(alpha=0.05), np.column_stack([X, y > 0]), y > 0)
    assert found.scores["auc"] == 1 and 0.85 < found.intervals["auc"][0] < 0.99


def test_what_cannot_be_scored_is_refused(base):
    X, y = base
    model = C(alpha=0.1).fit(X, y > 0)
    for arguments, keywords, message in [
        ((R(alpha=0.1), X[:8], y[:8]), {}, "at least 10 rows"),
        ((R(pm.Fused()), None, y), {}, "needs a design"),
        ((pm.GraphicalLasso(), X, None), {}, "predicts y"),
        ((Lasso(), X, y), {}, "parsimon estimator"),
        ((model, X, y > 0), {"test": X}, "test must be"),
        ((model, X, y > 0), {"test": (X, y[:5] > 0)}, "100 rows but y has 5"),
        ((model, X, y > 0), {"test": (X, ["no"] * 100)}, "not seen: 'no'"),
        ((model, X, y > 0), {"test": (X, y > 0, {"weight": 1})}, "named 'weight'"),
        ((model, X, y > 0), {"test": (X, y > 0), "cv": 3}, "only one"),
        ((model, X, y > 0), {"level": 95}, "level"),
    ]:
        with pytest.raises(ValueError, match=message):
            pm.evaluate(*arguments, **keywords)


def test_it_reads_well_and_survives_pickling(base):
    found = pm.evaluate(R(alphas=12), *base)
    text = str(pickle.loads(pickle.dumps(found)))
    assert text.startswith(f"Held-out R²: {found.scores['r2']:.3f} (95% interval") and "supported model" in text
    assert "nested 5-fold" in text and "RMSE" in found._repr_html_()
    assert found.table().loc["rmse", "supported"] == found.supported["rmse"]


def test_the_method_speaks_of_time_only_if_rows_have_one(rng):
    X = rng.normal(size=(200, 3))
    y = X[:, 0] + rng.normal(size=200).cumsum()
    assert "neighbouring rows" in pm.evaluate(R(alpha=0.1), X, y).method
    assert pm.evaluate(R(alpha=0.1), X, y, time=np.arange(200)).method.endswith("allowing for time")
