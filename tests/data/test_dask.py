"""Dask collections give the answers of the same data in memory, which other tests hold against CVXPY."""

import sys

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import parsimon as pm
from parsimon.data import chunks, dense
from parsimon.problems import regression

ROWS = (170, 1, 0, 89, 140)
P = 12
PENALTIES = {
    "l1": pm.L1(np.r_[0.0, np.ones(P - 1)]),
    "net": pm.L1(l1_ratio=0.5),
    "group": pm.Group(np.arange(P) // 3),
    "latent": pm.Group([range(6), range(4, 9), range(8, P)], overlap="latent"),
    "sum": pm.Group([range(6), range(4, 9), range(8, P)], overlap="sum"),
    "slope": pm.SLOPE(),
    "fused": pm.Fused(sparsity=0.3),
    "trend": pm.Trend(),
    "analysis": pm.Analysis(np.diff(np.eye(P), axis=0)[::2]),
    "nuclear": pm.Nuclear((4, 3)),
}


@pytest.fixture(autouse=True)
def in_series():
    with dask.config.set(scheduler="sync"):
        yield


def chunked(values, rows=ROWS):
    return da.from_array(values, chunks=(rows, *values.shape[1:]), asarray=False)


def data(loss="squared", n=400, p=P):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(n, p)) * rng.uniform(0.5, 2, p) + rng.normal(size=p)
    eta = (X - X.mean(axis=0))[:, :3] @ [1.0, 1.0, -0.7]
    y = {
        "squared": lambda: eta + rng.normal(size=n),
        "several": lambda: np.outer(eta, [1, -1, 0.5]) + rng.normal(size=(n, 3)),
        "logistic": lambda: eta + rng.logistic(size=n) > 0,
        "multinomial": lambda: np.digitize(eta + rng.logistic(size=n), [-1, 1]),
        "poisson": lambda: rng.poisson(np.exp(eta / 3)),
    }[loss]()
    return X, y


def estimator(loss, *arguments, **settings):
    if loss in ("logistic", "multinomial"):
        return pm.SparseClassifier(*arguments, **settings)
    return pm.SparseRegressor(*arguments, loss="poisson" if loss == "poisson" else "squared", **settings)


def assert_same_fit(ours, theirs):
    assert ours.alpha_ == pytest.approx(theirs.alpha_, rel=1e-5 if ours.alpha == "theory" else 1e-7)  # a rough pilot
    assert ours.gap_ <= ours.tol
    assert_allclose(ours.coef_, theirs.coef_, atol=2e-5)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-4)
    assert_array_equal(ours.coef_ != 0, theirs.coef_ != 0)


def assert_same_certificate(ours, theirs):
    assert ours.gap < 1e-7
    assert (ours.verdict, ours.unique, ours.reasons) == (theirs.verdict, theirs.unique, theirs.reasons)
    assert list(ours.supported) == list(theirs.supported)
    assert ours.margin == pytest.approx(theirs.margin, abs=1e-3)


@pytest.mark.parametrize("loss", ["squared", "several", "logistic", "multinomial", "poisson"])
@pytest.mark.parametrize("name", PENALTIES)
def test_every_penalty_and_smooth_loss(name, loss):
    X, y = data(loss)
    penalty = pm.Nuclear() if name == "nuclear" and loss in ("several", "multinomial") else PENALTIES[name]
    weights = np.random.default_rng(2).uniform(size=len(y)) * (np.arange(len(y)) % 7 > 0)
    settings = {"standardize": name in ("l1", "latent", "slope"), "tol": 1e-10}
    ours = estimator(loss, penalty, 0.04, **settings).fit(chunked(X), chunked(y), chunked(weights))
    theirs = estimator(loss, penalty, 0.04, **settings).fit(X, y, weights)
    assert_same_fit(ours, theirs)
    if loss == "squared" or (name, loss) in [("l1", "logistic"), ("nuclear", "several"), ("slope", "poisson")]:
        assert_same_certificate(pm.certify(ours, chunked(X), y), pm.certify(theirs, X, y))


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("rule", ["cv", "cv-1se", "bic", "theory"])
def test_rules(loss, rule):
    X, y = data(loss)
    groups, settings = np.arange(len(y)) // 10, {"alphas": 6, "cv": 2}
    ours = estimator(loss, None, rule, **settings).fit(chunked(X), y, groups=chunked(groups))
    assert_same_fit(ours, estimator(loss, None, rule, **settings).fit(X, y, groups=groups))


@pytest.mark.parametrize("loss", ["squared", "several", "logistic"])
def test_wide_data_go_by_working_sets_and_tiles(loss, monkeypatch):
    monkeypatch.setattr(dense, "_TILE_ROWS", 50)
    X, y = data(loss, p=600)
    name = "logistic" if loss == "logistic" else "squared"
    alphas = pm.alpha_max(chunked(X), y, loss=name) * np.array([1, 0.5, 0.1])
    ours, theirs = (pm.path(each, y, loss=name, alphas=alphas) for each in (da.from_array(X, (40, 250)), X))
    assert not ours.coefs[0].any()
    assert_allclose(ours.coefs, theirs.coefs, atol=1e-5)


@pytest.mark.parametrize("settings", [{"constraints": np.ones((1, P))}, {"noise_bound": 1.2}, {"fit_intercept": False}])
@pytest.mark.parametrize("has_gram", [True, False])
def test_constraints_and_noise_bounds(settings, has_gram, monkeypatch):
    monkeypatch.setattr(regression, "_GRAM_COLUMNS", 100 * has_gram)
    X, y = data()
    assert_same_fit(*(pm.SparseRegressor(alpha=0.1, **settings).fit(each, y) for each in (chunked(X), X)))


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_sparse_chunks(loss):
    X, y = data(loss)
    X = sp.csr_matrix(X * (np.random.default_rng(3).uniform(size=X.shape) < np.linspace(1, 0, P)))
    ours, theirs = (estimator(loss, None, 0.02, standardize=True).fit(each, y) for each in (chunked(X), X))
    assert_same_fit(ours, theirs)
    assert_same_certificate(pm.certify(ours, chunked(X), y), pm.certify(theirs, X, y))


def frame():
    X, y = data()
    table = pd.DataFrame(X[:, :4], columns=list("abcd")).assign(flat=1e9 + 0.1, y=y)
    table["site"] = np.repeat(["west", "east", "north", "alone"], [150, 150, 99, 1])  # no partition has them all
    table["grade"] = pd.Categorical(np.tile(["low", "high"], 200), ["low", "unused", "high"])
    table["y"] += 2 * (table["site"] == "east")
    return table


def test_data_frames_with_categories():
    table = frame()
    lazy = dd.from_pandas(table, npartitions=5)
    table, lazy = table[table["a"] > -1], lazy[lazy["a"] > -1]
    X, y = table.drop(columns="y"), table["y"]
    ours, theirs = pm.SparseRegressor().fit(lazy.drop(columns="y"), lazy["y"]), pm.SparseRegressor().fit(X, y)
    assert_same_fit(ours, theirs)
    assert (ours.coef_names_, ours.structure_) == (theirs.coef_names_, theirs.structure_)
    assert_array_equal(ours.feature_names_in_, X.columns)
    assert_allclose(ours.predict(lazy.drop(columns="y")), theirs.predict(X), atol=1e-6)
    assert ours.score(lazy.drop(columns="y"), lazy["y"]) == pytest.approx(theirs.score(X, y))
    assert_same_certificate(pm.certify(ours, lazy.drop(columns="y"), lazy["y"]), pm.certify(theirs, X, y))
    with pytest.raises(ValueError, match="not seen: 'south'"):
        ours.predict(lazy.drop(columns="y").assign(site="south"))


@pytest.mark.parametrize("as_frame", [False, True])
@pytest.mark.parametrize("fit", [pm.path, pm.SparseRegressor(standardize=True).fit, pm.GraphicalLasso().fit])
def test_tall_least_squares_reads_each_chunk_at_most_twice(fit, as_frame):
    (X, y), reads = data(), []

    def read(i):
        reads.append(i)
        piece = np.column_stack([X, y])[i * 100 : (i + 1) * 100]
        return pd.DataFrame(piece).add_prefix("x") if as_frame else piece

    if as_frame:
        lazy = dd.from_map(read, range(4), meta=read(0))
        given = lazy.drop(columns=f"x{P}"), lazy[f"x{P}"]
    else:
        lazy = da.concatenate([da.from_delayed(dask.delayed(read)(i), (100, P + 1), float) for i in range(4)])
        given = lazy[:, :P], lazy[:, P]
    reads.clear()
    fit(*given)
    assert set(np.bincount(reads)) <= {1, 2}


@pytest.mark.parametrize("columns", [30, 150])
def test_logistic_cross_validation_and_its_certificate_take_few_passes(columns, monkeypatch):
    X, y = data("logistic", n=3000, p=columns)
    passes, total = [], chunks.Chunks.total
    monkeypatch.setattr(chunks.Chunks, "total", lambda *arguments: passes.append(1) or total(*arguments))
    ours, theirs = (pm.SparseClassifier().fit(each, y) for each in (chunked(X, 1500), X))
    assert 0 < len(passes) <= 100
    assert_same_fit(ours, theirs)
    assert_allclose(ours.scores_, theirs.scores_, atol=1e-4)
    passes.clear()
    assert_same_certificate(pm.certify(ours, chunked(X, 1500), y), pm.certify(theirs, X, y))
    assert 0 < len(passes) <= 25


def test_nothing_that_comes_back_grows_with_the_rows(monkeypatch):
    X, y = data("logistic", n=20_000)
    sizes, total = [], chunks.Chunks.total

    def measured(*arguments):
        sizes.append(sum(map(np.size, found if isinstance(found := total(*arguments), tuple) else [found])))
        return found

    monkeypatch.setattr(chunks.Chunks, "total", measured)
    pm.path(chunked(X, 7000), y, loss="logistic", alphas=10)
    assert 0 < max(sizes) < 1000


@pytest.mark.parametrize("settings", [{"alpha": 0.1, "nodes": np.arange(P) // 2}, {}, {"alpha": "cv", "cv": 3}])
def test_graphical_lasso(settings):
    X = data()[0].cumsum(axis=1)
    weights = np.arange(len(X)) % 3
    ours, theirs = (pm.GraphicalLasso(**settings).fit(each, sample_weight=weights) for each in (chunked(X), X))
    assert ours.alpha_ == pytest.approx(theirs.alpha_)
    assert_allclose(ours.precision_, theirs.precision_, atol=1e-5)
    assert ours.score(chunked(X)) == pytest.approx(theirs.score(X))
    certificate = pm.certify(ours, chunked(X))
    assert certificate.gap < 1e-7
    assert set(pm.certify(theirs, X).supported) <= set(certificate.supported) <= set(ours.structure_)


def test_the_graph_rule_theory_is_close_to_that_in_memory():
    X = data()[0]
    ours, theirs = (pm.GraphicalLasso("theory").fit(each) for each in (chunked(X), X))
    assert ours.alpha_ == pytest.approx(theirs.alpha_, rel=0.1)


def test_stability_and_the_supported_model():
    X, y = data()
    ours, theirs = (pm.stability(pm.SparseRegressor(pm.SLOPE()), each, y, subsamples=10) for each in (chunked(X), X))
    assert_array_equal(ours.frequencies, theirs.frequencies)
    ours, theirs = (pm.SupportedModel().fit(each, y) for each in (chunked(X), X))
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-7)


def test_bad_input_is_named():
    X, y = data()
    with pytest.raises(ValueError, match="absolute loss needs X in memory"):
        pm.SparseRegressor(loss="absolute").fit(chunked(X), y)
    with pytest.raises(ValueError, match="mixed model needs X in memory"):
        pm.MixedGraphicalModel().fit(chunked(X))
    with pytest.raises(ValueError, match="400 rows but y has 399"):
        pm.path(chunked(X), y[1:])
    with pytest.raises(ValueError, match="1 axes"):
        pm.path(chunked(y), y)
    with pytest.raises(ValueError, match="constant column.*Drop 'flat'"):
        pm.GraphicalLasso().fit(dd.from_pandas(frame().iloc[:, :5], npartitions=3))
    X[300, 4] = np.nan
    with pytest.raises(ValueError, match="NaN in column 4, row 300"):
        pm.path(chunked(X), y)
    with pytest.raises(ValueError, match="NaN in column 4, row 300"):
        pm.path(chunked(X), y, sample_weight=np.arange(400) % 2)


def test_rows_that_move_between_passes_are_refused():
    lazy = dd.from_pandas(frame(), npartitions=2).map_partitions(lambda piece: piece.sample(frac=1))
    with pytest.raises(ValueError, match="another order"):
        pm.path(lazy[["a", "b"]], lazy["y"])


def test_dask_is_not_needed_otherwise(monkeypatch):
    monkeypatch.setitem(sys.modules, "dask", None)
    assert pm.SparseRegressor().fit(*data()).gap_ < 1e-8


def test_arrays_from_a_shuffled_frame_are_refused_until_it_is_persisted():
    lazy = dd.from_pandas(frame(), npartitions=4).shuffle("site")
    for X in lazy[["a", "b"]], lazy[["a", "b"]].values:
        with pytest.raises(ValueError, match="another order"):
            pm.path(X, lazy["y"].values)
    lazy, table = lazy.persist(), frame()
    X, y = lazy[["a", "b"]].values, lazy["y"].values
    model, expected = pm.SparseRegressor(alpha=0.1).fit(X, y), pm.SparseRegressor(alpha=0.1)
    assert_same_fit(model, expected.fit(table[["a", "b"]], table["y"]))
    assert model.score(X, y) == pytest.approx(expected.score(table[["a", "b"]], table["y"]))


def test_graph_folds_that_repeat_rows(rng):
    X, train = data()[0].cumsum(axis=1), rng.integers(300, size=400)
    model = pm.GraphicalLasso("cv", cv=[(train, np.arange(300, 400))])
    assert_allclose(model.fit(chunked(X)).scores_, model.fit(X).scores_, rtol=1e-4)
