"""A folder gives what its rows give in one file, which other tests hold against the library."""

import codecs
import io
import json
import re
import socket
import sys
from collections import Counter
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_predict

from parsimon.cli import cluster
from parsimon.tables import cells, lazy
from parsimon.tables import folder as folders
from parsimon.tables.options import ReadOptions
from parsimon.tables.read import open_table

N = 2400
ENDS = [0, 1, 1, 150, 400, 410, 800, 1000, 1300, 1500, 1900, 2399, N]


@pytest.fixture
def out_of_core(monkeypatch):
    monkeypatch.setattr(folders, "_SMALL_CELLS", 0)
    monkeypatch.setattr(folders, "_PART_CELLS", 4000)
    with dask.config.set(scheduler="sync"):
        yield


@pytest.fixture(params=["in memory", "out of core"])
def either_way(request):
    if request.param == "out of core":
        request.getfixturevalue("out_of_core")


@pytest.fixture
def numbers(rng):
    frame = pd.DataFrame(rng.normal(size=(N, 5)), columns=list("abcde"))
    frame["b"] += frame["a"]
    return frame.assign(y=frame["a"] - 2 * frame["c"] + rng.normal(size=N))


@pytest.fixture
def messy(numbers, rng):
    rows = np.arange(N)
    frame = numbers.assign(
        name=[f"é{i}" for i in rows], site_id=rows // 7, count=rng.poisson(3, N), void=np.nan, flat=1.0,
        colour=np.where(rows > 2000, "blue", rng.choice(["red", " green", "NULL"], N, p=[0.5, 0.49, 0.01])),
        written=[f"{x:.3f}".replace(".", ",") if i > 1500 else f"{x:.0f}" for i, x in enumerate(numbers["e"])],
        flag=rng.random(N) < 0.3, code=rng.integers(3, size=N),
    )  # fmt: skip
    frame["y"] += (frame["colour"] == "blue") + frame["code"] % 2
    frame.loc[[0, 5, 900], "a"] = frame.loc[[5, *range(400, 410)], "d"] = np.nan
    return frame.set_axis(rows**2)


def write(frame):
    """As one file, and as a folder with all the oddities that should make no difference."""
    frame.to_parquet("one.parquet")
    (root := Path("parts")).mkdir()
    for i in range(len(ENDS) - 1):
        piece = frame.iloc[ENDS[i] : ENDS[i + 1]]
        if i % 3 == 2:
            piece = piece.astype(dict.fromkeys(piece.select_dtypes(int), float)).iloc[:, ::-1]
        piece.to_parquet(root / f"part.{i}.parquet", row_group_size=170)
    (root / "_temporary").mkdir()
    frame.to_parquet(root / "_temporary" / "part.0.parquet")
    for name, content in {"_SUCCESS": "", "_metadata": "PAR1", ".part.0.parquet.crc": "crc", "z.parquet": ""}.items():
        (root / name).write_text(content)


def assert_close(ours, theirs):
    if isinstance(theirs, dict | list):
        assert len(ours) == len(theirs)
        for key in theirs if isinstance(theirs, dict) else range(len(theirs)):
            assert_close(ours[key], theirs[key])
    else:
        assert ours == (pytest.approx(theirs, rel=1e-3, abs=1e-4) if isinstance(theirs, float) else theirs)


def same_json(run, *arguments, extra=()):
    code, out, err = run(*arguments, "parts", "--json", *extra)
    expected = run(*arguments, "one.parquet", "--json")
    assert (code, err) == (0, expected[2])
    ours, theirs = json.loads(out), json.loads(expected[1])
    for record in (ours, theirs) * (arguments[0] == "graph"):
        record.pop("notes", None)  # out of core, one says that outliers were not allowed for
    # In parts an interval is symmetric, where in memory it follows the likelihood.
    for mine, other in zip(ours.get("effects", ()), theirs.get("effects", ()), strict=True):
        for end in {"lower", "upper", "ratio_lower", "ratio_upper"} & mine.keys():
            assert mine.pop(end) == pytest.approx(other.pop(end), rel=0.02, abs=0.02)
    assert_close(ours, theirs)
    return ours, err


def test_a_messy_folder_is_its_rows_in_one_file(run, messy, either_way):
    messy.loc[[25, 49, 1000**2], "y"] = np.nan
    write(messy)
    result, err = same_json(run, "fit", "--target", "y", "--categorical", "code", "--ignore", "e", "--save", "m")
    kept = messy.dropna(subset="y").drop(columns="void")
    gaps = kept.isna().sum().sum() + (kept["colour"] == "NULL").sum()
    assert result["rows"] == N - 3 and f"Filled in {gaps} missing cells" in err
    assert "identifiers: 'name' and 'site_id'" in err and "row index" in err
    assert {"a", "c", "colour=blue", "code=1"} <= set(result["coefficients"])
    same_json(run, "predict", "m")
    for source in ["parts", "one.parquet"]:
        assert run("predict", "m", source, "--output", f"{source}.tsv")[0] == 0
    written = pd.read_csv("parts.tsv", sep="\t")
    pd.testing.assert_frame_equal(written, pd.read_csv("one.parquet.tsv", sep="\t"))
    pd.testing.assert_frame_equal(written, pd.read_csv(io.StringIO(run("predict", "m", "parts")[1])))
    assert written["name"].tolist() == messy["name"].tolist() and Path("parts.tsv").read_bytes()[:3] == codecs.BOM_UTF8


def test_an_error_in_a_late_part_leaves_the_old_predictions(run, messy, out_of_core):
    write(messy[["b", "colour", "y"]])
    messy[["b", "colour", "y"]][:1500].to_parquet("early.parquet")
    run("fit", "early.parquet", "--target", "y", "--alpha", 1e-5, "--save", "m")
    assert run("predict", "m", "early.parquet", "--output", "o.csv")[0] == 0
    old = Path("o.csv").read_bytes()
    code, _, err = run("predict", "m", "parts", "--output", "o.csv")
    assert code == 1 and re.search("'blue', first in row 2002.* row 102 of .*part.10.parquet", err)
    assert Path("o.csv").read_bytes() == old


@pytest.mark.parametrize(
    "options",
    [("--target", "flag", "--alpha", 5), ("--target", "y", "--alpha", 0.1, "--sum-to-zero", "--output", "o.csv")],
)
def test_other_fits(run, messy, out_of_core, options):
    write(
        messy[["a", "b", "colour", "y"]]
        .assign(flag=np.where(messy["y"] > 0, "up", "down"))
        .drop(columns=["y"] * ("flag" in options))
    )
    same_json(run, "fit", *options)


def test_held_out_error_of_least_squares(run, numbers, out_of_core):
    write(numbers := numbers.assign(a=30 * numbers["a"] + 1e6, kind=np.array(["p", "q", "r"])[np.arange(N) % 3]))
    result, _ = same_json(run, "fit", "--target", "y,b", "--penalty", "nuclear", "--alpha", 0.1)
    X, y = pd.get_dummies(numbers.drop(columns=["y", "b"])).astype(float), numbers[["y", "b"]].to_numpy()
    plain = cross_val_predict(LinearRegression(), X / X.std(), y, cv=KFold(5, shuffle=True, random_state=0))
    assert result["least_squares_error"] == pytest.approx(np.mean((y - plain) ** 2))


def test_graph_and_smooth(run, messy, either_way):
    messy["late"] = (np.arange(N) == 5) * 1.0  # constant once that row is dropped
    write(messy.drop(columns=["colour", "flag"]))
    result, err = same_json(run, "graph", "--drop-incomplete")
    assert "constant: 'flat'" in err and "constant: 'late'" in err and result["edges"]
    same_json(run, "smooth", "--x", "e", "--column", "y", "--ignore", "b")


def test_a_folder_that_dask_wrote_in_tiny_parts(run, numbers, out_of_core, monkeypatch):
    monkeypatch.setattr(folders, "_PART_CELLS", 1)
    frame = numbers[:60].assign(
        grade=pd.Categorical([3, 1, 2] * 20), size=pd.Categorical(["s", "l"] * 30, ["s", "l"], ordered=True),
        flag=pd.array([None] * 20 + [True, True, False, False] * 10, "boolean"),
    )  # fmt: skip
    frame.set_axis(np.arange(60) ** 2).to_parquet("one.parquet")
    dd.from_pandas(frame, npartitions=3).to_parquet("parts")
    assert same_json(run, "fit", "--target", "y", "--drop-incomplete")[0]["rows"] == 40


def test_many_distinct_cells_are_counted_exactly(run, numbers, out_of_core, monkeypatch):
    """A column is an identifier if it has more values than half its rows."""
    for module in (cells, lazy):
        monkeypatch.setattr(module, "SAMPLED", 50)
    write(numbers.assign(over=[f"k{i % 1201}" for i in range(N)], under=[f"k{i % 1200}" for i in range(N)]))
    with open_table(Path("parts"), ReadOptions()) as table:
        assert table.is_lazy and list(table.drop_identifiers(())) == ["over"]


def test_an_identifier_is_examined_once(numbers, out_of_core, run, monkeypatch):
    write(numbers.assign(id=np.arange(N), site_id=np.arange(N) // 7))
    read, rows = folders.Schema.read, Counter()

    def counting(self, part, options, only=None):
        rows.update(dict.fromkeys(only or (), len(part.rows)))
        return read(self, part, options, only)

    monkeypatch.setattr(folders.Schema, "read", counting)
    assert run("fit", "parts", "--target", "y", "--alpha", 5)[0] == 0
    assert (rows["id"], rows["site_id"]) == (N, 2 * N)  # the clusters are then fetched


def test_hive_folders(run, numbers, either_way):
    numbers.insert(1, "year", np.repeat([9, 10, 11], N // 3))
    numbers.insert(2, "place", np.tile(np.repeat(["a/b", "c d", None, "x=y"], N // 12), 3))
    numbers["y"] += numbers["year"] + (numbers["place"] == "c d")
    numbers.to_parquet("parts", partition_cols=["year", "place"], index=False)
    numbers.to_parquet("one.parquet")
    result, _ = same_json(run, "fit", "--target", "y", "--alpha", 0.01, "--drop-incomplete")
    assert {"year", "place=c d"} <= set(result["coefficients"]) and result["rows"] == N * 3 // 4


@pytest.mark.parametrize(
    ("column", "cell", "options"),
    [("a", np.inf, ()), ("written", "oops", ()), ("colour", "#REF!", ()), ("count", -1, ("--loss", "poisson"))],
)
def test_an_error_names_the_file_and_its_row(run, messy, either_way, column, cell, options):
    messy.iloc[[1204, 2100], messy.columns.get_loc(column)] = cell
    write(messy)
    code, out, err = run("fit", "parts", "--target", "count", *options)
    expected = run("fit", "one.parquet", "--target", "count", *options)[2]
    assert (code, out) == (1, "") and "row 1205" in err
    assert err.endswith(f"{expected.splitlines()[-1]} That is row 205 of {Path('parts', 'part.7.parquet')}.\n")


def test_marks_and_codes_in_a_folder(run, messy, either_way):
    messy.loc[messy.index[[7, 2000]], ["b", "written", "colour"]] = -9999, "-99,99", "?"
    write(messy)
    options = ["--target", "y", "--alpha", 0.1, "--missing", "?"]
    for name, code in [("b", "-9999"), ("written", "-99.99")]:
        assert f"Column {name!r} has {code} far" in run("fit", "parts", *options)[2]
        options += [f"--missing={code}"]
    result, err = same_json(run, "fit", *options)
    assert result["coefficients"]["a"] > 0.8 and "'b' (2)" in err


@pytest.mark.parametrize("given", ["lake", "lake/data"])
def test_an_iceberg_table_is_refused(run, numbers, given):
    for name in ["data", "metadata"]:
        Path("lake", name).mkdir(parents=True)
    numbers.to_parquet("lake/data/0.parquet")
    Path("lake/metadata/00001-a.metadata.json").write_text("{}")
    assert "Iceberg" in run("graph", given)[2]


def test_a_summary_row_and_a_category_of_that_name(run, numbers, out_of_core):
    numbers.insert(0, "step", ["add"] * (N - 1) + ["Total"])
    write(numbers)
    assert "is a summary" in run("fit", "parts", "--target", "y")[2]
    numbers[:1].assign(step="Total").to_parquet("parts/part.0.parquet")
    assert run("fit", "parts", "--target", "y", "--alpha", 0.1)[0] == 0


def test_bad_folders(run, numbers, tmp_path):
    write(numbers)
    (tmp_path / "parts/more.csv").write_text("a\n1\n")
    assert "Skipped as not Parquet: 'more.csv'" in run("graph", "parts")[2]
    numbers.drop(columns="b").to_parquet("parts/short.parquet")
    assert "short.parquet has no column 'b'" in run("graph", "parts")[2]
    assert run("graph", "parts", "--ignore", "b")[0] == 0
    (tmp_path / "parts/short.parquet").write_bytes((tmp_path / "one.parquet").read_bytes()[:-9])
    assert re.search("Cannot read .*short.parquet as Parquet", run("graph", "parts")[2])
    (tmp_path / "parts/_delta_log").mkdir()
    assert "deleted rows" in run("graph", "parts")[2]


def test_files_that_hold_a_column_as_text_or_as_nothing(run, numbers, either_way):
    numbers.loc[:0, "b"] = np.nan
    write(numbers)
    numbers[150:400].astype({"a": str}).to_parquet("parts/part.3.parquet")
    first = pa.Table.from_pandas(numbers[:1]).replace_schema_metadata()
    pq.write_table(first.set_column(1, "b", pa.nulls(1)), "parts/part.0.parquet")
    same_json(run, "fit", "--target", "y")


def test_nothing_is_written_into_the_folder(run, numbers, tmp_path):
    write(numbers)
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "parts/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "alias").symlink_to(tmp_path / "parts/part.3.parquet")
    for option, name in [("--output", "parts/o.csv"), ("--save", "alias"), ("--report", "elsewhere/r.html")]:
        assert "would write into the folder" in run("fit", "parts", "--target", "y", option, name)[2]


def test_what_needs_memory_says_so(run, numbers, out_of_core):
    write(numbers.assign(flag=np.arange(N) >= N - 1).astype(float))
    assert (
        "--loss absolute needs all the rows in memory" in run("fit", "parts", "--target", "y", "--loss", "absolute")[2]
    )
    assert re.search("mixed model, for 'flag', needs .* --model gaussian", run("graph", "parts")[2])


def test_passes_are_few_and_parts_are_small(run, numbers, out_of_core, monkeypatch):
    write(numbers)
    read, rows = folders.Schema.read, Counter()

    def counting(self, part, options, only=None):
        assert len(part.rows) * 6 <= 4000
        rows["all" if only is None or "a" in only else "target"] += len(part.rows)
        return read(self, part, options, only)

    monkeypatch.setattr(folders.Schema, "read", counting)
    assert run("fit", "parts", "--target", "y")[0] == 0
    plain = rows.pop("all") / N
    assert run("fit", "parts", "--target", "y", "--report", "r.html")[0] == 0
    assert plain <= 23  # the scans, the fit and the spreads; most are for the verdicts, which each fold has too
    assert rows["all"] / N <= plain + 4  # the pictures of the path and of the margins each look for gaps, and fit


def test_one_file_past_the_limit_is_read_in_parts(run, numbers, out_of_core, monkeypatch):
    numbers.to_parquet("one.parquet", row_group_size=500)
    expected = json.loads(run("fit", "one.parquet", "--target", "y", "--json")[1])
    monkeypatch.setattr(folders, "MOST_CELLS", 100)
    assert_close(json.loads(run("fit", "one.parquet", "--target", "y", "--json")[1]), expected)
    assert "in memory" in run("fit", "one.parquet", "--target", "y", "--loss", "absolute")[2]


def test_without_dask(run, numbers, monkeypatch):
    write(numbers)
    monkeypatch.setitem(sys.modules, "dask", None)
    assert run("graph", "parts")[0] == 0
    assert "parsimon[dask]" in run("graph", "parts", "--scheduler", "")[2]
    monkeypatch.setattr(folders, "_SMALL_CELLS", 0)
    assert "pip install '.[dask]'" in run("graph", "parts")[2]


def test_nothing_answers(run, numbers, monkeypatch):
    write(numbers)
    monkeypatch.setattr(cluster, "_PATIENCE", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    code, _, err = run("graph", "parts", "--scheduler", f"127.0.0.1:{port}")
    assert code == 1 and f"No Dask scheduler answers at 127.0.0.1:{port}" in err


def test_on_a_cluster(run, messy, monkeypatch):
    write(messy)
    monkeypatch.setattr(folders, "_PART_CELLS", 15_000)
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "n_workers": 1, "threads_per_worker": 2}
    with LocalCluster(**settings) as local, Client(local, set_as_default=False) as client:
        joined = ("--scheduler", local.scheduler_address)

        def tasks():
            return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

        same_json(run, "fit", "--target", "y", "--save", "m", extra=joined)
        assert (before := tasks()) > 0
        same_json(run, "predict", "m", extra=joined)
        assert before < (before := tasks())
        fit = ("fit", "one.parquet", "--target", "flag", "--json")
        assert_close(json.loads(run(*fit, *joined)[1]), json.loads(run(*fit)[1]))
        assert tasks() > before

        client.run(exec, "import os; os.access = lambda *given: False")
        assert "cannot see" in run("graph", "parts", *joined)[2]
        client.run(exec, "import sys; sys.modules['parsimon'] = None")
        assert "is not installed on tcp://127.0.0.1" in run("graph", "parts", *joined)[2]


def test_a_cluster_with_no_workers(run, numbers, monkeypatch):
    write(numbers)
    monkeypatch.setattr(cluster, "_PATIENCE", 1)
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as local:
        assert "has no workers" in run("graph", "parts", "--scheduler", local.scheduler_address)[2]
