"""What every loss must satisfy. A new one is checked by being in `NAMED`, or with its parameters in `LOSSES`."""

import numpy as np
import pytest
from pytest import approx

import parsimon as pm
from parsimon.losses import LOSSES as NAMED
from parsimon.losses.offset import WithOffset

LOSSES = NAMED | {
    "huber": pm.Huber(0.5), "negative-binomial": pm.NegativeBinomial(3.0), "quantile": pm.Quantile(0.8),
    "tweedie": pm.Tweedie(1.4),
}  # fmt: skip
SHIFTED = [name for name, loss in LOSSES.items() if not loss.is_residual]
each_loss = pytest.mark.parametrize("name", LOSSES)
each_bound = pytest.mark.parametrize(
    ("name", "has_offset"), [(name, False) for name in LOSSES] + [(name, True) for name in SHIFTED]
)


def outputs_of(name):
    return 3 if LOSSES[name].is_shift_invariant else 1


def draw(name, eta, rng):
    y = LOSSES[name].sample(eta, rng, 0.5)
    return y.ravel() if y.size == len(eta) else y


def bound(name, has_offset, rng, rows=40):
    """The loss on some rows, and two points of its predictor."""
    eta = 0.5 * rng.normal(size=(3, outputs_of(name), rows))
    targets, weights = LOSSES[name].encode(draw(name, eta[0].T, rng))[0], rng.uniform(0.5, 2, rows)
    if has_offset:
        return WithOffset(LOSSES[name]).on(targets, weights, eta[0]), eta[1:2], eta[2:]
    return LOSSES[name].on(targets, weights), eta[1:2], eta[2:]


@each_bound
def test_derivatives_match_differences(rng, name, has_offset):
    loss, eta, direction = bound(name, has_offset, rng)
    derivative, (up, down) = loss.evaluate(eta)[1], (loss.evaluate(eta + h * direction) for h in (1e-6, -1e-6))
    assert np.vdot(derivative, direction) == approx((up[0] - down[0])[0] / 2e-6, abs=1e-7)
    if loss.is_smooth:
        lent = 1e-5 if loss.is_robust else 1e-7  # to rows where the loss is linear
        assert loss.curvature(eta, derivative).times(direction) == approx((up[1] - down[1]) / 2e-6, abs=lent)


@each_bound
def test_the_divergence_bounds_the_conjugates_gap(rng, name, has_offset):
    """At the slope of another point, the conjugate is known without a formula."""
    loss, eta, other = bound(name, has_offset, rng)
    for near in other, eta + 1e-3 * other:
        (value, derivative), (there, slope) = loss.evaluate(eta), loss.evaluate(near)
        exact = (value - there)[0] - np.vdot(slope, eta - near)
        assert exact - 1e-12 <= loss.divergence(eta, derivative, slope - derivative)[0] <= 50 * exact + 1e-12


@each_bound
def test_the_best_constant_is_best(rng, name, has_offset):
    loss, _, _ = bound(name, has_offset, rng)
    constants = loss.best_constant() + np.vstack([np.zeros(loss.outputs), 1e-5 * rng.normal(size=(20, loss.outputs))])
    values = loss.evaluate(np.repeat(constants[:, :, None], 40, axis=2))[0]
    assert 0 <= values[0] <= values.min() + 1e-15


@each_loss
def test_samples_have_the_mean_and_no_slope_at_the_truth(rng, name):
    eta = np.tile(0.5 + np.arange(outputs_of(name)) / 2, (40_000, 1))
    targets = LOSSES[name].encode(draw(name, eta, rng))[0]
    assert targets.mean(axis=0) == approx(LOSSES[name].mean(eta)[0], abs=0.03) or not LOSSES[name].is_smooth
    slopes = LOSSES[name].on(targets, np.ones(len(eta))).evaluate(eta.T[None].copy())[1]
    assert slopes.sum(axis=2) == approx(0, abs=0.03)


@each_loss
@pytest.mark.parametrize("has_offset", [False, True])
def test_a_loss_works_everywhere(rng, tmp_path, name, has_offset):
    loss, X = LOSSES[name], rng.normal(size=(400, 8))
    truth = np.outer([0.8, -0.8, 0, 0, 0, 0, 0, 0], [1, -1, 0][: outputs_of(name)])
    offset = 0.5 * rng.normal(size=(400, outputs_of(name))) * has_offset
    y, given = draw(name, X @ truth + offset, rng), {"offset": offset} if has_offset else {}
    asked = name if name in NAMED else loss
    model = pm.SparseClassifier(alphas=20) if loss.for_classes else pm.SparseRegressor(loss=asked, alphas=20)
    for rule in "cv", "theory", "ebic":
        assert {0, 1} <= set(model.set_params(alpha=rule).fit(X, y, **given).structure_)
    assert model.n_iter_ < 100 or not loss.is_smooth
    pm.save(model, tmp_path / "model")
    model = pm.load(tmp_path / "model")
    predicted = model.predict_proba(X, **given)[:, -1] if loss.for_classes else model.predict(X, **given)
    assert predicted == approx(loss.mean(X @ np.atleast_2d(model.coef_).T + model.intercept_ + offset)[:, -1])
    certificate = pm.certify(model, X, y)
    assert certificate.gap < 1e-6 and certificate.supported.tolist() == [0, 1]
    assert np.abs(pm.supported_model(model, X, y).coef_ - truth.T).max() < 0.4 or loss.is_shift_invariant
    assert pm.stability(model, X, y, subsamples=10, max_selected=2).names == [0, 1]
    assert pm.diagnose(model, X).verdict in ("recoverable", "borderline")
    pm.report(model, X, y, tmp_path / "report.html")
    assert model.result_.loss.description in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_newtons_method_sees_the_curvature_of_a_smooth_loss_of_the_residuals(base):
    X, y = base
    rounded = LOSSES["absolute"].on(y[:, None], np.ones(100)).smoothed(np.zeros((1, 1, 100))).unbound()
    engine = pm.SparseRegressor(loss=rounded).problem(X, y).engine
    whole, coef = engine.objective.restrict(np.arange(21)), np.full(21, 0.3)
    slopes = [whole.evaluate(coef + step)[1] - whole.evaluate(coef - step)[1] for step in 1e-6 * np.eye(21)]
    assert whole.model(coef).gram == approx(np.array(slopes) / 2e-6, abs=1e-7)
