"""`ErrorRate`: what is held down, and how its allowance is spent."""

from dataclasses import dataclass

import numpy as np

from parsimon.runtime.errors import check_number
from parsimon.runtime.types import Array, Mask

_FOR_CHANCE = 0.75  # of a false discovery rate; mistaken identities are rarer, and take what is left


@dataclass(frozen=True)
class ErrorRate:
    """The chance of any false finding or, if `is_fdr`, the expected share of false ones."""

    level: float
    is_fdr: bool = False

    @classmethod
    def read(cls, level: float, fdr: float | None) -> "ErrorRate":
        level = check_number("level", level, 0, 1, strict=True)
        return cls(level) if fdr is None else cls(check_number("fdr", fdr, 0, 1, strict=True), True)

    def _allowances(self, findings: int) -> tuple[float, float]:
        """Expected numbers of false findings: by chance, and in the place of a real one."""
        if not self.is_fdr:
            return self.level / 2, self.level / 2
        whole = self.level * max(findings, 1)
        return whole * _FOR_CHANCE, whole * (1 - _FOR_CHANCE)

    def tail(self, tests: int, findings: int) -> float:
        """The chance that each of `tests` must beat, if this many are found."""
        return self._allowances(findings)[0] / max(tests, 1)

    def passes(self, chances: Array, risks: Array, tests: int) -> Mask:
        """The most findings that the allowances for their own number cover, as in Benjamini and Hochberg's rule."""
        order, findings = np.argsort(risks, kind="stable"), len(chances)
        while True:
            is_real = chances[order] <= self.tail(tests, findings)
            is_firm = is_real & ((risks[order] * is_real).cumsum() <= self._allowances(findings)[1])
            if is_firm.sum() >= findings:
                return np.isin(np.arange(len(chances)), order[is_firm])
            findings = int(is_firm.sum())
