"""Cox's model as a problem. Its loss is no sum over rows, and its intercept is only the solvers'."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from parsimon.data.data import Data
from parsimon.data.design import Design
from parsimon.engine.solution import Stretch
from parsimon.losses.cox import Cox
from parsimon.problems.adjusted import are_separated
from parsimon.problems.base import HeldOut, Point, Scorer, Solution
from parsimon.problems.general import losses_along
from parsimon.problems.regression import Regression
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.types import Array, Indices, Mask

_EVENTS_PER_DIMENSION = 4  # with fewer, columns picked from many can put the events in order by chance
_OVERFITTED = 5.0  # the held-out loss less the training loss, for each event: by then it is worse than the empty model


@dataclass(eq=False, kw_only=True)
class Survival(Regression):
    """The targets of its `data` are the events, and the times are beside them."""

    loss: Cox

    @classmethod
    def of(cls, of_events: Regression, times: Array) -> "Survival":
        data = replace(of_events.data, durations=times)
        return cls.like(of_events, data=data.with_checksum(np.column_stack([times, data.y])))

    def loss_on(self, part: Data, centre: Array | None = None) -> Cox:
        strata, offsets = self.data.strata[0], part.row_values.get("offset")
        return self.loss.on(
            np.column_stack([cast(Array, part.durations), part.y]),
            part.weights,
            strata if part.indices is None else strata[part.indices],
            None if offsets is None else offsets[:, 0],
            part.weights if part.are_counts else None,
        )

    @property
    def _bound(self) -> Cox:
        return cast(Cox, self.engine.loss)

    def held_out(self, rows: Indices) -> Scorer:
        """Verweij and van Houwelingen's: what these rows add to the partial likelihood of those that were fitted."""
        assert self.rows is not None
        if self.adjusted and self.engine.empty.escape is not None:
            rows = rows[~are_separated(self.engine, self.data.take(rows).matrix)]
        if not len(rows):
            raise NoSolutionError("Every held-out row has an infinite prediction.")
        both = self.data.take(np.concatenate([self.rows, rows])).used
        design, fitted, whole = Design(both.matrix, self.engine.units, 1), self._bound, self.loss_on(both)
        size, weight = self.part.size, float(self.data.weights[rows].sum())
        others = self.part.weights.sum() / weight

        def score(stretch: Stretch) -> HeldOut:
            used = stretch.coefs.any(axis=0)
            eta = design.predict(stretch.coords[used], stretch.coefs[:, used])
            return HeldOut((1 + others) * whole.partial(eta).values - others * fitted.partial(eta[..., :size]).values)

        return Scorer(score, weight)

    def overfitted(self, stretch: Stretch, held_out: Array) -> Mask:
        """The partial likelihood stays far from zero, so it is the difference that tells, and not the ratio."""
        return held_out - losses_along(self.engine.objective, stretch) > _OVERFITTED * self._bound.event_share

    @cached_property
    def largest_dimension(self) -> float:
        free, events = self.engine.term.null.dimension, self._bound.event_share * self.observations
        return min(super().largest_dimension, free + max(events / _EVENTS_PER_DIMENSION, 1))

    def export(self, stretch: Stretch) -> list[Solution]:
        return [solution._replace(intercept=np.zeros(1)) for solution in super().export(stretch)]

    def point_of(self, result: Any) -> Point:
        point = super().point_of(result)
        coef = self.dense(point)
        coef[-1] = 0.0
        coef[-1] = -self._bound.partial(self.engine.objective.predict(coef)).levels[0]
        return point._replace(values=coef[point.coords])

    def log_hazards(self, point: Point) -> tuple[Indices, Array, Array]:
        """As `Cox.log_hazards`, where the user's columns and the offset are zero."""
        intercept = self.engine.to_user(point.coords, point.values[None])[2][0, 0]
        strata, times, logs = self._bound.log_hazards(self.engine.objective.predict(self.dense(point)))
        return strata, times, logs + intercept
