"""What outputs reveal, what they replace, and that names stay apart in them."""

import base64
import errno
import html
import io
import json
import os
import re
import signal
import subprocess
import sys
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import parsimon as pm
from parsimon.runtime.names import distinct
from parsimon.runtime.spreadsheet import without_formula

FIT = "fit", "data.csv", "--target", "y", "--alpha", 0.1


@pytest.fixture
def visits(rng):
    """Four rows for each of 30 people, of whom the first differs."""
    X = pd.DataFrame({"x": rng.normal(size=120), "mail": [f"p{i % 30:02}@ward.example" for i in range(120)]})
    X["site"] = rng.choice(["harbour", "hilltop"], 120)
    return X, 2 * X.x + 9 * (X.mail == X.mail[0]) + 0.3 * rng.normal(size=120)


@pytest.fixture
def data(run, rng):
    frame = pd.DataFrame(rng.normal(size=(50, 3)), columns=list("abc"))
    frame["y"] = 2 * frame.a - frame.b + 0.3 * rng.normal(size=50)
    frame.to_csv("data.csv", index=False)
    return frame


def stored(file):
    with zipfile.ZipFile(file) as archive:
        return b"".join(map(archive.read, archive.namelist())).decode("latin-1").replace("\0", "")


def page_and_pictures(file):
    page = Path(file).read_text(encoding="utf-8")
    return html.unescape(page), [base64.b64decode(code).decode() for code in re.findall(r'base64,([^"]+)', page)]


def addresses(text):
    return set(re.findall(r"p\d\d(?=@)", text))


@pytest.mark.parametrize(
    ("model", "kept"),
    [
        (pm.SparseRegressor(alpha=0.3), set()),
        (pm.SparseRegressor(pm.Group(), 0.3), set()),
        (pm.SparseRegressor(pm.L1(), 0.15), {"p00"}),
        (pm.SparseRegressor(pm.OSCAR(1.2), 0.15), {"p00"}),
        (pm.SupportedModel(pm.SparseRegressor(pm.L1(), 0.15)), {"p00"}),
    ],
)
def test_a_file_holds_only_the_levels_that_the_model_uses(visits, tmp_path, model, kept):
    X, y = visits
    pm.save(model.fit(X, y), file := tmp_path / "model")
    assert addresses(stored(file)) == kept and "harbour" not in stored(file)
    assert "site=harbour" in model.coef_names_  # the model itself is as it was
    loaded = pm.load(file)
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    np.testing.assert_array_equal(loaded.predict(X[1:2].assign(mail="new")), model.predict(X[1:2]))
    first, second = (pm.certify(getattr(each, "estimator_", each), X, y) for each in (model, loaded))
    assert str(first) == str(second)
    assert loaded.fit(X, y).coef_names_ == model.coef_names_


def test_a_file_holds_no_row_labels(visits, tmp_path):
    X, y = visits
    model = pm.SparseRegressor(pm.Trend(0, X.set_index("mail").x), 0.1).fit(None, y)
    pm.save(model, file := tmp_path / "model")
    assert not addresses(stored(file)) and pm.load(file).fit(None, y).structure_ == model.structure_


def test_a_loaded_model_is_not_certified_on_more_levels_than_it_had(visits, tmp_path):
    X, y = visits
    pm.save(pm.SparseRegressor(alpha=0.3).fit(X, y), tmp_path / "model")
    with pytest.raises(ValueError, match="'site' has more categories"):
        pm.certify(pm.load(tmp_path / "model"), X.assign(site=list("abc") * 40), y)


def test_a_model_that_uses_an_identifier_is_not_saved(visits, tmp_path):
    X, y = visits[0][:30], visits[1][:30]
    for model in pm.SparseRegressor(alpha=0.01), pm.SparseRegressor(pm.L1(), 0.1), pm.MixedGraphicalModel(5.0):
        with pytest.raises(ValueError, match="uses 'mail'"):
            pm.save(model.fit(X, y), tmp_path / "model")
    assert not list(tmp_path.iterdir())
    coded = X.assign(mail=pd.Categorical(range(30)))
    pm.save(model := pm.SparseRegressor(alpha=0.01).fit(coded, y), tmp_path / "model")
    np.testing.assert_array_equal(pm.load(tmp_path / "model").predict(coded), model.predict(coded))


def test_the_command_saves_and_reports_no_unused_level(run, visits):
    X, y = visits
    X.assign(y=y).to_csv("data.csv", index=False)
    options = "--penalty", "elastic-net", "--l1-ratio", 1, "--save", "model", "--report", "page.html"
    assert run(*FIT[:-1], 0.7, *options)[0] == 0
    page, pictures = page_and_pictures("page.html")
    assert addresses(stored("model")) == addresses(page) == {"p00"}
    assert set(re.findall(r"mail=p(\d)", "".join(pictures))) <= {"0"} and "harbour" not in "".join(pictures)
    expected = pm.SparseRegressor(pm.L1(), 0.7, standardize=True).fit(X, y).predict(X)
    assert json.loads(run("predict", "model", "data.csv", "--json")[1])["prediction"] == pytest.approx(expected)


def test_a_report_names_files_without_their_folders(run, data, tmp_path):
    for folder in "alice", "bob":
        Path(folder).mkdir()
    Path("data.csv").rename("alice/data.csv")
    Path("alice/groups.csv").write_text("a,1\nb,1\n")
    outputs = "--report", tmp_path / "bob/page.html", "--output", "bob/data.csv", "--save", "./bob//model"
    assert run("fit", "alice/data.csv", "--target=y", "--penalty=group", "--groups=alice/groups.csv", *outputs)[0] == 0
    page = page_and_pictures("bob/page.html")[0]
    assert not re.search(f"alice|bob/|{tmp_path.name}", page)
    assert "--groups=groups.csv --report page.html --output other-data.csv --save model" in page


@pytest.mark.parametrize(
    "arguments",
    [
        (*FIT, "--save", "old"),
        (*FIT, "--report", "old.html"),
        (*FIT, "--output", "old.csv"),
        ("fit", "data.csv", "--target", "y,a", "--penalty", "group", "--output", "old.tsv"),
        ("graph", "data.csv", "--output", "old.csv"),
        ("graph", "data.csv", "--output", "old.graphml"),
        ("smooth", "data.csv", "--column", "y", "--output", "old.csv"),
        ("smooth", "data.csv", "--column", "y", "--order", 1, "--output", "old.csv"),
        ("predict", "model", "data.csv", "--output", "old.csv"),
    ],
)
def test_an_output_replaces_its_own_kind_alone(run, data, arguments):
    run(*FIT, "--save", "model")
    file = Path(arguments[-1])
    for foreign in "id,status,reason\n1,a,b\n", "row,col,prediction,truth\n", "<!DOCTYPE html><title>Home</title>":
        file.write_text(foreign)
        code, out, err = run(*arguments)
        assert (code, out, file.read_text()) == (1, "", foreign) and f"Cannot write {file}: it exists" in err
    file.write_text("")
    assert [run(*arguments)[0], run(*arguments)[0]] == [0, 0]


def test_python_replaces_no_file_of_another_kind(data):
    X, y = data[list("abc")], data.y
    model, graph = pm.SparseRegressor(alpha=0.1).fit(X, y), pm.GraphicalLasso(0.1).fit(data)
    before = Path("data.csv").read_bytes()
    writers = lambda f: pm.save(model, f), lambda f: pm.report(model, X, y, f), graph.to_graphml, graph.to_edgelist
    for i, write in enumerate(writers):
        with pytest.raises(ValueError, match="Cannot write data.csv: it exists"):
            write("data.csv")
        write(f"{i}.csv")
        write(f"{i}.csv")
    assert Path("data.csv").read_bytes() == before


def test_distinct_changes_only_what_repeats():
    assert distinct(["a", "a", "a (2)", "row"], ["row"]) == ["a", "a (3)", "a (2)", "row (2)"]
    assert len(set(map(without_formula, ["=a", "'=a", "''=a"]))) == 3


def test_columns_named_like_our_own(run, data):
    data = data.rename(columns={"a": "(intercept)", "c": "column"})
    data.assign(row=range(101, 151), prediction=[f"s{i}" for i in range(50)]).to_csv("data.csv", index=False)
    run(*FIT, "--output", "out.csv", "--save", "model")
    assert pd.read_csv("out.csv")["column"].tolist() == ["(intercept)", "b", "(intercept) (2)"]
    result = pd.read_csv(io.StringIO(run("predict", "model", "data.csv")[1]))
    assert list(result) == ["row", "row (2)", "prediction (2)", "prediction"]
    assert result.iloc[0, :3].tolist() == [2, 101, "s0"]
    assert re.search(r"column \(2\) +column +y", run("fit", "data.csv", "--target", "column,y", "--alpha", 0.1)[1])


def test_edges_with_dashes_in_their_names_each_have_a_reason(run, rng):
    pd.DataFrame(rng.normal(size=(50, 4)), columns=["a", "b - c", "a - b", "c"]).to_csv("data.csv", index=False)
    record = json.loads(run("graph", "data.csv", "--alpha", 1e-4, "--json")[1])
    assert {("a", "b - c"), ("a - b", "c")} <= set(map(tuple, record["suspects"]))
    assert len(record["reasons"]) == len(record["suspects"])


def test_control_characters_leave_markup_whole(data):
    names = ["a\x0b", "a\\x0b", "b\ufffe\x00", "c\u200c\n<&"]
    data = data.set_axis(names, axis=1)
    graph = pm.GraphicalLasso(0.05).fit(data)
    graph.to_graphml("graph.graphml")
    read = nx.read_graphml("graph.graphml")
    assert list(read) == ["a\\x0b", "a\\x0b (2)", "b\\ufffe\\x00", names[3]]
    assert read.number_of_edges() == len(graph.edges_)
    y = data.iloc[:, 3].rename("y\x1b")
    for model, X, target in [
        (graph, data, None),
        (pm.SparseClassifier(pm.OSCAR(), 0.01), data, pd.cut(y, 3, labels=["\x01", "\x02", "\x03"])),
        (pm.SparseRegressor(pm.Fused(), 0.01), data, y),
        (pm.SparseRegressor(pm.Trend(0, pd.Index(range(50), name="x\x07")), 0.05), None, y),
    ]:
        pm.report(model.fit(X, target), X, target, "page.html")
        page, pictures = page_and_pictures("page.html")
        assert not re.search("[\x00-\x09\x0b-\x1f\ufffe]", page)
        assert {ElementTree.fromstring(svg).tag for svg in pictures} == {"{http://www.w3.org/2000/svg}svg"}


def test_shortened_names_stay_apart_in_a_network(data):
    data.columns = [f"{'question ' * 4}{i}{' of the survey' * 3}" for i in range(4)]
    ax = pm.plot_network(pm.GraphicalLasso(0.05).fit(data), ax=Figure(figsize=(12, 12)).add_subplot())
    assert len({text.get_text() for text in ax.texts}) == len(ax.texts) > 1


@pytest.mark.skipif(os.name != "posix", reason="Windows ends a process without telling it")
def test_sigterm_leaves_no_draft(tmp_path):
    code = (
        "import signal; from parsimon.runtime.files import MODEL, atomic_write\n"
        "with atomic_write('model', MODEL): signal.raise_signal(signal.SIGTERM)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == -signal.SIGTERM
    assert not list(tmp_path.iterdir())


def test_a_failed_write_names_its_file(run, data, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    code, out, err = run(*FIT, "--output", "out.csv")
    assert code == 1 and "Selected" in out and err.endswith("Error: out.csv: No space left on device.\n")
    assert os.listdir() == ["data.csv"] and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_redirected_output_is_utf8_whatever_the_code_page(data):
    data.rename(columns={"a": "体重", "y": "Łódź"}).to_csv("data.csv", index=False)
    arguments = [sys.executable, "-m", "parsimon", "fit", "data.csv", "--target", "Łódź", "--alpha", "0.1"]
    done = subprocess.run(arguments, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert "体重" in done.stdout.decode() and "Łódź" in done.stderr.decode()


def test_a_star_is_not_matched_against_files_on_windows(tmp_path):
    (tmp_path / "anything").touch()
    code = (
        "import os, sys, types, typer.core; from parsimon.cli import main\n"
        "typer.core.os = types.SimpleNamespace(**vars(os) | {'name': 'nt'})\n"
        "sys.argv = ['parsimon', 'reproduce', 'a*']; main()"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert "got 'a*'" in done.stderr
