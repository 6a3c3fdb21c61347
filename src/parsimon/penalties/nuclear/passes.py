"""Compiled passes over observed entries, with a few rows of the factors at each.

Those rows are too short for the compiler's own vectoriser, which wants sixteen numbers or more. So they are padded to a
multiple of four, and the two innermost loops are written in vectors of four.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from parsimon.runtime.jit import kernel, span
from parsimon.runtime.types import Array, Indices

_LANES = 4
_AHEAD = 8  # entries
_VECTOR = ir.VectorType(ir.DoubleType(), _LANES)
_FLAGS = ("contract", "reassoc")


class Piece(NamedTuple):
    """The rows from `first` up to `last` of a compressed sparse matrix."""

    first: int
    last: int
    starts: Indices
    columns: Indices


def padded(*matrices: Array) -> Array:
    """The matrices stacked on a middle axis, with columns of zeros up to a whole number of vectors."""
    rows, rank = matrices[0].shape
    out = np.zeros((rows, len(matrices), rank + -rank % _LANES))
    for i, matrix in enumerate(matrices):
        out[:, i, :rank] = matrix
    return out


class _Vectors:
    """Emits code that treats a contiguous array as a row of vectors."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        array = context.make_array(kind)(context, builder, value)
        self._builder, self._data = builder, builder.bitcast(array.data, _VECTOR.as_pointer())
        self.count = builder.udiv(array.nitems, array.nitems.type(_LANES))

    def address(self, index: Any) -> Any:
        return self._builder.gep(self._data, [index])

    def load(self, index: Any) -> Any:
        return self._builder.load(self.address(index), align=8, typ=_VECTOR)

    def store(self, index: Any, value: Any) -> None:
        self._builder.store(value, self.address(index), align=8)


def _multiply_add(builder: Any, a: Any, b: Any, total: Any) -> Any:
    return builder.fadd(builder.fmul(a, b, flags=_FLAGS), total, flags=_FLAGS)


@intrinsic
def _dot(_: Any, x: Any, y: Any) -> Any:
    """The inner product of `x` with the head of `y`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        x, y = (_Vectors(context, builder, *pair) for pair in zip(signature.args, arguments, strict=True))
        total = cgutils.alloca_once_value(builder, _VECTOR([0.0] * _LANES))
        with cgutils.for_range(builder, x.count) as loop:
            builder.store(_multiply_add(builder, x.load(loop.index), y.load(loop.index), builder.load(total)), total)
        a, b, c, d = (builder.extract_element(builder.load(total), cgutils.int32_t(i)) for i in range(_LANES))
        return builder.fadd(builder.fadd(a, c), builder.fadd(b, d))

    return types.float64(x, y), emit


@intrinsic
def _add(_: Any, out: Any, amount: Any, x: Any) -> Any:
    """`out += amount * x`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        out, x = (_Vectors(context, builder, signature.args[i], arguments[i]) for i in (0, 2))
        amount = _VECTOR(None)
        for i in range(_LANES):
            amount = builder.insert_element(amount, arguments[1], cgutils.int32_t(i))
        with cgutils.for_range(builder, out.count) as loop:
            out.store(loop.index, _multiply_add(builder, amount, x.load(loop.index), out.load(loop.index)))
        return context.get_dummy_value()

    return types.none(out, types.float64, x), emit


@intrinsic
def _prefetch(_: Any, x: Any) -> Any:
    """Start to bring `x` into the cache. Waiting for scattered rows costs more than the arithmetic on them."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        x, flag = _Vectors(context, builder, signature.args[0], arguments[0]), cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, flag, flag, flag])
        fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        with cgutils.for_range(builder, x.count) as loop:
            builder.call(fetch, [builder.bitcast(x.address(loop.index), cgutils.voidptr_t), flag(0), flag(3), flag(1)])
        return context.get_dummy_value()

    return types.none(x), emit


@kernel
def sample(piece: Piece, left: Array, right: Array, out: Array) -> None:
    for i in span(piece.first, piece.last):
        for entry in span(piece.starts[i], piece.starts[i + np.uint64(1)]):
            out[entry] = _dot(left[i], right[piece.columns[entry]])


@kernel
def sweep(
    piece: Piece, weights: Array, slope: Array, lefts: Array, rights: Array, out_left: Array, out_right: Array
) -> None:
    """Add `E V` and `Z B` to `out_left`, and `E'U + Z'C` to `out_right`.

    `lefts` stacks `A`, `U` and `C`, and `rights` stacks `V` and `B`. `E` is the weighted entries of `A V' + U B'`, and
    `Z` has the entries `slope`.
    """
    for i in span(piece.first, piece.last):
        for entry in span(piece.starts[i], piece.starts[i + np.uint64(1)]):
            j, soon = piece.columns[entry], piece.columns[min(int(np.int64(entry)) + _AHEAD, len(slope) - 1)]
            _prefetch(rights[soon])
            _prefetch(out_right[soon])
            change = weights[entry] * _dot(rights[j], lefts[i])
            _add(out_left[i, 0], change, rights[j, 0])
            _add(out_left[i, 1], slope[entry], rights[j, 1])
            _add(out_right[j], change, lefts[i, 1])
            _add(out_right[j], slope[entry], lefts[i, 2])
