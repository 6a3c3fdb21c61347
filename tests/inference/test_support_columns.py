"""Support for columns and groups, against textbook tests and planted truths."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import parsimon as pm
from parsimon.inference.support.assess import assess
from parsimon.inference.support.finding import FEW_ROWS, Fitted, support_record
from parsimon.inference.support.rate import ErrorRate


def support(model, X, y, sample_weight=None, level=0.05):
    return assess(Fitted.of(model.fit(X, y, sample_weight), X, y), ErrorRate.read(level, None)).support


def planted(seed, n=150, p=40, size=1.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    return rng, X, size * X[:, :3] @ [2, -1.5, 1]


def impostor(seed, n=1000):
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(n, 10))
    A[:, 2] = 2 / 3 * (A[:, 0] + A[:, 1]) + A[:, 2] / 3
    A = (A - A.mean(0)) / A.std(0)
    return rng, A


def test_the_impostor_is_a_suspect_explained_by_the_true_columns():
    for seed in range(40):
        rng, A = impostor(seed)
        b = 2 * A[:, 0] + 3 * A[:, 1] + rng.normal(size=1000)
        certificate = pm.certify(pm.SparseRegressor(alpha=0.1).fit(A, b), A, b)
        assert certificate.supported.tolist() == [0, 1]
        assert certificate.reasons[2] == "explained by 0 and 1"
        assert certificate.verdict == "partly supported"
    # At the selected support the condition passes; at the supported one it shows the trap.
    gram = A.T @ A
    assert certificate.diagnosis.irrepresentability == pytest.approx(np.linalg.solve(gram[:2, :2], gram[:2, 2]).sum())
    assert "Do not rely on 2: redundant, as explained by 0 and 1." in str(certificate)


def test_an_impostor_that_is_selected_alone_is_not_supported():
    held = 0
    for seed in range(40):
        rng, A = impostor(seed, 100)
        found = support(pm.SparseRegressor(alpha=0.5), A, 0.6 * (A[:, 0] + A[:, 1]) + rng.normal(size=100))
        held += 2 in found.supported
    assert held <= 2


def test_supported_hardly_moves_with_the_seed_of_the_folds():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 200))
    y = X[:, :5] @ [3, -2, 2, -1.5, 1.5] + rng.normal(size=60)
    found = [support(pm.SparseRegressor(random_state=seed, n_jobs=1), X, y) for seed in range(6)]
    assert len({len(each.suspects) for each in found}) > 1
    assert {tuple(each.supported) for each in found} == {(0, 1, 2, 3, 4)}


def test_pure_noise_is_rarely_supported():
    verdicts = []
    for seed in range(100):
        rng, X, _ = planted(seed, 100, 30)
        verdicts.append(support(pm.SparseRegressor(alpha=0.002), X, rng.normal(size=100)).verdict)
    assert verdicts.count("unsupported") >= 95


@pytest.mark.parametrize("width", [1, 4])
def test_the_threshold_is_the_f_test_at_half_the_level_over_the_parts(width):
    rng, X, _ = planted(0, 300, 5 * width)
    y = 0.3 * X[:, 0] + rng.normal(size=300)
    full = np.linalg.lstsq(np.column_stack([X[:, :width], np.ones(300)]), y)[1][0]
    ratio = (300 * y.var() - full) / width / (full / (299 - width))
    level = 2 * 5 * stats.f.sf(ratio, width, 299 - width)
    model = pm.SparseRegressor(pm.Group(np.arange(5 * width) // width), 0.01)
    assert support(model, X, y, level=1.02 * level).reasons.get(0) != "within noise"
    assert support(model, X, y, level=0.98 * level).reasons[0] == "falls short of the threshold"


def test_the_threshold_for_several_outputs_is_hotellings():
    rng, X, _ = planted(1, 200, 4)
    Y = rng.normal(size=(200, 3)) @ rng.normal(size=(3, 3)) + 0.2 * X[:, :1]
    explained = 1 - np.linalg.lstsq(np.column_stack([Y, np.ones(200)]), X[:, 0])[1][0] / (200 * X[:, 0].var())
    level = 2 * 4 * stats.f.sf(explained / 3 / ((1 - explained) / 196), 3, 196)
    model = pm.SparseRegressor(alpha=0.01)
    assert support(model, X, Y, level=1.02 * level).reasons.get(0) != "within noise"
    assert support(model, X, Y, level=0.98 * level).reasons[0] == "falls short of the threshold"


@pytest.mark.parametrize("distance", [0.0, 0.01])
@pytest.mark.parametrize("p", [40, 400])
def test_twins_are_reported_as_a_set(distance, p):
    rng, X, signal = planted(2, p=p)
    X[:, 30] = -X[:, 0] + distance * X[:, 30]
    found = support(pm.SparseRegressor(alpha=0.2), X, signal + rng.normal(size=150))
    assert found.supported.tolist() == [1, 2]
    assert list(map(sorted, found.twins)) == [[0, 30]]
    assert {found.reasons.get(0), found.reasons.get(30)} & {"cannot be told from 0", "cannot be told from 30"}


PENALTIES = [
    pm.L1(), pm.L1(l1_ratio=0.5), pm.L1(l1_ratio=0.0), pm.L1({0: 0, 5: 0, 6: np.inf}), pm.SLOPE(), pm.OSCAR(),
    pm.Group(), pm.Analysis(np.eye(40) + np.eye(40, k=1) * (np.arange(40) > 10)),
]  # fmt: skip


@pytest.mark.parametrize("penalty", PENALTIES, ids=range(len(PENALTIES)))
def test_every_penalty_on_columns(penalty):
    rng, X, signal = planted(3)
    y = signal + rng.normal(size=150)
    model = pm.SparseRegressor(penalty, 0.05).fit(X, y)
    certificate = pm.certify(model, X, y)
    assert list(certificate.supported) == [0, 1, 2]
    assert set(certificate.reasons) == set(certificate.suspects)
    if not isinstance(penalty, pm.Analysis):
        assert sorted([*certificate.supported, *certificate.suspects]) == np.flatnonzero(model.coef_).tolist()


@pytest.mark.parametrize("p", [20, 200])
@pytest.mark.parametrize("loss", ["absolute", "poisson", "logistic", "multinomial", "outputs"])
def test_every_loss(loss, p):
    rng, X, signal = planted(4, 400, p)
    model, y = {
        "absolute": (pm.SparseRegressor(alpha=0.08, loss="absolute"), signal + rng.standard_cauchy(400)),
        "poisson": (pm.SparseRegressor(alpha=0.1, loss="poisson"), rng.poisson(np.exp(signal / 3))),
        "logistic": (pm.SparseClassifier(alpha=0.02), signal + rng.logistic(size=400) > 0),
        "multinomial": (
            pm.SparseClassifier(alpha=0.02),
            (np.outer(signal, [1, 0, -1]) + rng.gumbel(size=(400, 3))).argmax(1),
        ),
        "outputs": (pm.SparseRegressor(alpha=0.08), np.outer(signal, [1, 0]) + rng.normal(size=(400, 2))),
    }[loss]
    certificate = pm.certify(model.fit(X, y), X, y)
    assert certificate.supported.tolist() == [0, 1, 2]
    assert len(certificate.suspects)


def test_a_column_that_separates_the_classes_is_supported():
    _, X, _ = planted(5, 80, 10)
    assert support(pm.SparseClassifier(alpha=0.01), X, X[:, 4] > 0).supported.tolist() == [4]


def test_counts_that_vary_too_much_are_not_taken_for_effects():
    held = 0
    for seed in range(20):
        rng, X, _ = planted(seed, 150, 20)
        held += len(
            support(pm.SparseRegressor(alpha=0.1, loss="poisson"), X, rng.poisson(rng.gamma(1, 10, 150))).supported
        )
    assert held <= 1


def test_one_outlier_supports_nothing():
    rng, X, _ = planted(6)
    y = rng.normal(size=150)
    X[0, 7], y[0] = 15, 15
    found = support(pm.SparseRegressor(alpha=0.1), X, y)
    assert found.verdict == "unsupported"
    assert found.reasons[7] == FEW_ROWS


@pytest.mark.parametrize(
    ("penalty", "expected"),
    [
        (pm.Group(np.arange(40) // 4), [0]),
        (pm.Group(np.arange(40) // 2, l1_ratio=0.5), [0, 1]),
        (pm.Group([range(j, j + 4) for j in range(0, 37, 3)], overlap="latent"), [0]),
        (pm.Group([range(j, j + 4) for j in range(0, 37, 2)], overlap="sum"), [0, 1]),
    ],
)
def test_groups(penalty, expected):
    rng, X, signal = planted(7)
    y = signal + rng.normal(size=150)
    model = pm.SparseRegressor(penalty, 0.03).fit(X, y)
    certificate = pm.certify(model, X, y)
    assert certificate.supported == expected
    assert sorted(certificate.supported + certificate.suspects) == sorted(model.structure_)


def test_constraints_and_noise_bounds():
    rng, X, _ = planted(8)
    y = X[:, :3] @ [2, -1, -1] + rng.normal(size=150)
    for model in pm.SparseRegressor(alpha=0.05, constraints=np.ones(40)), pm.SparseRegressor(noise_bound=0.95):
        assert pm.certify(model.fit(X, y), X, y).supported.tolist() == [0, 1, 2]


def test_names_and_categories_reach_the_words_and_the_json():
    rng, X, signal = planted(9, p=6)
    frame = pd.DataFrame(X, columns=list("abcdef"))
    y = signal + rng.normal(size=150)
    certificate = pm.certify(pm.SparseRegressor(alpha=0.01).fit(frame, y), frame, y)
    assert certificate.supported.tolist() == [0, 1, 2]
    assert "Supported: a, b and c." in certificate.sentences()[1]
    record = json.loads(json.dumps(support_record(certificate)))
    assert record["supported"] == ["a", "b", "c"]
    assert record["reasons"] == dict.fromkeys(record["suspects"], "within noise")
    frame["site"], frame["batch"] = rng.choice(list("xyz"), (2, 150))
    found = support(pm.SparseRegressor(alpha=0.005), frame, y + 2 * (frame["site"] == "x"))
    assert found.supported == ["a", "b", "c", "site"]
    assert "batch" in found.suspects


def test_edge_cases():
    rng, X, signal = planted(10, 30, 8)
    assert support(pm.SparseRegressor(alpha=0.01), X, signal).supported.tolist() == [0, 1, 2]
    assert support(pm.SparseRegressor(alpha=0.1), X, np.ones(30)).verdict == "unsupported"
    assert support(pm.SparseRegressor(alpha=0.01), X[:2], signal[:2]).verdict == "unsupported"
    assert support(pm.SparseRegressor(alpha=0.01), X[:, :1], X[:, 0] + 0.1 * X[:, 1]).verdict == "supported"
    found = support(pm.SparseRegressor(alpha=1.5, fit_intercept=False), X, signal + 0.1 * rng.normal(size=30))
    assert sorted([*found.supported, *found.missed]) == [0, 1, 2]
    assert len(found.missed)
    with pytest.raises(ValueError, match="level"):
        support(pm.SparseRegressor(alpha=0.1), X, signal, level=1.0)


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 10**6), st.sampled_from([12, 150]))
def test_units_order_storage_and_weights_change_nothing(seed, p):
    rng, X, _ = planted(seed, 80, p)
    X *= rng.random(X.shape) < 0.4
    y, weights = X[:, :3] @ [2, -1.5, 0.8] + rng.normal(size=80), rng.integers(0, 3, 80)
    model, order = pm.SparseRegressor(alpha=0.1, standardize=True, frequency_weights=True), rng.permutation(p)
    expected = support(model, X.repeat(weights, axis=0), y.repeat(weights)).supported.tolist()
    assert support(model, X, y, weights).supported.tolist() == expected
    assert support(model, sp.csr_array(X), y, weights).supported.tolist() == expected
    moved = (X * 10 ** rng.uniform(-3, 3, p) + 50)[::-1, order]
    assert sorted(order[support(model, moved, y[::-1] + 1e4, weights[::-1]).supported]) == expected
