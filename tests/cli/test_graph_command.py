import json

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

import parsimon as pm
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
    result = run(messy, "--json")
    record, expected = json.loads(result.stdout), pm.GraphicalLasso().fit(frame[5:])
    assert (record["model"], record["rows"], record["nodes"], record["unique"]) == ("gaussian", 295, list("abcd"), True)
    pd.testing.assert_frame_equal(pd.DataFrame(record["edges"]), expected.edges_, check_dtype=False, atol=1e-6)
    for words in "identifiers: 'id'", "constant: 'flat'", "Dropped 5 of 300 rows", "graphical lasso":
        assert words in result.stderr


def test_categories_get_the_mixed_model(run, frame, tmp_path):
    mixed = frame.assign(c=pd.qcut(frame.c, 3, list("xyz")), d=(frame.d > 0) * 1)
    result = run(mixed, "--top", 1, "--output", tmp_path / "out.graphml", "--likelihood", "exact")
    assert "categories: 'c' and 'd'" in result.stderr and "exact likelihood" in result.stderr
    assert "weaker edge" in result.stdout and "The solution is unique" in result.stdout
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
