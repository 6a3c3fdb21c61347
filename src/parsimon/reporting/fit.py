"""A fitted linear model and its certificate, for people and for programs."""

import math
from typing import Any

import numpy as np

from parsimon.estimators.linear import SparseLinearModel
from parsimon.runtime.errors import counted, printable
from parsimon.runtime.types import Array
from parsimon.trust.certificate import Certificate

_RULES = {
    "cv": "{cv}-fold cross-validation",
    "cv-1se": "{cv}-fold cross-validation with the one-standard-error rule",
    "bic": "BIC",
    "ebic": "extended BIC",
}


def _by_output(values: Array, outputs: list[str]) -> float | dict[str, float]:
    return float(values[0]) if len(values) == 1 else dict(zip(outputs, values.tolist(), strict=True))


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def fit_record(model: SparseLinearModel, certificate: Certificate, outputs: list[str]) -> dict[str, Any]:
    """`outputs` names the rows of `coef_`, if there are several."""
    coef = np.atleast_2d(model.coef_).T
    selected = np.flatnonzero(coef.any(axis=1))
    return {
        "alpha": model.alpha_,
        "gap": _finite(model.gap_),
        "intercept": _by_output(np.atleast_1d(model.intercept_), outputs),
        "coefficients": {str(model.coef_names_[j]): _by_output(coef[j], outputs) for j in selected},
        "unique": certificate.unique,
        "dependent": certificate.dependent,
        "margin": _finite(certificate.margin),
        "alpha_interval": [_finite(end) for end in certificate.alpha_interval],
        "kinds": certificate.kinds,
    }


def text_table(header: list[str], rows: list[list[Any]]) -> list[str]:
    """Text is aligned to the left and numbers to the right."""
    cells = [[f"{cell:.6g}" if isinstance(cell, float) else printable(cell) for cell in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    justify = [str.rjust if isinstance(cell, float) else str.ljust for cell in rows[0]]
    return [
        "  ".join(["", *(how(*pair) for how, *pair in zip(justify, row, widths, strict=True))]).rstrip()
        for row in cells
    ]


def fit_text(model: SparseLinearModel, certificate: Certificate, outputs: list[str], spreads: Array) -> str:
    """Columns come in order of their effect for one standard deviation; `spreads` gives those deviations."""
    coef = np.atleast_2d(model.coef_).T
    selected = np.flatnonzero(coef.any(axis=1))
    selected = selected[np.argsort(-np.abs(coef[selected]).max(axis=1) * spreads[selected], kind="stable")]
    how = f", chosen by {_RULES[model.alpha].format(cv=model.cv)}" if isinstance(model.alpha, str) else ""
    rows = [[model.coef_names_[j], *coef[j].tolist()] for j in selected]
    rows.append(["(intercept)", *np.atleast_1d(model.intercept_).tolist()])
    lines = [
        f"Selected {len(selected)} of {counted(len(coef), 'column')} at alpha {model.alpha_:.5g}{how}.",
        "",
        *text_table(["column", *(outputs if coef.shape[1] > 1 else ["coefficient"])], rows),
        "",
        str(certificate),
    ]
    return "\n".join(lines)
