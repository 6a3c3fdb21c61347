"""Columns whose names are positions along an axis, such as wavelengths."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from parsimon.runtime.types import Array, Indices

_POSITION = re.compile(r"(\D*)(\d{1,12}(?:[.,]\d+)?)(\D*(?:-1)?)")  # the unit may be cm-1
_FEWEST_POSITIONS = 20
_STEADY_SHARE = 0.9  # of the steps, which leaves room for bands that were cut out
_STEADY_RATIO = 1.5  # the most by which such a step differs from the one before


class Spectrum(NamedTuple):
    columns: Indices
    positions: Array
    unit: str


def find_spectrum(names: Sequence[Any]) -> Spectrum | None:
    """The most of the names, if they differ only in a number that rises or falls steadily and is no mere count."""
    families = defaultdict(list)
    for j, name in enumerate(names):
        if match := _POSITION.fullmatch(str(name)):
            prefix, number, suffix = match.groups()
            families[prefix, suffix].append((j, float(number.replace(",", "."))))
    if not families:
        return None
    (prefix, suffix), members = max(families.items(), key=lambda family: len(family[1]))
    if len(members) < max(_FEWEST_POSITIONS, len(names) / 2):
        return None
    columns, positions = map(np.array, zip(*members, strict=True))
    if not _is_steady(np.diff(positions)) or _is_count(positions):
        return None
    return Spectrum(columns, positions, suffix.strip(" _.()[]") or prefix.strip(" _."))


def _is_steady(steps: Array) -> bool:
    if not ((steps > 0).all() or (steps < 0).all()):
        return False
    changes = np.abs(np.log(steps[1:] / steps[:-1]))
    return bool(np.mean(changes <= np.log(_STEADY_RATIO)) >= _STEADY_SHARE)


def _is_count(positions: Array) -> bool:
    """As in gene1, gene2 and so on, of which a few may have been left out."""
    return positions.min() < _FEWEST_POSITIONS and np.median(np.abs(np.diff(positions))) == 1
