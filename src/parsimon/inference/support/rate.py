"""`ErrorRate`: what is held down, and how its allowance is spent."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtr

from parsimon.graphs.holm import holm
from parsimon.runtime.errors import check_number
from parsimon.runtime.types import Array, Mask

# The most of the allowance that goes to chance findings. The rest is kept for mistaken identities.
_FOR_CHANCE, _FDR_FOR_CHANCE = 0.4, 0.75


def two_sided(ratios: Array, freedoms: Any) -> Array:
    """The chances of these t ratios."""
    return 2 * stdtr(freedoms, -np.abs(ratios))


def step_up(chances: Array) -> Array:
    """Times the number of tests, these are Benjamini and Hochberg's adjusted chances."""
    order, found = np.argsort(-chances), np.empty(len(chances))
    found[order] = np.minimum.accumulate(chances[order] / np.arange(len(chances), 0, -1))
    return found


@dataclass(frozen=True)
class ErrorRate:
    """The chance of any false finding or, if `is_fdr`, the expected share of false ones."""

    level: float
    is_fdr: bool = False

    @classmethod
    def read(cls, level: float, fdr: float | None) -> "ErrorRate":
        level = check_number("level", level, 0, 1, strict=True)
        return cls(level) if fdr is None else cls(check_number("fdr", fdr, 0, 1, strict=True), True)

    def _allowance(self, findings: int) -> float:
        """The number of false findings that may be expected."""
        return self.level * (max(findings, 1) if self.is_fdr else 1)

    def tail(self, tests: int, findings: int) -> float:
        """The chance that each of `tests` must beat, if this many are found."""
        return self._allowance(findings) * (_FDR_FOR_CHANCE if self.is_fdr else _FOR_CHANCE) / max(tests, 1)

    def interval_tail(self, tests: int, findings: int) -> float:
        """The chance that each interval may miss, so that the rate holds for whichever are shown."""
        return min(self._allowance(findings) / max(tests, 1), self.level)

    def passes_alone(self, chances: Array, tests: int, nulls: float) -> Mask:
        """For tests that cannot mistake one item for another: Holm's rule, if at most `nulls` of them are null."""
        is_firm = holm(chances, tests, nulls, self.level)
        return is_firm | self.passes(chances, 0 * chances, tests) if self.is_fdr else is_firm

    def passes(self, chances: Array, risks: Array, tests: int) -> Mask:
        """The most findings that the allowance for their own number covers, as in Benjamini and Hochberg's rule.

        What the weakest finding leaves of the allowance goes to mistaken identities, the least likely first.
        """
        order, findings = np.argsort(risks, kind="stable"), len(chances)
        while True:
            is_real = chances[order] <= self.tail(tests, findings)
            spent = tests * np.maximum.accumulate(chances[order] * is_real) + (risks[order] * is_real).cumsum()
            is_firm = is_real & (spent <= self._allowance(findings))
            if is_firm.sum() >= findings:
                return np.isin(np.arange(len(chances)), order[is_firm])
            findings = int(is_firm.sum())
