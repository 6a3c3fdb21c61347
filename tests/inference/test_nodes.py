import numpy as np
import pandas as pd
import pytest

import parsimon as pm


def test_strength_and_predictability_are_those_of_the_population(rng):
    precision = np.eye(5) - 0.4 * (np.eye(5, k=1) + np.eye(5, k=-1))
    precision[0, 1] = precision[1, 0] = 0.4
    covariance = np.linalg.inv(precision)
    X = rng.multivariate_normal(np.zeros(5), covariance, 5000)
    for model, rows in (pm.GraphicalLasso(), X), (pm.GraphicalLasso(correlation="latent"), np.digitize(X, [0, 1, 2])):
        nodes = pm.certify(model.fit(rows), rows).nodes
        assert nodes.edges.tolist() == [1, 2, 2, 2, 1]
        np.testing.assert_allclose(nodes.strength, [0.4, 0.8, 0.8, 0.8, 0.4], atol=0.06)
        np.testing.assert_allclose(nodes.expected_influence, [-0.4, 0, 0.8, 0.8, 0.4], atol=0.06)
        np.testing.assert_allclose(nodes.predictability, 1 - 1 / covariance.diagonal(), atol=0.04)


@pytest.mark.parametrize(
    ("rows", "columns", "correlation"), [(130, 30, "pearson"), (40, 60, "pearson"), (200, 20, "latent")]
)
def test_many_columns_of_noise_predict_nothing(rng, rows, columns, correlation):
    X = rng.normal(size=(rows, columns))
    X = X if correlation == "pearson" else 1.0 * (X > 0.3)
    shares = pm.certify(pm.GraphicalLasso(0.15, correlation=correlation).fit(X), X).nodes.predictability
    assert shares.mean() < 0.01 and shares.min() >= 0


def test_a_category_is_predicted_through_its_indicators(rng):
    kind = rng.choice(list("abc"), 3000)
    X = pd.DataFrame(
        {"kind": kind, "size": (kind == "a") + 0.3 * rng.normal(size=3000), "noise": rng.normal(size=3000)}
    )
    nodes = pm.certify(pm.MixedGraphicalModel().fit(X), X).nodes
    explained = 2 / 9 / (2 / 9 + 0.09)  # of size, and of one of the two directions among three levels
    np.testing.assert_allclose(nodes.predictability, [explained / 2, explained, 0], atol=0.02)
