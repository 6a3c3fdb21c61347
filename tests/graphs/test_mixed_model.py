import itertools

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import entr, logsumexp, softmax
from sklearn.utils.estimator_checks import check_estimator

import parsimon as pm
from parsimon.graphs.mixed import joint, pseudo
from parsimon.graphs.mixed.softmax import mixture_entropy, softmax_rows

both = pytest.mark.parametrize("likelihood", ["pseudo", "exact"])


def frame(rng, n, levels):
    """A chain of columns. One with 0 levels is continuous."""
    Z = rng.normal(size=(n, len(levels)))
    for j in range(1, len(levels)):
        Z[:, j] += 0.8 * Z[:, j - 1]
    columns = [
        pd.qcut(z, np.linspace(0, 1, k + 1) ** 1.3, list("abcdefgh")[:k]) if k else z * (j + 1) + j
        for j, (z, k) in enumerate(zip(Z.T, levels, strict=True))
    ]
    return pd.DataFrame({f"v{j}": column for j, column in enumerate(columns)})


def expand(X):
    """The indicators, and each column's places among them and its calibration."""
    parts = [pd.get_dummies(X[name], dtype=float) if X[name].dtype == "category" else X[[name]] for name in X]
    ends = np.cumsum([part.shape[1] for part in parts])
    places = [slice(end - part.shape[1], end) for part, end in zip(parts, ends, strict=True)]
    return np.hstack(parts), places, [np.sqrt(part.var(ddof=0).sum()) for part in parts]


def penalty(J, places, t, norm=np.linalg.norm):
    return sum(t[u] * t[v] * norm(J[places[u], places[v]], "fro") for u, v in itertools.combinations(range(len(t)), 2))


def oracle(X, alpha, likelihood):
    """In the plain indicators, with no contrasts. The exact likelihood is for columns that are all categorical."""
    E, places, t = expand(X)
    J, h = cp.Variable((E.shape[1],) * 2, symmetric=True), cp.Variable(E.shape[1])
    constraints, loss = [J[own, own] == 0 for own in places if own.stop - own.start > 1], 0
    if likelihood == "exact":
        states = np.array([np.concatenate(s) for s in itertools.product(*(np.eye(p.stop - p.start) for p in places))])
        logits = cp.sum(cp.multiply(states @ J, states), axis=1) / 2 + states @ h
        loss = cp.log_sum_exp(logits) - cp.trace(J @ (E.T @ E)) / (2 * len(E)) - h @ E.mean(0)
    for own in places if likelihood == "pseudo" else ():
        eta = E @ J[:, own] + h[own][None]
        if own.stop - own.start == 1:
            precision = -J[own.start, own.start]
            loss += (cp.quad_over_lin(eta, precision) / len(E) - cp.log(precision) + np.log(2 * np.pi)) / 2
        else:
            loss += (cp.sum(cp.log_sum_exp(eta, axis=1)) - cp.sum(cp.multiply(E[:, own], eta))) / len(E)
    return cp.Problem(cp.Minimize(loss + alpha * penalty(J, places, t, cp.norm)), constraints).solve(cp.CLARABEL)


def objective(model, X):
    return -model.score(X) + model.alpha_ * penalty(model.couplings_.to_numpy(), *expand(X)[1:])


@pytest.mark.parametrize(
    ("likelihood", "levels"),
    [("pseudo", [0, 3, 0, 2]), ("pseudo", [2, 2, 2, 2]), ("exact", [3, 2, 4]), ("exact", [2, 2, 2, 2])],
)
@pytest.mark.parametrize("alpha", [0.2, 0.02])
def test_agrees_with_cvxpy(rng, likelihood, levels, alpha):
    X = frame(rng, 60, levels)
    model = pm.MixedGraphicalModel(alpha, likelihood=likelihood).fit(X)
    assert objective(model, X) == pytest.approx(oracle(X, alpha, likelihood), abs=2e-6)


def test_with_numbers_alone_the_exact_likelihood_is_the_graphical_lasso(rng):
    X = frame(rng, 50, [0] * 7)
    mixed, gaussian = pm.MixedGraphicalModel(0.1, likelihood="exact").fit(X), pm.GraphicalLasso(0.1).fit(X)
    np.testing.assert_allclose(-mixed.couplings_, gaussian.precision_, atol=1e-6)
    pd.testing.assert_frame_equal(mixed.edges_, gaussian.edges_, atol=1e-6)
    assert mixed.score(X) == pytest.approx(gaussian.score(X))


def model_moments(model, X):
    """log Z and the second moments of the indicators, from `couplings_` and `fields_` by brute force."""
    J, h, places = model.couplings_.to_numpy(), model.fields_.to_numpy(), expand(X)[1]
    options = [np.eye(p.stop - p.start) if p.stop - p.start > 1 else np.zeros((1, 1)) for p in places]
    states, x = (
        np.array([np.concatenate(s) for s in itertools.product(*options)]),
        [p.start for p in places if p.stop - p.start == 1],
    )
    covariance, pull = np.linalg.inv(-J[np.ix_(x, x)]), states @ J[:, x] + h[x]
    logits = ((states @ J * states).sum(1) + (pull @ covariance * pull).sum(1)) / 2 + states @ h
    states[:, x] = pull @ covariance
    moments = (states.T * softmax(logits)) @ states
    moments[np.ix_(x, x)] += covariance
    return logsumexp(logits) + np.linalg.slogdet(2 * np.pi * covariance)[1] / 2, softmax(logits) @ states, moments


def test_the_exact_mixed_fit_matches_moments_to_within_its_penalty(rng):
    X = frame(rng, 200, [0, 3, 0, 2, 0, 4])
    model = pm.MixedGraphicalModel(0.08, likelihood="exact").fit(X)
    (E, places, t), J, (log_z, mean, moments) = expand(X), model.couplings_.to_numpy(), model_moments(model, X)
    np.testing.assert_allclose(mean, E.mean(0), atol=1e-6)
    assert model.score(X) == pytest.approx(np.mean((E @ J * E).sum(1) / 2 + E @ model.fields_) - log_z)
    for u, v in itertools.combinations(range(6), 2):
        block, excess = J[places[u], places[v]], (E.T @ E / 200 - moments)[places[u], places[v]] / (0.08 * t[u] * t[v])
        if block.any():
            np.testing.assert_allclose(excess, block / np.linalg.norm(block), atol=1e-5)
        assert np.linalg.norm(excess) <= 1 + 1e-5 and block.any() == ((f"v{u}", f"v{v}") in model.structure_)


def test_value_t9(rng):
    problem = pm.MixedGraphicalModel(likelihood="exact").problem(frame(rng, 50, [3, 3])).engine
    fisher = problem.objective.everything.model(np.zeros(8)).gram
    assert problem.objective.size == np.linalg.matrix_rank(fisher) == 8
    X = frame(rng, 50, [0, 2])
    model, row = pm.MixedGraphicalModel(0.1).fit(X), pd.DataFrame({"v0": [1.0], "v1": ["a"]})
    couplings, fields = np.array([[-2, 1, -1], [1, 0, 0], [-1, 0, 0]]), np.array([0.5, 0.3, -0.3])
    model._matrix = model._coding.from_centred(couplings, fields + couplings @ model.result_.means)
    assert -model.score(row, likelihood="exact") == pytest.approx(0.922200, abs=1e-6)
    assert -model.score(row) == pytest.approx(0.706510, abs=1e-6)
    assert 0.3 - model.score(row.assign(v0=0.0), likelihood="exact") == pytest.approx(1.722200, abs=1e-6)  # log Z


@both
def test_gradient_and_hessian_by_differences(rng, likelihood):
    objective = (
        pm.MixedGraphicalModel(likelihood=likelihood)
        .problem(frame(rng, 40, [0, 3, 2, 0, 4]), sample_weight=rng.random(40))
        .engine.objective
    )
    whole, coef = objective.everything, 0.1 * rng.normal(size=objective.size)
    ups, downs = ([whole.evaluate(coef + sign * step) for step in 1e-5 * np.eye(len(coef))] for sign in (1, -1))
    slopes = [np.array([(up[k] - down[k]) / 2e-5 for up, down in zip(ups, downs, strict=True)]) for k in (0, 1)]
    np.testing.assert_allclose(whole.evaluate(coef)[1], slopes[0], atol=1e-7)
    np.testing.assert_allclose(whole.model(coef).gram, slopes[1], atol=1e-7)
    np.testing.assert_allclose(whole.model(coef).norms ** 2, slopes[1].diagonal(), atol=1e-7)


def test_the_vectorised_softmax_and_entropy(rng):
    logits, weights = rng.normal(size=(3, 2, 101)) * np.array([1, 100, 1000])[:, None, None], rng.random(101)
    full = np.concatenate([np.zeros((3, 1, 101)), logits], axis=1)
    total = softmax_rows(logits, weights, *np.empty((2, 101)))
    assert total == pytest.approx(logsumexp(full, axis=1).sum(0) @ weights, rel=1e-14)
    np.testing.assert_allclose(logits, softmax(full, axis=1)[:, 1:], rtol=1e-12, atol=1e-290)
    entropy = mixture_entropy(logits, np.ones(3), np.zeros((3, 2)), logits, 0.5, weights, np.empty((2, 101)))
    assert entropy == pytest.approx(entr(softmax(full, axis=1)).sum((0, 1)) @ weights, rel=1e-12)


@settings(max_examples=25)
@given(
    st.integers(0, 10**6),
    st.integers(12, 80),
    st.lists(st.sampled_from([0, 0, 2, 3, 5]), min_size=1, max_size=5),
    st.floats(-3, 0),
    st.sampled_from(["pseudo", "exact"]),
)
def test_the_gap_bounds_the_excess_at_any_point(seed, n, levels, log_alpha, likelihood):
    rng = np.random.default_rng(seed)
    X, alpha = frame(rng, n, levels), 10**log_alpha
    model = pm.MixedGraphicalModel(alpha, likelihood=likelihood).fit(X)
    restored, point = model.restore(X)
    problem = restored.engine
    whole, term = problem.objective.everything, problem.composite.term
    best = whole.coefficients(point.values.parameters)
    assert problem.gap(best, alpha) <= 1e-8
    for size in (1e-1, 1e-3, 1e-5) if term.count else ():
        coef = best + size * rng.normal(size=len(best)) * (best != 0)
        values = [whole.evaluate(point)[0] + alpha * term.value(point) for point in (coef, best)]
        assert -1e-8 <= (values[0] - values[1]) / len(levels) <= problem.gap(coef, alpha) + 1e-13


@both
def test_paths_weights_and_units(rng, likelihood):
    X, weights = frame(rng, 150, [0, 3, 0, 2, 4]), rng.integers(0, 3, 150)
    model = pm.MixedGraphicalModel(likelihood=likelihood)
    path = model.path(X, 8, sample_weight=weights)
    assert path.edge_counts[0] == 0 < model.path(X, [path.alphas[0] * 0.999], weights).edge_counts[0]
    moved = X.loc[X.index.repeat(weights)].assign(v0=lambda X: X.v0 * 1e-7, v2=lambda X: X.v2 * 1e5 + 1e9)
    cold = model.set_params(alpha=path.alphas[5]).fit(moved)
    pd.testing.assert_frame_equal(path[5].edges_, cold.edges_, atol=1e-6)
    assert pm.certify(cold, moved).unique and pm.certify(cold, moved[::-1]).unique


def test_a_thinned_hessian_reaches_the_same_fit(rng, monkeypatch):
    X = frame(rng, 300, [6, 0, 5])
    expected = pm.MixedGraphicalModel(0.05).fit(X).couplings_
    monkeypatch.setattr(pseudo, "_WIDEST_BLOCK", 1)
    np.testing.assert_allclose(pm.MixedGraphicalModel(0.05).fit(X).couplings_, expected, atol=1e-5)


@both
def test_a_refit_of_every_edge_is_the_fit_at_alpha_zero(rng, likelihood):
    X = frame(rng, 400, [0, 2, 0, 3])
    model = pm.MixedGraphicalModel(0, likelihood=likelihood).fit(X)
    problem, empty = model.problem(X).engine, pm.MixedGraphicalModel(9, likelihood=likelihood).fit(X)
    full, none = problem.deviance(np.column_stack(np.triu_indices(4, 1))), problem.deviance(np.empty((0, 2), dtype=int))
    halving = 2 if likelihood == "pseudo" else 1
    assert none - full == pytest.approx(800 * (model.score(X) - empty.score(X)) / halving, abs=0.05)
    assert problem.count == 9 and pm.certify(model, X).unique
    with pytest.raises(ValueError, match="no finite fit"):
        model.fit(X.assign(v1=X.v3 == "a"))


def test_conditionals_agree_with_the_joint(rng):
    X = frame(rng, 200, [0, 3, 0, 2])
    model = pm.MixedGraphicalModel(0.02).fit(X)
    E, places, _ = expand(X)
    J, eta = model.couplings_.to_numpy(), E @ model.couplings_.to_numpy() + model.fields_.to_numpy()
    np.testing.assert_allclose(
        model.predict_column(X.assign(v0=np.nan), "v0"), E[:, 0] - eta[:, 0] / J[0, 0], atol=1e-10
    )
    probabilities = model.predict_column_proba(X.drop(columns="v1"), "v1")
    np.testing.assert_allclose(probabilities, softmax(eta[:, places[1]], axis=1))
    assert (model.predict_column(X, 1) == probabilities.idxmax(axis=1)).all()
    with pytest.raises(ValueError, match="not seen"):
        model.score(X.assign(v1="new"))


@pytest.mark.parametrize("limit", [2**16, 1])
def test_samples_have_the_moments_of_the_model(rng, monkeypatch, limit):
    X = frame(rng, 300, [0, 3, 2, 0])
    model = pm.MixedGraphicalModel(0.05).fit(X)
    monkeypatch.setattr(joint, "STATE_LIMIT", limit)
    E, (_, mean, moments) = expand(model.sample(40_000, sweeps=20))[0], model_moments(model, X)
    scale = np.sqrt(moments.diagonal())
    np.testing.assert_allclose(E.mean(0) / scale, mean / scale, atol=0.02)
    np.testing.assert_allclose((E.T @ E / len(E) - moments) / scale / scale[:, None], 0, atol=0.04)
    pd.testing.assert_frame_equal(model.sample(5), model.sample(5))


@both
def test_the_default_recovers_the_graph_behind_its_own_samples(rng, likelihood):
    truth = pm.MixedGraphicalModel(0.2, likelihood="exact").fit(frame(rng, 3000, [2, 2, 3, 0, 2]))
    X = truth.sample(8000)
    model = pm.MixedGraphicalModel(likelihood=likelihood).fit(X)
    assert {*truth.structure_[:4]} <= {*model.structure_} <= {*truth.structure_}
    low, high = pm.certify(model, X).alpha_interval
    assert low <= model.alpha_ <= high and {*model.path(X, [high])[0].structure_} == {*model.structure_}


@both
def test_columns_that_are_functions_of_others(rng, likelihood):
    X = frame(rng, 300, [0, 3, 0]).assign(copy=lambda X: X.v0, exp=lambda X: np.exp(X.v2 / 9), same=lambda X: X.v1)
    model = pm.MixedGraphicalModel(likelihood=likelihood).fit(X.assign(sign=X.v0 > 0))
    assert ("v0", "copy") in model.structure_
    assert {("v0", "copy"), ("v2", "exp"), ("v1", "same")} <= {*model.set_params(alpha=1e-2).fit(X).structure_}


def test_the_certificate_fails_on_other_data(rng):
    model = pm.MixedGraphicalModel(0.3).fit(frame(rng, 100, [0, 3, 0, 2]))
    certificate = pm.certify(model, frame(rng, 100, [0, 3, 0, 2]).assign(v0=rng.normal(size=100)))
    assert not certificate.unique and certificate.gap > 1e-3


def test_arrays_name_their_categorical_columns(rng):
    spins = np.sign(rng.normal(size=(200, 3)) + rng.normal(size=(200, 1)) * [1, 1, -1])
    model = pm.MixedGraphicalModel(0.01, categorical=[0, 1, 2]).fit(spins)
    assert dict(zip(model.structure_, np.sign(model.edges_.weight), strict=True)) == {(0, 1): 1, (0, 2): -1, (1, 2): -1}
    assert np.array_equal(model.predict_column(spins[:, 1:], 0), model.predict_column(spins, 0))


def test_limits_and_bad_input(rng):
    X = frame(rng, 150, [0, 3])
    for options, data, message in [
        ({"likelihood": "exact"}, frame(rng, 50, [2] * 17), 'likelihood="pseudo"'),
        ({"likelihood": "exact"}, rng.normal(size=(5, 200)), 'likelihood="pseudo"'),
        ({}, X.assign(name=X.index.astype(str)), "'name' has 150 levels"),
        ({}, X.assign(v1=X.v1.where(X.index != 7)), "column 'v1', row 7"),
        ({"categorical": ["v9"]}, X, "no such column"),
        ({"likelihood": "full"}, X, "likelihood"),
    ]:
        with pytest.raises(ValueError, match=message):
            pm.MixedGraphicalModel(**options).fit(data)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learn_conventions():
    results = check_estimator(pm.MixedGraphicalModel(0.1), on_fail=None)
    assert not [(result["check_name"], result["exception"]) for result in results if result["status"] == "failed"]
