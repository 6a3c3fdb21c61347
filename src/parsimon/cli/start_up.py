"""A command's imports, less what the libraries load for the sake of functions that it seldom calls.

scikit-learn imports all of `scipy.stats`, and SciPy imports NumPy's Fortran tools. That is a third of a small job's
time. While a job is imported, each such module has a stand-in, which imports the real one when it is first used.
"""

import gc
import sys
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

# With the functions that may be imported from each by name. Asking for anything else loads it.
_SELDOM_USED = {
    "numpy.f2py": (),
    "numpy.testing": (),
    "scipy.stats": ("rankdata",),
}
# scikit-learn's folds reach into these, so a job that makes folds gains nothing by putting them off.
_FOR_FOLDS = {
    "scipy.optimize": ("brentq", "isotonic_regression", "linprog", "minimize", "minimize_scalar", "nnls"),
    "sklearn.metrics": ("accuracy_score", "r2_score"),
    "sklearn.model_selection": (),
}


class _StandIns:
    """An import finder, and the loader of what it finds."""

    def __init__(self, functions: dict[str, tuple[str, ...]]) -> None:
        self._functions = functions

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._functions or (spec := PathFinder.find_spec(name, path)) is None:
            return None
        spec.loader = self  # type: ignore[assignment]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        """A plain module will do."""

    def exec_module(self, module: ModuleType) -> None:
        home = module.__name__
        vars(module).update({name: partial(_call, home, name) for name in self._functions[home]})
        vars(module)["__getattr__"] = partial(_real, home)

    def withdraw(self) -> None:
        sys.meta_path.remove(self)
        for name in self._functions:
            if getattr(sys.modules.get(name), "__loader__", None) is self:
                parent, _, child = name.rpartition(".")
                del sys.modules[name], vars(sys.modules[parent])[child]  # each of these parents imports on demand


_installed: list[_StandIns] = []


def _withdraw() -> None:
    while _installed:
        _installed.pop().withdraw()


def _real(home: str, name: str) -> Any:
    if name.startswith("__") and name != "__all__":  # `inspect` and `warnings` ask every module for such names
        raise AttributeError(name)
    _withdraw()  # the real module may need the insides of the others
    return getattr(import_module(home), name)


def _call(home: str, name: str, /, *arguments: Any, **options: Any) -> Any:
    return _real(home, name)(*arguments, **options)


def import_job(name: str, makes_folds: bool = True) -> ModuleType:
    if "numpy" in sys.modules:  # the process is a caller's
        return import_module(name)
    _installed.append(_StandIns(_SELDOM_USED if makes_folds else _SELDOM_USED | _FOR_FOLDS))
    sys.meta_path.insert(0, _installed[-1])
    gc.disable()  # imports make many objects and little garbage
    try:
        # A version of a library may need the insides of a module that has a stand-in. It then gets the real ones.
        with suppress(Exception):
            return import_module(name)
    finally:
        gc.freeze()
        gc.enable()
        _withdraw()
    return import_module(name)
