import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.linear_model import lars_path

import parsimon as pm


@pytest.fixture
def crowded(rng):
    X = rng.normal(size=(120, 24))
    return X, X[:, :12].sum(axis=1) + rng.normal(size=120)


def test_the_path_visits_each_size_that_least_angle_regression_does(crowded):
    X, y = crowded
    path = pm.path(X, y, alphas=5, max_features=8, fit_intercept=False)
    supports = list(dict.fromkeys(tuple(np.flatnonzero(coef)) for coef in path.coefs))
    assert supports == [tuple(np.flatnonzero(coef)) for coef in lars_path(X, y, method="lasso")[2].T[:9]]


@pytest.mark.parametrize("alpha", ["cv", "cv-1se", "bic", "ebic", "theory", 0.01, 0])
def test_every_rule_keeps_within_the_limit(crowded, alpha):
    model = pm.SparseRegressor(alpha=alpha, max_features=5, adjust=[0, 20]).fit(*crowded)
    assert len(model.structure_) == 5 or (alpha == "cv-1se" and len(model.structure_) < 5)
    assert np.count_nonzero(model.coef_) == len(model.structure_) + 2
    assert pm.certify(model, *crowded).gap < 1e-8


@pytest.mark.parametrize("alpha", [0.5, "theory", "ebic"])
def test_a_limit_that_does_not_bind_changes_nothing(base, alpha):
    free, capped = (pm.SparseRegressor(alpha=alpha, max_features=most).fit(*base) for most in (None, 10))
    assert capped.alpha_ == free.alpha_ and capped.structure_ == free.structure_


def test_it_counts_groups_changes_and_rank(crowded, rng):
    X, y = crowded

    def structure(penalty, X, y):
        return pm.SparseRegressor(penalty, 1e-4, max_features=2, alphas=20).fit(X, y).structure_

    assert len(structure(pm.Group(np.arange(24) // 3), X, y)) == 2
    assert len(structure(pm.Fused(), None, np.repeat([0, 3, 7, 6], 30) + rng.normal(size=120) / 100)) == 3
    assert structure(pm.Nuclear(), X, X[:, :5] * np.arange(1, 6)).rank == 2
    assert structure(pm.Nuclear(), None, sp.coo_array(X[:30] * (rng.random((30, 24)) < 0.7))).rank == 2


def test_given_alphas_are_only_thinned(base):
    assert pm.path(*base, alphas=[0.001, 5, 0.5], max_features=3).alphas.tolist() == [5, 0.5]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_features": 2.5}, "max_features must be a whole number"),
        ({"max_features": 3, "bounds": (0.1, None)}, "smallest fit selects 20 columns"),
        ({"max_features": 1, "alphas": [0.01]}, "Give larger alphas"),
        ({"max_features": 3, "noise_bound": 1}, "give only one"),
    ],
)
def test_a_limit_that_cannot_be_met_names_its_cause(base, settings, message):
    with pytest.raises(ValueError, match=message):
        pm.SparseRegressor(**settings).fit(*base)
