"""`diagnose` against dense formulas, CVXPY, and the fits that it predicts."""

import tracemalloc

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.linalg import null_space
from scipy.special import expit, softmax

import parsimon as pm
from parsimon.planning.diagnose import diagnose_face
from parsimon.planning.graph import diagnose_fitted_graph

SEEDS = st.integers(0, 10**6)
LABELS = np.arange(8) // 2
OVERLAPPING = [[0, 1, 2], [2, 3, 4], [4, 5], [5, 6, 7]]
CYCLE = np.eye(8) - np.roll(np.eye(8), 1, axis=1)
STEP = np.repeat([0.0, 2, -1], [3, 2, 3])
FAMILIES = {
    "l1": (pm.L1(), [2, -1, 1.5, 0, 0, 0, 0, 0], None),
    "weighted": (pm.L1([0, 2, 1, 1, 3, 1, np.inf, 1]), [2, -1, 1.5, 0, 0, 0, 0, 0], None),
    "elastic": (pm.L1(l1_ratio=0.7), [2, -1, 1.5, 0, 0, 0, 0, 0], None),
    "sum zero": (pm.L1(), [2, -1, -1, 0, 0, 0, 0, 0], np.ones((1, 8))),
    "groups": (pm.Group(LABELS), [2, -1, 1.5, 1, 0, 0, 0, 0], None),
    "sparse groups": (pm.Group(LABELS, l1_ratio=0.5), [2, 0, 1.5, 1, 0, 0, 0, 0], None),
    "overlap": (pm.Group(OVERLAPPING, overlap="sum"), [2, -1, 1.5, 1, 0, 0, 0, 0], None),
    "latent": (pm.Group(OVERLAPPING, overlap="latent"), [2, -1, 1.5, 0, 0, 0, 0, 0], None),
    "owl": (pm.OWL(np.linspace(3, 1, 8)), [2, -2, 1, 0, 0, 0, 0, 0], None),
    "fused": (pm.Fused(), STEP, None),
    "cycle": (pm.Analysis(CYCLE), np.repeat([0.0, 2], 4), None),
    "trend": (pm.Trend(), np.abs(np.arange(8.0) - 3), None),
    "nuclear": (pm.Nuclear((2, 4)), np.outer([1, 2], [1, -1, 2, 1]).ravel(), None),
}


def correlated(rng, n=30, p=8, mixing=0.5):
    return rng.normal(size=(n, p)) @ (np.eye(p) + mixing * rng.normal(size=(p, p)))


def leftover(gram, basis):
    return np.eye(len(gram)) - gram @ basis @ np.linalg.solve(basis.T @ gram @ basis, basis.T)


def is_recovered(model, X, y, truth):
    truth = np.array(truth, dtype=float)
    options = {"n_samples": len(X), "noise": lambda shape, rng: y - X @ truth, "draws": 1}
    return pm.recovery(truth, lambda n, rng: X, model=model, **options).probability[0] == 1


@pytest.mark.parametrize("name", FAMILIES)
def test_with_little_noise_recovery_succeeds_below_one_and_fails_above(name, rng):
    penalty, truth, constraints = FAMILIES[name]
    model = pm.SparseRegressor(penalty, 1e-4, constraints=constraints, fit_intercept=False, tol=1e-11)
    seen = {True: 0, False: 0}
    for mixing in np.tile([0.0, 0.3, 1.0], 60):
        X = correlated(rng, 30 if mixing else 300, mixing=mixing)
        found = pm.diagnose(truth, X, penalty=penalty, constraints=constraints)
        passes = found.irrepresentability < 1
        if abs(found.irrepresentability - 1) > 0.03 and seen[passes] < 4:
            assert is_recovered(model, X, X @ truth + 1e-8 * rng.normal(size=len(X)), truth) == passes
            assert passes or found.culprits or name == "nuclear"
            seen[passes] += 1
        if min(seen.values()) == 4:
            break
    assert min(seen.values()) > 0


@given(SEEDS)
def test_weighted_lasso_constants(seed):
    rng = np.random.default_rng(seed)
    X, weights, truth = correlated(rng), rng.uniform(0.5, 2, 8), np.append(rng.normal(size=3), np.zeros(5))
    gram = X.T @ X / len(X)
    K = gram[3:, :3] @ np.linalg.inv(gram[:3, :3]) * weights[:3] / weights[3:, None]
    for design in (X, sp.csr_array(X)):
        found = pm.diagnose(truth, design, penalty=pm.L1(weights))
        assert found.irrepresentability == approx(np.abs(K @ np.sign(truth[:3])).max())
        assert (found.uniform_irrepresentability, found.kappa_ic - 1) == approx([np.abs(K).sum(axis=1).max()] * 2)
        assert found.strong_convexity == approx(np.linalg.eigvalsh(gram[:3, :3])[0])
        assert sorted(found.culprits) == list(3 + np.flatnonzero(np.abs(K @ np.sign(truth[:3])) > 1))


@pytest.mark.parametrize("D", [CYCLE, np.diff(np.eye(8), 2, axis=0), np.vstack([np.eye(8), CYCLE[:-1]])])
@pytest.mark.parametrize("constraints", [np.zeros((0, 8)), np.eye(8)[[0]], np.eye(8)[:2] + np.eye(8)[1:3]])
def test_generalized_lasso_against_linear_programs(D, constraints, rng):
    gram = np.cov(correlated(rng).T)
    is_active = np.abs(D @ STEP) > 0
    basis = null_space(np.vstack([D[~is_active], constraints]))
    G, z, u, v = (
        leftover(gram, basis),
        cp.Parameter(8),
        cp.Variable((~is_active).sum()),
        cp.Variable(len(constraints) + 1),
    )
    program = cp.Problem(
        cp.Minimize(cp.norm_inf(u)), [D[~is_active].T @ u + np.vstack([constraints, 0 * STEP]).T @ v == z]
    )

    def gauge(vector):
        z.value = G @ vector
        return program.solve(cp.HIGHS)

    found = pm.diagnose(
        STEP, hessian=gram, penalty=pm.Analysis(D), constraints=constraints if len(constraints) else None
    )
    assert found.irrepresentability == approx(gauge(D.T @ np.sign(D @ STEP)), abs=1e-7)
    for signs in rng.choice([-1, 1], (8, len(D) + 8)):
        assert gauge(D.T @ (signs[8:] * is_active)) <= found.uniform_irrepresentability + 1e-7
        assert gauge(signs[:8]) <= found.kappa_ic + 1e-7
        unit = basis @ np.linalg.qr(rng.normal(size=(basis.shape[1], 1)))[0][:, 0]
        assert np.abs(D @ unit).sum() <= found.kappa_penalty + 1e-9 and np.abs(unit).sum() <= found.kappa_norm + 1e-9


@given(SEEDS, st.sampled_from(["groups", "sparse groups", "overlap", "latent", "l1", "sum zero"]))
def test_uniform_irrepresentability_covers_every_direction(seed, name):
    rng, (penalty, truth, constraints) = np.random.default_rng(seed), FAMILIES[name]
    X, turned = correlated(rng), truth * rng.normal(size=8)
    if constraints is not None:
        turned[:3] -= turned[:3].mean()
    first, second = (pm.diagnose(coef, X, penalty=penalty, constraints=constraints) for coef in (truth, turned))
    if first.dimension == second.dimension:
        assert second.irrepresentability <= first.uniform_irrepresentability + 1e-6


def test_intercept_scales_and_weights_are_those_of_the_fit(rng):
    X, truth, counts = correlated(rng) * rng.uniform(1, 50, 8) + 100, FAMILIES["l1"][1], rng.integers(0, 3, 30)
    repeated = X.repeat(counts, axis=0)
    for standardize in (False, True):
        scale = repeated.std(axis=0) ** standardize
        plain = pm.diagnose(truth * scale, (repeated - repeated.mean(axis=0)) / scale, noise=1.0)
        for design in (X, sp.csc_array(X)):
            found = pm.diagnose(
                truth, design, fit_intercept=True, standardize=standardize, sample_weight=counts, noise=1.0,
                n_samples=counts.sum(),
            )  # fmt: skip
            for name in plain.kinds:
                assert getattr(found, name) == approx(getattr(plain, name), rel=1e-6, nan_ok=True), name
    assert "not centred" in str(pm.diagnose(truth, X))


@pytest.mark.parametrize(("loss", "variance"), [("logistic", lambda t: expit(t) * expit(-t)), ("poisson", np.exp)])
def test_generalized_linear_hessians(loss, variance, rng):
    X, truth = correlated(rng, 200), np.array(FAMILIES["l1"][1]) / 5
    ones = np.column_stack([X, np.ones(200)])
    gram = ones.T * variance(X @ truth - 1) @ ones / 200
    dense = pm.diagnose([*truth, 1], hessian=gram, penalty=pm.L1([1] * 8 + [0]))
    found = pm.diagnose(truth, X, loss=loss, fit_intercept=True, intercept=-1)
    assert (found.irrepresentability, found.uniform_irrepresentability) == approx(
        (dense.irrepresentability, dense.uniform_irrepresentability)
    )


def test_multinomial_loss_ignores_a_common_shift(rng):
    X, truth = correlated(rng, 200, 4), np.zeros((3, 4))
    truth[:, 0] = 1, -0.4, -0.6
    shares, ones = softmax(X @ truth.T, axis=1), np.column_stack([X, np.ones(200)])
    gram = sum(np.kron(np.outer(x, x), np.diag(s) - np.outer(s, s)) for x, s in zip(ones, shares, strict=True)) / 200
    basis = np.kron(np.eye(5)[:, [0, 4]], null_space(np.ones((1, 3))))
    pulls = leftover(gram, basis)[:, :3] @ truth[:, 0] / np.linalg.norm(truth)
    found = pm.diagnose(truth, X, penalty=pm.Group(), loss="multinomial", fit_intercept=True)
    assert found.irrepresentability == approx(np.linalg.norm(pulls.reshape(5, 3)[1:4], axis=1).max())


@pytest.mark.parametrize("standardize", [False, True])
def test_a_categorys_levels_are_pinned_by_their_group_norm(standardize, rng):
    kind = rng.integers(0, 3, 200)
    frame = pd.DataFrame({"kind": np.array(list("abc"))[kind], "echo": kind + rng.normal(size=200) / 3})
    model = pm.SparseRegressor(alpha=0.01, standardize=standardize).fit(frame[["kind"]], 1.0 * (kind == 1))
    truth = np.append(model.coef_, 0)
    found = pm.diagnose(truth, frame, fit_intercept=True, standardize=standardize)
    columns = np.column_stack([np.eye(3)[kind], frame["echo"]])
    scale = columns.std(axis=0) ** standardize
    gram, own = np.cov((columns / scale).T), (truth * scale)[:3]
    expected = gram[3, :3] @ np.linalg.pinv(gram[:3, :3], 1e-10) @ own * np.sqrt(3) / np.linalg.norm(own)
    assert found.irrepresentability == approx(abs(expected), abs=1e-5)
    assert pm.diagnose({"kind=b": 1}, frame, fit_intercept=True).verdict == "not identifiable"


def test_grouped_graph_against_the_kronecker_hessian(rng):
    nodes = np.array([0, 0, 1, 2, 2, 3, 4])
    is_linked = np.isin(np.abs(nodes[:, None] - nodes), [0, 1, 4])
    noise = rng.uniform(-0.3, 0.3, (7, 7))
    precision = 2 * np.eye(7) + (noise + noise.T) * is_linked
    labels, sizes = (5 * nodes[:, None] + nodes).ravel(), np.bincount(nodes)
    penalty = pm.Group(labels, (np.sqrt(np.outer(sizes, sizes)) * (1 - np.eye(5))).ravel())
    dense = pm.diagnose(precision, hessian=np.kron(*[np.linalg.inv(precision)] * 2), penalty=penalty)
    found = pm.diagnose(precision, graph=pm.GraphicalLasso(nodes=nodes, standardize=False))
    for name in ("irrepresentability", "uniform_irrepresentability", "kappa_ic", "strong_convexity"):
        assert getattr(found, name) == approx(getattr(dense, name))


def test_a_graph_too_large_to_factor_keeps_its_irrepresentability():
    precision = np.eye(205) + 0.3 * (np.eye(205, k=1) + np.eye(205, k=-1))
    model = pm.GraphicalLasso(0.2, covariance="precomputed").fit(np.linalg.inv(precision))
    quick, thorough = diagnose_fitted_graph(model, None), pm.diagnose(model)
    assert quick.kinds["strong_convexity"] == "unavailable" and thorough.kinds["strong_convexity"] == "exact"
    assert quick.irrepresentability == approx(thorough.irrepresentability)


@pytest.mark.parametrize("r", [0.2, 0.6])
def test_mixed_model_of_gaussians_has_the_graphical_lassos_condition(r, rng):
    covariance = np.array([[1, r, r, r], [r, 1, r * r, r * r], [r, r * r, 1, r * r], [r, r * r, r * r, 1]])
    white = rng.normal(size=(50, 4))
    X = np.linalg.qr(white - white.mean(axis=0))[0] * 50**0.5 @ np.linalg.cholesky(covariance).T
    couplings = -np.linalg.inv(covariance).round(12)
    assert pm.diagnose(couplings, X, graph=pm.MixedGraphicalModel(likelihood="exact")).irrepresentability == approx(
        2 * r
    )
    found = pm.diagnose(couplings, X, graph=pm.MixedGraphicalModel())
    assert (len(pm.MixedGraphicalModel(1e-3).fit(X).edges_) == 3) == (found.irrepresentability < 1)


def test_mixed_model_with_categories_is_recovered_as_diagnosed(rng):
    level = rng.integers(0, 3, 400)
    chain = np.cumsum(np.column_stack([level, rng.normal(size=(400, 3))]), axis=1)[:, 1:]
    frame = pd.DataFrame(chain, columns=list("xyz")).assign(kind=np.array(list("abc"))[level])
    verdicts = set()
    for alpha in (1.2, 0.35):
        truth = pm.MixedGraphicalModel(alpha).fit(frame)
        found = pm.diagnose(truth, sample := truth.sample(100_000))
        path = pm.MixedGraphicalModel().path(sample, [0.3, 0.1, 0.05])
        assert any(set(fit.structure_) == set(truth.structure_) for fit in path) == (found.irrepresentability < 1)
        verdicts.add(found.verdict)
    assert "recoverable" in verdicts


def test_a_fit_on_a_wide_design_is_examined_in_little_memory(rng):
    X = rng.normal(size=(40, 20_000))
    y = 3 * X[:, 0] + rng.normal(size=40)
    model = pm.SparseRegressor(alpha=0.6).fit(X, y)
    problem, point = model.restore(X, y)
    engine = problem.engine
    tracemalloc.start()
    found = diagnose_face(engine, problem.dense(point))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * X.nbytes
    assert found.irrepresentability == approx(pm.diagnose(model, X).irrepresentability)


def test_a_long_signal():
    found = pm.diagnose(np.repeat([0.0, 1, 2], 20_000), penalty=pm.Fused())
    assert found.verdict == "borderline" and sorted(found.culprits) == list(range(20_000, 40_000))
    assert found.kinds["kappa_ic"] == "unavailable"


def test_irrepresentability_at_the_selected_support_misses_an_impostor(rng):
    X = rng.normal(size=(1000, 10))
    X[:, 2] = 2 / 3 * (X[:, 0] + X[:, 1]) + X[:, 2] / 3
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    model = pm.SparseRegressor(alpha=0.1).fit(X, 2 * X[:, 0] + 3 * X[:, 1] + rng.normal(size=1000))
    assert 2 in model.structure_ and "no evidence" in str(pm.diagnose(model, X))
    found = pm.diagnose([2, 3] + [0] * 8, X)
    assert (found.irrepresentability, found.culprits) == (approx(1.38, abs=0.07), [2])
    assert sorted(found.explained_by) == [0, 1]
