"""Cox's partial likelihood, for times to an event that may be censored.

Adding a number to every predictor does not change it. The solvers centre X and expect an intercept all the same, so the
loss has one more term for each event, `exp(level) - 1 - level`, where the level is the mean log risk of the risk sets.
The intercept makes it zero, so no slope changes. The sum is the Poisson likelihood of the events, with the shape of the
baseline hazard fitted away but not its size. So it is convex, and its Hessian is at most that likelihood's diagonal.
"""

from collections.abc import Callable
from typing import Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from parsimon.data.block import Curvature
from parsimon.data.data import ranks
from parsimon.losses import risk_sets
from parsimon.losses.base import Loss, Scatter
from parsimon.losses.cox_curvature import RiskSetCurvature, WithinStrata
from parsimon.numerics.tolerances import TINY
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import NoSolutionError, Unsupported, check_choice
from parsimon.runtime.types import Array, Indices

_RULES = {"efron": "Efron's", "breslow": "Breslow's"}
_NO_LOSS = 1e-14  # for each event: what rounding leaves of a perfect fit
_INFLATION = 2.0  # of a likelihood ratio, for each parameter over the events. With 1, simulated tails were too heavy
_CERTAIN = 30.0  # log odds


class Cox(Loss):
    """Minus the log partial likelihood of proportional hazards, as a mean over all rows, censored ones too.

    Parameters
    ----------
    ties : {"efron", "breslow"}
        The rule for events at the same time. Efron's is the closer to the exact likelihood.
    """

    name = "cox"
    ratio = "hazard ratio"
    has_unit_dispersion = profiles_intercept = True

    times: Array
    strata: Indices
    offsets: Array
    event_share: float  # of the rows' weight
    _events: Array  # weighted
    _sets: risk_sets.RiskSets

    def __init__(self, ties: str = "efron") -> None:
        self.ties = ties

    @property
    def description(self) -> str:
        return f"the mean negative log partial likelihood of Cox's model, with {_RULES[self.ties]} rule for ties,"

    def checked(self) -> Self:
        check_choice("ties", self.ties, _RULES)
        return self

    def on(
        self, targets: Array, weights: Array, strata: Indices | None = None, offsets: Array | None = None,
        counts: Array | None = None,
    ) -> "Cox":  # fmt: skip
        """`targets` is (rows, 2), the time and the event. `counts` says how many identical rows each stands for."""
        bound, (times, events), rows = Cox(self.ties), targets.T, len(weights)
        if not events.any():
            raise NoSolutionError("No row with a positive weight has an event, so there is nothing to fit.")
        bound.targets, bound.weights, bound.outputs = events[None].copy(), weights / weights.sum(), 1
        bound.times = times
        bound.strata = np.zeros(rows, dtype=int) if strata is None else strata
        bound.offsets = np.zeros(rows) if offsets is None else offsets
        counts = np.ones(rows) if counts is None else counts
        bound._sets = risk_sets.risk_sets(
            times, events > 0, bound.strata, bound.weights, bound.offsets, counts if self.ties == "efron" else None
        )
        bound._events, bound.event_share = bound._sets.given_events, bound._sets.event_share
        return bound

    @property
    def outcomes(self) -> Array:
        """Only the order of the times matters."""
        return np.vstack([ranks(self.times), self.targets])

    @property
    def has_free_noise(self) -> bool:
        return False

    def mean(self, eta: Array) -> Array:
        """The relative hazard."""
        return np.exp(eta)

    def sample(self, eta: Array, rng: np.random.Generator, noise: Scatter) -> Array:
        raise Unsupported("Cox's model has no law for the times or their censoring")

    def best_constant(self) -> Array:
        return np.zeros(1)

    def is_fitted_by_constant(self, intercept: bool) -> bool:
        """As when nobody outlives an event."""
        return bool(self._at_zero <= _NO_LOSS * self.event_share)

    @cached_property
    def _at_zero(self) -> float:
        return float(risk_sets.evaluate(self._sets, np.zeros(self.targets.shape), 0.0).values[0])

    def partial(self, eta: Array) -> risk_sets.Evaluated:
        """The partial likelihood's own loss, apart from the level."""
        return risk_sets.evaluate(self._sets, _flat(eta), self._at_zero)

    def evaluate(self, eta: Array) -> tuple[Array, Array]:
        values, levels, sizes, derivative = self.partial(eta)
        return values + self.event_share * (sizes - 1 - levels), derivative

    def at_best_intercept(self, eta: Array) -> tuple[Array, Array, Callable[[Array], Array]]:
        (values, levels, sizes, dual), squares, dips = risk_sets.towards_zero(self._sets, _flat(eta), self._at_zero)
        excess = self.event_share * (sizes - 1 - levels)

        def divergence(factors: Array) -> Array:
            parts = 1 - factors
            chi_squares = np.where(parts * dips <= 1, parts**2 * squares, np.inf)
            return excess + np.fmin(chi_squares, parts * values)  # the second is as in `_towards_zero`

        return values + excess, dual, divergence

    def curvature(self, eta: Array, derivative: Array) -> Curvature:
        """Of the first point. It serves the others too, since `divergence` checks whatever dual point it is given."""
        found, expected, contrasts = risk_sets.expand(self._sets, _flat(eta)[0], self._at_zero)
        size = found.sizes[0]
        return RiskSetCurvature(self._sets, contrasts._replace(weights=size * contrasts.weights), size * expected)

    def information(self, eta: Array) -> Curvature:
        """Given who was at risk at each event."""
        return self.curvature(eta, eta)

    def working_curvature(self, eta: Array, curvature: Curvature) -> Curvature:
        """The variance of a martingale residual is the row's chance of an event.

        Its cumulative hazard has that mean too, but would give an early event a huge residual. So the chance is taken
        to have odds in proportion to the hazard, as it has if the times and the censoring are both exponential.
        """
        risks = eta[0, 0] + self.offsets
        share = min(self.event_share, 1 - 1e-9)
        reach = np.abs(risks).max() + _CERTAIN - np.log(share)
        shift = brentq(lambda shift: expit(risks + shift) @ self.weights - share, -reach, reach)
        return WithinStrata(self.weights * expit(np.maximum(risks + shift, -_CERTAIN)), self.strata)

    def divergence(self, eta: Array, derivative: Array, change: Array) -> Array:
        """A dual point expects some multiple of the events, and shares that out among the rows of each risk set."""
        size = 1 + derivative.sum(axis=(1, 2)) / self.event_share
        growth = change.sum(axis=(1, 2)) / self.event_share
        wanted = np.maximum(size + growth, TINY)
        bounds = self._chi_squares(eta, change, growth, wanted)
        # Beside an event that the fit all but rules out, chi-square can far exceed even the length of the change.
        lengths = np.sqrt(np.vecdot(change[:, 0], change[:, 0]) * change.shape[2])
        for i in np.flatnonzero(~(bounds <= lengths)).tolist():
            bounds[i] = np.fmin(bounds[i], self._towards_zero(eta[i : i + 1], change[i : i + 1], growth[i], wanted[i]))
        bounds = wanted * bounds + self.event_share * growth**2 / np.maximum(size, TINY)
        return np.where(wanted > TINY, bounds, np.inf)

    def _chi_squares(self, eta: Array, change: Array, growth: Array, wanted: Array) -> Array:
        bounds, work = np.empty(len(eta)), self._sets.workspace()
        risk_sets.chi_squares(self._sets, _flat(eta), _flat(change), growth, wanted, bounds, work)
        return bounds

    def _towards_zero(self, eta: Array, change: Array, growth: float, wanted: float) -> float:
        """A bound by convexity, for a dual point that is partly shrunk to zero, where the gap is at most the loss."""
        found, expected, _ = risk_sets.expand(self._sets, _flat(eta)[0], self._at_zero)
        slopes, change = expected - self._events, (change[0, 0] - growth * expected) / wanted
        events = np.flatnonzero(self._events)
        row = events[np.argmin(slopes[events] / self._events[events])]  # the least expected
        if slopes[row] >= 0 or not 0 < (part := -change[row] / slopes[row]) < 1:
            return np.inf
        rest = self._chi_squares(eta, (change + part * slopes)[None], np.zeros(1), np.array([1 - part]))
        return float(part * found.values[0] + (1 - part) * rest[0])

    def deviance(self, value: float, observations: float) -> float:
        return 2 * observations * value

    def dispersion(self, derivative: Array, curvature: Curvature, used: float, observations: float) -> float:
        """Likelihood ratios run high where a parameter has few events."""
        return 1 + _INFLATION * used / (self.event_share * observations)

    def slope_spread(self, value: float) -> float:
        return min(max(value, 0), self.event_share) ** 0.5

    def within_reach(self, eta: Array, limit: float) -> Array:
        """Rows can run off at either end: those who outlive all events, and those whose events come first."""
        middle = np.median(eta)
        return np.clip(eta, middle - limit, middle + limit)

    def log_hazards(self, eta: Array) -> tuple[Indices, Array, Array]:
        """Each stratum's times with an event, in order, and the log of the cumulative hazard at a predictor of zero."""
        rows, logs = risk_sets.log_hazards(self._sets, _flat(eta)[0])
        order = np.lexsort((self.times[rows], self.strata[rows]))
        return self.strata[rows[order]], self.times[rows[order]], logs[order]


def _flat(values: Array) -> Array:
    """As the kernels take them: (points, rows)."""
    return np.ascontiguousarray(values).reshape(len(values), -1)
