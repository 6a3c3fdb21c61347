"""Values to and from a JSON tree, with the arrays' bytes apart.

Null, booleans, finite numbers, text and lists stand for themselves. Anything else is `{kind: {part: value}}`.
"""

import math
from typing import IO, Any

import numpy as np

from parsimon.runtime.errors import printable
from parsimon.storage.foreign import FAMILIES, FOREIGN_KINDS, stand_in
from parsimon.storage.models import OWN_KINDS
from parsimon.storage.upgrades import RETIRED, STEPS

_BY_NAME = {kind.name: kind for kind in (*FOREIGN_KINDS, *OWN_KINDS)}
_BY_TYPE = {kind.cls: kind for kind in _BY_NAME.values()}
_LITERALS = {type(None), bool, int, str}
_RAW = "biufcmMSU"  # the dtypes whose bytes are their whole value
_CHUNK = 2**24


class Encoder:
    def __init__(self) -> None:
        self._arrays: list[np.ndarray] = []
        self._size = 0

    def encode(self, value: Any, where: str) -> Any:
        """`where` names the value in the error for one that cannot be stored."""
        cls = type(value)
        if cls in _LITERALS or (cls is float and math.isfinite(value)):
            return value
        if cls is list:
            return value if _LITERALS.issuperset(map(type, value)) else [self.encode(item, where) for item in value]
        if cls is np.ndarray and value.dtype.kind in _RAW:
            return {"array": self._place(value)}
        if cls is dict and all(type(key) is str for key in value):
            return {"dict": {key: self.encode(item, f"{where}.{key}") for key, item in value.items()}}
        family = cls if cls in _BY_TYPE else next((base for base in FAMILIES if isinstance(value, base)), None)
        if family is not None:
            kind = _BY_TYPE[family]
            return {kind.name: {key: self.encode(part, f"{where}.{key}") for key, part in kind.split(value).items()}}
        if (equivalent := stand_in(value)) is None:
            raise ValueError(
                f"Cannot save {printable(where)}, of type {cls.__name__}: a model file holds no code, only data and "
                "the types that parsimon knows. Replace that value first."
            )
        return self.encode(equivalent, where)

    def _place(self, array: np.ndarray) -> dict[str, Any]:
        # The order is kept because it decides how products round.
        order, start = "F" if np.isfortran(array) else "C", self._size
        self._arrays.append(array.T if order == "F" else array)
        self._size += array.nbytes
        return {"dtype": array.dtype.str, "shape": list(array.shape), "order": order, "start": start}

    def write_arrays(self, stream: IO[bytes]) -> None:
        for array in self._arrays:
            stream.write(array.ravel().view(np.uint8).data)


class Decoder:
    """Reads the arrays in the order in which they were written, so no byte is used twice."""

    def __init__(self, stream: IO[bytes], size: int, version: int) -> None:
        self._stream, self._size, self._steps = stream, size, STEPS[version - 1 :]
        self._plain = {"dict"} | (RETIRED if version == 1 else set())

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return node if _LITERALS.issuperset(map(type, node)) else list(map(self.decode, node))
        if not isinstance(node, dict):
            return node
        ((name, fields),) = node.items()
        if name == "array":
            return self._array(**fields)
        if name not in self._plain and name not in _BY_NAME:
            raise ValueError(f"it holds an unknown type, {name!r}")
        parts = {key: self.decode(part) for key, part in fields.items()}
        if name in self._plain:
            return parts
        for step in self._steps:
            step(name, parts)
        kind = _BY_NAME[name]
        if wrong := [key for key, part in parts.items() if not isinstance(part, kind.types.get(key, object))]:
            raise ValueError(f"{name}.{wrong[0]} has the wrong type")
        return kind.build(**parts)

    def _array(self, dtype: str, shape: list[int], order: Any, start: int) -> np.ndarray:
        element = np.dtype(dtype)
        if element.kind not in _RAW or not element.itemsize:
            raise ValueError(f"it holds an array of type {element}")
        size = math.prod(map(int, shape)) * element.itemsize
        if start != self._stream.tell() or size > self._size - start:
            raise ValueError("an array does not match the bytes that are stored")
        raw = np.empty(size, np.uint8)
        for first in range(0, size, _CHUNK):
            chunk = raw[first : first + _CHUNK]
            chunk.data[:] = self._stream.read(len(chunk))
        return raw.view(element).reshape(shape, order=order)
