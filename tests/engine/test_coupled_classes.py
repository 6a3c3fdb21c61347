"""With many classes the Hessian is read from the columns, and never formed."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import parsimon as pm
from parsimon.data.block import Block, Curvature
from parsimon.numerics.operator import COUPLED
from parsimon.penalties.l1 import term
from parsimon.quadratic import hessian
from parsimon.quadratic.model import Model


@pytest.fixture
def no_gram(monkeypatch):
    monkeypatch.setattr(hessian, "_LARGEST_GRAM", 0)
    monkeypatch.setattr(term, "GRAM_LIMIT", 0)


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(240, 6))
    return X, (X[:, :3] @ rng.normal(size=(3, 7)) + rng.gumbel(size=(240, 7))).argmax(axis=1)


def test_products_are_those_of_the_softmax_hessian(no_gram):
    rng = np.random.default_rng(0)
    columns, shares = rng.normal(size=(5, 30)), rng.dirichlet(np.ones(4), 30)
    slots = rng.permutation(20)[:13]
    exact = sum(np.kron(np.outer(x, x), np.diag(p) - np.outer(p, p)) for x, p in zip(columns.T, shares, strict=True))
    exact = exact[np.ix_(slots, slots)]
    found = hessian.Hessian(Model(Block(columns, slots, 4), Curvature(shares.T, shares.T)))
    step = rng.normal(size=13)
    image = found.image(step)
    assert found.operator.storage == COUPLED
    np.testing.assert_allclose(found.times(step), exact @ step, atol=1e-12)
    assert found.rise(step, 0 * image, image) == pytest.approx(step @ exact @ step / 2)


def test_sweeps_agree_with_scikit_learn(no_gram, rows):
    X, y = rows
    ours = pm.SparseClassifier(pm.L1(), alpha=0.01).fit(X, y)
    theirs = LogisticRegression(C=1 / (0.01 * len(y)), l1_ratio=1, solver="saga", tol=1e-10, max_iter=20_000)
    if theirs.penalty == "l2":  # before version 1.8, the ratio alone is not enough
        theirs.set_params(penalty="elasticnet")
    np.testing.assert_allclose(ours.predict_proba(X), theirs.fit(X, y).predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("penalty", [pm.Group(), pm.SLOPE(), pm.Fused(sparsity=0.5), pm.Nuclear()], ids=repr)
def test_other_penalties_fit_as_on_the_gram_matrix(penalty, rows, request):
    X, y = rows
    expected = pm.SparseClassifier(penalty, alpha=0.01).fit(X, y).predict_proba(X)
    request.getfixturevalue("no_gram")
    found = pm.SparseClassifier(penalty, alpha=0.01).fit(X, y)
    assert found.gap_ <= found.tol
    np.testing.assert_allclose(found.predict_proba(X), expected, atol=1e-3)
