"""The papers' definitions, lemmas and errata that no other test covers. docs/theory.md maps results to tests."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.linalg import null_space
from scipy.special import expit

import parsimon as pm
from parsimon.data.layout import Layout
from parsimon.penalties.base import Coefficients

PAIRS = np.arange(8) // 2
SPARSE = np.array([2, -1, 1.5, 0, 0, 0, 0, 0])
GROUPED = np.array([0.6, -0.4, 0, 0, 0, 0, 0, 0])
# The penalty, a point, and the penalty for CVXPY.
FACES = {
    "l1": (pm.L1(), SPARSE, cp.norm1),
    "groups": (pm.Group(PAIRS, [1] * 4), GROUPED, lambda x: sum(cp.norm(x[i : i + 2]) for i in range(0, 8, 2))),
    "fused": (pm.Fused(), np.repeat([0.0, 2], 4), cp.tv),
    "nuclear": (
        pm.Nuclear((2, 4)),
        np.outer([1.0, 2], [1, -1, 2, 1]).ravel(),
        lambda x: cp.normNuc(cp.reshape(x, (2, 4), order="C")),
    ),
}


def face_and_normals(name, rng, count):
    """The face at the case's point, and random vectors orthogonal to its model subspace."""
    penalty, point, _ = FACES[name]
    face = penalty.bind(Coefficients(Layout(8), 1, False)).face(point)
    normals, model = rng.normal(size=(count, 8)), face.subspace
    for normal in normals:
        normal[model.coords] -= model.expand(model.reduce(normal[model.coords]))
    return face, normals


def group_norms(vector):
    return np.linalg.norm(vector.reshape(4, 2), axis=1)


@pytest.mark.parametrize("name", FACES)
def test_the_subdifferential_is_the_centre_plus_the_gauges_ball(name, rng):
    """z is a subgradient at a point just if that point is the prox of itself plus z."""
    (face, normals), (_, point, value), x = face_and_normals(name, rng, 2), FACES[name], cp.Variable(8)
    for normal in normals:
        for length in (0.9, 1.1):
            z = face.subgradient(point, length * normal / face.gauge(normal))
            cp.Problem(cp.Minimize(cp.sum_squares(x - point - z) / 2 + value(x))).solve(cp.CLARABEL)
            assert (np.abs(x.value - point).max() < 2e-3) == (length < 1)


@pytest.mark.parametrize("name", FACES)
def test_the_gauge_is_finite_and_sublinear(name, rng):
    face, normals = face_and_normals(name, rng, 60)
    for first, second in zip(normals[::2], normals[1::2], strict=True):
        assert face.gauge(first + second) <= face.gauge(first) + face.gauge(second) + 1e-12 < np.inf
        assert face.gauge(3 * first) == pytest.approx(3 * face.gauge(first))


def test_the_restricted_solution_is_close_and_its_remainder_small(rng):
    """Each row comes twice, weighted by its probabilities, so that the score at the truth is zero."""
    X, truth = rng.normal(size=(200, 8)), SPARSE / 3
    found, shares = pm.diagnose(truth, X, loss="logistic", score_norm=0.0), expit(X @ truth)
    hessian = X.T * shares * (1 - shares) @ X / 200
    for alpha in found.alpha_window[1] * np.array([0.1, 0.99]):
        model = pm.SparseClassifier(pm.L1([1] * 3 + [np.inf] * 5), alpha, fit_intercept=False, tol=1e-13)
        error = model.fit(np.vstack([X, X]), np.repeat([1, 0], 200), np.append(shares, 1 - shares)).coef_[0] - truth
        remainder = X.T @ (expit(X @ (truth + error)) - shares) / 200 - hessian @ error
        assert 0 < np.linalg.norm(error) <= found.error_per_alpha * alpha
        assert 0 < found.kappa_ic * np.abs(remainder).max() / alpha < (1 - found.irrepresentability) / 4


def test_a_positive_margin_keeps_every_solution_in_the_model(rng):
    """All solutions have the same predictions and the same penalty."""
    X, y, other = rng.normal(size=(10, 30)), rng.normal(size=10), cp.Variable(30)
    model = pm.SparseRegressor(alpha=0.1, fit_intercept=False).fit(X, y)
    solutions = [X @ other == X @ model.coef_, cp.norm1(other) <= np.abs(model.coef_).sum() + 1e-9]
    assert pm.certify(model, X, y).margin > 0
    for j in np.flatnonzero(model.coef_ == 0):
        for sign in (1, -1):
            assert cp.Problem(cp.Maximize(sign * other[j]), solutions).solve(cp.HIGHS) < 1e-6


def test_irrepresentability_of_exactly_one_need_not_fail():
    X, truth = np.sqrt(2) * np.linalg.cholesky([[1, 1], [1, 2]]).T, np.array([1, 0])
    assert pm.diagnose(truth, X).verdict == "borderline"
    coefs = pm.path(X, X @ truth, alphas=[0.9, 0.1, 0.001], fit_intercept=False).coefs
    np.testing.assert_allclose(coefs, [[0.1, 0], [0.9, 0], [0.999, 0]], atol=1e-12)


def test_a_regularized_likelihood_stays_in_a_compact_set(rng):
    X = rng.normal(size=(100, 8))
    y, size = rng.random(100) < expit(X @ GROUPED), group_norms(GROUPED).sum()
    noise, observed = (group_norms(X.T @ values / 100).max() for values in (y - expit(X @ GROUPED), y))
    path = pm.path(
        X, y, penalty=FACES["groups"][0], loss="logistic", alphas=noise * np.array([1.5, 1.01]), fit_intercept=False
    )
    for alpha, coef in zip(path.alphas, path.coefs, strict=True):
        ours, true = (np.logaddexp(0, X @ each).mean() for each in (coef, GROUPED))
        assert 0 < group_norms(coef).sum() <= (alpha + noise) * size / (alpha - noise)
        assert ours <= (size + group_norms(coef).sum()) * observed + true + alpha * size


def test_groups_are_recovered_in_an_exponential_family(rng):
    """Each row stands for many, whose count of successes is drawn."""
    X, repeats, penalty = rng.normal(size=(100, 8)), 10**7, FACES["groups"][0]
    found = pm.diagnose(GROUPED, X, penalty=penalty, loss="logistic", n_samples=100 * repeats)
    (alpha, highest), shares = found.alpha_window, expit(X @ GROUPED)
    draws = rng.binomial(repeats, shares, (200, 100)) / repeats
    assert alpha < highest
    assert np.mean([group_norms(score).max() > found.score_norm for score in (draws - shares) @ X / 100]) <= 0.05
    for draw in draws[:5]:
        model = pm.SparseClassifier(penalty, alpha, fit_intercept=False, tol=1e-13)
        model.fit(np.vstack([X, X]), np.repeat([1, 0], 100), np.append(draw, 1 - draw))
        assert model.structure_ == [0] and np.linalg.norm(model.coef_[0] - GROUPED) <= found.error_bound


def low_rank(rng):
    left, right = (np.linalg.qr(rng.normal(size=(size, 2)))[0] for size in (5, 4))
    return left * [9, 6] @ right.T, left, right


@pytest.mark.parametrize("seed", range(3))
def test_the_linearised_problem_is_consistent_and_strictly_feasible(seed):
    rng = np.random.default_rng(seed)
    X, noise = rng.normal(size=(200, 5)) + 0.4 * rng.normal(size=(200, 1)), 0.01 * rng.normal(size=(200, 4))
    (truth, left, right), step = low_rank(rng), cp.Variable((5, 4))
    found = pm.diagnose(truth.T, X, penalty=pm.Nuclear(), noise=0.01)
    alpha, (beside_left, beside_right) = found.alpha_window[0], (null_space(left.T), null_space(right.T))
    linearised = cp.trace(left.T @ step @ right) + cp.normNuc(beside_left.T @ step @ beside_right)
    cp.Problem(cp.Minimize(cp.sum_squares(noise - X @ step) / 400 / alpha + linearised)).solve(cp.CLARABEL)
    dual = beside_left.T @ X.T @ (noise - X @ step.value) @ beside_right / 200 / alpha
    assert 0 < np.linalg.norm(step.value) <= found.error_per_alpha * alpha
    assert np.linalg.norm(dual, 2) <= 1 - (1 - found.irrepresentability) / 2


def test_the_nuclear_norms_remainder_is_quadratic_on_the_model_only(rng):
    truth, left, right = low_rank(rng)
    beside_left, beside_right = null_space(left.T), null_space(right.T)

    def is_bounded(step):
        remainder = np.linalg.norm(truth + step, "nuc") - 15 - np.trace(left.T @ step @ right)
        return remainder <= 4 / (3 * 6) * (step**2).sum()

    for step in rng.normal(size=(200, 5, 4)):
        step -= beside_left @ beside_left.T @ step @ beside_right @ beside_right.T
        assert is_bounded(step * rng.uniform(0.01, 3) / np.linalg.norm(step, 2))
    # With only diagonal matrices in I, as printed, this step would count as part of the model.
    assert not is_bounded(0.1 * np.outer(beside_left[:, 0], beside_right[:, 1]))


def test_a_transfer_to_a_smaller_entry_lowers_the_owl_norm(rng):
    for _ in range(200):
        weights, x = np.sort(rng.uniform(0, 3, 6))[::-1], rng.uniform(0, 1, 6)
        poor, rich = sorted(rng.choice(6, 2, replace=False), key=x.__getitem__)
        amount = rng.uniform(0, (x[rich] - x[poor]) / 2)
        moved, norm = x + amount * (np.eye(6)[poor] - np.eye(6)[rich]), pm.OWL(weights).norm
        assert norm(x) - norm(moved) >= -np.diff(weights).max() * amount - 1e-12


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_columns_correlated_past_the_threshold_are_tied_in_the_fit(loss, rng):
    Z = rng.normal(size=(50, 3))
    X = Z.repeat(2, axis=1) * [1, 1, 1, -1, 1, 1] + 0.02 * rng.normal(size=(50, 6))
    y, least = Z @ [2, -1, 0.5] + rng.normal(size=50), np.abs(np.corrcoef(X.T)[::2, 1::2].diagonal()).min()
    weights = pm.clustering_weights(least - 1e-6, 6, 0.01, y, loss=loss)
    np.testing.assert_allclose(weights, pm.OSCAR(weights[0]).weights_for(6))
    coef = pm.SparseRegressor(pm.OWL(weights), 0.01, loss=loss, standardize=True).fit(X, y).coef_ * X.std(axis=0)
    np.testing.assert_allclose(coef[::2], coef[1::2] * [1, -1, 1], rtol=1e-12)
    assert len(np.unique(np.abs(coef[::2]))) == 3


@pytest.mark.parametrize("loss", ["squared", "absolute"])
@pytest.mark.parametrize("is_copied", [True, False])
def test_the_error_bound_holds_for_copies_and_for_any_mixing(loss, is_copied, rng):
    mixing = np.eye(10).repeat(2, axis=1) + (not is_copied) * 0.1 * rng.normal(size=(10, 20))
    weights, truth, errors = pm.OSCAR(2).weights_for(20), np.repeat([0.5, 0], [4, 16]), []
    for _ in range(3):
        X, noise = rng.normal(size=(500, 10)) @ mixing, rng.choice([-0.05, 0.05], 500)
        model = pm.SparseRegressor(pm.OWL(weights), noise_bound=0.05, loss=loss, fit_intercept=False)
        coef = model.fit(X, X @ truth + noise).coef_
        errors.append(np.linalg.norm(coef - truth if is_copied else mixing @ (coef - truth)))
        assert not is_copied or (coef[::2] == coef[1::2]).all()
    assert np.mean(errors) < pm.error_bound(weights, 2, 0.05, mixing=None if is_copied else mixing).at(500)


def test_an_l1_noise_bound_does_not_serve_the_squared_program(rng):
    X, truth, weights = rng.normal(size=(80, 100)), np.eye(100)[0], pm.OSCAR(2).weights_for(100)
    y, bound = X @ truth + 800 * np.eye(80)[0], pm.error_bound(weights, 1, 10).at(80)
    for loss in ("squared", "absolute"):
        coef = pm.SparseRegressor(pm.OWL(weights), noise_bound=10, loss=loss, fit_intercept=False).fit(X, y).coef_
        assert (np.linalg.norm(coef - truth) <= bound) == (loss == "absolute")


def test_the_width_bounds_every_feasible_point(rng):
    """In two dimensions a grid over the OWL ball finds the suprema."""
    weights, mixing, truth, eps = np.array([2.0, 1]), rng.normal(size=(3, 2)), np.array([0.2, -0.1]), 0.05
    grid = np.stack(np.meshgrid(*[np.linspace(-0.5, 0.5, 61)] * 2), axis=-1).reshape(-1, 2)
    ball = grid[np.sort(np.abs(grid))[:, ::-1] @ weights <= 1]
    bound, in_tube, feasible = pm.width_bound(weights, 1, eps, mixing=mixing).at(300), [], []
    for _ in range(10):
        X = rng.normal(size=(300, 3)) @ mixing
        y, differences = X @ truth + rng.uniform(-eps, eps, 300), 2 * ball
        in_tube.append(
            np.linalg.norm(differences[np.abs(differences @ X.T).mean(1) <= 2 * eps] @ mixing.T, axis=1).max()
        )
        feasible.append(np.linalg.norm((ball[np.abs(ball @ X.T - y).mean(1) <= eps] - truth) @ mixing.T, axis=1).max())
    assert max(np.mean(in_tube), np.mean(feasible)) < bound < np.linalg.norm(2 * ball @ mixing.T, axis=1).max()
