import copy
import dataclasses
import datetime as dt
import io
import json
import os
import stat
import tracemalloc
import zipfile
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from dateutil.tz import tzoffset
from sklearn import model_selection
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError

import parsimon as pm
from parsimon.runtime.files import MODEL, atomic_write
from parsimon.storage.levels import linear_for_file
from parsimon.storage.models import OWN_KINDS

FROZEN = Path(__file__).parent / "data"

_rng = np.random.RandomState(0)  # whose stream NumPy has frozen, as the stored files need
X = _rng.normal(size=(80, 6))
X[:, 1] += X[:, 0]
y = 2 * X[:, 0] + 2 * X[:, 1] - X[:, 2] + _rng.normal(size=80)
Y = np.column_stack([y, -y, y / 2]) + _rng.normal(size=(80, 3))
NAMED = pd.DataFrame(X, columns=list("abcdef"))
MIXED = NAMED[["a", "b"]].assign(
    site=np.where(X[:, 2] > 0, "north", "süd"), band=pd.cut(X[:, 1] + X[:, 3], 3), flag=X[:, 0] + X[:, 4] > 0
)
STEPS = np.repeat([0.0, 3.0, 1.0], 12) + 0.2 * _rng.normal(size=36)
DAYS = pd.date_range("2020-03-01", periods=36, freq="2D", tz="Europe/Paris")
ENTRIES = sp.coo_array(np.outer(X[:15, 0], X[:12, 1]) * (_rng.random((15, 12)) < 0.7))
WEIGHTS = _rng.randint(0, 3, 80)
THIRDS = np.digitize(y, [-2, 2])
FOLLOW_UP = np.column_stack([np.ceil(np.exp(-y / 4) * 10), WEIGHTS > 0])
R, C = pm.SparseRegressor, pm.SparseClassifier

CASES = {
    "gamma": (R(alpha=0.1, loss="gamma"), X, np.exp(y / 4)),
    "huber": (R(alpha=0.1, loss="huber"), X, y),
    "negative_binomial": (R(alpha=0.1, loss=pm.NegativeBinomial()), X, np.round(y**2)),
    "quantile": (R(alpha=0.05, loss=pm.Quantile(0.8)), X, y),
    "tweedie": (R(alpha=0.1, loss=pm.Tweedie(1.5)), X, np.maximum(y, 0)),
    "lasso": (R(), X, y),
    "filled": (R(alpha=0.1, missing="fill"), MIXED.mask(np.eye(*MIXED.shape, dtype=bool)), y),
    "weighted": (R(pm.L1({"a": 0, "f": np.inf}, 0.5), np.float32(0.1), standardize=True), NAMED, y, WEIGHTS),
    "theory": (R(alpha="theory", random_state=np.random.default_rng(1)), sp.csr_array(X), y),
    "categories": (R(alpha="bic"), MIXED, y),
    "oscar": (R(pm.OSCAR(8), 0.2, standardize=True), NAMED, y),
    "slope": (R(pm.SLOPE(), cv=model_selection.RepeatedKFold(n_splits=2, n_repeats=2, random_state=1)), X, Y),
    "owl": (R(pm.OWL(np.linspace(2, 1, 6)), noise_bound=1.5), X, y),
    "latent": (R(pm.Group({"u": ["a", "b"], "v": ("b", "c")}, pd.Series({"u": 2.0}), "latent"), 0.1), NAMED, y),
    "constrained": (R(alpha=0.1, constraints=(sp.coo_array(np.ones((1, 6))), [1.0])), X, y),
    "absolute": (R(alpha=0.1, loss="absolute"), X, y),
    "poisson": (R(alpha=0.1, loss="poisson", random_state=np.random.RandomState(2)), X, THIRDS),
    "network": (R(pm.Fused(nx.path_graph("abcdef")), 0.1), NAMED, y),
    "sparse_D": (R(pm.Analysis(sp.eye_array(5, 6) + sp.eye_array(5, 6, k=1), pm.L1()), 0.1), X, y),
    "multivariate": (R(pm.Nuclear(), 0.5), X, Y),
    "signal": (R(pm.Fused(), "ebic"), None, STEPS, np.arange(36) != 5),
    "image": (R(pm.Fused(shape=(6, 6)), 0.01), None, STEPS.reshape(6, 6)),
    "dates": (R(pm.Trend(1, DAYS), 0.05), None, STEPS),
    "completion": (R(pm.Nuclear(), 0.01), None, ENTRIES),
    "logistic": (C(cv=list(model_selection.KFold(3).split(X))), NAMED, y > 0),
    "multinomial": (C(pm.Group(), 0.05), MIXED, pd.Series(["low", "mid", "high"])[THIRDS]),
    "date_labels": (C(alpha=0.05), X, np.datetime64("2020-01-01") + (y > 0)),
    "survival": (pm.SparseSurvival(alpha=0.05), NAMED, FOLLOW_UP, None, None, None, None, MIXED["site"]),
    "gaussian": (pm.GraphicalLasso(), NAMED, None, WEIGHTS),
    "blocks": (pm.GraphicalLasso(0.1, nodes=[(0, 1), (0, 1), 2, 2, 3, 4]), X, None),
    "precomputed": (pm.GraphicalLasso(covariance="precomputed", n_samples=80), NAMED.cov(), None),
    "mixed": (pm.MixedGraphicalModel(0.1), MIXED, None),
    "supported": (pm.SupportedModel(), MIXED, y),
    "supported_classes": (pm.SupportedModel(C(alpha=0.05)), X, y + 3 * X[:, 5] > 0),
    "supported_signal": (pm.SupportedModel(R(pm.Trend(0, DAYS), "ebic")), None, STEPS),
    "supported_graph": (pm.SupportedModel(pm.GraphicalLasso(0.1)), NAMED, None),
}


def state(value):
    """Everything that an object holds, but for what it computes on demand and the levels that it withholds."""
    if isinstance(value, R | C):
        value = copy.copy(value).adopt(linear_for_file(value.result_)) if hasattr(value, "alpha_") else value
    cached = {"covariance_", "notes_"} if isinstance(value, BaseEstimator) else set()
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return {name: item for name, item in vars(value).items() if name not in cached}


def assert_same(ours, theirs):
    if sp.issparse(ours):
        ours, theirs = ours.toarray(), theirs.toarray()
    assert type(ours) is type(theirs)
    if isinstance(ours, pd.DataFrame):
        pd.testing.assert_frame_equal(ours, theirs, check_exact=True)
    elif isinstance(ours, pd.Series):
        pd.testing.assert_series_equal(ours, theirs, check_exact=True, check_freq=False)
    elif isinstance(ours, pd.Index):
        assert_same(pd.Series(0, ours), pd.Series(0, theirs))
    elif isinstance(ours, np.ndarray):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    elif isinstance(ours, dict):
        assert ours.keys() == theirs.keys()
        for key in ours:
            assert_same(ours[key], theirs[key])
    elif isinstance(ours, list | tuple):
        for first, second in zip(ours, theirs, strict=True):
            assert_same(first, second)
    elif isinstance(ours, np.random.Generator):
        assert_same(ours.bit_generator.state, theirs.bit_generator.state)
    elif isinstance(ours, np.random.RandomState):
        assert_same(ours.get_state(), theirs.get_state())
    elif isinstance(ours, nx.Graph):
        assert (list(ours), list(ours.edges(data=True))) == (list(theirs), list(theirs.edges(data=True)))
    elif type(ours).__module__.startswith(("parsimon", "sklearn")) and not isinstance(ours, type):
        assert_same(state(ours), state(theirs))
    else:
        assert repr(ours) == repr(theirs)


def outputs(model, X):
    """What a model computes from what it stores."""
    if hasattr(model, "predict_proba"):
        return model.predict_proba(X)
    if hasattr(model, "predict_survival"):
        return model.predict_survival(X, [5, 20], MIXED["site"]).to_numpy()
    if isinstance(model, pm.MixedGraphicalModel):
        return np.column_stack([model.predict_column(X, "a"), model.predict_column_proba(X, "site")])
    return model.predict(X) if hasattr(model, "predict") else model.covariance_ * model.score(X)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model.parsimon"


@pytest.fixture
def saved(file):
    pm.save(R(alpha=0.1).fit(NAMED, y), file)
    return file


@pytest.mark.parametrize("name", CASES)
def test_a_loaded_model_is_the_saved_one(name, file):
    template, *data = CASES[name]
    model = clone(template).fit(*data)
    pm.save(model, file)
    loaded = pm.load(file)
    assert_same(model, loaded)  # fails for an attribute that storage/models.py does not list
    assert_same(outputs(model, data[0]), outputs(loaded, data[0]))
    first, second = (pm.certify(getattr(each, "estimator_", each), *data[:2]) for each in (model, loaded))
    assert (str(first), first.gap, first.margin) == (str(second), second.gap, second.margin)
    assert_same(outputs(model.fit(*data), data[0]), outputs(loaded.fit(*data), data[0]))


def test_every_estimator_and_penalty_has_a_kind():
    classes = {item for name in pm.__all__ if isinstance(item := getattr(pm, name), type)}
    assert {cls for cls in classes if issubclass(cls, BaseEstimator)} <= {kind.cls for kind in OWN_KINDS}


@pytest.mark.parametrize(
    "path", sorted(FROZEN.glob("*/*.parsimon")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_files_of_every_format_still_open(path):
    """These files are never to be written again: they stand for users' files."""
    model, expected, name = pm.load(path), path.with_name("expected.npz"), path.stem
    with np.load(expected) as outputs_when_saved:
        expected = outputs_when_saved[name]
    template, *data = CASES[name]
    np.testing.assert_allclose(outputs(model, data[0]), expected, rtol=1e-9, atol=1e-12)
    assert model.notes_ == {"case": name}
    assert state(model).keys() == state(clone(template).fit(*data)).keys()
    assert pm.certify(getattr(model, "estimator_", model), *data[:2]).gap < 1e-6


def test_the_frozen_files_use_every_kind_of_ours():
    text = "".join(zipfile.ZipFile(path).read("parsimon.json").decode() for path in FROZEN.glob("format2/*.parsimon"))
    assert [kind.name for kind in OWN_KINDS if f'{{"{kind.name}":' not in text] == [
        "SparseSelector"
    ]  # test_selector.py saves one


def test_format_1_read_whole_weights_as_counts():
    assert pm.load(FROZEN / "format1" / "weighted.parsimon").frequency_weights
    assert not pm.load(FROZEN / "format2" / "weighted.parsimon").frequency_weights


VALUES = [
    [None, True, 2**70, -0.0, np.inf, np.nan, "\ud800\x00é", b"\xff", (1, [2]), {3}, frozenset("a"), range(1, 9, 2)],
    {(1, "a"): 1, 2.5: {"dict": {"array": 1}}, None: slice(2)},
    [Decimal("1.10"), dt.date(2020, 1, 2), dt.time(3), dt.datetime(2020, 1, 2, tzinfo=dt.UTC), dt.timedelta(1, 2)],
    [np.float32(0.1), np.bool_(True), np.str_("é"), np.datetime64("2020-01"), np.zeros((0, 3)), np.array(2)],
    [X.T, X[::2, ::-1], X.astype(">f4"), np.array(["a", "bc"]), np.array([(1, 2), None], dtype=object)],
    [pd.NA, pd.NaT, DAYS[20], pd.Timestamp("2020-01-01 00:00:00.000000001"), pd.Timedelta(1), pd.Period("2020Q1")],
    [DAYS, DAYS.tz_localize(None), DAYS - DAYS[0], pd.period_range("2020", periods=3, freq="M"), pd.Index([1, "a"])],
    [MIXED, MIXED.convert_dtypes(), MIXED.set_index(["site", "flag"]), NAMED.astype(object), pd.DataFrame()],
    [
        pd.Series(DAYS, name=(1, 2)),
        pd.Series([1, None], dtype="Int64"),
        pd.Series(pd.Categorical([2, None], ordered=True)),
    ],
    [sp.csc_matrix(X), sp.csr_array(X > 0), sp.dok_array(X), sp.dia_matrix(np.eye(3))],
    [nx.grid_2d_graph(2, 3), nx.MultiDiGraph([(1, 2, {"weight": 3}), (1, 2)]), nx.DiGraph([(2, 1), (1, 2)])],
    [np.random.Generator(bits(3)) for bits in (np.random.MT19937, np.random.Philox, np.random.SFC64)],
    [
        model_selection.StratifiedGroupKFold(3, shuffle=True, random_state=np.random.RandomState(1)),
        model_selection.GroupShuffleSplit(2, test_size=0.3),
        model_selection.PredefinedSplit([0, 1, -1]),
        model_selection.TimeSeriesSplit(3, gap=2),
        model_selection.LeavePGroupsOut(2),
        model_selection.LeaveOneOut(),
    ],
]


@pytest.mark.parametrize("value", VALUES)
def test_values_come_back_with_their_types(value, saved):
    pm.save(pm.load(saved), saved, notes={"value": value})
    assert_same(value, pm.load(saved).notes_["value"])


@pytest.mark.parametrize(
    "edges", [nx.path_graph(6).edges, list(pd.DataFrame([[0, 1], [1, 2]]).itertuples(index=False))]
)
def test_views_come_back_as_plain_values_that_fit_the_same(edges, file):
    model = R(pm.Fused(edges), 0.1).fit(X, y)
    pm.save(model, file)
    np.testing.assert_array_equal(pm.load(file).fit(X, y).coef_, model.coef_)


def test_another_librarys_fixed_offset_is_kept(saved):
    time = pd.Timestamp("2020-01-01 12:00", tz=tzoffset(None, 3600))
    pm.save(pm.load(saved), saved, notes={"time": time})
    assert pm.load(saved).notes_["time"].isoformat() == "2020-01-01T12:00:00+01:00"


def test_notes_stay_until_they_are_replaced(saved):
    assert pm.load(saved).notes_ == {}
    pm.save(pm.load(saved), saved, notes={"target": "yield"})
    before = saved.read_bytes()
    pm.save(pm.load(saved), saved)
    assert saved.read_bytes() == before
    assert pm.load(saved).notes_ == {"target": "yield"}


def test_a_wide_sparse_model_gives_a_small_file(file):
    wide = sp.random_array((100, 500_000), density=1e-4, rng=0, format="csc")
    model = R(alpha=0.3 * pm.alpha_max(wide, y[:50].repeat(2))).fit(wide, y[:50].repeat(2))
    pm.save(model, file)
    assert file.stat().st_size < model.coef_.nbytes / 200
    np.testing.assert_array_equal(pm.load(file).coef_, model.coef_)


def test_very_regular_values_are_not_taken_for_damage(saved):
    notes = {"labels": ["same"] * 10**6, "zeros": np.zeros(5 * 10**6)}
    pm.save(pm.load(saved), saved, notes=notes)
    assert pm.load(saved).notes_["labels"] == notes["labels"]
    pm.save(pm.load(saved), saved, notes={"zeros": notes["zeros"]})
    assert len(pm.load(saved).notes_["zeros"]) == 5 * 10**6


class OwnPenalty(pm.L1):
    pass


class OwnLoss(NamedTuple):
    start: np.ndarray

    def value(self, coef):
        return (coef - 1) @ (coef - 1) / 2

    def gradient(self, coef):
        return coef - 1

    def hessian_product(self, coef, vector):
        return vector


def test_what_cannot_be_stored_is_refused_and_the_old_file_stays(saved):
    before, plain = saved.read_bytes(), pm.load(saved)
    for model, notes, message in [
        (R(OwnPenalty(), 0.1).fit(X, y), None, "parameters.penalty, of type OwnPenalty"),
        (R(alpha=0.1, loss=OwnLoss(np.zeros(3))).fit(None, None), None, "parameters.loss, of type OwnLoss"),
        (R(cv=model_selection.KFold().split(X)).fit(X, y), None, "parameters.cv, of type generator"),
        (type("Mine", (R,), {})(alpha=0.1).fit(X, y), None, "got Mine"),
        (plain, {"hook": print}, "notes.hook"),
        (plain, ["a"], "notes must be a dict"),
    ]:
        with pytest.raises(ValueError, match=message):
            pm.save(model, saved, notes=notes)
    with pytest.raises(NotFittedError):
        pm.save(R(), saved)
    assert saved.read_bytes() == before
    assert os.listdir(saved.parent) == [saved.name]


def test_damage_is_an_error_or_harmless(saved):
    whole, model = saved.read_bytes(), pm.load(saved)
    for length in range(0, len(whole), 7):
        saved.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="damaged, or is not a parsimon model"):
            pm.load(saved)
    refused = 0
    for place in range(len(whole)):
        saved.write_bytes(whole[:place] + bytes([whole[place] ^ 0x10]) + whole[place + 1 :])
        try:
            assert_same(model, pm.load(saved))  # a ZIP file has fields that no reader needs, such as dates
        except ValueError as error:
            refused += "damaged" in str(error)
    assert refused > 0.8 * len(whole)


def rewrite(file, old, new):
    with (
        zipfile.ZipFile(io.BytesIO(file.read_bytes())) as source,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as out,
    ):
        text = source.read("parsimon.json").decode()
        assert old in text
        out.writestr("parsimon.json", text.replace(old, new, 1))
        out.writestr("arrays.bin", source.read("arrays.bin"))


HUGE = json.dumps({"range": {"start": 0, "stop": 10**9, "step": 1}})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format":2', '"format":3', "has format 3, from a newer parsimon"),
        ('"format":2', '"format":"2"', "damaged"),
        ('{"SparseRegressor"', '{"sklearn.linear_model.Lasso"', "unknown type"),
        ('"gap":', '"predict":', "no entry 'gap'"),
        ('"<f8"', '"|O"', "array of type object"),
        ('"shape":[6],"order"', '"shape":[1000000000],"order"', "does not match the bytes"),
        ('"notes":{"dict":{}}', f'"notes":{{"tuple":{{"items":{HUGE}}}}}', "wrong type"),
        ('"notes":', '"padding":[' + "0," * 10**6 + '0],"notes":', "claims more than the file can hold"),
    ],
    ids=range(8),
)
def test_an_edited_file_is_refused_in_little_memory(saved, old, new, message):
    rewrite(saved, old, new)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            pm.load(saved)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_other_files_are_not_models(file):
    for write in (NAMED.to_csv, NAMED.to_pickle, lambda path: np.savez(path.open("wb"), X)):
        write(file)
        with pytest.raises(ValueError, match="is not a parsimon model"):
            pm.load(file)


def test_a_failed_write_leaves_the_old_file(saved):
    before = saved.read_bytes()
    with pytest.raises(KeyboardInterrupt), atomic_write(saved, MODEL) as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert saved.read_bytes() == before
    assert os.listdir(saved.parent) == [saved.name]


def test_a_write_follows_links_and_keeps_permissions(saved, tmp_path):
    (ordinary := tmp_path / "ordinary").touch()
    assert saved.stat().st_mode == ordinary.stat().st_mode
    saved.chmod(0o640)
    (link := tmp_path / "link").symlink_to(saved)
    with atomic_write(link, MODEL) as stream, io.TextIOWrapper(stream) as text:
        text.write("new")
    assert (link.is_symlink(), saved.read_text(), stat.S_IMODE(saved.stat().st_mode)) == (True, "new", 0o640)


@pytest.mark.parametrize(("name", "message"), [("absent/file", "absent does not exist"), (".", "it is a folder")])
def test_a_bad_destination_is_named(tmp_path, name, message):
    with pytest.raises(ValueError, match=message), atomic_write(tmp_path / name, MODEL):
        pass
