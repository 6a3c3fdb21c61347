"""How one type is taken apart for a file, and put together again."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class Kind(NamedTuple):
    name: str  # in the file, and so never to change
    cls: type
    split: Callable[[Any], dict[str, Any]]
    build: Callable[..., Any]  # from the parts, by name
    # What `build` may be given. Else a few bytes could hand it a range of 10**12 numbers to expand.
    types: Mapping[str, Any] = {}


def record(name: str, cls: type, *fields: str, **types: Any) -> Kind:
    """A type whose constructor takes these attributes by name."""
    return Kind(name, cls, lambda value: {field: getattr(value, field) for field in (*fields, *types)}, cls, types)
