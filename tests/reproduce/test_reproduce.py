import json
import math
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import parsimon as pm
from parsimon.cli import main
from parsimon.reproduce import clustering, duplicates, group_graph, mixed_graph, rank
from parsimon.reproduce.estimates import alignment, half_point, mean, share
from parsimon.reproduce.output import as_figure, as_record, as_text
from parsimon.reproduce.result import INCONCLUSIVE, REFUTED, REPRODUCED, Estimate, Run, all_of, without_exception
from parsimon.runtime.files import EXPERIMENT
from parsimon.runtime.threads import serial_blas


@pytest.fixture(autouse=True)
def one_blas_thread():
    with serial_blas():
        yield


class Brief(Run):
    def trials(self, quick):
        return 3


def verdicts(result):
    assert "Claims" in as_text("name", result)
    assert re.match(EXPERIMENT.start, result.data.to_csv(index=False).encode())  # so that a later run may replace it
    json.dumps(as_record(result), allow_nan=False)
    assert all(len(ax.lines) >= 2 for ax in as_figure(result).axes)
    return [claim.verdict for claim in result.claims]


def test_a_verdict_needs_the_whole_interval():
    assert share(100, 100).within(low=0.9) == REPRODUCED
    assert share(10, 10).within(low=0.9) == INCONCLUSIVE
    assert share(50, 100).within(low=0.9) == share(99, 100).within(0.2, 0.8) == REFUTED
    assert Estimate(math.nan, math.nan, math.nan).within(high=1) == INCONCLUSIVE
    assert [all_of(REPRODUCED, INCONCLUSIVE), all_of(INCONCLUSIVE, REFUTED)] == [INCONCLUSIVE, REFUTED]
    assert [without_exception(*case) for case in [(0, 9), (1, 9), (0, 0)]] == [REPRODUCED, REFUTED, INCONCLUSIVE]


def test_intervals_agree_with_scipy(rng):
    assert share(7, 20)[1:] == pytest.approx(tuple(stats.binomtest(7, 20).proportion_ci()))
    values = rng.normal(size=9)
    assert mean(values)[1:] == pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()))


def test_half_point():
    sizes = np.array([100, 200, 300])
    assert half_point(sizes, np.array([0, 0.4, 0.8])) == pytest.approx(225)
    assert np.isnan([half_point(sizes, np.array(shares)) for shares in ([0, 0, 0.4], [0.6, 1, 1])]).all()


@pytest.mark.parametrize(
    ("centres", "verdict"), [((300, 600), REPRODUCED), ((300, 375), REFUTED), ((300, 5000), INCONCLUSIVE)]
)
def test_alignment_of_known_curves(centres, verdict, rng):
    n = np.arange(100, 1001, 25)
    curves = [
        pd.DataFrame({"n": n, "successes": rng.binomial(100, stats.norm.cdf(n, centre, 50)), "trials": 100})
        for centre in centres
    ]
    found = alignment(curves, np.array([1, 2]), 0)
    assert found.claim("").verdict == verdict
    assert found.half_points[0].lower < 300 < found.half_points[0].upper


def test_the_chain_has_the_strongest_edges_that_its_rule_allows():
    chains = [group_graph.chain(16, group_graph.STRENGTH + step) for step in (0, 0.1)]
    found = [pm.diagnose(precision, graph=model).irrepresentability for precision, model in chains]
    assert found == pytest.approx([2 / 3, 1], abs=1e-3)  # twice the correlation of neighbours


def test_a_larger_graph_needs_more_rows():
    result = group_graph.run(Brief(), (8, 48))
    success = result.data.pivot_table("success", "n", "graph")
    assert success["8 nodes"].sum() > success["48 nodes"].sum() >= 4
    assert result.data["rescaled n"].iloc[0] == pytest.approx(100 / (4 * math.log(28)))
    assert REFUTED not in verdicts(result)


def test_the_ladder_draws_from_its_conditionals(rng):
    values = mixed_graph.Ladder(0.3, 3).sample(100_000, rng).to_numpy(dtype=float)
    values[:, 3:] = 2 * values[:, 3:] - 1
    slopes, squares = np.linalg.lstsq(values[:, [0, 2, 3, 4, 5]], values[:, 1])[:2]
    assert [*slopes, squares[0] / len(values)] == pytest.approx([0.3, 0.3, 0, 0.3, 0, 1], abs=0.015)
    surprise = values[:, 4] - np.tanh(0.3 * values[:, [1, 3, 5]].sum(axis=1))
    assert surprise @ np.delete(values, 4, axis=1) / len(values) == pytest.approx(0, abs=0.015)


def test_the_ladders_couplings_lie_on_either_side_of_the_violation(rng):
    weak, strong = (mixed_graph.Ladder(strength).irrepresentability(rng) for strength in mixed_graph.STRENGTHS)
    assert weak["exact"].upper < 1 < strong["exact"].lower
    assert strong["pseudo"].upper < 1


def test_both_likelihoods_find_a_weak_ladder():
    result = mixed_graph.run(Brief(), 3)
    success = result.data[result.data["coupling"] == 0.2].pivot_table("success", "n", "estimator")
    assert (success.iloc[-2:].mean() > 0.6).all() and (success.iloc[0] < 0.5).all()
    assert len(verdicts(result)) == 5


def test_the_rank_appears_where_alpha_falls_below_the_singular_values():
    result = rank.run(Brief(), (4, 8))
    data = result.data
    assert (data["success"][data["alpha"] > 1.25] == 0).all() and (data["success"][data["alpha"] < 0.75] == 1).all()
    assert REFUTED not in verdicts(result)


def test_ties_are_guaranteed_from_the_threshold_and_occur_past_it(rng):
    assert np.corrcoef(clustering.draw(-0.8, rng)[0].T)[0, 1] == pytest.approx(-0.8)
    result = clustering.run(Brief())
    squared = result.data[result.data["loss"] == "squared"].set_index("correlation")
    assert (squared["guaranteed"] == (squared.index > clustering.THRESHOLD)).all()
    assert squared["tied"][[0.97, 0.2]].tolist() == [1, 0]
    assert verdicts(result) == [REPRODUCED] * 2


def test_a_false_guarantee_is_refuted(monkeypatch):
    monkeypatch.setattr(clustering, "must_cluster", lambda *_, **__: ([0, 0], [1, 1], [1, -1]))
    monkeypatch.setattr(clustering, "CORRELATIONS", (0.999, 0.2))
    assert verdicts(clustering.run(Brief())) == [REFUTED] * 2


def test_duplicates_cost_nothing_and_an_outlier_breaks_the_printed_theorem():
    result = duplicates.run(Brief(), (1, 2))
    printed = math.sqrt(2 * math.pi) * (4 * math.sqrt(2) * (4 / 3) * math.sqrt(5 * math.log(400) / 100) + 0.1)
    last = result.data.iloc[-1]
    assert last["Theorem 1.1"] == pytest.approx(printed)
    assert last["OWL coefficients"] == pytest.approx(last["OWL sums"] / math.sqrt(2))
    assert last["one-copy lasso coefficients"] > 0.6
    assert verdicts(result) == [REPRODUCED] * 4 + [REFUTED, REPRODUCED]


@pytest.fixture
def command(capsys, monkeypatch):
    monkeypatch.setattr(Run, "trials", lambda self, quick: 4 if self.full else 2)

    def run(*arguments):
        with pytest.raises(SystemExit) as ending:
            main(["reproduce", *map(str, arguments)])
        return ending.value.code, *capsys.readouterr()

    return run


def test_json_and_files_hold_the_same_numbers(command, tmp_path):
    folder = tmp_path / "new" / "figures"
    code, out, err = command("clustering", "clustering", "--json", "--full", "--seed", 5, "--output", folder)
    record = json.loads(out)
    assert (code, record["seed"], list(record["experiments"])) == (0, 5, ["clustering"])
    table = pd.read_csv(folder / "clustering.csv")
    pd.testing.assert_frame_equal(pd.DataFrame(record["experiments"]["clustering"]["data"]), table)
    assert (table["trials"] == 4).all() and err.count("squared loss") == 1
    assert (folder / "clustering.png").read_bytes().startswith(b"\x89PNG")


def test_the_seed_decides_the_text(command):
    first, again, other = (command("clustering", "--seed", seed)[1] for seed in (1, 1, 2))
    assert first == again != other
    assert "REPRODUCED. Under squared loss" in first and "Simulating" not in first


def test_files_are_replaced_only_on_request(command, tmp_path):
    (mine := tmp_path / "clustering.csv").write_text("mine")
    code, out, err = command("rank", "clustering", "--output", tmp_path)
    assert (code, out, mine.read_text(), list(tmp_path.iterdir())) == (1, "", "mine", [mine])
    assert "already has clustering.csv" in err
    assert "is a file" in command("--output", mine)[2]
    code, _, err = command("clustering", "--output", tmp_path, "--overwrite")
    assert (code, mine.read_text()) == (1, "mine") and "not a table of parsimon's experiments" in err
    mine.unlink()
    for _ in range(2):
        assert command("clustering", "--output", tmp_path, "--overwrite")[0] == 0
    assert mine.read_text().startswith("loss,correlation")


@pytest.mark.parametrize(("argument", "cause"), [("figure9", "'group-graph'"), ("--overwrite", "needs --output")])
def test_bad_arguments(command, argument, cause):
    code, out, err = command(argument)
    assert (code, out) == (1, "") and cause in err


def test_the_options_import_nothing_heavy():
    code = "import sys, parsimon.cli.reproduce; assert not {'numpy', 'matplotlib'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
