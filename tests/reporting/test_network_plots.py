from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from scipy.spatial.distance import pdist

import parsimon as pm
from parsimon.reporting.node_groups import node_groups

NAMES = [f"{stem}{number}" for stem in "ABC" for number in range(1, 5)]


@pytest.fixture(autouse=True)
def no_windows():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def fit():
    X = np.random.default_rng(0).normal(size=(800, 12))
    for j in range(1, 12):
        X[:, j] += (-0.8 if j == 1 else 0.5) * X[:, j - 1]
    X = pd.DataFrame(X, columns=NAMES)
    model = pm.GraphicalLasso(0.1).fit(X)
    return model, pm.certify(model, X), X


def lines(ax, collection=0):
    """Each edge's width, and whether it is dashed."""
    names, drawn = {text.xy: text.get_text() for text in ax.texts if hasattr(text, "xy")}, ax.collections[collection]
    ends = [frozenset(names[tuple(end)] for end in line) for line in drawn.get_segments()]
    return dict(
        zip(ends, zip(drawn.get_linewidths(), [bool(on) for _, on in drawn.get_linestyles()], strict=True), strict=True)
    )


def legend_texts(ax):
    return [text.get_text() for legend in ax.findobj(Legend) for text in legend.get_texts()]


def test_widths_are_unshrunk_sizes_and_dashes_are_signs(fit):
    model, certificate, _ = fit
    drawn, effects = lines(ax := pm.plot_network(model, certificate=certificate)), certificate.effects
    widths, is_dashed = np.array([drawn[frozenset(name)] for name in effects.name]).T
    np.testing.assert_allclose(widths / widths.max(), effects.estimate.abs() / effects.estimate.abs().max())
    assert is_dashed.tolist() == (effects.estimate < 0).tolist() and is_dashed.any()
    assert {"A", "B", "C", "negative", "predictability", "partial correlation:"} <= set(legend_texts(ax))


def test_a_layout_can_be_kept_and_used_for_another_fit(fit, tmp_path):
    model, _, X = fit
    layout = pm.network_layout(model)
    assert pdist(layout).min() > 0.15
    layout.to_csv(tmp_path / "layout.csv")
    other = pm.GraphicalLasso(0.4).fit(X[NAMES[::-1][:8]])
    for given in pd.read_csv(tmp_path / "layout.csv"), {name: (x, y) for name, x, y in layout.itertuples()}:
        places = {text.get_text(): text.xy for text in pm.plot_network(other, layout=given).texts}
        ratios = pdist(list(places.values())) / pdist(layout.loc[list(places)])
        assert len(places) == 8 and np.ptp(ratios) < 1e-6 * ratios[0]
    with pytest.raises(ValueError, match="no position for 'A1'"):
        pm.plot_network(model, layout=layout[1:])


@pytest.mark.parametrize("words", ["{}", "trouble {}", "I often feel $x^$ that {} is more than I can manage on my own"])
@pytest.mark.parametrize("size", [None, (7, 6)])
def test_every_name_shows_and_none_overlaps(fit, words, size):
    labels = {name: words.format(name) for name in NAMES}
    ax = pm.plot_network(fit[0], labels=labels, ax=size and Figure(size).add_subplot())
    ax.figure.draw_without_rendering()
    texts = [*ax.texts, *(text for legend in ax.findobj(Legend) for text in legend.get_texts())]
    boxes = [text.get_window_extent().shrunk(0.99, 0.8) for text in texts]
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    assert all(ax.figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    shown = " ".join(" ".join(text.get_text() for text in texts).split())
    assert all(label in shown for label in labels.values())


def test_groups_come_from_stems_mappings_or_patterns():
    nodes = ["phq1", "phq2", "gad_1", "gad_2r", "age"]
    assert node_groups(None, nodes) == {"phq1": "phq", "phq2": "phq", "gad_1": "gad", "gad_2r": "gad"}
    assert node_groups(None, ["x1", "x2", "x3"]) == node_groups({}, nodes) == {}
    assert node_groups({"mood": "phq*", "other": ["age"]}, nodes) == {"phq1": "mood", "phq2": "mood", "age": "other"}
    assert node_groups(pd.Series({"age": "other", "gone": "mood"}), nodes) == {"age": "other"}
    for groups, message in [
        ({"mood": "bdi*"}, "matches no node"),
        ({"a": "phq*", "b": "*1"}, "two groups"),
        (3, "map"),
    ]:
        with pytest.raises(ValueError, match=message):
            node_groups(groups, nodes)


def test_two_groups_share_their_layout_and_edges(fit):
    X, by = fit[2].copy(), np.arange(800) % 2
    X.loc[by == 1, "A1"] *= -1
    comparison = pm.compare(fit[0], X, by)
    ax = pm.plot_comparison(comparison)
    first, second, differences = (lines(ax, collection) for collection in (0, 2, 4))
    edge = frozenset(["A1", "A2"])
    assert first.keys() == second.keys() and list(differences) == [edge] and first[edge][1] and not second[edge][1]
    places = np.array([text.xy for text in ax.texts if hasattr(text, "xy")]).reshape(3, 12, 2)
    np.testing.assert_allclose(places - places[:, :1], np.broadcast_to(places[0] - places[0, 0], (3, 12, 2)), atol=1e-9)
    assert pm.plot_edges(comparison).get_yticklabels()[0].get_text() == "A1 - A2"


def test_the_intervals_are_the_certificates(fit):
    effects = fit[1].effects.sort_values("estimate", ascending=False)
    bars = pm.plot_edges(fit[1]).collections[0].get_segments()
    np.testing.assert_allclose(np.array(bars)[:, :, 0], effects[["lower", "upper"]])
    with pytest.raises(ValueError, match="certificate of a graph"):
        pm.plot_edges(fit[0])


@pytest.mark.parametrize("columns", [1, 2, 70])
def test_a_graph_without_edges_is_drawn(rng, columns):
    X = rng.normal(size=(30, columns))
    certificate = pm.certify(model := pm.GraphicalLasso(2).fit(X), X)
    assert len(pm.plot_network(model, certificate=certificate).texts) == min(columns, 60)
    assert "No edge" in pm.plot_edges(certificate).texts[0].get_text()


def test_a_group_may_be_named_like_a_node():
    found = node_groups({"mood": "phq*", "age": "age"}, ["phq1", "phq2", "age"])
    assert found == {"phq1": "mood", "phq2": "mood", "age": "age"}


def test_an_edge_to_a_category_of_numbers_has_a_sign(rng):
    group = rng.integers(0, 2, 600)
    X = pd.DataFrame({"group": pd.Categorical(group), "y": rng.normal(size=600) - 2 * group})
    model = pm.MixedGraphicalModel().fit(X)
    assert model.edges_.weight[0] < 0 and pm.certify(model, X).effects.upper[0] < 0


def test_long_names_stay_apart_beside_their_intervals(rng):
    names = ["age", *(f"How often did you feel {word} in the last week" for word in ("sad", "tired"))]
    X = pd.DataFrame(rng.normal(size=(300, 1)) + rng.normal(size=(300, 3)) * [0, 1, 1], columns=names)
    labels = pm.plot_edges(pm.certify(pm.GraphicalLasso().fit(X), X)).get_yticklabels()
    assert len({label.get_text() for label in labels}) == 2


def test_a_differing_edge_without_an_interval_is_counted(rng):
    by, kind = np.arange(2000) % 2, rng.integers(0, 3, 2000)
    X = pd.DataFrame({"kind": pd.Categorical(kind), "y": rng.normal(size=2000) + by * kind, "z": rng.normal(size=2000)})
    assert "1 differing edge" in pm.plot_edges(pm.compare(pm.MixedGraphicalModel(), X, by)).get_xlabel()


def test_a_layout_that_lacks_a_differing_edge_gets_its_ends(rng):
    by, X = np.arange(2000) % 2, rng.normal(size=(2000, 70))
    X[:, 69] += (2 * by - 1) * X[:, 68]
    comparison = pm.compare(pm.GraphicalLasso(), X, by)
    pm.plot_comparison(comparison, layout={0: (0, 0), 1: (1, 1)})
    assert {"68", "69"} <= {text.get_text() for text in pyplot.gcf().axes[0].texts}
