import json
import zipfile

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Lasso
from sklearn.model_selection import KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import get_tags

import parsimon as pm

FOLDS = KFold(5, shuffle=True, random_state=1)


def filling(alpha=0.1, **settings):
    return pm.SparseRegressor(alpha=alpha, missing="fill", tol=1e-12, **settings)


def pipeline(alpha=0.1):
    return make_pipeline(SimpleImputer(keep_empty_features=True), Lasso(alpha, tol=1e-12, max_iter=10**5))


@pytest.fixture
def gappy(base, rng):
    X, y = base
    X = np.where(rng.random(X.shape) < 0.3, 0, X + 3)
    X[rng.random(X.shape) < 0.15] = np.nan
    return X, y


@pytest.fixture
def frame(base, rng):
    X, y = base
    frame = pd.DataFrame(X[:, :4], columns=list("abcd")).assign(site=rng.choice(list("uvw"), 100))
    return frame.mask(rng.random(frame.shape) < 0.1), y + 3 * (frame["site"] == "u").to_numpy()


FORMS = {
    "dense": lambda X: X,
    "sparse": sp.csr_array,
    "masked": np.ma.masked_invalid,
    "dask": lambda X: da.from_array(X, (40, -1)),
    "sparse dask": lambda X: da.from_array(X, (40, -1)).map_blocks(sp.csr_matrix),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_fit_and_its_predictions_are_those_after_mean_imputation(gappy, form):
    X, y = gappy
    given = X.copy()
    model, expected = filling().fit(FORMS[form](given), y), pipeline().fit(X, y)
    assert_allclose(model.coef_, expected[-1].coef_, atol=1e-5)
    assert_allclose(model.predict(FORMS[form](X[:50])), expected.predict(X[:50]), atol=1e-4)
    assert_allclose(given, X)


@pytest.mark.parametrize("form", ["dense", "sparse", "dask"])
def test_each_fold_fills_from_its_training_rows(gappy, form):
    X, y = gappy
    X[next(FOLDS.split(X))[0], 5] = np.nan  # one training set sees nothing of this column
    model = filling("cv", alphas=[0.1], cv=FOLDS).fit(FORMS[form](X), y)
    errors = -cross_val_score(pipeline(), X, y, cv=FOLDS, scoring="neg_mean_squared_error")
    assert_allclose(2 * model.scores_[0], errors.mean(), rtol=2e-3)
    predictions = pm.evaluate(filling(cv=FOLDS), FORMS[form](X), y).predictions
    assert_allclose(predictions, cross_val_predict(pipeline(), X, y, cv=FOLDS), atol=1e-4)


@pytest.mark.parametrize("alpha", [0.1, "cv", "ebic"])
def test_a_held_out_value_reaches_no_other_rows_prediction(gappy, alpha):
    X, y = gappy
    test = next(FOLDS.split(X))[1]
    other, model = X.copy(), filling(alpha, cv=FOLDS, alphas=np.geomspace(2, 0.02, 8))
    other[test[0], :3] = 500
    before, after = (pm.evaluate(model, each, y).predictions[test[1:]] for each in (X, other))
    assert_allclose(before, after, atol=1e-9)


def test_stability_fills_each_half_from_its_own_rows(gappy):
    X, y = gappy
    problem, rows = filling().problem(X, y), np.arange(0, 100, 2)
    assert_allclose(problem.on(rows).part.matrix.columns(np.arange(20)).T, SimpleImputer().fit_transform(X[rows]))
    assert problem.homotopy(0.01) is None
    assert 0 in pm.stability(filling("cv"), X, y, subsamples=20).selected


@pytest.mark.parametrize("settings", [{}, {"adjust": [4]}, {"fit_intercept": False}])
@pytest.mark.parametrize("form", ["dense", "sparse", "dask"])
def test_a_model_that_saw_no_gaps_fills_with_weighted_means(base, rng, form, settings):
    (X, y), weights = base, rng.integers(0, 4, 100)
    model = filling(**settings).fit(FORMS[form](X + 2), y, weights)
    assert_allclose(
        model.coef_, filling(**settings).set_params(missing="error").fit(X + 2, y, weights).coef_, atol=1e-5
    )
    means = np.average(X + 2, axis=0, weights=weights)
    assert_allclose(model.predict(np.full((1, 20), np.nan)), model.predict(means[None]))


def test_a_row_without_weight_has_no_say_in_the_fills(gappy):
    X, y = gappy
    X[0] = 1e6
    assert_allclose(filling().fit(X, y, np.arange(100) > 0).coef_, filling().fit(X[1:], y[1:]).coef_, atol=1e-6)


@pytest.mark.parametrize("form", ["dense", "sparse", "dask"])
def test_a_constant_or_empty_column_stays_out(gappy, form):
    X, y = gappy
    X[:, 5], X[:, 6] = np.nan, np.where(y > 0, np.nan, 0.1)
    assert not filling(1e-3, standardize=True).fit(FORMS[form](X), y).coef_[5:7].any()


@pytest.mark.parametrize("lazy", [False, True])
def test_a_missing_category_is_shared_among_the_levels(frame, lazy):
    X, y = frame
    site = pd.get_dummies(X["site"], dtype=float).mask(X["site"].isna())
    expected = pipeline().fit(numbers := np.column_stack([X[list("abcd")], site]), y)
    model = filling(penalty=pm.L1()).fit(dd.from_pandas(X, 3) if lazy else X, y)
    assert_allclose(model.predict(X), expected.predict(numbers), atol=1e-4)


def test_a_dask_frame_without_gaps_is_read_no_more_often(base):
    def reads(missing):
        seen, frame = [], pd.DataFrame(base[0])
        X = dd.from_pandas(frame, 2).map_partitions(lambda part: seen.append(1) or part, meta=frame[:0])
        pm.SparseRegressor(alpha=0.1, missing=missing).fit(X, base[1])
        return len(seen)

    assert reads("fill") == reads("error") > 0


def test_pandas_own_missing_values_are_gaps(frame):
    X, y = frame
    X = X.assign(b=X["b"].round(), empty=np.nan)
    other = X.astype({"a": "Float64", "b": "Int64", "site": "category", "empty": "string"})
    other["c"] = X["c"].astype(object).where(X["c"].notna(), pd.NA)
    assert_allclose(filling().fit(other, y).predict(other), filling().fit(X, y).predict(X))
    assert other["c"].dtype == object


def test_gaps_in_a_column_of_very_many_levels_stay_sparse(rng):
    X = pd.DataFrame({"a": rng.normal(size=1000), "id": [f"p{i}" if i % 2 else None for i in range(1000)]})
    assert filling().problem(X, X["a"]).data.matrix.entries <= 2000


@pytest.mark.parametrize("form", ["dense", "sparse", "dask"])
def test_the_filled_cells_follow_the_rows_and_the_adjusted_columns(gappy, form):
    X, y = gappy
    problem, rows = filling(adjust=[2]).problem(FORMS[form](X), y), np.arange(5, 90, 3)
    cells = problem.on(rows).part.filled_cells.toarray()
    assert (cells == np.isnan(X)[rows][:, problem.coefficients.copies]).all()
    assert filling().problem(FORMS[form](np.nan_to_num(X)), y).data.filled_cells is None


def test_every_estimator_takes_gaps(frame, rng):
    X, y = frame
    lives = np.column_stack([rng.exponential(np.exp(-y / 3)), rng.random(100) < 0.8])
    for kind, target in ((pm.SparseRegressor, y), (pm.SparseClassifier, y > 0), (pm.SparseSurvival, lives)):
        model = kind(missing="fill", adjust=["site"], alphas=15).fit(X, target)
        assert get_tags(model).input_tags.allow_nan and not get_tags(kind()).input_tags.allow_nan
        assert "a" in pm.certify(model, X, target).table()["column"].tolist()
        assert pm.SupportedModel(clone(model)).fit(X, target).score(X, target) > 0.6
    numbers = X[list("abcd")].to_numpy()
    assert np.isnan(pm.SparseSelector(filling()).fit_transform(numbers, y)).any()


def test_a_file_holds_the_fills_of_the_columns_in_use_and_no_others(gappy, tmp_path):
    X, y = gappy
    pm.save(model := filling(0.5).fit(X, y), file := tmp_path / "model.parsimon")
    loaded = pm.load(file)
    assert (loaded.predict(X) == model.predict(X)).all() and pm.certify(loaded, X, y).unique
    assert_allclose(loaded.result_.layout.fills, np.nanmean(X, axis=0) * (model.coef_ != 0))
    assert json.loads(zipfile.ZipFile(file).read("parsimon.json"))["format"] == 2


def test_errors_name_the_option_or_the_cell(gappy, frame):
    for X, y in (gappy, frame, (frame[0][["site"]], frame[1])):
        with pytest.raises(ValueError, match=r'contains NaN in column .*missing="fill"'):
            pm.SparseRegressor().fit(X, y)
    X, y = gappy
    with pytest.raises(ValueError, match="missing must be one of 'error', 'fill'"):
        pm.SparseRegressor(missing="drop").fit(X, y)
    X[70, 3] = -np.inf
    for form in ("dense", "sparse", "dask"):
        with pytest.raises(ValueError, match="infinity in column 3, row 70"):
            filling().fit(FORMS[form](X), y)
