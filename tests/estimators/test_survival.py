"""`SparseSurvival`, from its input to its verdict, its curves and its files."""

import zipfile

import cvxpy as cp
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from pytest import approx
from sklearn.model_selection import cross_val_score
from survival import partial_likelihood, simulate

import parsimon as pm
from parsimon.tuning.folds import make_folds


@pytest.fixture
def cohort(rng):
    return simulate(rng, 300, 10, grain=0.05)


def test_each_form_of_y_gives_the_same_fit(cohort):
    X, y = cohort
    time, event = y[:, 0], y[:, 1] > 0
    structured = np.rec.fromarrays([event, time], names="status,days").view(np.ndarray)
    wanted = pm.path(X, y, loss="cox", alphas=[0.03]).coefs[0]
    for form in y.tolist(), pd.DataFrame({"days": time, "died": event}), structured, y ** [3, 1]:
        assert pm.SparseSurvival(alpha=0.03).fit(X, form).coef_ == approx(wanted, abs=1e-7)


def changed(y, column, value):
    y = y.astype(object)
    y[3, column] = value
    return y


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda y: y * [1, 0], "no events"),
        (lambda y: changed(y, 0, -2), r"negative time \(-2 in row 3"),
        (lambda y: changed(y, 0, np.inf), "infinite time"),
        (lambda y: y + np.array([0, 1]), "1 for an event and 0 if censored, but it holds 1 and 2"),
        (lambda y: changed(y, 1, "dead"), "event column .*dead"),
        (lambda y: changed(y, 0, np.nan), "NaN in row 3: its time"),
        (lambda y: changed(y, 1, None), "NaN in row 3: its event"),
        (lambda y: np.ma.masked_equal(y, y[0, 0]), "NaN in row 0"),
        (lambda y: pd.DataFrame({"day": pd.to_datetime(y[:, 0]), "event": y[:, 1]}), "time column .*datetime"),
        (lambda y: y[:, ::-1], "wrong way round"),
        (lambda y: y[:, 0], "two columns"),
        (lambda y: y[1:], "300 rows but y has 299"),
    ],
)
def test_a_bad_target_is_named(cohort, spoil, message):
    X, y = cohort
    with pytest.raises(ValueError, match=message):
        pm.SparseSurvival(alpha=0.1).fit(X, spoil(y))


def test_what_cannot_be_done_is_refused(cohort):
    X, y = cohort
    model = pm.SparseSurvival(alpha=0.1).fit(X, y)
    for call, message in [
        (lambda: model.fit(da.from_array(X), y), "does not take a Dask"),
        (lambda: pm.path(da.from_array(X), y, loss="cox"), "does not take a Dask"),
        (lambda: model.fit(None, y), "needs a design"),
        (lambda: model.fit(X, y, sample_weight=1 - y[:, 1]), "No row with a positive weight has an event"),
        (lambda: model.fit(X, y, strata=[None] + ["a"] * 299), r"strata\[0\] is missing"),
        (lambda: pm.SparseSurvival(ties="exact").fit(X, y), "ties must be one of"),
        (lambda: pm.SparseRegressor(loss=pm.Cox()).fit(X, y), "use SparseSurvival"),
        (lambda: pm.path(X, y, strata=y[:, 1]), "Cox's model alone"),
        (lambda: model.predict_survival(X, strata=1), "without strata"),
        (lambda: model.predict_survival(X, times=[-1]), "zero or more"),
        (lambda: pm.diagnose(model, X), "depends on the times"),
        (lambda: pm.recovery(model, X, n_samples=[50]), "cannot simulate"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_an_event_that_nobody_outlives_gives_the_empty_model(rng):
    y = np.column_stack([np.arange(20), np.arange(20) == 19])
    assert not pm.SparseSurvival(alpha="ebic").fit(rng.normal(size=(20, 3)), y).coef_.any()


def test_the_score_is_the_concordance_of_all_pairs(rng, cohort):
    (X, y), weights, strata = cohort, rng.random(300), rng.integers(3, size=300)
    model = pm.SparseSurvival(alpha=0.05).fit(X := X.round(), y)
    risk, (time, event) = model.predict(X), y.T
    assert risk == approx(X @ model.coef_)
    is_known = (event[:, None] > 0) & ((time[:, None] < time) | ((time[:, None] == time) & (event == 0)))
    agrees = (1 + np.sign(risk[:, None] - risk)) / 2
    assert model.score(X, y) == approx(agrees[is_known].mean())
    pairs = np.outer(weights, weights) * is_known * (strata[:, None] == strata)
    assert model.score(X, y, weights, strata=strata) == approx(np.average(agrees, weights=pairs))
    assert cross_val_score(model, X, y, cv=2).min() > 0.7


@pytest.mark.parametrize("ties", ["breslow", "efron"])
def test_survival_curves_follow_the_hazard_of_each_stratum(rng, cohort, ties):
    (X, y), site, weights, offset = cohort, rng.choice(["b", "a"], 300), rng.random(300), rng.normal(size=300)
    X = pd.DataFrame(X + 2000, index=np.arange(300) + 7)
    model = pm.SparseSurvival(alpha=0.02, ties=ties).fit(X, y, sample_weight=weights, offset=offset, strata=site)
    curves = model.predict_survival(X[:5], strata=site[:5], offset=offset[:5])
    risk = np.exp((X - 2000).to_numpy() @ model.coef_ + offset)
    assert curves.index.tolist() == [7, 8, 9, 10, 11] and curves.columns.tolist() == sorted(set(y[y[:, 1] > 0, 0]))
    for row, curve in enumerate(curves.to_numpy()):
        jumps = []
        for time in curves.columns:
            at_risk = weights * (site == site[row]) * (y[:, 0] >= time)
            tied = at_risk * (y[:, 0] == time) * y[:, 1]
            count = max(np.count_nonzero(tied) * (ties == "efron"), 1)
            sums = at_risk @ risk - np.arange(count) / count * (tied @ risk)
            jumps.append(np.mean(tied.sum() / sums) if tied.any() else 0)
        assert curve == approx(np.exp(-risk[row] * np.cumsum(jumps)), abs=1e-9)
    ends = model.predict_survival(X[:1], [1e9, 0], site[0], offset[:1]).to_numpy()[0]
    assert ends == approx([curves.iloc[0, -1], 1])
    with pytest.raises(ValueError, match="no baseline for the strata 'c'"):
        model.predict_survival(X, strata="c", offset=0)


def test_cross_validation_scores_what_a_fold_adds_to_the_partial_likelihood(rng):
    (X, y), strata, alphas = simulate(rng, 45, 4, grain=0.2), rng.integers(2, size=45), [0.1, 0.01]
    splits = [(np.flatnonzero(np.arange(45) % 3 != k), np.arange(k, 45, 3)) for k in range(3)]
    model, total = pm.SparseSurvival(alphas=alphas, cv=splits).fit(X, y, strata=strata), np.zeros(2)
    for train, _ in splits:
        for i, coef in enumerate(pm.path(X[train], y[train], loss="cox", alphas=alphas, strata=strata[train]).coefs):
            total[i] += 45 * partial_likelihood(cp.Constant(X @ coef), y, strata=strata).value
            total[i] -= 30 * partial_likelihood(cp.Constant(X[train] @ coef), y[train], strata=strata[train]).value
    assert model.scores_ == approx(total / 45, abs=1e-4)


def test_folds_share_out_the_events(cohort):
    X, y = cohort
    y[:, 1] = np.arange(300) < 10
    y = y[np.random.default_rng(1).permutation(300)]
    folds, _ = make_folds(pm.SparseSurvival().problem(X, y), 5, 0)
    assert [y[fold.test, 1].sum() for fold in folds] == [2] * 5


@pytest.mark.parametrize("rule", ["cv", "cv-1se", "bic", "ebic", "theory"])
def test_each_rule_finds_the_effects_and_the_verdict_keeps_only_them(cohort, rule):
    X, y = cohort
    X = sp.csr_array(X * (np.abs(X) > 0.5)) if rule == "cv-1se" else X
    certificate = pm.certify(pm.SparseSurvival(alpha=rule, alphas=20).fit(X, y), X, y)
    assert certificate.supported.tolist() == [0, 1, 2] and certificate.gap < 1e-8 and certificate.unique


@pytest.mark.parametrize("sign", [1, -1])
def test_a_file_that_is_sorted_by_time_is_not_taken_for_a_series(cohort, sign):
    X, y = (part[np.argsort(sign * cohort[1][:, 0])] for part in cohort)
    model = pm.SparseSurvival(alphas=20).fit(X, y)
    certificate = pm.certify(model, X, y)
    assert model.result_.dependence == certificate.dependence == "independent"
    assert certificate.supported.tolist() == [0, 1, 2]


def test_columns_of_a_cluster_are_not_credited_with_its_frailty(rng):
    site = np.arange(900) // 30
    X = np.column_stack([rng.normal(size=900), rng.normal(size=(30, 15))[site]])
    time = rng.exponential(np.exp(-0.7 * X[:, 0] - rng.normal(size=30)[site]))
    y = np.column_stack([np.minimum(time, 2), time < 2])
    certificate = pm.certify(pm.SparseSurvival(alpha=0.01).fit(X, y, groups=site), X, y)
    assert certificate.dependence == "clustered" and certificate.supported.tolist() == [0]


def test_the_supported_model_is_the_unpenalised_fit_with_its_own_curves(rng, cohort):
    (X, y), site = cohort, rng.choice(["south", "north"], 300)
    supported = pm.SupportedModel(pm.SparseSurvival(alpha=0.02)).fit(X, y, strata=site)
    plain = pm.SparseSurvival(alpha=0).fit(X[:, :3], y, strata=site)
    assert supported.coef_ == approx(np.append(plain.coef_, np.zeros(7)), abs=1e-7)
    curves = supported.predict_survival(X, strata=site).to_numpy()
    assert curves == approx(plain.predict_survival(X[:, :3], strata=site).to_numpy(), abs=1e-7)
    assert supported.score(X, y, strata=site) == approx(plain.score(X[:, :3], y, strata=site))
    assert pm.stability(supported.estimator_, X, y, subsamples=10, max_selected=3).names == [0, 1, 2]
    with pytest.raises(ValueError, match="Pass strata="):
        pm.certify(supported.estimator_, X[::-1], y[::-1])


def test_a_column_that_orders_the_events_has_a_finite_refit(rng):
    X, y = simulate(rng, 200, 4)
    X[:, 3] = y[:, 0] < np.quantile(y[:, 0], 0.1)
    with pytest.warns(UserWarning, match="separation"):
        supported = pm.SupportedModel(pm.SparseSurvival(alpha=0.005)).fit(X, y)
    assert 3 < supported.coef_[3] < 30


@pytest.mark.parametrize("penalty", [pm.Fused(), pm.Group(np.arange(10) // 2), pm.OSCAR(), pm.Nuclear((2, 5))])
def test_other_penalties_get_a_verdict(cohort, penalty):
    X, y = cohort
    certificate = pm.certify(pm.SparseSurvival(penalty, 0.02).fit(X, y), X, y)
    assert len(certificate.supported) and certificate.gap < 1e-7


@pytest.mark.filterwarnings("ignore:The columns that are adjusted for")
def test_an_adjusted_level_with_no_event_does_not_stop_the_fit(cohort):
    X, y = cohort
    stage = np.where(np.arange(300) % 2, "I", "II").astype(object)
    stage[np.flatnonzero(y[:, 1] == 0)[:4]] = "rare"
    X = pd.DataFrame(X).add_prefix("gene").assign(stage=stage)
    model = pm.SparseSurvival(adjust=["stage"], max_features=3, alphas=20).fit(X, y)
    assert model.structure_ == ["gene0", "gene1", "gene2"]
    assert pm.certify(model, X, y).supported.tolist() == [0, 1, 2]


def contents(file):
    with zipfile.ZipFile(file) as archive:
        return b"".join(map(archive.read, archive.namelist()))


def test_a_saved_model_keeps_its_curves_but_not_the_names_of_people(rng, cohort, tmp_path):
    (X, y), file, site = cohort, tmp_path / "model", rng.choice(["south", "north"], 300)
    model = pm.SparseSurvival(alpha=0.02, ties="breslow").fit(X, y, strata=site)
    pm.save(model, file)
    assert pm.load(file).predict_survival(X, strata=site).equals(model.predict_survival(X, strata=site))
    family = np.char.add("Okafor ", (np.arange(300) // 4).astype(str))
    pm.save(model.fit(X, y, strata=family), file)
    assert b"Okafor" not in contents(file) and b"breslow" in contents(file)
    assert pm.certify(pm.load(file), X, y).gap < 1e-8
    with pytest.raises(ValueError, match="withholds text"):
        pm.load(file).predict_survival(X, strata=family)


def test_the_report_speaks_of_hazards_and_has_no_intercept(rng, cohort, tmp_path):
    X, y = cohort
    X = pd.DataFrame(X).add_prefix("gene").assign(stage=rng.choice(["I", "II", "III"], 300))
    y = pd.DataFrame(y, columns=["days", "died"])
    model = pm.SparseSurvival(alpha=0.005).fit(X, y, strata=np.arange(300) % 2)
    pm.report(model, X, y, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "log hazard ratios" in page and "Each of 2 strata" in page and "intercept" not in page
