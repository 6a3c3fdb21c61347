import json

import networkx as nx
import numpy as np
import pandas as pd
import pyreadstat
import pytest
import typer
from typer.testing import CliRunner

import parsimon as pm
from parsimon.cli import main
from parsimon.cli.graph import GraphOptions
from parsimon.cli.options import command


@pytest.fixture
def run(tmp_path):
    def run(frame, *arguments, index=False):
        frame.to_csv(tmp_path / "data.csv", index=index)
        app = typer.Typer()
        app.command()(command(GraphOptions))
        return CliRunner().invoke(app, list(map(str, [tmp_path / "data.csv", *arguments])), catch_exceptions=False)

    return run


@pytest.fixture
def frame(rng):
    return pd.DataFrame(rng.normal(size=(300, 4)).cumsum(1), columns=list("abcd"))


def test_numbers_get_the_graphical_lasso_and_the_cleaning_is_told(run, frame):
    messy = frame.assign(id=frame.index, flat=np.where(frame.index < 9, np.nan, 1), a=frame.a.where(frame.index > 4))
    result = run(messy, "--json", "--drop-incomplete")
    record, expected = json.loads(result.stdout), pm.GraphicalLasso().fit(frame[5:])
    assert (record["model"], record["rows"], record["nodes"], record["unique"]) == ("gaussian", 295, list("abcd"), True)
    pd.testing.assert_frame_equal(pd.DataFrame(record["edges"]), expected.edges_, check_dtype=False, atol=1e-6)
    for words in "identifiers: 'id'", "constant: 'flat'", "Dropped 5 of 300 rows", "graphical lasso":
        assert words in result.stderr


def test_categories_get_the_mixed_model(run, frame, tmp_path):
    mixed = frame.assign(c=pd.qcut(frame.c, 3, list("xyz")), d=(frame.d > 0) * 1)
    result = run(mixed, "--top", 1, "--output", tmp_path / "out.graphml", "--likelihood", "exact")
    assert "categories: 'c' and 'd'" in result.stderr and "exact likelihood" in result.stderr
    assert "more row" in result.stdout and "The solution is unique" in result.stdout
    assert nx.read_graphml(tmp_path / "out.graphml").has_edge("c", "d")


def test_an_empty_graph(run, frame):
    out = run(frame, "--alpha", 5).stdout
    assert out.startswith("No effect is shown: the fit selected no edge.") and "0 edges among 4 columns" in out


def test_refusals(run, frame, tmp_path):
    for data, arguments, message in [
        (frame[["a"]].assign(flat=1), [], "at least 2 columns"),
        (frame.assign(kind=list("xyz") * 100), ["--model", "gaussian"], "'kind' holds categories"),
        (frame, ["--output", tmp_path / "out.png"], "ending of --output"),
        (frame, ["--output", tmp_path / "data.csv"], "overwrite"),
        (frame, ["--alpha", "aic"], "alpha"),
    ]:
        with pytest.raises(ValueError, match=message):
            run(data, *arguments)


@pytest.mark.parametrize(
    ("change", "index"),
    [
        (lambda rows: rows.corr(), True),
        (lambda rows: rows.cov(), False),
        (lambda rows: rows.cov().iloc[::-1].rename_axis("variable"), True),
        (lambda rows: rows.corr().where(np.tri(4, dtype=bool)), True),
    ],
)
def test_a_matrix_gives_the_graph_of_its_rows(run, frame, change, index):
    with pytest.raises(ValueError, match="--n-samples"):
        run(change(frame), index=index)
    record = json.loads(run(change(frame), "--n-samples", 300, "--json", index=index).stdout)
    expected = pm.GraphicalLasso().fit(frame).edges_
    pd.testing.assert_frame_equal(pd.DataFrame(record["edges"]), expected, check_dtype=False, atol=1e-6)
    assert record["rows"] == 300


def test_rows_are_not_a_matrix(run, frame):
    for data, arguments in [(frame, []), (frame[:4].abs(), []), (frame.corr(), ["--alpha", "cv"])]:
        with pytest.raises(ValueError, match="--n-samples"):
            run(data, "--n-samples", 300, *arguments)


def test_an_indefinite_matrix_gets_a_warning(run, frame):
    impossible = pd.DataFrame(1.6 * np.eye(3) - 0.6, columns=list("abc"))  # 1 - 2 * 0.6 is an eigenvalue
    assert "least eigenvalue is -0.2)" in run(100 * impossible, "--n-samples", 200).stderr
    assert "indefinite" not in run(frame[:3].cov(), "--n-samples", 3, "--alpha", 0.5).stderr


AGREEMENT = ["Strongly disagree", "Disagree", "Agree", "Strongly agree"]


@pytest.fixture
def answers(rng):
    """Six items in a chain. In the second group the first item is reversed."""
    latent, sex = rng.normal(size=(600, 6)), np.arange(600) % 2 + 1
    for j in range(1, 6):
        latent[:, j] = 0.6 * latent[:, j - 1] + 0.8 * latent[:, j]
    latent[sex == 2, 0] *= -1
    items = pd.DataFrame(np.digitize(latent, [-0.5, 0.3, 1]) + 1.0, columns=["A1", "A2", "A3", "B1", "B2", "B3"])
    return items.mask(rng.random(items.shape) < 0.05).assign(sex=sex)


def labelled(answers, labels):
    return answers.drop(columns="sex").map(lambda code: labels[int(code) - 1], na_action="ignore")


def effects(result):
    return pd.DataFrame(json.loads(result.stdout)["effects"])[["estimate", "lower", "upper"]]


def test_rating_scales_get_latent_correlations_and_keep_their_rows(run, answers):
    result = run(answers, "--json")
    record, model = json.loads(result.stdout), pm.GraphicalLasso(correlation="latent", missing="fill").fit(answers)
    certificate = pm.certify(model, answers)
    assert (record["correlation"], record["rows"]) == ("latent", 600) and "polychoric" in result.stderr
    np.testing.assert_allclose(effects(result), certificate.effects[["estimate", "lower", "upper"]], atol=1e-6)
    np.testing.assert_allclose(pd.DataFrame(record["node_measures"]).iloc[:, 1:], certificate.nodes, atol=1e-6)
    plain = json.loads(run(answers, "--json", "--correlation", "pearson", "--drop-incomplete").stdout)
    assert (plain["correlation"], plain["rows"]) == ("pearson", len(answers.dropna()))


def test_ordered_labels_are_their_codes(run, answers):
    expected, german = effects(run(answers, "--ignore", "sex", "--json")), ["nie", "selten", "oft", "immer"]
    result = run(labelled(answers, AGREEMENT).assign(town=list("xyz") * 200), "--json")
    assert " < ".join(AGREEMENT) in result.stderr and "Left out 'town'" in result.stderr
    np.testing.assert_allclose(effects(result), expected)
    np.testing.assert_allclose(effects(run(labelled(answers, german), "--scale", ",".join(german), "--json")), expected)
    with pytest.raises(ValueError, match='--missing "Don\'t know"'):
        run(labelled(answers, AGREEMENT).fillna("Don't know"))


def test_a_labelled_file_gives_its_own_order(answers, tmp_path, capsys):
    items = answers.drop(columns="sex").clip(upper=3)
    labels = dict.fromkeys(items, {1: "nie", 2: "manchmal", 3: "oft"})  # noqa: RUF024
    pyreadstat.write_dta(items, tmp_path / "data.dta", variable_value_labels=labels)
    with pytest.raises(SystemExit):
        main(["graph", str(tmp_path / "data.dta")])
    assert "nie < manchmal < oft" in capsys.readouterr().err


def test_weights_are_those_of_fit(run, frame, rng):
    weights = rng.uniform(0.2, 2, 300)
    record = json.loads(run(frame.assign(w=weights), "--weights", "w", "--json").stdout)
    expected = pm.GraphicalLasso().fit(frame, sample_weight=weights).edges_
    pd.testing.assert_frame_equal(pd.DataFrame(record["edges"]), expected, check_dtype=False, atol=1e-6)
    with pytest.raises(ValueError, match="negative weight in row 2"):
        run(frame.assign(w=-weights), "--weights", "w")


def test_by_compares_two_groups(run, answers, tmp_path):
    answers.loc[:9, "sex"], answers.loc[10:19, "sex"] = np.nan, 3
    files = {"--output": "out.csv", "--figure": "both.pdf", "--intervals": "sizes.png", "--report": "page.html"}
    options = [word for option, name in files.items() for word in (option, tmp_path / name)]
    expected = pm.compare(pm.GraphicalLasso(correlation="latent", missing="fill"), answers[20:], "sex")
    assert run(answers, "--by", "sex=1,2", *options).stdout.startswith(expected.headline)
    found = json.loads(run(answers, "--by", "sex=1,2", "--json", *options[:6]).stdout)[
        "comparison"
    ]  # over its own files
    assert found["different"] == [["A1", "A2"]] and found["p_value"] == pytest.approx(expected.p_value)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out.csv"), expected.differences, check_dtype=False)
    assert b"/FontFile2" in (tmp_path / "both.pdf").read_bytes()
    with pytest.raises(ValueError, match="'sex' has '1', '2' and '3'. Name two"):
        run(answers, "--by", "sex")


def test_the_files_have_sizes_nodes_and_a_layout_to_use_again(run, answers, tmp_path):
    svg, nodes, graphml = (tmp_path / name for name in ("net.svg", "nodes.csv", "net.graphml"))
    result = run(answers, "--figure", svg, "--nodes", nodes, "--output", graphml, "--groups", "Mood=A*,B1", "--json")
    first, table, graph = svg.read_text(encoding="utf-8"), pd.read_csv(nodes, index_col=0), nx.read_graphml(graphml)
    assert all(f">{text}</text>" in first for text in [*answers, "Mood"])
    assert table.group.dropna().index.tolist() == ["A1", "A2", "A3", "B1"]
    assert graph.nodes["B2"]["predictability"] == pytest.approx(table.predictability["B2"])
    for row in json.loads(result.stdout)["effects"]:
        assert graph.edges[row["name"]]["upper"] == row["upper"]
    run(answers, "--figure", svg, "--layout", nodes, "--groups", nodes)
    assert svg.read_text(encoding="utf-8") == first
    (tmp_path / "words.csv").write_text("item,text\nA1,sad\n")
    run(answers, "--figure", svg, "--labels", tmp_path / "words.csv", "--groups", "none")
    assert ">sad</text>" in svg.read_text(encoding="utf-8") and "Mood" not in svg.read_text(encoding="utf-8")
    svg.write_text("<svg>my own drawing</svg>")
    for options, message in [
        (["--figure", svg], "not a Matplotlib figure"),
        (["--figure", tmp_path / "net.gif"], "ending of --figure"),
        (["--layout", tmp_path / "words.csv"], "needs the columns node, x and y"),
        (["--groups", "Mood=Z*"], "matches no node"),
    ]:
        with pytest.raises(ValueError, match=message):
            run(answers, *options)


def test_an_edge_that_only_the_comparison_has_weighs_nothing(run, rng, tmp_path):
    arm, X = np.arange(2000) % 2, pd.DataFrame(rng.normal(size=(2000, 4)), columns=list("abcd"))
    run(X.assign(b=X["b"] + (arm - 0.5) * X["a"], arm=arm), "--by", "arm", "--output", tmp_path / "g.graphml")
    assert nx.read_graphml(tmp_path / "g.graphml").edges["a", "b"]["weight"] == 0
