"""Pieces that every summary uses."""

import math
from typing import Any

from parsimon.runtime.errors import printable
from parsimon.trust.certificate import Certificate
from parsimon.trust.support.finding import support_record

_RULES = {
    "cv": "{cv}-fold cross-validation",
    "cv-1se": "{cv}-fold cross-validation with the one-standard-error rule",
    "bic": "BIC",
    "ebic": "extended BIC",
    "theory": "the noise level",
}


def how_chosen(model: Any) -> str:
    """A clause to follow the alpha."""
    if (bound := getattr(model, "noise_bound", None)) is not None:
        return f", where the residuals meet the bound {bound:g}"
    return f", chosen by {_RULES[model.alpha].format(cv=model.cv)}" if isinstance(model.alpha, str) else ""


def finite(value: float) -> float | None:
    """JSON has no infinity and no NaN."""
    return value if math.isfinite(value) else None


def certificate_record(certificate: Certificate) -> dict[str, Any]:
    return {
        "unique": certificate.unique,
        "dependent": certificate.dependent,
        "margin": finite(certificate.margin),
        "alpha_interval": [finite(end) for end in certificate.alpha_interval],
        "kinds": certificate.kinds,
    } | support_record(certificate)


def text_table(header: list[str], rows: list[list[Any]]) -> list[str]:
    """Text is aligned to the left and numbers to the right."""
    cells = [[f"{cell:.6g}" if isinstance(cell, float) else printable(cell) for cell in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    justify = [str.rjust if isinstance(cell, float) else str.ljust for cell in rows[0]]
    return [
        "  ".join(["", *(how(cell, width) for how, cell, width in zip(justify, row, widths, strict=True))]).rstrip()
        for row in cells
    ]
