"""Numerical tests of Lee, Sun and Taylor's theorems, with the constants that `diagnose` reports."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.linalg import null_space
from scipy.special import expit

import parsimon as pm

SEEDS = st.integers(0, 10**6)
LABELS = np.arange(8) // 2
SPARSE = np.array([2, -1, 1.5, 0, 0, 0, 0, 0])


def largest(z):
    return np.abs(z).max()


# The penalty, the truth, the dual of the norm in which noise is measured, and rows that vanish on the model subspace.
CASES = {
    "l1": (pm.L1(), SPARSE, largest, np.eye(8)[3:]),
    "groups": (
        pm.Group(LABELS),
        np.array([2, -1, 1.5, 1, 0, 0, 0, 0]),
        lambda z: np.linalg.norm(z.reshape(4, 2), axis=1).max() / np.sqrt(2),
        np.eye(8)[4:],
    ),
    "fused": (pm.Fused(), np.repeat([0.0, 2], 4), largest, np.delete(np.diff(np.eye(8), axis=0), 3, axis=0)),
    "owl": (
        pm.OWL(np.linspace(3, 1, 8)),
        np.array([3.0, 3, 0, 0, 0, 0, 0, 0]),
        largest,
        np.vstack([np.eye(8)[2:], np.eye(8)[0] - np.eye(8)[1]]),
    ),
}


def fitted(penalty, alpha, X, y):
    return pm.SparseRegressor(penalty, alpha, fit_intercept=False, tol=1e-12).fit(X, y).coef_


@pytest.mark.parametrize("name", CASES)
@given(seed=SEEDS, place=st.floats(0.01, 0.99))
def test_theorem_3_4_within_the_window(name, seed, place):
    rng, (penalty, truth, dual_norm, rows) = np.random.default_rng(seed), CASES[name]
    X, noise = rng.normal(size=(300, 8)), 0.01 * rng.standard_t(3, 300)
    found = pm.diagnose(truth, X, penalty=penalty, score_norm=dual_norm(X.T @ noise / 300))
    low, high = found.alpha_window
    assume(low < high)
    alpha = low * (min(high, 100 * low) / low) ** place
    coef = fitted(penalty, alpha, X, X @ truth + noise)
    assert not (rows @ coef).any() and np.linalg.norm(coef - truth) <= found.error_per_alpha * alpha


@pytest.mark.parametrize("name", CASES)
def test_the_corollaries_hold_at_their_level(name, rng):
    penalty, truth, dual_norm, rows = CASES[name]
    X = rng.normal(size=(300, 8)) * 10
    found = pm.diagnose(truth, X, penalty=penalty, noise=0.1, level=0.1)
    noises = 0.1 * rng.normal(size=(1000, 300))
    assert np.mean([dual_norm(score) > found.score_norm for score in noises @ X / 300]) <= 0.1
    assert found.kinds["alpha_window"] == "bound" and found.detectable_signal < found.smallest_signal
    if name != "owl":
        alpha = found.alpha_no_false
        assert np.mean([(rows @ fitted(penalty, alpha, X, X @ truth + noise)).any() for noise in noises[:40]]) <= 0.1


def test_at_the_sample_size_needed_the_smallest_signal_becomes_detectable(rng):
    X = rng.normal(size=(300, 8))
    needed = pm.diagnose(SPARSE, X, noise=1.0).samples_needed
    enough, short = (pm.diagnose(SPARSE, X, noise=1.0, n_samples=n).detectable_signal for n in (needed, needed - 1))
    assert enough < 1 <= short


def test_pointwise_irrepresentability_needs_a_large_enough_signal():
    gram = np.eye(4)
    gram[3, :3] = gram[:3, 3] = 0.55, 0.55, -0.55
    truth, X = np.array([10, 10, 0.001, 0]), 2 * np.linalg.cholesky(gram).T
    found = pm.diagnose(truth, X, score_norm=0.0)
    assert found.irrepresentability == pytest.approx(0.55) and found.alpha_window[1] < 0.001
    assert fitted(None, 0.5, X, X @ truth)[3] == pytest.approx(0.125, abs=1e-3)
    assert fitted(None, 0.99 * found.alpha_window[1], X, X @ truth)[3] == 0


def test_theorem_3_4_for_the_logistic_loss(rng):
    """Each row comes twice, weighted by its probabilities, so that the score at the truth is zero."""
    X, truth = rng.normal(size=(200, 8)), SPARSE / 3
    found = pm.diagnose(truth, X, loss="logistic", score_norm=0.0)
    alpha, shares = 0.9 * found.alpha_window[1], expit(X @ truth)
    model = pm.SparseClassifier(alpha=alpha, fit_intercept=False, tol=1e-13)
    coef = model.fit(np.vstack([X, X]), np.repeat([1, 0], 200), sample_weight=np.append(shares, 1 - shares)).coef_[0]
    assert not coef[3:].any() and 0 < np.linalg.norm(coef - truth) <= found.error_per_alpha * alpha


def test_theorem_3_4_for_the_graphical_lasso():
    precision = np.eye(5) + 0.15 * (np.eye(5, k=1) + np.eye(5, k=-1))
    graph = pm.GraphicalLasso(covariance="precomputed", standardize=False, tol=1e-13)
    found = pm.diagnose(precision, graph=graph, score_norm=1e-6)
    assert found.alpha_window[0] < found.alpha_window[1]
    for alpha in found.alpha_window:
        estimate = graph.set_params(alpha=alpha).fit(np.linalg.inv(precision) + 1e-6).precision_
        assert np.array_equal(estimate != 0, precision != 0)
        assert np.linalg.norm(estimate - precision) <= found.error_per_alpha * alpha


@given(SEEDS)
def test_theorem_3_8_and_corollary_3_9(seed):
    """A fit with the true signs has its noise in a set, which excludes its own mirror image once IC is above 1."""
    rng = np.random.default_rng(seed)
    X, noise, alpha = rng.normal(size=(60, 8)), 0.7 * rng.normal(size=60), 0.2
    X[:, 3] += X[:, :3] @ np.sign(SPARSE[:3]) * rng.uniform(0.2, 0.5)
    gram, recovered = X.T @ X / 60, []
    for sign in (1, -1):
        pull = alpha * np.sign(SPARSE) - sign * X.T @ noise / 60
        step = np.linalg.solve(gram[:3, :3], pull[:3])
        is_inside = largest(pull[3:] - gram[3:, :3] @ step) <= alpha and (np.abs(step) < np.abs(SPARSE[:3])).all()
        recovered.append(np.array_equal(np.sign(fitted(None, alpha, X, X @ SPARSE + sign * noise)), np.sign(SPARSE)))
        assert recovered[-1] == is_inside
    assert not all(recovered) or pm.diagnose(SPARSE, X).irrepresentability <= 1


@pytest.mark.parametrize("seed", range(5))
def test_theorem_5_3_and_corollary_5_5(seed):
    rng = np.random.default_rng(seed)
    X, noise = rng.normal(size=(200, 5)) + 0.4 * rng.normal(size=(200, 1)), 0.01 * rng.normal(size=(200, 4))
    left, right = (np.linalg.qr(rng.normal(size=(size, 2)))[0] for size in (5, 4))
    truth, gram, score = left * [9, 6] @ right.T, X.T @ X / 200, -X.T @ noise / 200
    found = pm.diagnose(truth.T, X, penalty=pm.Nuclear(), noise=0.01)
    assert np.linalg.norm(score, 2) <= found.score_norm and found.detectable_signal < 6
    for alpha in found.alpha_window:
        model = pm.SparseRegressor(pm.Nuclear(), alpha, fit_intercept=False, tol=1e-13).fit(X, X @ truth + noise)
        error = model.coef_.T - truth
        assert model.structure_.rank == 2 and np.linalg.norm(error) <= found.error_per_alpha * alpha

        step = cp.Variable((5, 4))
        linearised = cp.trace(left.T @ step @ right) + cp.normNuc(null_space(left.T).T @ step @ null_space(right.T))
        loss = cp.sum_squares(np.linalg.cholesky(gram).T @ step) / 2 + cp.sum(cp.multiply(score, step))
        cp.Problem(cp.Minimize((loss + alpha * linearised) / alpha**2)).solve(cp.CLARABEL)
        best, remainders = step.value.copy(), []
        for step.value in (best, error):
            remainders.append(np.linalg.norm(truth + step.value, "nuc") - 15 - linearised.value)
        duals_apart = np.linalg.norm(gram @ (best - error) / alpha) ** 2
        assert duals_apart <= np.linalg.norm(gram, 2) / alpha * (remainders[0] - remainders[1]) + 1e-6
