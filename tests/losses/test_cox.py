"""The partial likelihood against its definition, and penalised fits against CVXPY."""

import cvxpy as cp
import numpy as np
import oracle
import pytest
import scipy.sparse as sp
from pytest import approx
from survival import partial_likelihood, simulate

import parsimon as pm
from parsimon.data import block

each_rule = pytest.mark.parametrize("ties", ["efron", "breslow"])


def bound(rng, ties, n=40):
    _, y = simulate(rng, n, 3, grain=0.3)
    rows = {"weights": rng.uniform(0.2, 2, n), "strata": rng.integers(3, size=n), "offset": rng.normal(size=n)}
    return pm.Cox(ties).on(y, *rows.values()), y, rows, rng.normal(size=(1, 1, n))


@each_rule
@pytest.mark.parametrize("spread", [1, 2000])
def test_the_value_is_the_partial_likelihood_however_far_apart_the_risks_are(rng, ties, spread):
    loss, y, rows, eta = bound(rng, ties)
    wanted = partial_likelihood(cp.Constant(spread * eta[0, 0]), y, ties, **rows).value
    assert loss.partial(spread * eta).values[0] == approx(wanted, rel=1e-12)


@each_rule
def test_the_derivative_and_every_form_of_the_hessian_match_differences(rng, ties, monkeypatch):
    loss, _, _, eta = bound(rng, ties)
    steps = np.eye(40)[:, None]
    (up, up_slopes), (down, down_slopes) = (loss.evaluate(eta + h * steps) for h in (1e-6, -1e-6))
    derivative, hessian = loss.evaluate(eta)[1], (up_slopes - down_slopes)[:, 0] / 2e-6
    assert derivative[0, 0] == approx((up - down) / 2e-6, abs=1e-8)
    curvature = loss.curvature(eta, derivative)
    assert curvature.times(steps)[:, 0] == approx(hessian, abs=1e-8)
    columns = block.Block(np.eye(40), np.arange(40), 1)
    assert columns.gram(curvature) == approx(hessian, abs=1e-8)
    assert columns.squared_norms(curvature) == approx(hessian.diagonal(), abs=1e-8)
    monkeypatch.setattr(block, "_FILLED_ENTRIES", 0)
    sparse = sp.random_array((500, 40), density=0.1, format="csr", rng=rng)
    assert block.Block(sparse, np.arange(500), 1).gram(curvature) == approx(sparse @ hessian @ sparse.T, abs=1e-7)


@each_rule
def test_the_divergence_bounds_the_conjugates_gap(rng, ties):
    """At the slope of another point, the conjugate is known without a formula."""
    loss, _, _, eta = bound(rng, ties)
    for distance in 1e-4, 1e-2, 0.1, 0.3, 1, 3:
        near = eta + distance * rng.normal(size=eta.shape)
        (value, derivative), (there, slope) = loss.evaluate(eta), loss.evaluate(near)
        exact = (value - there)[0] - np.vdot(slope, eta - near)
        found = loss.divergence(eta, derivative, slope - derivative)[0]
        assert exact - 1e-14 <= found and (distance > 0.1 or found <= 3 * exact)


@each_rule
def test_the_divergence_at_a_fraction_of_the_slopes_bounds_the_conjugates_gap(rng, ties):
    loss, y, rows, eta = bound(rng, ties, n=20)
    (value,), dual, divergence = loss.at_best_intercept(eta)
    other = cp.Variable(20)
    for factor in 0.99, 0.9, 0.3:
        slopes = factor * dual[0, 0]
        conjugate = -oracle.minimise(partial_likelihood(other, y, ties, **rows) - slopes @ other, [cp.abs(other) <= 30])
        exact = value + conjugate - slopes @ eta[0, 0]
        assert exact - 1e-8 <= divergence(np.array([factor]))[0] <= 5 * exact


def test_a_dual_point_that_moves_events_between_strata_is_infeasible(rng):
    loss, _, rows, eta = bound(rng, "efron")
    derivative = loss.evaluate(eta)[1]
    change = 1e-6 * loss.curvature(eta, derivative).diagonal * (rows["strata"] == 0)
    assert loss.divergence(eta, derivative, change[None])[0] == np.inf


def assert_solves(X, y, penalty, expression, ties="efron", constraints=None, standardize=False, **rows):
    dense = X.toarray() if sp.issparse(X) else X
    coef, weights = cp.Variable((X.shape[1], 1)), rows.get("sample_weight", np.ones(len(y)))
    sd = np.sqrt(np.cov(dense.T, aweights=weights, ddof=0).diagonal()) if standardize else np.ones(X.shape[1])
    loss = partial_likelihood(dense @ coef[:, 0], y, ties, weights, rows.get("strata"), rows.get("offset"))
    given = {"penalty": penalty, "loss": pm.Cox(ties), "constraints": constraints, "standardize": standardize}
    path = pm.path(X, y, alphas=[0.05, 0.005], **given, **rows)
    assert path.gaps.max() <= 1e-8 and not path.intercepts.any()
    for alpha, found in zip(path.alphas, path.coefs, strict=True):
        objective = loss + alpha * expression(cp.multiply(sd[:, None], coef))
        best = oracle.minimise(objective, [] if constraints is None else [constraints[0] @ coef == constraints[1]])
        coef.value = found[:, None]
        assert objective.value == approx(best, abs=2e-7)


D = np.random.default_rng(0).normal(size=(11, 8))
GROUPS, OVERLAPPING, WEIGHTS = [[0, 1, 2], [3, 4], [5, 6, 7]], [[0, 1, 2, 3], [2, 3, 4, 5], [5, 6, 7]], np.arange(8.0)
PENALTIES = {
    "l1": (pm.L1(), oracle.l1()),
    "unpenalised": (pm.L1(weights=WEIGHTS / 4), oracle.l1(WEIGHTS / 4)),
    "elastic net": (pm.L1(l1_ratio=0.5), oracle.l1(ratio=0.5)),
    "ridge": (pm.L1(l1_ratio=0), oracle.l1(ratio=0)),
    "group": (pm.Group(GROUPS, l1_ratio=0.3), oracle.group(GROUPS, ratio=0.3)),
    "overlap": (pm.Group(OVERLAPPING, overlap="sum"), oracle.group(OVERLAPPING)),
    "owl": (pm.OWL(WEIGHTS[::-1] / 4), oracle.owl(WEIGHTS[::-1] / 4)),
    "fused": (pm.Fused(), lambda coef: cp.norm1(cp.diff(coef))),
    "trend": (pm.Trend(1), lambda coef: cp.norm1(cp.diff(coef, 2))),
    "analysis": (pm.Analysis(D), lambda coef: cp.norm1(D @ coef)),
    "nuclear": (pm.Nuclear((2, 4)), lambda coef: cp.normNuc(cp.reshape(coef, (2, 4), order="C"))),
}


@pytest.mark.parametrize("name", PENALTIES)
def test_each_penalty_agrees_with_cvxpy(rng, name):
    assert_solves(*simulate(rng, 40, 8, grain=0.2), *PENALTIES[name])


@each_rule
def test_strata_weights_offsets_and_constraints_agree_with_cvxpy(rng, ties):
    X, y = simulate(rng, 40, 8, grain=0.2)
    rows = {"sample_weight": rng.uniform(0.2, 2, 40), "strata": rng.integers(3, size=40), "offset": rng.normal(size=40)}
    assert_solves(X * WEIGHTS + X + 100, y, *PENALTIES["l1"], ties, standardize=True, **rows)
    assert_solves(sp.csr_array(X * (X > 0.5)), y, *PENALTIES["l1"], ties, (np.ones((1, 8)), 0.5), **rows)


@pytest.mark.parametrize("name", ["l1", "ridge"])
def test_a_wide_design_agrees_with_cvxpy(rng, name):
    assert_solves(*simulate(rng, 25, 70), *PENALTIES[name])


@pytest.mark.parametrize("name", ["l1", "group", "fused"])
def test_bounds_and_an_adjusted_column_agree_with_cvxpy(rng, name):
    (X, y), (penalty, expression), coef = simulate(rng, 40, 9, grain=0.2), PENALTIES[name], cp.Variable((9, 1))
    model = pm.SparseSurvival(penalty, 0.02, adjust=[8], bounds=(np.append(np.zeros(8), -np.inf), 0.5)).fit(X, y)
    objective = partial_likelihood(X @ coef[:, 0], y) + 0.02 * expression(coef[:8])
    best = oracle.minimise(objective, [coef[:8] >= 0, coef <= 0.5])
    coef.value = model.coef_[:, None]
    assert objective.value == approx(best, abs=2e-7) and model.coef_[:8].min() == 0 and model.coef_.max() <= 0.5


def test_sparse_columns_that_are_too_many_to_fill_give_the_same_path(rng, monkeypatch):
    X, y = simulate(rng, 600, 200, density=0.05)
    wanted = pm.path(X, y, loss="cox", alphas=np.geomspace(1e-2, 1e-3, 5))
    monkeypatch.setattr(block, "_FILLED_ENTRIES", 0)
    found = pm.path(sp.csc_array(X), y, loss="cox", alphas=wanted.alphas)
    assert found.gaps.max() <= 1e-8 and found.coefs == approx(wanted.coefs, abs=1e-4)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("steps", [1, 2, 3])
def test_the_gap_of_a_fit_that_was_cut_short_is_a_finite_bound(rng, steps):
    X, y = simulate(rng, 80, 10)
    rough, exact = (pm.SparseSurvival(alpha=0.01, max_iter=most).fit(X, y) for most in (steps, 1000))
    empty, worse, best = (
        partial_likelihood(cp.Constant(X @ coef), y).value + 0.01 * np.abs(coef).sum()
        for coef in (np.zeros(10), rough.coef_, exact.coef_)
    )
    assert (worse - best) / empty - 1e-14 <= rough.gap_ < 1


@pytest.mark.parametrize("size", [60, 1e5, -60])
@pytest.mark.parametrize("weights", [None, [1, 1, 0, 1, 1]])
def test_an_outlier_at_the_first_event_leaves_a_small_gap(rng, size, weights):
    X, y = simulate(rng, 3000, 5)
    X[0, 0], y[0] = size, (0, 1)
    model = pm.SparseSurvival(pm.L1(weights), alpha=0.01).fit(X, y)
    assert model.gap_ <= 1e-8 and model.coef_[0] > 0.5


def test_a_path_keeps_its_gaps_where_the_fit_all_but_orders_the_events(rng):
    X, y = simulate(rng, 120, 70)
    assert pm.path(X, y, loss="cox", alphas=np.geomspace(0.1, 1e-4, 40), tol=1e-4).gaps.max() <= 1e-4


def test_counts_are_repeated_rows_under_efrons_rule(rng):
    (X, y), counts = simulate(rng, 50, 4, grain=0.3), rng.integers(4, size=50)
    counted = pm.SparseSurvival(alpha=0.01, frequency_weights=True).fit(X, y, sample_weight=counts)
    repeated = pm.SparseSurvival(alpha=0.01).fit(X.repeat(counts, axis=0), y.repeat(counts, axis=0))
    assert counted.coef_ == approx(repeated.coef_, abs=1e-6)
    assert counted.predict_survival(X).to_numpy() == approx(repeated.predict_survival(X).to_numpy(), abs=1e-6)
    with pytest.raises(ValueError, match="ties='breslow'"):
        counted.fit(X, y, sample_weight=counts * 10**9)


def test_matched_pairs_give_the_ratio_of_discordant_pairs():
    is_exposed = np.array([[1, 0]] * 30 + [[0, 1]] * 10 + [[1, 1]] * 7).reshape(-1, 1)
    y = np.tile([[1, 1], [1, 0]], (47, 1))
    model = pm.SparseSurvival(alpha=0).fit(is_exposed, y, strata=np.arange(94) // 2)
    assert model.coef_ == approx([np.log(3)])
