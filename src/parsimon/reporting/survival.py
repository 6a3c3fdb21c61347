"""The summary of a Cox model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from parsimon.data.censored import read_censored
from parsimon.reporting.common import Section
from parsimon.reporting.fit import FitSummary
from parsimon.reporting.methods import data_size, linear_sentences
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import counted


@dataclass
class SurvivalSummary(FitSummary):
    has_intercept = False

    @cached_property
    def outputs(self) -> list[str]:
        return self.result.output_names

    @cached_property
    def events(self) -> int:
        """Among the rows that have a weight."""
        weights = self.result.row_values.get("sample_weight", 1)
        return int(np.count_nonzero(read_censored(self.y)[1] * weights))

    def _fields(self) -> dict[str, Any]:
        return super()._fields() | {"events": self.events}

    @property
    def target(self) -> str:
        return "the time to the event"

    def _direction(self) -> str:
        return "With a ratio above 1, the event comes sooner."

    def size(self) -> str:
        return f"{data_size(self)}, with {counted(self.events, 'event')}"

    def _accuracy_pictures(self) -> list[str]:
        return ["risk groups"]

    def _of_coefficients(self) -> Section:
        section = super()._of_coefficients()
        return section._replace(caption=f"{section.caption} They are log hazard ratios: above 0, events come sooner.")

    def fitting(self) -> list[str]:
        data = f"a proportional hazards model to {self.size()},"
        baseline = "The baseline hazard was left unspecified."
        if (strata := len(np.unique(self.result.baseline.strata))) > 1:
            baseline = f"Each of {strata:,} strata with an event had an unspecified baseline hazard of its own."
        return linear_sentences(self.model, data, baseline)
