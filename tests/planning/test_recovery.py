import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest, norm

import parsimon as pm

TRUTH = np.array([1.0, -1, 0, 0, 0, 0])


def orthogonal(n, rng):
    return np.sqrt(n) * np.linalg.qr(rng.normal(size=(n, 6)))[0]


def test_an_orthogonal_design_has_a_known_probability():
    model, sizes = pm.SparseRegressor(alpha=0.5, fit_intercept=False), np.array([8, 20])
    found = pm.recovery(TRUTH, orthogonal, model=model, n_samples=sizes, draws=200, level=0.01)
    kept = norm.cdf(0.5 * np.sqrt(sizes))
    expected = kept**2 * (2 * kept - 1) ** 4
    assert (found.lower < expected).all() and (expected < found.upper).all()
    assert found.nothing_false == pytest.approx((2 * kept - 1) ** 4, abs=0.08)
    assert found.nothing_missed == pytest.approx(kept**2, abs=0.08)
    for share, lower, upper in zip(found.probability, found.lower, found.upper, strict=True):
        assert (lower, upper) == pytest.approx(tuple(binomtest(round(200 * share), 200).proportion_ci(0.99)))
    assert (found.samples_for(0.7), found.samples_for(0.99)) == (20, np.inf)
    assert list(found.to_frame().index) == [8, 20] and "99% intervals" in str(found)


def test_a_study_depends_on_its_seed_alone():
    model = pm.SparseRegressor(alphas=10)
    one = pm.recovery(TRUTH, model=model, n_samples=[15, 30], draws=8, n_jobs=1).to_frame()
    assert one.equals(pm.recovery(TRUTH, model=model, n_samples=[15, 30], draws=8, n_jobs=2).to_frame())
    assert one.loc[[30]].equals(pm.recovery(TRUTH, model=model, n_samples=30, draws=8).to_frame())
    assert not one.equals(pm.recovery(TRUTH, model=model, n_samples=[15, 30], draws=8, random_state=1).to_frame())


def test_no_sample_size_and_no_alpha_get_past_an_impostor():
    covariance = [[1, 0, 0.6], [0, 1, 0.6], [0.6, 0.6, 1]]
    options = {"covariance": covariance, "n_samples": 2000, "best_alpha": True, "draws": 40, "noise": 0.1}
    assert pm.recovery([1, 1, 0], **options).probability[0] <= 0.6
    assert pm.recovery([1, -1, 0], **options).probability[0] == 1


CHAIN = np.eye(5) + 0.3 * (np.eye(5, k=1) + np.eye(5, k=-1))
PILOT = pd.DataFrame(np.random.default_rng(1).normal(size=(500, 6)), columns=list("abcdef"))


@pytest.mark.parametrize(
    ("coef", "options"),
    [
        (TRUTH, {}),
        ({"a": 1, "d": -1}, {"X": PILOT}),
        (TRUTH, {"model": pm.SparseClassifier(alpha="ebic")}),
        (np.outer([1, -1, 0], TRUTH), {"model": pm.SparseClassifier(pm.Group(), "ebic", alphas=10)}),
        (TRUTH / 2, {"model": pm.SparseRegressor(alpha="ebic", loss="poisson"), "intercept": 0.5}),
        (TRUTH, {"model": pm.SparseRegressor(alpha=0.2, loss="absolute"), "noise": lambda s, r: r.standard_cauchy(s)}),
        (TRUTH / 3, {"model": pm.SparseRegressor(pm.Group([0, 0, 1, 1, 2, 2]), "ebic")}),
        (TRUTH, {"model": pm.SparseRegressor(pm.OSCAR()), "best_alpha": True}),
        (np.outer([1, -1, 2], TRUTH) / 4, {"model": pm.SparseRegressor(pm.Nuclear(), 0.25)}),
        (np.repeat([0, 0.5], 5), {"model": pm.SparseRegressor(pm.Fused()), "signal": True, "best_alpha": True}),
        (np.repeat([0, 0.5], 5), {"model": pm.SparseRegressor(pm.Fused(), 0.08), "signal": True}),
        (CHAIN, {"model": pm.GraphicalLasso()}),
        (CHAIN, {"model": pm.GraphicalLasso(nodes=[0, 0, 1, 2, 2]), "best_alpha": True}),
    ],
)
def test_more_data_find_the_truth(coef, options):
    few, many = pm.recovery(coef, n_samples=[6, 1000], draws=8, **options).probability
    assert few <= 0.5 and many >= 0.75


def test_a_fitted_mixed_graph_as_the_truth(rng):
    frame = pd.DataFrame(rng.normal(size=(300, 3)), columns=list("abc")).assign(d=lambda f: f["a"] + f["b"] > 0)
    truth = pm.MixedGraphicalModel(0.6).fit(frame)
    found = pm.recovery(truth, model=pm.MixedGraphicalModel(), n_samples=[20, 2000], draws=4)
    assert truth.structure_ and found.probability[0] < found.probability[1]


def test_a_study_with_one_class_is_a_failure():
    found = pm.recovery(TRUTH, model=pm.SparseClassifier(alpha=0.1), intercept=-30, n_samples=20, draws=5)
    assert (found.probability[0], found.unsolvable[0]) == (0, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_samples": []}, "at least one"),
        ({"n_samples": [10.5]}, "n_samples"),
        ({"draws": 0}, "draws"),
        ({"noise": -1}, "noise"),
        ({"noise": lambda shape, rng: [1.0]}, "shape"),
        ({"covariance": np.eye(5)}, "5 columns"),
        ({"covariance": -np.eye(6)}, "semidefinite"),
        ({"covariance": np.eye(6), "signal": True}, "only one"),
        ({"model": "lasso"}, "estimator"),
        ({"model": pm.GraphicalLasso()}, "square"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        pm.recovery(TRUTH, **{"n_samples": 20} | options)
