import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import parsimon as pm


def chain(rng, rows, first=0.6, columns=5):
    """Each column follows the one before it. `first` is the slope of b on a."""
    X = rng.normal(size=(rows, columns))
    for j in range(1, columns):
        X[:, j] += (first if j == 1 else 0.6) * X[:, j - 1]
    return pd.DataFrame(X).rename(columns=dict(enumerate("abcde")))


def stacked(first, second):
    return pd.concat([first, second], ignore_index=True), np.repeat(["x", "y"], [len(first), len(second)])


def partial_correlations(rows):
    precision = np.linalg.inv(np.cov(rows.T))
    scale = np.sqrt(precision.diagonal())
    return pd.DataFrame(-precision / scale / scale[:, None], rows.columns, rows.columns)


@pytest.fixture
def two(rng):
    return stacked(chain(rng, 600), chain(rng, 900, first=0))


def test_the_edge_that_differs_is_found_and_sized(two):
    X, by = two
    result = pm.compare(pm.GraphicalLasso(), X, by)
    assert result.different == [("a", "b")] and result.p_value < 1e-6 and result.rows == (600, 900)
    first, second = (partial_correlations(X[by == label]) for label in "xy")
    table = result.differences
    for row in table.itertuples():
        assert row.first == pytest.approx(first.at[row.source, row.target], abs=1e-6)
        assert row.difference == pytest.approx(second.at[row.source, row.target] - row.first, abs=1e-6)
    assert ((table.lower > 0) | (table.upper < 0)).tolist() == table.different.tolist()
    # Fisher's textbook interval, for 10 pairs and half of the level.
    nil = table.query("source == 'a' and target == 'e'").iloc[0]
    half = stats.norm.isf(0.025 / 20) * np.sqrt(1 / 594 + 1 / 894)
    assert (nil.upper - nil.lower) / 2 == pytest.approx(half, rel=0.15)
    assert "1 edge differs between x (600 rows) and y (900 rows)" in str(result) and "a - b" in result._repr_html_()


def test_units_order_and_the_form_of_by_change_nothing(two, rng):
    X, by = two
    expected = pm.compare(pm.GraphicalLasso(), X, by).differences
    moved = X.where(pd.Series(by == "x"), 7 * X + 100, axis=0).assign(kind=by).sample(frac=1, random_state=0)
    found = pm.compare(pm.GraphicalLasso().fit(X), moved, "kind").differences
    pd.testing.assert_frame_equal(found, expected, atol=1e-6)
    swapped = pm.compare(pm.GraphicalLasso(), X, pd.Categorical(by, ["y", "unused", "x"])).differences
    np.testing.assert_allclose(swapped[["difference", "lower"]], -expected[["difference", "upper"]], atol=1e-9)


def test_counts_are_repeated_rows(two, rng):
    (X, by), counts = two, rng.integers(0, 3, 1500)
    rows = rng.permutation(np.arange(1500).repeat(counts))
    X = X.assign(e=X.e > 0)
    for kind in pm.GraphicalLasso, pm.MixedGraphicalModel:
        counted = pm.compare(kind(frequency_weights=True), X, by, sample_weight=counts)
        repeated = pm.compare(kind(), X.iloc[rows], by[rows])
        assert counted.rows == repeated.rows
        tables = (
            each.differences.set_index(["source", "target"]).sort_index().iloc[:, :5] for each in (counted, repeated)
        )
        np.testing.assert_allclose(*tables, atol=0.01)


def test_the_false_discovery_rate_finds_at_least_as_much(rng):
    X, by = stacked(chain(rng, 300, columns=12), chain(rng, 300, columns=12) * np.tile([1, -1], 6) * 0.2)
    strict, loose = (pm.compare(pm.GraphicalLasso(), X, by, **rate) for rate in ({"level": 0.1}, {"fdr": 0.1}))
    assert len(strict.different) >= 11 and set(strict.different) <= set(loose.different)
    np.testing.assert_allclose(
        loose.differences.p_value[:5], stats.false_discovery_control(strict.differences.p_value / 66)[:5], rtol=1e-6
    )


@pytest.mark.parametrize("case", ["heavy tails", "clusters", "thresholds"])
def test_one_population_seldom_differs(rng, case):
    found = 0
    for _ in range(40):
        (X, by), model, row_values = stacked(chain(rng, 100), chain(rng, 400)), pm.GraphicalLasso(), {}
        if case == "heavy tails":
            X /= np.sqrt(rng.chisquare(4, (500, 1)))
        elif case == "clusters":
            row_values = {"groups": np.arange(500) // 5}
            X += 1.5 * chain(rng, 100).to_numpy().repeat(5, axis=0)
        else:
            X = pd.DataFrame(np.digitize(X - 1.2 * (by == "y")[:, None], [-1, 0, 1])).mask(rng.random(X.shape) < 0.1)
            model = pm.GraphicalLasso(correlation="latent", missing="fill")
        found += pm.compare(model, X, by, **row_values).p_value <= 0.05
    assert found <= 4


def test_more_columns_than_rows(rng):
    first, second = chain(rng, 70, first=1.5, columns=80), chain(rng, 70, first=-1.5, columns=80)
    result = pm.compare(pm.GraphicalLasso(), *stacked(first, second))
    assert result.different == [("a", "b")] and "neighbours were held fixed" in result.notes[0]


def test_the_same_people_twice_give_narrower_intervals(rng):
    stable = chain(rng, 300)
    X, by = stacked(stable + 0.4 * chain(rng, 300), stable + 0.4 * chain(rng, 300))
    apart, paired = (pm.compare(pm.GraphicalLasso(), X, by, groups=who) for who in (None, np.tile(range(300), 2)))
    assert paired.differences.eval("upper - lower").mean() < 0.7 * apart.differences.eval("upper - lower").mean()


def categories(rng, rows, coupling, field):
    first = rng.random(rows) < expit(field)
    second = rng.random(rows) < expit(coupling * first - field)
    kind = rng.choice(list("pqr"), rows)
    return pd.DataFrame({"first": first, "second": second, "kind": kind, "size": rng.normal(size=rows) + (kind == "p")})


def test_the_mixed_model_compares_log_odds_and_not_shares(rng):
    model = pm.MixedGraphicalModel()
    assert not pm.compare(model, *stacked(categories(rng, 3000, 2, 0), categories(rng, 3000, 2, -1.5))).different
    X, by = stacked(categories(rng, 2000, 2, 0), categories(rng, 2000, 0.5, 0))
    result = pm.compare(model, X, by)
    design = pd.get_dummies(X.drop(columns="second"), drop_first=True)
    odds = [LogisticRegression(C=1e6).fit(design[by == k], X.second[by == k]).coef_[0, 0] for k in "xy"]
    expected = np.array(odds) * X["first"].std() * X.second.std()
    assert result.different == [("first", "second")]
    np.testing.assert_allclose(result.differences.loc[0, ["first", "second"]].astype(float), expected, atol=0.01)
    X.loc[by == "y", "size"] -= X.kind == "p"
    assert set(pm.compare(model, X, by).different) == {("first", "second"), ("kind", "size")}


def test_what_is_left_out_is_told(rng):
    X, by = stacked(categories(rng, 300, 1, 0), categories(rng, 300, 1, 0))
    X = X.assign(rare=X.index < 5, size=X["size"].mask(X.index > 596))
    notes = " ".join(pm.compare(pm.MixedGraphicalModel(missing="fill"), X, np.where(X.index == 9, None, by)).notes)
    assert "1 row with no group" in notes and "3 rows with a gap" in notes and "Not compared: 4 pairs" in notes


def test_refusals(two):
    (X, by), model = two, pm.GraphicalLasso()
    for arguments, message in [
        ((model, X, np.arange(1500) % 3), "two groups, but by has 3: 0, 1 and 2"),
        ((model, X, np.ones(1500)), "by has 1"),
        ((model, X, np.arange(1500) < 4), "Group True has 4 rows"),
        ((model, X, by[1:]), "each of the 1,500 rows"),
        ((model, X, "sex"), "no column 'sex'"),
        ((model, X.assign(sex=by == "x"), by), "nothing varies in 'sex'"),
        ((pm.GraphicalLasso(nodes=list("ppqrs")), X, by), "cannot be compared: each node"),
        ((pm.SparseRegressor(), X, by), "got SparseRegressor"),
        ((pm.GraphicalLasso(covariance="precomputed"), X.corr(), by), "needs the rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            pm.compare(*arguments)
