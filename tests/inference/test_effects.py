"""`Certificate.effects`, against closed forms and independent fits."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from pytest import approx
from scipy import optimize, stats
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, PoissonRegressor, QuantileRegressor

import parsimon as pm

ENDS = ["estimate", "lower", "upper"]
separates = pytest.mark.filterwarnings("ignore:.*perfectly")


def effects(model, X, y, **given):
    return pm.certify(model.fit(X, y, **given), X, y).effects.set_index("name")


def least_squares(columns, y):
    """The slopes and their standard errors."""
    design = np.column_stack([columns, np.ones(len(y))]).astype(float)
    coef, squares, *_ = np.linalg.lstsq(design, y)
    variances = squares / (len(y) - len(coef)) * np.linalg.inv(design.T @ design).diagonal()
    return coef[:-1], np.sqrt(variances[:-1])


def logistic_loss(design, y, coef):
    return np.sum(np.logaddexp(0, design @ coef) - y * (design @ coef))


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_sizes_are_least_squares_with_the_threshold_of_the_search(rng, standardize, form):
    X = rng.normal(size=(400, 10)) * np.logspace(-0.5, 1, 10) + 3
    y = 2 * X[:, 1] - 0.1 * X[:, 8] + rng.choice([-1, 1], 400)
    found = effects(pm.SparseRegressor(standardize=standardize), form(X), y).loc[[1, 8]]
    coef, errors = least_squares(X[:, [1, 8]], y)
    assert found["estimate"].tolist() == approx(coef) and set(found["status"]) == {"supported"}
    assert (found["upper"] - coef).tolist() == approx(stats.t.isf(0.05 / 20, 397) * errors, rel=1e-6)


@pytest.mark.parametrize("adjust", [None, ["site"]])
def test_levels_are_compared_with_the_first(rng, adjust):
    X = pd.DataFrame({"sex": rng.choice(["f", "m"], 300), "noise": rng.normal(size=300)})
    X["site"] = pd.Categorical(rng.choice(["b", "c", "a"], 300, p=[0.2, 0.6, 0.2]), ["b", "c", "a"])
    dummies = np.column_stack([X["sex"] == "m", X["site"] == "c", X["site"] == "a"])
    y = dummies @ [2.0, 1.0, -1.0] + rng.normal(size=300)
    found = effects(pm.SparseRegressor(adjust=adjust), X, y).loc[["sex=m", "site=c", "site=a"]]
    assert found["estimate"].tolist() == approx(least_squares(dummies, y)[0])
    assert found["reference"].tolist() == ["f", "b", "b"]
    assert found["status"].tolist() == ["supported", *["adjusted" if adjust else "supported"] * 2]


def test_a_level_that_is_selected_singly_is_compared_with_the_rest(rng):
    X = pd.DataFrame({"site": rng.choice(list("abcdefghijklmnopqrst"), 300)})
    y = 1.8 * (X["site"] == "c") + rng.normal(size=300)
    ((name, row),) = effects(pm.SparseRegressor(pm.L1()), X, y).iterrows()
    assert (name, row["reference"]) == ("site=c", "other levels")
    assert row["estimate"] == approx(least_squares(X["site"] == "c", y)[0][0])


def test_an_adjusted_column_has_the_usual_interval_and_an_aliased_one_none(rng):
    X = rng.normal(size=(2000, 6))
    X[:, 2] = 2 * X[:, 1]
    y = X[:, 5] + rng.choice([-1, 1], 2000)
    found = effects(pm.SparseRegressor(adjust=[0, 1, 2]), X, y)
    coef, errors = least_squares(X[:, [0, 1, 5]], y)
    assert found.loc[0, ENDS].tolist() == approx(coef[0] + 1.96 * errors[0] * np.array([0, -1, 1]), abs=5e-4)
    assert found.loc[[1, 2], ENDS].isna().all(axis=None) and found.loc[5, "estimate"] == approx(coef[2])


def test_odds_ratios_have_profile_likelihood_intervals(rng):
    X = rng.normal(size=(80, 20))
    y = rng.random(80) < expit(4 * X[:, 0])
    certificate = pm.certify(pm.SparseClassifier().fit(X, y), X, y)
    estimate, *ends = certificate.effects.loc[0, ENDS]
    plain, design = LogisticRegression(C=np.inf, tol=1e-10).fit(X[:, :1], y), np.column_stack([X[:, 0], np.ones(80)])
    assert estimate == approx(plain.coef_[0, 0], rel=1e-5)

    def deviance(slope):
        return 2 * optimize.minimize_scalar(lambda level: logistic_loss(design, y, [slope, level])).fun

    threshold = stats.chi2.isf(0.05 / 20, 1) * (1 + 2 / min(y.sum(), (~y).sum()))
    assert [deviance(end) - deviance(estimate) for end in ends] == approx([threshold] * 2, rel=0.02)
    assert certificate.ratio == "odds ratio" and certificate.ratios.loc[0, "upper"] == approx(np.exp(ends[1]))


def test_separated_classes_get_firths_estimate(rng):
    X = rng.normal(size=(60, 5))
    y, design = X[:, 0] > 0, np.column_stack([X[:, 0], np.ones(60)])

    def firth(coef):
        weights = expit(design @ coef) * expit(-design @ coef)
        return logistic_loss(design, y, coef) - np.linalg.slogdet(design.T * weights @ design)[1] / 2

    best = optimize.minimize(firth, [1, 0], method="Nelder-Mead", options={"xatol": 1e-7, "fatol": 1e-12}).x
    estimate, lower, upper = effects(pm.SparseClassifier(alpha=0.02), X, y).loc[0, ENDS]
    assert estimate == approx(best[0], rel=2e-3) and 0 < lower < estimate < upper < 1000


@separates
def test_a_level_with_one_outcome_gains_half_a_case_of_each(rng):
    X = pd.DataFrame({"arm": ["a"] * 90 + ["b"] * 10, "noise": rng.normal(size=100)})
    order, y = rng.permutation(100), np.arange(100) < 40
    found = effects(pm.SparseClassifier(adjust=["arm"], alpha=0.2), X.iloc[order], y[order])
    estimate, lower, upper = found.loc["arm=b", ENDS]
    assert estimate == approx(np.log(0.5 / 10.5) - np.log(40.5 / 50.5), rel=1e-3) and -10 < lower < upper < 0


def test_rate_ratios_allow_for_an_offset(rng):
    X, exposure = rng.normal(size=(300, 6)), rng.uniform(1, 9, 300)
    y = rng.poisson(exposure * np.exp(0.4 * X[:, 2]))
    certificate = pm.certify(pm.SparseRegressor(loss="poisson").fit(X, y, offset=np.log(exposure)), X, y)
    plain = PoissonRegressor(alpha=0, tol=1e-10).fit(X[:, [2]], y / exposure, exposure)
    assert certificate.ratio == "rate ratio" and certificate.ratios["estimate"][0] == approx(np.exp(plain.coef_[0]))


def test_hazard_ratios_maximise_the_partial_likelihood(rng):
    X = rng.normal(size=(150, 6))
    times = rng.exponential(np.exp(-X[:, 3]))
    y, x = np.column_stack([times, np.ones(150)]), X[np.argsort(-times), 3]
    best = optimize.minimize_scalar(lambda slope: np.sum(np.logaddexp.accumulate(slope * x) - slope * x)).x
    certificate = pm.certify(pm.SparseSurvival().fit(X, y), X, y)
    assert certificate.ratio == "hazard ratio" and certificate.effects["estimate"].tolist() == approx([best], rel=1e-5)


def test_each_class_is_compared_with_the_first(rng):
    X = rng.normal(size=(400, 5))
    y = np.array(list("abc"))[(np.outer(X[:, 1], [0, 1, -1]) + rng.gumbel(size=(400, 3))).argmax(axis=1)]
    found = effects(pm.SparseClassifier(), X, y)
    coef = LogisticRegression(C=np.inf, tol=1e-10).fit(X[:, [1]], y).coef_[:, 0]
    assert found["output"].tolist() == ["b", "c"] and found["estimate"].tolist() == approx(coef[1:] - coef[0], rel=1e-4)


def test_each_output_has_its_own_noise(rng):
    X = rng.normal(size=(300, 5))
    Y = np.outer(X[:, 0], [1, 50]) + rng.choice([-1, 1], (300, 2)) * [1, 100]
    found = effects(pm.SparseRegressor(), X, Y)
    coefs, errors = np.hstack([least_squares(X[:, 0], y) for y in Y.T])
    assert found["output"].tolist() == [0, 1] and found["estimate"].tolist() == approx(coefs)
    assert (found["upper"] - coefs).tolist() == approx(stats.t.isf(0.05 / 20, 298) * errors, rel=1e-6)


def test_a_quantile_has_its_exact_fit(rng):
    X = rng.normal(size=(201, 4))
    y = X[:, 0] + rng.standard_t(2, 201)
    estimate, lower, upper = effects(pm.SparseRegressor(loss=pm.Quantile(0.7), alpha=0.05), X, y).loc[0, ENDS]
    assert estimate == approx(QuantileRegressor(quantile=0.7, alpha=0).fit(X[:, :1], y).coef_[0], rel=1e-6)
    assert 0.4 < lower < 1 < upper < 1.6


@pytest.mark.parametrize("overlap", [None, "sum", "latent"])
def test_a_group_has_a_size_for_each_column(rng, overlap):
    penalty = pm.Group([[0, 1], [1, 2], [3, 4, 5]], overlap=overlap) if overlap else pm.Group([0, 0, 1, 1, 2, 2])
    X = rng.normal(size=(200, 6))
    y = X[:, 0] - X[:, 1] + rng.normal(size=200)
    found = effects(pm.SparseRegressor(penalty), X, y)
    assert found["estimate"].sort_index().tolist() == approx(least_squares(X[:, :2], y)[0])


def test_a_set_is_sized_by_the_member_that_the_supported_model_keeps(rng, tmp_path):
    X = rng.normal(size=(100, 6))
    X[:, 1] = X[:, 0] + 0.01 * X[:, 1]
    y = X[:, 0] + rng.normal(size=100)
    model = pm.SparseRegressor().fit(X, y)
    certificate = pm.certify(model, X, y)
    ((likeliest, _),), (row,) = certificate.twins, certificate.effects.itertuples()
    assert (row.name, row.status) == (likeliest, "set") and row.lower < 1 < row.upper
    assert certificate.has_signal and str(certificate).startswith("There is signal")
    pm.save(pm.supported_model(model, X, y), tmp_path / "model")
    assert pm.load(tmp_path / "model").coef_ == approx(row.estimate * np.eye(6)[likeliest])


def test_a_column_of_clusters_is_as_sure_as_their_means(rng):
    labels = np.arange(400) % 40
    X = np.column_stack([rng.normal(size=40)[labels], rng.normal(size=(400, 3))])
    y = 2 * X[:, 0] + rng.choice([-1, 1], 40)[labels] + rng.normal(size=400)
    estimate, _, upper = effects(pm.SparseRegressor(), X, y, groups=labels).loc[0, ENDS]
    (coef,), (error,) = least_squares(X[:40, 0], np.bincount(labels, y) / 10)
    assert estimate == approx(coef) and upper - coef == approx(stats.t.isf(0.05 / 8, 38) * error, rel=0.1)


def test_uneven_noise_widens_an_interval(rng):
    X = rng.normal(size=(3000, 4))
    y = X[:, 0] + X[:, 0] * rng.normal(size=3000)
    estimate, _, upper = effects(pm.SparseRegressor(), X, y).loc[0, ENDS]
    assert upper - estimate == approx(stats.norm.isf(0.05 / 8) * np.sqrt(3 / 3000), rel=0.15)


def test_counts_give_the_sizes_of_repeated_rows(rng):
    X, counts = rng.normal(size=(100, 4)), rng.integers(1, 4, 100)
    y, rows = X[:, 0] + rng.normal(size=100), rng.permutation(np.arange(100).repeat(counts))
    weighted = effects(pm.SparseRegressor(alpha=0.3, frequency_weights=True), X, y, sample_weight=counts)
    assert weighted[ENDS].to_numpy() == approx(
        effects(pm.SparseRegressor(alpha=0.3), X[rows], y[rows])[ENDS].to_numpy()
    )


def test_the_answer_comes_first_and_long_lists_are_cut(rng):
    X = rng.normal(size=(400, 40))
    y = X[:, :25].sum(axis=1) + rng.normal(size=400)
    certificate = pickle.loads(pickle.dumps(pm.certify(pm.SparseRegressor().fit(X, y), X, y)))
    first, *middle, last = str(certificate).splitlines()
    assert first.startswith("There is signal") and last.startswith("Duality gap") and len(middle) < 25
    assert len(certificate.effects) == 25 and "Not shown: 10 more rows, which .effects has." in middle
    with pytest.raises(ValueError, match="not the logarithms"):
        _ = certificate.ratios


def test_a_structure_without_sizes_has_an_empty_frame(rng):
    X = rng.normal(size=(100, 4))
    Y = np.outer(X[:, 0], [1, 2, 3]) + rng.normal(size=(100, 3))
    found = pm.certify(pm.SparseRegressor(pm.Nuclear(), 0.3).fit(X, Y), X, Y).effects
    assert found.empty and found.columns[:5].tolist() == ["name", *ENDS, "status"]


def test_a_step_has_the_difference_of_its_segments_means(rng):
    y = np.repeat([0.0, 5, 1], [60, 40, 100]) + rng.choice([-0.5, 0.5], 200)
    found = effects(pm.SparseRegressor(pm.Fused(), "theory"), None, y)
    assert found.index.tolist() == [60, 100]
    assert found["estimate"].tolist() == approx(np.diff([part.mean() for part in np.split(y, [60, 100])]))
    halves = stats.t.isf(0.05 / 199 / 2, 197) * 0.5 * np.sqrt([1 / 60 + 1 / 40, 1 / 40 + 1 / 100])
    assert (found["upper"] - found["estimate"]).tolist() == approx(halves, rel=0.03)


@pytest.mark.parametrize("is_precomputed", [False, True])
def test_an_edge_has_its_partial_correlation(rng, is_precomputed):
    X = rng.normal(size=(500, 5)).cumsum(axis=1)
    precision, given = np.linalg.inv(np.cov(X.T)), np.corrcoef(X.T) if is_precomputed else X
    settings = {"covariance": "precomputed", "n_samples": 500} if is_precomputed else {}
    found = pm.certify(pm.GraphicalLasso(0.05, **settings).fit(given), given).effects
    assert sorted(found["name"]) == [(j, j + 1) for j in range(4)]
    for (i, j), estimate, lower, _ in found.iloc[:, :4].to_numpy():
        assert estimate == approx(-precision[i, j] / np.sqrt(precision[i, i] * precision[j, j]))
        assert np.arctanh(estimate) - np.arctanh(lower) == approx(stats.norm.isf(0.05 / 20) / np.sqrt(494), rel=0.1)


def test_an_edge_that_stands_for_a_set_is_not_adjusted_for_its_twin(rng):
    X = rng.normal(size=(300, 2)).cumsum(axis=1)
    X = np.column_stack([X, X[:, 0]])
    found = pm.certify(pm.GraphicalLasso(0.1).fit(X), X).effects
    assert found.loc[found["status"] == "set", "estimate"].tolist() == approx([np.corrcoef(X.T)[0, 1]])


def test_sizes_say_when_firths_penalty_holds_them(rng):
    X = rng.normal(size=(100, 3))
    for y, is_separated in (X[:, 0] > 0, True), (2 * X[:, 0] + rng.logistic(size=100) > 0, False):
        certificate = pm.certify(pm.SparseClassifier(alpha=0.02).fit(X, y), X, y)
        assert certificate.effects["separated"].tolist() == [is_separated]
        assert ("Firth" in str(certificate)) == is_separated


def test_a_supported_interval_that_includes_no_effect_is_explained(rng):
    X = rng.normal(size=(100, 3))
    y = X[:, 0] + rng.normal(size=100)
    certificate = pm.certify(pm.SparseRegressor(alpha=0.2).fit(X, y), X, y)
    wide = replace(certificate, effect_rows=[row._replace(lower=-0.1) for row in certificate.effect_rows])
    assert "can include no effect" in str(wide) and "no effect" not in str(certificate)
