"""What every penalty must satisfy. A new one is checked by being listed here, and must be listed if it is public."""

import numpy as np
import pytest
import scipy.sparse as sp
from pytest import approx

import parsimon as pm
from parsimon.penalties.base import Penalty, Term
from parsimon.penalties.l1.term import L1Term
from parsimon.penalties.row_term import row_term

PENALTIES = {
    "l1": (pm.L1(), "column"),
    "group": (pm.Group(np.arange(12) // 3), "group"),
    "latent": (pm.Group([range(6), range(4, 12)], overlap="latent"), "group"),
    "sum": (pm.Group([range(6), range(4, 12)], overlap="sum"), "group"),
    "owl": (pm.OWL(np.linspace(2, 1, 12)), "column"),
    "oscar": (pm.OSCAR(), "column"),
    "slope": (pm.SLOPE(), "column"),
    "fused": (pm.Fused(), "change point"),
    "trend": (pm.Trend(), "change point"),
    "analysis": (pm.Analysis(np.random.default_rng(0).normal(size=(8, 12))), "row"),
    "nuclear": (pm.Nuclear((3, 4)), "component"),
}
each_penalty = pytest.mark.parametrize("name", PENALTIES)


@pytest.fixture
def data(rng):
    X = rng.normal(size=(150, 12))
    return X, X @ np.repeat([2.0, 0, 0, -1], 3) + rng.normal(size=150)


def fitted(name, X, y):
    penalty = PENALTIES[name][0]
    model = pm.SparseRegressor(penalty, 0.2 * pm.alpha_max(X, y, penalty=penalty)).fit(X, y)
    problem, point = model.restore(X, y)
    return model, problem, problem.dense(point)


def test_every_public_penalty_is_listed():
    public = {item for name in pm.__all__ if isinstance(item := getattr(pm, name), type) and issubclass(item, Penalty)}
    assert public == {type(penalty) for penalty, _ in PENALTIES.values()}


@each_penalty
def test_the_value_is_a_seminorm_that_the_dual_norm_bounds(rng, data, name):
    _, problem, coef = fitted(name, *data)
    term, gradient, top = problem.engine.term, problem.engine.empty.gradient, problem.top_alpha()
    for other in [coef, *rng.normal(size=(20, len(coef)))]:
        assert abs(gradient @ other) <= top * term.value(other) * (1 + 1e-8)
        assert term.value(-3 * other) == approx(3 * term.value(other))
        assert term.value(coef + other) <= (term.value(coef) + term.value(other)) * (1 + 1e-12)


@each_penalty
def test_the_face_holds_its_point_and_its_centre_is_a_subgradient(rng, data, name):
    _, problem, coef = fitted(name, *data)
    term = problem.engine.term
    face = term.face(coef)
    subspace, inside = face.subspace, coef[face.subspace.coords]
    assert subspace.expand(subspace.reduce(inside)) == approx(inside, abs=1e-9) and inside @ inside == approx(
        coef @ coef
    )
    assert face.centre(inside) @ inside == approx(term.value(coef))
    assert face.pattern == term.face(2 * coef).pattern and face.holds(face)


@each_penalty
def test_the_verdict_splits_the_penaltys_own_items(data, name):
    model, problem, _ = fitted(name, *data)
    certificate = pm.certify(model, *data)
    assert certificate.noun == problem.items.noun == PENALTIES[name][1]
    assert len(certificate.supported) and not certificate.untested
    if name != "nuclear":
        assert {*certificate.supported, *certificate.suspects} <= set(problem.items.labels)


class Steps(Penalty):
    """First differences, by the recipe in docs/architecture.md."""

    def bind(self, coefficients):
        count, outputs = coefficients.layout.numeric_count("Steps") - 1, coefficients.outputs
        rows = sp.eye_array(count * outputs, coefficients.size, k=outputs) - sp.eye_array(
            count * outputs, coefficients.size
        )
        labels = np.arange(count * outputs)
        return row_term(rows, labels, np.ones(len(labels)), describe=lambda is_active, coef: int(is_active.sum()))


@pytest.mark.parametrize("case", ["design", "signal", "classes"])
def test_first_differences_by_the_recipe_are_fused(rng, data, case):
    X, y = (None, np.repeat([0.0, 4, 1], 30) + rng.normal(size=90)) if case == "signal" else data
    kind, y = (pm.SparseClassifier, y > 0) if case == "classes" else (pm.SparseRegressor, y)
    ours, theirs = (kind(penalty, "ebic").fit(X, y) for penalty in (Steps(), pm.Fused()))
    verdicts = [pm.certify(model, X, y) for model in (ours, theirs)]
    assert len(verdicts[0].supported) and verdicts[0].sentences() == verdicts[1].sentences()
    assert pm.supported_model(ours, X, y).coef_ == approx(pm.supported_model(theirs, X, y).coef_)
    first, second = (pm.stability(model, X, y, subsamples=20) for model in (ours, theirs))
    assert (first.noun, first.names) == (second.noun, second.names) and first.frequencies == approx(second.frequencies)


def test_a_penalty_of_any_rows_is_judged_by_its_groups(rng):
    class Tails(Penalty):
        def bind(self, coefficients):
            tails, members = np.nonzero(np.arange(6) >= np.arange(6)[:, None])
            return row_term(sp.eye_array(7, format="csr")[members], tails, np.ones(6), lambda active, _: active.sum())

    X = rng.normal(size=(300, 6))
    y = X[:, :2] @ [2, 3] + rng.normal(size=300)
    assert pm.certify(pm.SparseRegressor(Tails(), 0.02).fit(X, y), X, y).supported == [0, 1]


def test_a_term_that_names_no_items_gets_no_verdict(base):
    class Silent(L1Term):
        items = Term.items

    class Own(Penalty):
        def bind(self, coefficients):
            return Silent(coefficients.spread(np.ones(20), 0.0), 1.0)

    model = pm.SparseRegressor(Own(), 0.5).fit(*base)
    certificate = pm.certify(model, *base)
    assert certificate.unique and "does not say what it selects" in certificate.untested
    assert not len(certificate.supported) and certificate.suspects.tolist() == np.flatnonzero(model.coef_).tolist()
    for task in pm.supported_model, pm.stability:
        with pytest.raises(ValueError, match="does not say what it selects"):
            task(model, *base)
