"""The quantile, Huber, Tweedie and negative binomial losses, against independent solvers and closed forms."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from oracle import Oracle, group, l1, owl, simulate
from pytest import approx
from scipy import stats
from scipy.optimize import minimize
from sklearn.base import clone
from sklearn.linear_model import QuantileRegressor, TweedieRegressor

import parsimon as pm

DISJOINT, OVERLAPPING = [[0, 1, 2], [3, 4], [5, 6, 7]], [[0, 1, 2], [2, 3, 4], [4, 5, 6, 7]]
ROWS = np.random.default_rng(1).normal(size=(10, 8))
PENALTIES = {
    "l1": (pm.L1([0, *range(1, 8)]), l1(np.arange(8))),
    "elastic-net": (pm.L1(l1_ratio=0.5), l1(ratio=0.5)),
    "oscar": (pm.OSCAR(), owl(pm.OSCAR().weights_for(8))),
    "sparse-group": (pm.Group(DISJOINT, l1_ratio=0.5), group(DISJOINT, ratio=0.5)),
    "overlap": (pm.Group(OVERLAPPING, overlap="sum"), group(OVERLAPPING)),
    "fused": (pm.Fused(), lambda coef: cp.norm1(cp.diff(coef))),
    "trend": (pm.Trend(order=1), lambda coef: cp.norm1(cp.diff(coef, 2))),
    "analysis": (pm.Analysis(ROWS), lambda coef: cp.norm1(ROWS @ coef)),
    "nuclear": (pm.Nuclear((2, 4)), lambda coef: cp.normNuc(cp.reshape(coef, (2, 4), order="C"))),
}
LOSSES = {
    "quantile": (pm.Quantile(0.8), lambda y, eta: cp.maximum(0.8 * (y - eta), 0.2 * (eta - y))),
    "huber": (pm.Huber(0.4), lambda y, eta: cp.huber(y - eta, 0.4) / 2),
    "tweedie": (pm.Tweedie(1.3), lambda y, eta: cp.exp(0.7 * eta) / 0.7 + cp.multiply(y, cp.exp(-0.3 * eta)) / 0.3),
    "negative-binomial": (
        pm.NegativeBinomial(2.0),
        lambda y, eta: cp.multiply(y + 2, cp.logistic(eta - np.log(2))) - cp.multiply(y, eta),
    ),
}


def counts(rng, n, p, theta, offset=0.0):
    X = rng.normal(size=(n, p))
    return X, rng.negative_binomial(theta, theta / (theta + np.exp(1 + offset + X[:, :2] @ [0.6, -0.6])))


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize(("n", "storage"), [(7, np.asarray), (50, sp.csc_array)])
def test_paths_agree_with_cvxpy(rng, name, penalty, n, storage):
    (loss, rows), (penalty, expression) = LOSSES[name], PENALTIES[penalty]
    X, y = simulate(rng, "squared" if loss.is_residual else "poisson", n, 8)
    y, offset = y + 0.5 * (n < 10), rng.normal(size=n) / 3
    options = {"penalty": penalty, "loss": loss, "sample_weight": rng.uniform(0.5, 2, n), "offset": offset}
    path = pm.path(storage(X), y, alphas=pm.alpha_max(X, y, **options) * np.array([1, 0.5, 0.02]), **options)
    assert path.gaps.max() <= 1e-8
    oracle = Oracle(X, y, lambda y, eta: rows(y, eta + offset[:, None]), expression, weights=options["sample_weight"])
    oracle.assert_solves(path)


@pytest.mark.parametrize("name", LOSSES)
def test_constraints_agree_with_cvxpy(rng, name):
    loss, rows = LOSSES[name]
    X, y = simulate(rng, "poisson", 40, 8)
    oracle = Oracle(X, y, rows, l1())
    path = pm.path(X, y, loss=loss, constraints=(np.ones((1, 8)), [0.5]), alphas=[0.1, 0.01])
    oracle.assert_solves(path, [cp.sum(oracle.coef) == 0.5])


@pytest.mark.parametrize("name", LOSSES)
def test_the_gap_bounds_what_a_wrong_fit_loses(rng, name):
    loss, rows = LOSSES[name]
    X, y = simulate(rng, "poisson", 60, 8)
    model, oracle = pm.SparseRegressor(alpha=0.02, loss=loss).fit(X, y), Oracle(X, y, rows, l1())
    model.coef_ = model.coef_ * 1.1
    lost = oracle.value(model.coef_, model.intercept_, 0.02) - oracle.solve(0.02)
    assert pm.certify(model, X, y).gap * model.problem(X, y).engine.empty.scale >= lost - 1e-8 > 0


@pytest.mark.parametrize("q", [0.02, 0.5, 0.9])
@pytest.mark.parametrize(("n", "p"), [(1500, 6), (40, 300)])
@pytest.mark.parametrize("is_tied", [False, True])
def test_quantile_paths_match_scikit_learn(rng, q, n, p, is_tied):
    X, y = simulate(rng, "squared", n, p)
    X[:, 4], X[:, 5], y[:3] = X[:, 0], np.arange(n) < 3, y[:3] + 1e3
    X, y = (X.round(), y.round()) if is_tied else (X, y)
    alphas = np.array([0.05, 0.01, 1e-4])
    path = pm.path(X, y, loss=pm.Quantile(q), alphas=alphas)
    assert path.gaps.max() <= 1e-10

    def objective(coef, intercept, alpha):
        residuals = y - X @ coef - intercept
        return np.mean(residuals * (q - (residuals < 0))) + alpha * np.abs(coef).sum()

    for alpha, coef, intercept in zip(alphas, path.coefs, path.intercepts, strict=True):
        theirs = QuantileRegressor(quantile=q, alpha=alpha).fit(X, y)
        assert objective(coef, intercept, alpha) == approx(objective(theirs.coef_, theirs.intercept_, alpha), abs=1e-9)
        assert np.abs(coef[coef != 0]).min(initial=1) > 1e-9


def test_absolute_loss_is_twice_the_medians(rng):
    X, y = simulate(rng, "squared", 81, 10)
    median, absolute = (pm.path(X, y, loss=loss, alphas=10) for loss in (pm.Quantile(0.5), "absolute"))
    assert absolute.alphas == approx(2 * median.alphas) and absolute.coefs == approx(median.coefs)


@pytest.mark.parametrize("q", [0.1, 0.9])
def test_the_theory_rule_knows_a_quantiles_noise(rng, q):
    X, y = rng.normal(size=(2000, 20)), rng.normal(size=2000)
    ours, median = (pm.SparseRegressor(alpha="theory", loss=pm.Quantile(each)).fit(X, y) for each in (q, 0.5))
    assert ours.alpha_ / median.alpha_ == approx(np.sqrt(q * (1 - q)) / 0.5, rel=0.1)


@pytest.mark.parametrize("power", [1, 1 + 1e-9, 1.5, 2 - 1e-9, 2])
def test_tweedie_matches_scikit_learn(rng, power):
    X, y = counts(rng, 200, 4, 2.0)
    y = y + 0.5 * (power > 1.9)
    ours = pm.SparseRegressor(alpha=0, loss=pm.Tweedie(power)).fit(X, y)
    theirs = TweedieRegressor(power=round(power, 3), alpha=0, link="log", solver="newton-cholesky", tol=1e-12)
    assert ours.predict(X) == approx(theirs.fit(X, y).predict(X), rel=1e-6)


def test_theta_is_near_its_maximum_likelihood_estimate(rng):
    offset = rng.normal(size=2000)
    X, y = counts(rng, 2000, 3, 1.5, offset)
    model = pm.SparseRegressor(alpha=0, loss="negative-binomial").fit(X, y, offset=offset)

    def misfit(values):
        mean, theta = np.exp(X @ values[:3] + values[3] + offset), np.exp(values[4])
        return -stats.nbinom.logpmf(y, theta, theta / (theta + mean)).mean()

    best = minimize(misfit, np.zeros(5)).x
    assert model.loss_.theta == approx(np.exp(best[4]), rel=0.01) and model.coef_ == approx(best[:3], abs=1e-3)


@pytest.mark.parametrize("p", [5, 500])
def test_estimates_see_past_the_signal(rng, p):
    X, y = counts(rng, 400, p, 3.0)
    assert 2 < pm.SparseRegressor(alpha=0.1, loss="negative-binomial").fit(X, y).loss_.theta < 4.5
    y = X[:, :3] @ [30, -20, 10] + 2 * rng.normal(size=400) + 1e6 * (np.arange(400) < 8)
    assert pm.SparseRegressor(alpha=0.1, loss="huber").fit(X, y).loss_.delta == approx(2 * 1.345, rel=0.25)


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_huber_follows_the_units_of_y(base, unit):
    X, y = base
    model, scaled = (pm.SparseRegressor(alpha="ebic", loss="huber").fit(X, y * each) for each in (1, unit))
    assert scaled.loss_.delta == approx(unit * model.loss_.delta) and scaled.coef_ / unit == approx(model.coef_)
    assert pm.certify(scaled, X, unit * y).supported.tolist() == pm.certify(model, X, y).supported.tolist()


@pytest.mark.parametrize("name", ["huber", "negative-binomial"])
def test_an_estimate_is_saved_and_stands_on_other_rows(rng, tmp_path, name):
    X, y = counts(rng, 200, 6, 2.0)
    model = pm.SparseRegressor(alpha=0.05, loss=name).fit(X, y)
    pm.save(model, tmp_path / "model")
    loaded = pm.load(tmp_path / "model")
    assert loaded.loss == name and loaded.loss_.get_params() == model.loss_.get_params()
    assert loaded.restore(X[:50], y[:50])[0].loss.get_params() == model.loss_.get_params()
    assert pm.SparseRegressor(alpha=0.05, loss=model.loss_).fit(X, y).coef_ == approx(model.coef_)
    assert pm.certify(loaded, X, y).gap <= 1e-8


@pytest.mark.parametrize("name", ["huber", "negative-binomial"])
def test_a_fold_estimates_from_its_own_rows(rng, name):
    X, y = counts(rng, 200, 6, 2.0)
    y[150:] *= 20
    model = pm.SparseRegressor(alpha=0.05, loss=name)
    fold = model.problem(X, y).on(np.arange(150))
    assert fold.loss.get_params() == approx(model.fit(X[:150], y[:150]).loss_.get_params())


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_is_a_parameter_object(name):
    loss = LOSSES[name][0]
    ((parameter, value),) = loss.get_params().items()
    model = clone(pm.SparseRegressor(loss=loss)).set_params(**{f"loss__{parameter}": 0.25})
    assert repr(model.loss) == f"{type(loss).__name__}({parameter}=0.25)" and getattr(loss, parameter) == value


@pytest.mark.parametrize(
    ("loss", "y", "message"),
    [
        (pm.Quantile(1), 1, "q must be a number strictly between 0 and 1; got 1"),
        (pm.Quantile([0.1, 0.9]), 1, "q must be a number"),
        (pm.Huber(0), 1, "delta must be a number above 0"),
        (pm.NegativeBinomial(np.inf), 1, "theta must be a number above 0"),
        (pm.Tweedie(3), 1, "power must be a number between 1 and 2"),
        (pm.Tweedie(1.5), -1, r"a negative value \(-1 in row 0\)"),
        (pm.Tweedie(2), 0, "not positive"),
        (pm.Tweedie(1.5), 0, "Every value in y is zero"),
        ("negative-binomial", -1, "a negative count"),
        ("negative-binomial", 0, "Every value in y is zero"),
        ("quantile", 1, r"Quantile\(q\)"),
        (pm.Huber, 1, r"Huber\(\)"),
    ],
)
def test_bad_parameters_and_targets_are_named(base, loss, y, message):
    with pytest.raises(ValueError, match=message):
        pm.SparseRegressor(loss=loss).fit(base[0], np.full(100, y))


@pytest.mark.parametrize("loss", ["huber", "negative-binomial", pm.Tweedie(1.5), pm.Quantile(0.3)])
def test_only_smooth_losses_run_on_dask(rng, loss):
    array = pytest.importorskip("dask.array")
    X, y = counts(rng, 300, 5, 2.0)
    model, chunked = pm.SparseRegressor(loss=loss, alphas=8, cv=2), array.from_array(X, (100, 5))
    if getattr(loss, "is_smooth", True):
        assert clone(model).fit(chunked, y).coef_ == approx(model.fit(X, y).coef_, abs=1e-5)
    else:
        with pytest.raises(ValueError, match="quantile loss needs X in memory"):
            model.fit(chunked, y)


@pytest.mark.parametrize("q", [0.1, 0.9])
def test_the_verdict_finds_what_moves_an_outer_quantile_and_not_what_spreads_y(rng, q):
    X = rng.normal(size=(3000, 6))
    y = 0.5 * X[:, 0] + np.exp(X[:, 1] / 2) * (rng.normal(size=3000) - stats.norm.ppf(q))
    model = pm.SparseRegressor(alpha=1e-4, loss=pm.Quantile(q)).fit(X, y)
    assert 1 in model.structure_ and pm.certify(model, X, y).supported.tolist() == [0]


def test_a_fine_path_on_many_rows_agrees_with_lone_fits(rng):
    X, y = simulate(rng, "squared", 8000, 5)
    path = pm.path(X, y, loss=pm.Quantile(0.7), alphas=40)
    for i in 3, 39:
        lone = pm.SparseRegressor(alpha=path.alphas[i], loss=pm.Quantile(0.7), tol=1e-11).fit(X, y)
        assert path.coefs[i] == approx(lone.coef_, abs=1e-5)
