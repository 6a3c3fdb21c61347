"""The types of Python and of other libraries that can be a model's parameters, labels or results."""

import datetime as dt
import inspect
from collections.abc import Mapping, MappingView
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import scipy.sparse as sp
from pandas.api.extensions import ExtensionArray, ExtensionDtype
from sklearn import model_selection

from parsimon.storage.kind import Kind, record


def _collection(name: str, cls: type) -> Kind:
    return Kind(name, cls, lambda value: {"items": list(value)}, lambda items: cls(items), {"items": list})


def _text(name: str, cls: type, write: Any, read: Any) -> Kind:
    return Kind(name, cls, lambda value: {"text": write(value)}, lambda text: read(text), {"text": str})


def _span(name: str, cls: type) -> Kind:
    return record(name, cls, "start", "stop", "step")._replace(build=lambda start, stop, step: cls(start, stop, step))


_PYTHON = [
    _collection("tuple", tuple),
    _collection("set", set),
    _collection("frozenset", frozenset),
    Kind(
        "mapping",
        dict,
        lambda value: {"keys": list(value), "values": list(value.values())},
        lambda keys, values: dict(zip(keys, values, strict=True)),
        {"keys": list, "values": list},
    ),
    _span("range", range),
    _span("slice", slice),
    _text("float", float, repr, float),  # JSON has no infinity or NaN
    _text("bytes", bytes, bytes.hex, bytes.fromhex),
    _text("decimal", Decimal, str, Decimal),
    record("fraction", Fraction, numerator=int, denominator=int),
    record("date", dt.date, "year", "month", "day"),
    record("time", dt.time, "hour", "minute", "second", "microsecond", "tzinfo", "fold"),
    record(
        "datetime", dt.datetime, "year", "month", "day", "hour", "minute", "second", "microsecond", "tzinfo", "fold"
    ),
    record("timedelta", dt.timedelta, "days", "seconds", "microseconds"),
    record("zone", ZoneInfo, key=str),
    Kind("offset", dt.timezone, lambda zone: {"offset": zone.utcoffset(None)}, dt.timezone),
]

_BIT_GENERATORS = {name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")}


def _bits(state: dict[str, Any]) -> np.random.BitGenerator:
    bits = _BIT_GENERATORS[state["bit_generator"]]()
    bits.state = state
    return bits


def _random_state(state: dict[str, Any]) -> np.random.RandomState:
    generator = np.random.RandomState(_bits(state))
    generator.set_state(state)  # it also holds a spare Gaussian draw
    return generator


def _objects(shape: list[int], items: list[Any]) -> Any:
    return np.fromiter(items, object, len(items)).reshape(shape)


_NUMPY = [
    Kind("scalar", np.generic, lambda value: {"array": np.asarray(value)}, lambda array: array[()]),
    Kind(
        "objects",
        np.ndarray,
        lambda array: {"shape": list(array.shape), "items": array.ravel().tolist()},
        _objects,
        {"shape": list, "items": list},
    ),
    Kind(
        "Generator",
        np.random.Generator,
        lambda generator: {"state": generator.bit_generator.state},
        lambda state: np.random.Generator(_bits(state)),
    ),
    Kind("RandomState", np.random.RandomState, lambda state: {"state": state.get_state(legacy=False)}, _random_state),
]


def _compressed(name: str) -> Kind:
    def build(data: Any, indices: Any, indptr: Any, shape: tuple[int, ...]) -> Any:
        matrix = getattr(sp, name)((data, indices, indptr), shape=shape)
        matrix.check_format()  # SciPy's products trust the indices
        return matrix

    arrays = dict.fromkeys(("data", "indices", "indptr"), np.ndarray)
    return record(name, getattr(sp, name), **arrays, shape=tuple)._replace(build=build)


_SCIPY = [_compressed(name) for name in ("csr_array", "csc_array", "csr_matrix", "csc_matrix")]

_COLUMN = np.ndarray | ExtensionArray


def _column(values: pd.Series | pd.Index) -> Any:
    return values.array if isinstance(values.dtype, ExtensionDtype) else values.to_numpy()


def _extension(dtype: str, items: list[Any]) -> Any:
    found = pd.api.types.pandas_dtype(dtype)
    # Before pandas 3, "str" is not one of its own types.
    return pd.array(items, found) if isinstance(found, ExtensionDtype) else _objects([len(items)], items)


def _frame(columns: pd.Index, index: pd.Index, values: list[Any]) -> pd.DataFrame:
    frame = pd.DataFrame({j: pd.Series(column, dtype=column.dtype) for j, column in enumerate(values)})
    return frame.set_axis(columns, axis=1).set_axis(index)


def _in_zone(times: Any, zone: dt.tzinfo | None) -> Any:
    return times if zone is None else times.tz_localize("UTC").tz_convert(zone)


_PANDAS = [
    Kind("NA", type(pd.NA), lambda _: {}, lambda: pd.NA),
    Kind("NaT", type(pd.NaT), lambda _: {}, lambda: pd.NaT),
    Kind(
        "Timestamp",
        pd.Timestamp,
        lambda time: {"time": time.to_datetime64(), "zone": time.tz},
        lambda time, zone: _in_zone(pd.Timestamp(time), zone),
        {"time": np.datetime64, "zone": dt.tzinfo | None},
    ),
    Kind("Timedelta", pd.Timedelta, lambda span: {"value": span.to_timedelta64()}, pd.Timedelta),
    Kind("Period", pd.Period, lambda period: {"ordinal": period.ordinal, "freq": period.freqstr}, pd.Period),
    record("Interval", pd.Interval, "left", "right", "closed"),
    Kind(
        "times",
        pd.arrays.DatetimeArray,
        lambda times: {"times": (times.tz_convert(None) if times.tz else times).to_numpy(), "zone": times.tz},
        lambda times, zone: _in_zone(pd.array(times), zone),
        {"times": np.ndarray, "zone": dt.tzinfo | None},
    ),
    record("Categorical", pd.Categorical, "ordered", codes=np.ndarray, categories=pd.Index)._replace(
        build=pd.Categorical.from_codes
    ),
    Kind(
        "extension",
        ExtensionArray,
        lambda values: {"dtype": str(values.dtype), "items": values.tolist()},
        _extension,
        {"dtype": str, "items": list},
    ),
    record("RangeIndex", pd.RangeIndex, "start", "stop", "step", "name"),
    Kind(
        "MultiIndex",
        pd.MultiIndex,
        lambda index: {"tuples": index.tolist(), "names": list(index.names)},
        pd.MultiIndex.from_tuples,
        {"tuples": list, "names": list},
    ),
    Kind(
        "Index",
        pd.Index,
        lambda index: {"values": _column(index), "name": index.name},
        lambda values, name: pd.Index(values, dtype=values.dtype, name=name, tupleize_cols=False),
        {"values": _COLUMN},
    ),
    Kind(
        "Series",
        pd.Series,
        lambda series: {"values": _column(series), "index": series.index, "name": series.name},
        lambda values, index, name: pd.Series(values, dtype=values.dtype, name=name).set_axis(index),
        {"values": _COLUMN, "index": pd.Index},
    ),
    Kind(
        "DataFrame",
        pd.DataFrame,
        lambda frame: {
            "columns": frame.columns,
            "index": frame.index,
            "values": [_column(c) for _, c in frame.items()],
        },
        _frame,
        {"columns": pd.Index, "index": pd.Index, "values": list},
    ),
]


def _splitter(name: str) -> Kind:
    cls = getattr(model_selection, name)

    def split(splitter: Any) -> dict[str, Any]:
        settings = vars(splitter) | getattr(splitter, "cvargs", {})  # where repeated splitters keep n_splits
        return {parameter: settings[parameter] for parameter in inspect.signature(cls).parameters}

    return Kind(name, cls, split, cls, {"test_fold": np.ndarray})


_SPLITTERS = (
    "GroupKFold", "GroupShuffleSplit", "KFold", "LeaveOneGroupOut", "LeaveOneOut", "LeavePGroupsOut", "LeavePOut",
    "PredefinedSplit", "RepeatedKFold", "RepeatedStratifiedKFold", "ShuffleSplit", "StratifiedGroupKFold",
    "StratifiedKFold", "StratifiedShuffleSplit", "TimeSeriesSplit",
)  # fmt: skip


class _Network(NamedTuple):
    """What `Fused` reads of a NetworkX graph. It saves importing NetworkX for models that have none."""

    is_directed: bool
    is_multiple: bool
    nodes: list[Any]
    edges: list[tuple[Any, Any, Any]]  # the weight is None where an edge has none


def _network(is_directed: bool, is_multiple: bool, nodes: list[Any], edges: list[Any]) -> Any:
    import networkx

    classes = [[networkx.Graph, networkx.DiGraph], [networkx.MultiGraph, networkx.MultiDiGraph]]
    graph = classes[is_multiple][is_directed]()
    graph.add_nodes_from(nodes)
    graph.add_edges_from(
        (first, second, {} if weight is None else {"weight": weight}) for first, second, weight in edges
    )
    return graph


FOREIGN_KINDS = [
    *_PYTHON,
    *_NUMPY,
    *_SCIPY,
    *_PANDAS,
    *map(_splitter, _SPLITTERS),
    record("network", _Network, "is_directed", "is_multiple", nodes=list, edges=list)._replace(build=_network),
]
FAMILIES = (np.generic, pd.Index, ExtensionArray)  # whose kinds also serve their subclasses


def stand_in(value: Any) -> Any:
    """For a type with no kind, an equivalent that the estimators read in the same way. None if there is none."""
    if hasattr(value, "gradient") or hasattr(value, "split"):  # a loss or a splitter is code, even if it is a tuple
        return None
    if sp.issparse(value):
        return value.tocsr()
    if type(value).__module__.startswith("networkx."):
        if not hasattr(value, "adj"):
            return list(value)
        return _Network(value.is_directed(), value.is_multigraph(), list(value), list(value.edges(data="weight")))
    if isinstance(value, dt.tzinfo):  # of pytz, which pandas 2 uses, or of dateutil
        if (offset := value.utcoffset(None)) is not None:
            return dt.timezone(offset)
        return ZoneInfo(value.zone) if hasattr(value, "zone") else None
    if hasattr(value, "__array__"):
        return np.asarray(value)
    plain = {Mapping: dict, MappingView: list, tuple: tuple, list: list}
    return next((convert(value) for cls, convert in plain.items() if isinstance(value, cls)), None)
