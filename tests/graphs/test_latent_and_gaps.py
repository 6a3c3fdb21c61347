"""Latent correlations and rows with gaps, against general-purpose optimisers, resampling and known truths."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from pytest import approx
from scipy import optimize, stats

import parsimon as pm
from parsimon.graphs.holm import holm
from parsimon.inference.support.partials import partials_of

SYMMETRIC, FLOOR = stats.norm.ppf([0.1, 0.3, 0.7, 0.9]), stats.norm.ppf([0.6, 0.8, 0.9, 0.97])


def chain(rng, rows, nodes=5, rho=0.6):
    return rng.normal(size=(rows, nodes)) @ np.linalg.cholesky(truth(nodes, rho)).T


def truth(nodes, rho=0.6):
    return rho ** np.abs(np.subtract.outer(range(nodes), range(nodes)))


def links(nodes):
    return [(j, j + 1) for j in range(nodes - 1)]


def answers(rng, rows, nodes=5, cuts=FLOOR, missing=0.0):
    values = np.digitize(chain(rng, rows, nodes), cuts)
    return np.where(rng.random(values.shape) < missing, np.nan, values)


def driven(rng, values):
    """The other cells go missing where columns 0 and 2 are high."""
    is_gap = rng.random(values.shape) < 0.8 * (stats.rankdata(values[:, 0] + values[:, 2])[:, None] / len(values)) ** 2
    is_gap[:, [0, 2]] = False
    return np.where(is_gap, np.nan, values)


def latent(alpha="auto", **settings):
    return pm.GraphicalLasso(alpha, correlation="latent", missing="fill", **settings)


def found(model, X, **given):
    certificate = pm.certify(model.fit(X, **given), X)
    return sorted([*certificate.supported, *certificate.missed])


def likeliest_polychoric(x, y):
    table = pd.crosstab(x, y).to_numpy()
    down, across = (stats.norm.ppf(np.append(0, table.sum(axis).cumsum() / len(x))).clip(-9, 9) for axis in (1, 0))
    corners = np.stack(np.meshgrid(down, across, indexing="ij"), axis=-1)

    def loss(rho):
        below = stats.multivariate_normal(cov=[[1, rho], [rho, 1]]).cdf(corners)
        return -(table * np.log(np.diff(np.diff(below, axis=0), axis=1).clip(1e-300))).sum()

    return optimize.minimize_scalar(loss, bounds=(-0.99, 0.99), options={"xatol": 1e-7}).x


@pytest.mark.parametrize("rho", [-0.8, 0.1, 0.6, 0.95])
@pytest.mark.parametrize("cuts", [(SYMMETRIC, FLOOR), (SYMMETRIC, [0.3]), ([-0.2], [0.1])])
def test_a_polychoric_correlation_is_the_likeliest(rng, rho, cuts):
    X = np.column_stack([np.digitize(column, own) for column, own in zip(chain(rng, 600, 2, rho).T, cuts, strict=True)])
    assert latent().problem(X).correlation[0, 1] == approx(likeliest_polychoric(*X.T), abs=1e-4)


def test_an_empty_cell_gets_half_a_row():
    rows = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    corrected = rows.repeat([161, 19, 19, 1], axis=0)  # twice the table, with its margins kept
    estimate = latent().problem(rows.repeat([80, 10, 10, 0], axis=0)).correlation[0, 1]
    assert estimate == approx(likeliest_polychoric(*corrected.T), abs=1e-4)


@pytest.mark.parametrize("has_gaps", [False, True])
def test_columns_of_every_kind_give_the_latent_correlations(rng, has_gaps):
    z = chain(rng, 20_000)
    X = np.column_stack([np.exp(z[:, 0]), np.digitize(z[:, 1], FLOOR), z[:, 2] ** 3, z[:, 3] > 0.5, z[:, 4].clip(0)])
    assert latent().problem(driven(rng, X) if has_gaps else X).correlation == approx(truth(5), abs=0.04)


def test_a_table_that_no_normal_pair_gives_is_noted(rng):
    frame = pd.DataFrame(answers(rng, 600, 3, SYMMETRIC, 0.1), columns=list("abc"))
    assert not pm.certify(latent().fit(frame), frame).notes
    frame["c"] = frame["c"].map({0: 4, 1: 1, 2: 0, 3: 2, 4: 3})
    assert "b - c" in pm.certify(latent().fit(frame), frame).notes[0]


def test_ranks_are_all_that_counts(rng):
    z = chain(rng, 400)
    scores = stats.norm.ppf((stats.rankdata(z, axis=0) - 0.5) / len(z))
    assert latent().problem(np.exp(3 * z)).correlation == approx(np.corrcoef(scores.T), abs=2e-3)
    assert latent().fit(np.exp(3 * z)).precision_ == approx(latent().fit(z).precision_)
    assert found(latent(), np.exp(3 * z)) == links(5)


def observed_likelihood(X, mean, covariance):
    patterns, total = np.unique(~np.isnan(X), axis=0), 0.0
    for seen in patterns[patterns.any(axis=1)]:
        rows = X[(np.isnan(X) != seen).all(axis=1)][:, seen]
        total += stats.multivariate_normal(mean[seen], covariance[np.ix_(seen, seen)]).logpdf(rows).sum()
    return total / len(X)


def test_with_gaps_pearsons_correlations_are_the_likeliest(rng):
    X = driven(rng, chain(rng, 300, 4)) * [1, 2, 3, 1] + [0, 5, 0, 1]
    model = pm.GraphicalLasso(0.0, missing="fill").fit(X)
    best = observed_likelihood(X, model.location_, model.covariance_)
    assert model.score(X) == approx(best)
    for step in rng.normal(size=(10, 5, 4)) * 0.01:
        assert observed_likelihood(X, model.location_ + step[0], model.covariance_ + step[1:] + step[1:].T) < best


@pytest.mark.parametrize("kind", ["pearson", "latent", "mixed"])
def test_gaps_that_other_answers_decide_make_no_edge(rng, kind):
    X = driven(rng, answers(rng, 6000) if kind == "latent" else chain(rng, 6000))
    model = (
        pm.MixedGraphicalModel(missing="fill")
        if kind == "mixed"
        else pm.GraphicalLasso(correlation=kind, missing="fill")
    )
    effects = pm.certify(model.fit(X), X).effects
    assert sorted(effects["name"]) == links(5)
    precision = np.linalg.inv(truth(5))
    for (i, j), lower, upper in effects[["name", "lower", "upper"]].to_numpy():
        assert lower < -precision[i, j] / np.sqrt(precision[i, i] * precision[j, j]) < upper


@pytest.mark.parametrize(("correlation", "has_gaps"), [("latent", False), ("latent", True), ("pearson", True)])
def test_standard_errors_match_the_spread_over_samples(rng, correlation, has_gaps):
    model, pairs, sizes = (
        pm.GraphicalLasso(correlation=correlation, missing="fill"),
        np.array([[0, 1], [0, 3], [1, 3]]),
        [],
    )
    for _ in range(200):
        X = answers(rng, 600, 4) if correlation == "latent" else chain(rng, 600, 4)
        sizes.append(partials_of(model.problem(driven(rng, X) if has_gaps else X)).sizes(pairs))
    spread = np.std([np.arctanh(size.estimates) for size in sizes], axis=0)
    assert np.mean([size.errors for size in sizes], axis=0) == approx(spread, rel=0.25)


@pytest.mark.parametrize(("correlation", "missing"), [("pearson", 0), ("pearson", 0.2), ("latent", 0), ("latent", 0.2)])
def test_a_rows_influence_is_what_its_weight_moves(rng, correlation, missing):
    X, pair = answers(rng, 1500, 4, missing=missing), np.array([[1, 2]])
    model = pm.GraphicalLasso(correlation=correlation, missing="fill")
    influences = partials_of(model.problem(X)).influences(pair)[0]
    steps = 0.3 * np.sign(influences)
    ends = [partials_of(model.problem(X, sample_weight=1 + sign * steps)).estimates[1, 2] for sign in (1, -1)]
    assert np.subtract(*np.arctanh(ends)) / 2 == approx(influences @ steps, rel=0.15)


def test_order_labels_and_counts_change_nothing(rng):
    X, counts = answers(rng, 400, missing=0.1), rng.integers(0, 3, 400)
    base = latent(0.1).fit(X.repeat(counts, axis=0)).precision_
    assert latent(0.1, frequency_weights=True).fit(X, sample_weight=counts).precision_ == approx(base, abs=1e-6)
    X = rng.permutation(X.repeat(counts, axis=0))
    assert latent(0.1).fit(X[:, ::-1]).precision_ == approx(base[::-1, ::-1], abs=1e-6)
    assert abs(latent(0.1).fit(X * [1, -1, 1, 1, 1]).precision_) == approx(abs(base), abs=1e-6)
    labels = ["never", "seldom", "at times", "often", "always"]
    codes = np.nan_to_num(X, nan=-1).astype(int)
    frame = pd.DataFrame({j: pd.Categorical.from_codes(own, labels, ordered=True) for j, own in enumerate(codes.T)})
    assert latent(0.1).fit(frame).precision_ == approx(base, abs=1e-6)
    assert latent(0.1).fit(sp.csr_array(X)).precision_ == approx(base, abs=1e-6)


@pytest.mark.parametrize("correlation", ["pearson", "latent"])
@pytest.mark.parametrize("rule", ["auto", "bic", "cv", "cv-1se", "theory"])
def test_every_rule_finds_the_chain(rng, correlation, rule):
    X = answers(rng, 500, 4, SYMMETRIC, 0.15)
    model = pm.GraphicalLasso(rule, correlation=correlation, missing="fill")
    assert found(model, X, sample_weight=rng.uniform(0.5, 2, 500)) == links(4)


def test_the_other_tools_take_such_a_model(rng, tmp_path):
    X = answers(rng, 900, cuts=SYMMETRIC, missing=0.1)
    model = latent().fit(X[:600])
    assert model.score(X[600:]) > latent(1.0).fit(X[:600]).score(X[600:])
    pm.save(model, tmp_path / "graph.parsimon")
    loaded = pm.load(tmp_path / "graph.parsimon")
    assert loaded.score(X[600:]) == model.score(X[600:])
    assert set(pm.certify(loaded, X[:600], fdr=0.1).supported) >= set(links(5))
    assert sorted(pm.SupportedModel(latent()).fit(X).structure_) == links(5)
    assert set(pm.stability(latent(), X[:300], subsamples=20).names) <= set(links(5))
    assert latent().path(X, 5).edge_counts[0] == 0


@pytest.mark.parametrize("correlation", ["pearson", "latent"])
def test_more_columns_than_rows(rng, correlation):
    X = chain(rng, 100, 105, 0.75)
    X = np.digitize(X, SYMMETRIC) if correlation == "latent" else X
    X = np.where(rng.random(X.shape) < 0.1, np.nan, X)
    model = pm.GraphicalLasso(0.5, correlation=correlation, missing="fill")
    assert np.linalg.eigvalsh(model.problem(X).correlation)[0] > -1e-8
    edges = found(model, X)
    assert len(edges) >= 3 and set(edges) <= set(links(105))


@pytest.mark.parametrize("kind", ["groups", "time", "order"])
def test_dependent_rows_make_no_edge(rng, kind):
    noise = rng.normal(size=(1500, 5))
    for row in range(1, len(noise) * (kind != "groups")):
        noise[row] = 0.9 * noise[row - 1] + np.sqrt(0.19) * noise[row]
    groups = np.arange(1500) // 30
    z = (noise + noise[groups]) / np.sqrt(2) if kind == "groups" else noise
    z[:, 1] = 0.8 * z[:, 0] + 0.6 * z[:, 1]
    X, given = (
        np.digitize(z, SYMMETRIC),
        {"groups": {"groups": groups}, "time": {"time": np.arange(1500)}}.get(kind, {}),
    )
    certificate = pm.certify(latent(0.02).fit(X, **given), X)
    assert certificate.supported == [(0, 1)] and not certificate.missed
    assert certificate.dependence == ("clustered" if kind == "groups" else "serial")


@pytest.mark.parametrize("correlation", ["pearson", "latent"])
def test_copies_rare_answers_and_blank_rows(rng, correlation):
    X = answers(rng, 400, 4, SYMMETRIC, 0.05)
    rare = np.eye(400, 2)
    X = np.column_stack([X, X[:, 3], rare])
    X[-1] = np.nan
    model = pm.GraphicalLasso(correlation=correlation, missing="fill")
    edges = found(model, X)
    assert (3, 4) in edges and set(edges) <= {(0, 1), (1, 2), (2, 3), (2, 4), (3, 4)}


@pytest.mark.parametrize("correlation", ["pearson", "latent"])
def test_columns_that_no_row_has_together_get_no_edge(rng, correlation):
    X = answers(rng, 2000, cuts=SYMMETRIC)
    X[:1000, 0] = X[1000:, 4] = np.nan
    assert (0, 4) not in (edges := found(pm.GraphicalLasso(correlation=correlation, missing="fill"), X))
    assert set(edges) >= set(links(5))


def test_nodes_of_several_items(rng):
    X = answers(rng, 1000, 6, SYMMETRIC, 0.1)
    assert found(latent(nodes=list("aabbcc")), X) == [("a", "b"), ("b", "c")]


def test_what_has_no_meaning_is_refused(rng):
    X = answers(rng, 50, missing=0.1)
    blank, text = X.copy(), pd.DataFrame({"a": X[:, 0], "b": rng.choice(list("xyz"), 50)})
    blank[:, 2] = np.nan
    for model, given, words in [
        (pm.GraphicalLasso(correlation="latent"), X, 'missing="fill"'),
        (pm.GraphicalLasso(correlation="kendall"), X, "correlation must be"),
        (pm.MixedGraphicalModel(missing="drop"), X, "missing must be"),
        (latent(covariance="precomputed"), np.eye(3), "needs rows"),
        (latent(), da.from_array(X), "in memory"),
        (pm.GraphicalLasso(missing="fill"), da.from_array(X), "in memory"),
        (latent(), text, "ordered categories"),
        (latent(), blank, "2 has only gaps"),
        (pm.MixedGraphicalModel(missing="fill"), blank, "2 has only gaps"),
    ]:
        with pytest.raises(ValueError, match=words):
            model.fit(given)


def mixed_frame(rng, rows):
    frame = pd.DataFrame(chain(rng, rows, 2), columns=["a", "b"])
    frame["kind"] = np.array(list("xyz"))[(np.outer(frame["a"], [-1, 0, 1]) + rng.gumbel(size=(rows, 3))).argmax(1)]
    frame["flag"] = -1.5 * frame["b"] + rng.logistic(size=rows) > 0
    return frame


def test_a_mixed_graph_with_gaps(rng):
    whole = mixed_frame(rng, 1500)
    frame = whole.mask(rng.random(whole.shape) < 0.2)
    model, full = (pm.MixedGraphicalModel(0.05, missing="fill").fit(X) for X in (frame, whole))
    assert found(model, frame) == [("a", "b"), ("a", "kind"), ("b", "flag")]
    assert model.couplings_.to_numpy() == approx(full.couplings_.to_numpy(), abs=0.2)
    assert pm.MixedGraphicalModel(0.05, missing="fill").fit(frame[::-1]).couplings_.to_numpy() == approx(
        model.couplings_.to_numpy(), abs=1e-4
    )
    assert model.score(frame) == approx(model.score(whole), abs=0.15)
    assert np.corrcoef(model.predict_column(frame, "a"), model.predict_column(whole, "a"))[0, 1] > 0.85
    for rule in "cv", "theory":
        assert ("a", "kind") in pm.MixedGraphicalModel(rule, missing="fill", alphas=5).fit(frame[:300]).structure_


def test_a_mixed_edge_has_its_canonical_partial_correlation(rng):
    frame = mixed_frame(rng, 800)
    sizes = pm.certify(pm.MixedGraphicalModel(0.05).fit(frame), frame).effects.set_index("name")["estimate"]
    columns = pd.get_dummies(frame, columns=["kind"], drop_first=True).astype(float).assign(one=1.0)

    def left(target, *dropped):
        others = columns.drop(columns=[target, *dropped])
        return np.linalg.lstsq(others, columns[target])[1][0]

    assert sizes["a", "kind"] == approx(np.sqrt(1 - left("a") / left("a", "kind_y", "kind_z")))
    assert sizes["b", "flag"] == approx(-np.sqrt(1 - left("b") / left("b", "flag")))


def test_holms_rule_steps_down():
    chances = np.array([0.03, 0.012, 0.2, 0.016])
    assert holm(chances, 4, 4, 0.05).tolist() == [False, True, False, True]
    assert holm(chances, 4, 1.5, 0.05).tolist() == [True, True, False, True]


def test_a_dense_graph_supports_as_many_edges_as_holms_tests(rng):
    loadings = np.repeat(np.eye(3), 5, axis=1) + 0.3 * rng.normal(size=(3, 15))
    X = rng.normal(size=(2000, 3)) @ loadings + rng.normal(size=(2000, 15))
    precision = np.linalg.inv(np.cov(X.T))
    sizes = np.abs(precision / np.sqrt(np.outer(precision.diagonal(), precision.diagonal())))[np.triu_indices(15, 1)]
    chances = np.sort(2 * stats.t.sf(sizes * np.sqrt(1985 / (1 - sizes**2)), 1985))
    model, plain = pm.GraphicalLasso().fit(X), pm.GraphicalLasso("ebic").fit(X)
    assert len(found(plain, X)) >= np.argmax(chances * np.arange(105, 0, -1) > 0.05)
    assert model.alpha_ <= plain.alpha_ and (model.rule == "evident") == (model.alpha_ < plain.alpha_)
    assert len(pm.certify(model, X).supported) >= len(pm.certify(plain, X).supported)
