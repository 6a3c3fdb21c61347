"""Numba, set up for quick compilation and a disk cache that cannot go stale."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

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


class _QuickCache(FunctionCache):
    """Numba's own first imports all that it can compile, for 0.2 s. Loading a kernel needs only the runtime."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL."""
    # Numba watches only the kernel's own file. The name keys the cache, so it carries the helpers' files too.
    function.__qualname__ += f"_{sum(map(_checksum, _sources(function))):x}"
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # neither the package nor the user's cache folder is writable
        compiled._cache = _QuickCache(function)
    return compiled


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
