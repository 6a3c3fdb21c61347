"""A drawing as a file for a paper, in which text stays text."""

import os
import warnings
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from parsimon.reporting.pictures import DRAWINGS, own_style
from parsimon.runtime.files import FIGURE, atomic_write

_DOTS_PER_INCH = 300  # as journals ask
_UNDATED: dict[str, Any] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}  # the same run gives the same bytes


def write_figure(summary: Any, name: str, file: str | os.PathLike[str]) -> None:
    """One of `DRAWINGS`, as SVG, PDF or PNG, by the file's ending."""
    form = Path(file).suffix.lower().removeprefix(".")
    with own_style(), atomic_write(file, FIGURE) as out, warnings.catch_warnings():
        if form == "svg":  # whose viewer sets the text in its own fonts
            warnings.filterwarnings("ignore", "Glyph .* missing")
        drawing = DRAWINGS[name](summary)
        figure = Figure((drawing.width / 72,) * 2)
        drawing.draw(figure.add_subplot(), may_grow=True)
        figure.savefig(out, format=form, dpi=_DOTS_PER_INCH, metadata=_UNDATED.get(form))
