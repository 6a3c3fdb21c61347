import cvxpy as cp
import numpy as np
import pytest
from oracle import minimise, simulate
from test_absolute_loss_and_constraints import PENALTIES

import parsimon as pm


class Poisson:
    def __init__(self, X, y):
        self.X, self.y, self.start, self.n_samples = X, y, np.zeros(X.shape[1]), len(y)

    def value(self, coef):
        return np.mean(np.exp(self.X @ coef) - self.y * (self.X @ coef))

    def gradient(self, coef):
        return self.X.T @ (np.exp(self.X @ coef) - self.y) / len(self.y)

    def hessian_product(self, coef, vector):
        return self.X.T @ (np.exp(self.X @ coef) * (self.X @ vector)) / len(self.y)


class Rates:
    """Independent exponential variables: zero is outside the domain."""

    def __init__(self, means):
        self.means, self.start = means, np.ones(len(means))

    def value(self, coef):
        return self.means @ coef - np.log(coef).sum()

    def gradient(self, coef):
        return self.means - 1 / coef

    def hessian_product(self, coef, vector):
        return vector / coef**2


OTHERS = [pm.Fused(), pm.Trend(), pm.Nuclear((3, 4)), pm.Group([range(8), range(5, 12)], overlap="latent")]


@pytest.mark.parametrize("penalty", [*(make(1)[0] for make in PENALTIES.values()), *OTHERS])
@pytest.mark.parametrize("constraints", [None, np.ones((1, 12))])
def test_matches_the_built_in_loss(rng, penalty, constraints):
    X, y = simulate(rng, "poisson", 80, 12)
    options = {"penalty": penalty, "constraints": constraints}
    expected = pm.path(X, y, loss="poisson", fit_intercept=False, alphas=6, **options)
    assert pm.alpha_max(loss=Poisson(X, y), **options) == pytest.approx(expected.alphas[0], rel=1e-6)
    np.testing.assert_allclose(
        pm.path(loss=Poisson(X, y), alphas=expected.alphas, **options).coefs, expected.coefs, atol=1e-5
    )


def test_working_sets_rules_and_the_certificate(rng):
    X, y = simulate(rng, "poisson", 600, 200, correlation=0)
    model = pm.SparseRegressor(loss=Poisson(X, y), alpha="ebic").fit(None, None)
    built_in = pm.SparseRegressor(loss="poisson", alpha=model.alpha_, fit_intercept=False).fit(X, y)
    ours, expected = pm.certify(model), pm.certify(built_in, X, y)
    assert model.structure_ == [0, 1, 2] and ours.unique and ours.kinds["gap"] == "residual"
    assert (ours.margin, *ours.alpha_interval) == pytest.approx((expected.margin, *expected.alpha_interval), rel=1e-3)
    with pytest.raises(ValueError, match="no rows to hold out"):
        model.set_params(alpha="cv").fit(None, None)


def test_a_domain_without_zero(rng):
    means, rates = np.repeat([0.01, 5.0], 6) * rng.uniform(0.8, 1.2, 12), cp.Variable(12)
    np.testing.assert_allclose(
        pm.path(loss=Rates(means), alphas=[2, 0.1]).coefs, 1 / (means + np.array([[2], [0.1]])), rtol=1e-6
    )
    minimise(means @ rates - cp.sum(cp.log(rates)) + 0.05 * cp.norm1(cp.diff(rates)))
    np.testing.assert_allclose(
        pm.path(loss=Rates(means), penalty=pm.Fused(), alphas=[0.05]).coefs[0], rates.value, rtol=1e-4
    )


def test_a_faulty_loss_is_named():
    loss = Rates(np.ones(3))
    with pytest.raises(ValueError, match="holds its own data"):
        pm.path(np.eye(3), np.ones(3), loss=loss)
    loss.gradient = lambda coef: np.ones(2)
    with pytest.raises(ValueError, match="loss.gradient must return 3 finite numbers"):
        pm.path(loss=loss)
    loss.start = -loss.start
    with pytest.raises(ValueError, match="not finite at loss.start"):
        pm.path(loss=loss)
    with pytest.raises(ValueError, match="value, gradient and hessian_product"):
        pm.path(loss=object())
