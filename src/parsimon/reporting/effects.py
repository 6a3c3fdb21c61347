"""A certificate's unshrunk sizes, for programs, for spreadsheets and for a forest plot."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from parsimon.inference.certificate import Certificate
from parsimon.inference.support.finding import Effect, word

ENDS = ["estimate", "lower", "upper"]
_RATIO_ENDS = ["ratio", "ratio_lower", "ratio_upper"]
_UNIT_SPREADS = 0.1, 2  # standard deviations for which one unit is a fair step, as it is from 0 to 1


def sizes(certificate: Certificate) -> pd.DataFrame:
    """`effects` by the user's names, with the ratios beside them if they mean anything."""
    table = certificate.effects.drop(columns="item")
    if certificate.ratio:
        table[_RATIO_ENDS] = certificate.ratios[ENDS].to_numpy()
    return table


def sizes_beside(keys: Sequence[Any], effects: pd.DataFrame, suffix: str = "") -> pd.DataFrame:
    """A row for each key: the figures of the one of `sizes` that has it as its name, or else blanks."""
    place = {name: row for row, name in enumerate(effects["name"])}
    figures = effects[[name for name in ENDS + _RATIO_ENDS if name in effects]].reset_index(drop=True)
    found = figures.reindex([place.get(key, -1) for key in keys])
    return found.reset_index(drop=True).add_suffix(suffix)


def _name(certificate: Certificate, item: Any) -> str:
    item = certificate.names.get(item, item)
    return word(item) if isinstance(item, tuple) else str(item)


def set_texts(certificate: Certificate) -> list[str]:
    """Each set whole, with its members' probabilities."""
    texts = []
    for members, chances in zip(certificate.twins, certificate.probabilities, strict=True):
        pairs = zip(members, chances, strict=True)
        texts.append(", ".join(f"{_name(certificate, member)} ({chance:.3g})" for member, chance in pairs))
    return texts


def comparable_effects(certificate: Certificate, steps: Sequence[float]) -> pd.DataFrame:
    """Those that have a size, named for a reader, and each for a `step` that suits its column."""
    effects = certificate.effects
    effects[ENDS] = effects[ENDS].mul(steps, axis=0)
    effects["name"] = certificate.effects_table().iloc[:, 0]
    effects["step"] = steps
    return effects[np.isfinite(effects["estimate"])]


def per_step(row: Effect, step: float) -> Effect:
    """For a change of `step` in its column, which its name then gives."""
    if step == 1:
        return row
    ends = {end: step * getattr(row, end) for end in ENDS}
    return row._replace(name=f"{word(row.name)}, per {step:g}", **ends)


def fair_step(spread: float) -> float:
    """One unit if that will do, or else the round number nearest to a standard deviation."""
    if not spread or _UNIT_SPREADS[0] <= spread <= _UNIT_SPREADS[1]:
        return 1
    rounds = 10 ** np.floor(np.log10(spread)) * np.array([1, 2, 5, 10])
    return float(rounds[np.abs(np.log(rounds / spread)).argmin()])
