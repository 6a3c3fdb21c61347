"""A drawing as a file for a paper, in which text stays text."""

import os
import re
import warnings
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from parsimon.reporting.pictures import DRAWINGS, NO_GLYPH, own_style
from parsimon.runtime.files import FIGURE, atomic_write

_DOTS_PER_INCH = 300  # as journals ask
_UNDATED: dict[str, Any] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}  # the same run gives the same bytes


def write_figure(summary: Any, name: str, file: str | os.PathLike[str]) -> None:
    """One of `DRAWINGS`, as SVG, PDF or PNG, by the file's ending."""
    form = Path(file).suffix.lower().removeprefix(".")
    with own_style(), atomic_write(file, FIGURE) as out, warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", NO_GLYPH)
        drawing = DRAWINGS[name](summary)
        figure = Figure((drawing.width / 72,) * 2)
        drawing.draw(figure.add_subplot(), may_grow=True)
        figure.savefig(out, format=form, dpi=_DOTS_PER_INCH, metadata=_UNDATED.get(form))
    others = [warning for warning in caught if not re.match(NO_GLYPH, str(warning.message))]
    for warning in others:
        warnings.warn(warning.message, stacklevel=2)
    if len(others) < len(caught) and form != "svg":
        warnings.warn(
            "No font at hand has some letters of the names. An .svg file leaves them to its viewer.", stacklevel=2
        )
