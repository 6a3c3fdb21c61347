"""Names on a network: inside the nodes, beside them, or as numbers with a key. Lengths are in points."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from parsimon.reporting.plots import style
from parsimon.runtime.types import Array

_LINE = 1.2  # the height of one, in font sizes
_DIRECTIONS = np.exp(2j * np.pi * (0.25 + np.arange(16) / 16))
_SAMPLES = np.linspace(0, 1, 40)  # along an edge
_PAD = 1.5


def font(size: float) -> dict[str, Any]:
    return style.name_font() | {"fontsize": size, "parse_math": False}


def wrapped(names: Sequence[Any], width: int, lines: int) -> list[str]:
    """On about so many lines of this many letters, and shortened in the middle past that."""
    labels = [label.replace(r"\$", "$") for label in style.distinct_labels(names, width * lines)]
    return labels if lines == 1 else [textwrap.fill(label, width) for label in labels]


def extents(texts: Sequence[str], size: float) -> Array:
    """The width and height of each."""
    properties = FontProperties(family=style.name_font()["family"], size=size)

    def width(line: str) -> float:
        return text_to_path.get_text_width_height_descent(line, properties, ismath=False)[0]

    blocks = [text.split("\n") for text in texts]
    return np.array([[max(map(width, lines)), _LINE * size * len(lines)] for lines in blocks])


def beside(points: Any, radius: float, sizes: Array, segments: Any, frame: tuple[complex, complex]) -> Any:
    """For labels of these `sizes`, one for each of the first points, the offset that hides the least of the edges.

    It is NaN if a node or a label would be covered. Points are complex numbers, and `frame` has two opposite corners.
    """
    offsets = np.full(len(points), complex(np.nan))
    ink = (segments[:, :1] * _SAMPLES + segments[:, 1:] * (1 - _SAMPLES)).ravel()
    centres, halves = points, np.full((len(points), 2), 0.9 * radius)
    middle, room = (frame[0] + frame[1]) / 2, (frame[1] - frame[0]) / 2
    for node, half in enumerate(sizes / 2):
        # Along each direction, to where the label's side or its top has left the disc.
        reach = half + radius + _PAD
        spots = points[node] + _DIRECTIONS / np.maximum(
            np.abs(_DIRECTIONS.real) / reach[0], np.abs(_DIRECTIONS.imag) / reach[1]
        )
        is_free = ~_are_within(spots[:, None] - centres, half + halves + _PAD / 2).any(axis=1)
        is_free &= _are_within(spots - middle, np.array([room.real, room.imag]) - half)
        if not is_free.any():
            continue
        covered = _are_within(spots[:, None] - ink, half + _PAD).sum(axis=1)
        # A label that is near another node could be taken for that one's.
        rivals = _are_within(spots[:, None] - points, reach + radius).sum(axis=1)
        spot = spots[np.where(is_free, covered + 5 * rivals + np.abs(spots - points[node]) / 10, np.inf).argmin()]
        offsets[node] = spot - points[node]
        centres, halves = np.append(centres, spot), np.vstack([halves, half])
    return offsets


def _are_within(offsets: Any, halves: Array) -> Any:
    return (np.abs(offsets.real) < halves[..., 0]) & (np.abs(offsets.imag) < halves[..., 1])
