"""Numba, set up for quick compilation and a disk cache that cannot go stale."""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

# Without the runtime there is no reference counting in hot loops, and no allocation: callers bring the workspace.
# The option is private to Numba, but group paths take two thirds longer without it.
_OPTIONS = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


@cache
def _checksum(file: str) -> int:
    return zlib.crc32(Path(file).read_bytes())


def _sources(function: Any) -> set[str]:
    """The files that hold `function` and every compiled function that it may call."""
    own = function.__code__.co_filename
    compiled = [value.py_func for value in function.__globals__.values() if hasattr(value, "py_func")]
    return {own}.union(*(_sources(other) for other in compiled if other.__code__.co_filename != own))


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL."""
    # Numba watches only the kernel's own file. The name keys the cache, so it carries the helpers' files too.
    function.__qualname__ += f"_{sum(map(_checksum, _sources(function))):x}"
    try:
        return numba.njit(cache=True, nogil=True, **_OPTIONS)(function)
    except RuntimeError:  # neither the package nor the user's cache folder is writable
        return numba.njit(nogil=True, **_OPTIONS)(function)


def routine(function: Function) -> Function:
    """Compile a large function that only kernels call."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def helper(function: Function) -> Function:
    """Compile a small function into the kernels that call it."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


@helper
def plain_zero() -> int:
    """To start a count: with a literal, each function that takes the count is compiled twice."""
    return len(range(0))


@helper
def span(start: int, stop: int) -> range:
    """`range` over unsigned indices, which need no check for negatives, so that loops vectorise."""
    return range(np.uint64(start), np.uint64(stop))
