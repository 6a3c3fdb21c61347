"""Values that are known in closed form."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import parsimon as pm

Q1 = np.array([[1, 0, 0.6], [0, 1, 0.6], [0.6, 0.6, 1]])
Q2 = np.array([[1, 0.5, 0.3], [0.5, 1, 0.3], [0.3, 0.3, 1]])


def design_of(gram):
    return np.linalg.cholesky(gram).T * np.sqrt(len(gram))


@pytest.mark.parametrize("given", [{"hessian": Q1}, {"X": design_of(Q1)}])
def test_signs_decide_pointwise_irrepresentability_but_not_uniform(given):
    same, opposite = pm.diagnose([1, 1, 0], **given), pm.diagnose([1, -1, 0], **given)
    assert (same.irrepresentability, opposite.irrepresentability) == approx((1.2, 0))
    for found in (same, opposite):
        assert (found.uniform_irrepresentability, found.kappa_ic) == approx((1.2, 2.2))
        assert found.kinds["uniform_irrepresentability"] == found.kinds["kappa_ic"] == "exact"
    assert (same.verdict, same.culprits, sorted(same.explained_by)) == ("not recoverable", [2], [0, 1])
    assert (opposite.verdict, opposite.culprits) == ("recoverable", [])
    assert "no evidence" in str(opposite)


def test_window_and_error_bound():
    found = pm.diagnose([1, 1, 0], hessian=Q2, score_norm=0.01, lipschitz=0.01)
    assert (found.uniform_irrepresentability, found.kappa_ic, found.strong_convexity) == approx((0.4, 1.4, 0.5))
    assert (found.kappa_penalty, found.kappa_norm, found.kappa_dual) == approx((2**0.5, 2**0.5, 1))
    assert found.alpha_window == approx((0.093333, 0.546306), abs=1e-6)
    assert found.error_per_alpha == approx(3.131473, abs=1e-6)
    assert found.error_bound == found.detectable_signal == approx(3.131473 * 0.0933333, abs=1e-6)


def test_an_unpenalised_column():
    found = pm.diagnose([1, 1, 0], hessian=Q2, penalty=pm.L1([0, 1, 1]))
    assert (found.irrepresentability, found.kappa_ic) == approx((0.2, 1.4))


def test_lasso_corollary_scales_with_the_columns():
    found = pm.diagnose([1, 1, 0], hessian=100 * Q2, noise=2.0, n_samples=400, level=2 / 3)
    assert found.alpha_window == approx((8 * 1.4 / 0.6 * 2 * 10 * np.sqrt(np.log(3) / 400), np.inf))
    assert found.alpha_no_false == approx(2 * np.sqrt(2 * 88 * np.log(3) / 400) / 0.6)


def test_sum_zero_lasso():
    found = pm.diagnose([1, 1, -2, 0], hessian=np.eye(4), constraints=np.ones((1, 4)))
    assert (found.irrepresentability, found.uniform_irrepresentability) == approx((1 / 3, 1))


@pytest.mark.parametrize(
    ("truth", "value", "verdict"),
    [([0, 0, 0, 1, 1, 1], 2 / 3, "recoverable"), ([0, 0, 0, 1, 1, 1, 2, 2, 2], 1, "borderline")],
)
def test_first_differences(truth, value, verdict):
    for penalty in (pm.Fused(), pm.Trend(0), pm.Analysis(np.diff(np.eye(len(truth)), axis=0))):
        for X in (None, np.eye(len(truth))):
            found = pm.diagnose(truth, X, penalty=penalty)
            assert (found.irrepresentability, found.verdict) == (approx(value), verdict)
            assert sorted(found.culprits) == ([3, 4, 5] if value == 1 else [])


def test_noise_grows_along_a_chain():
    assert pm.diagnose(np.repeat([0, 1], 20), penalty=pm.Fused()).kappa_ic == approx(40 / 4)


def test_redundant_rows_need_the_linear_program():
    found = pm.diagnose([0, 1], hessian=np.eye(2), penalty=pm.Analysis([[1, 0], [2, 0], [1, 1]]))
    assert (found.irrepresentability, found.uniform_irrepresentability) == approx((1 / 3, 1 / 3))
    assert found.kinds["kappa_ic"] == "bound"


def test_groups():
    gram = np.eye(4)
    gram[0, 2] = gram[2, 0] = 0.5
    gram[1, 3] = gram[3, 1] = 0.25
    found = pm.diagnose([3, 4, 0, 0], hessian=gram, penalty=pm.Group([0, 0, 1, 1], [1, 1]))
    assert (found.irrepresentability, found.uniform_irrepresentability, found.kappa_ic) == approx((0.13**0.5, 0.5, 1.5))
    gram = np.eye(4)
    gram[0, 1:] = gram[1:, 0] = 0.3, 0.8, 0.3
    penalty = pm.Group([[0], [1, 2], [2, 3]], [1, 1, 1], overlap="sum")
    assert pm.diagnose([1, 0, 0, 0], hessian=gram, penalty=penalty).irrepresentability == approx(0.5)


def test_nuclear_norm():
    gram, truth = np.array([[2.0, 1], [1, 2]]), np.array([[1.0, 0], [0, 0]])
    for found in (
        pm.diagnose(truth, hessian=gram, penalty=pm.Nuclear()),
        pm.diagnose(truth, design_of(gram), penalty=pm.Nuclear()),
        pm.diagnose(truth, hessian=np.kron(np.eye(2), gram), penalty=pm.Nuclear()),
        pm.diagnose(truth.ravel(), hessian=np.kron(gram, np.eye(2)), penalty=pm.Nuclear((2, 2))),
    ):
        figures = found.irrepresentability, found.uniform_irrepresentability, found.kappa_ic, found.strong_convexity
        assert figures == approx((0, 0.5, 1.118034, 1), abs=1e-6)
    general = pm.diagnose(truth, design_of(np.kron(gram, np.eye(2))), penalty=pm.Nuclear((2, 2)))
    assert (general.irrepresentability, general.strong_convexity) == approx((0, 1))
    assert general.uniform_irrepresentability >= 0.5 and general.kinds["uniform_irrepresentability"] == "bound"


@pytest.mark.parametrize(
    ("gram", "truth", "value"),
    [(Q2, [2, 0, 0], 0.8), (Q2, [2, 2, 2], 2 / 13), (Q1, [2, 0, 2], 15 / 16), (Q1, [2, 2, 0], 3)],
)
def test_slope_pattern(gram, truth, value):
    found = pm.diagnose(truth, hessian=gram, penalty=pm.OWL([3, 2, 1]))
    assert found.irrepresentability == approx(value)
    assert found.kinds["uniform_irrepresentability"] == "unavailable"
    assert found.culprits == ([2] if value > 1 else [])


def test_failures_are_named():
    frame = pd.DataFrame(design_of(Q1), columns=list("abc"))
    found = pm.diagnose({"a": 1, "b": 2}, frame)
    assert found.culprits == ["c"] and "c mimics" in str(found)
    twice = pm.diagnose({"a": 1, "d": 2}, frame.assign(d=frame["a"]))
    assert (twice.verdict, twice.strong_convexity, twice.culprits) == ("not identifiable", 0, ["a", "d"])
    assert np.isnan(twice.irrepresentability)


@pytest.mark.parametrize(
    ("coef", "options", "message"),
    [
        ([1, 0], {"hessian": Q1}, "each of the 3 columns"),
        ([1, np.nan, 0], {"hessian": Q1}, "NaN"),
        ([1, 0, 0], {"hessian": Q1, "X": Q1}, "give it alone"),
        ([1, 0, 0], {"hessian": Q1 - np.eye(3)}, "semidefinite"),
        ([1, 0, 0], {"hessian": np.triu(Q1)}, "symmetric"),
        ([1, 0, 0], {"hessian": Q1, "noise": 1}, "n_samples"),
        ([1, 0, 0], {"X": Q1, "constraints": [[1, 1, 1]]}, "constraints"),
        ([1, 0, 0], {"X": Q1, "penalty": pm.L1([np.inf, 1, 1])}, "excludes"),
        ([1, 0, 0], {"X": Q1, "loss": "logistic", "noise": 1}, "least squares"),
        ([1, 0, 0], {"X": Q1, "level": 1}, "level"),
        ({"z": 1}, {"X": Q1}, "no such column"),
    ],
)
def test_bad_input(coef, options, message):
    with pytest.raises(ValueError, match=message):
        pm.diagnose(coef, **options)


def four_nodes(kind, r):
    covariance = np.full((4, 4), r if kind == "diamond" else r**2)
    if kind == "diamond":
        covariance[1, 2] = covariance[2, 1] = 0
        covariance[0, 3] = covariance[3, 0] = 2 * r**2
    else:
        covariance[0], covariance[:, 0] = r, r
    np.fill_diagonal(covariance, 1)
    return covariance


@pytest.mark.parametrize(
    ("kind", "r", "incoherence", "value"),
    [
        ("diamond", 0.2, 0.96, 0.88),
        ("star", 0.2, 0.44, 0.4),
        ("diamond", 0.207107, 1, 0.914214),
        ("diamond", 0.224745, 1.101021, 1),
        ("star", 0.414214, 1, 0.828428),
        ("star", 0.5, 1.25, 1),
    ],
)
def test_graphical_lasso(kind, r, incoherence, value):
    covariance = four_nodes(kind, r)
    precision, off_diagonal = np.linalg.inv(covariance), pm.L1(1 - np.eye(4).ravel())
    for found in (
        pm.diagnose(precision, graph=pm.GraphicalLasso()),
        pm.diagnose(precision, hessian=np.kron(covariance, covariance), penalty=off_diagonal),
    ):
        figures = found.kappa_ic - 1, found.irrepresentability, found.uniform_irrepresentability
        assert figures == approx((incoherence, value, value), abs=3e-6)


@pytest.mark.parametrize(("kind", "r"), [("diamond", 0.215), ("diamond", 0.235), ("star", 0.46), ("star", 0.54)])
def test_a_graph_is_recovered_as_pointwise_irrepresentability_says(kind, r):
    covariance = four_nodes(kind, r)
    found = pm.diagnose(np.linalg.inv(covariance), graph=pm.GraphicalLasso())
    fit = pm.GraphicalLasso(1e-3, covariance="precomputed", tol=1e-12).fit(covariance)
    false = {edge for edge in fit.structure_ if abs(np.linalg.inv(covariance)[edge]) < 1e-9}
    assert found.kappa_ic > 2 and (found.irrepresentability > 1) == bool(false)
    assert set(found.culprits) == false
